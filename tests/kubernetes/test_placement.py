"""Where a pod may go, and where it would like to."""

from collections import Counter

from cluster import HOSTNAME, ZONE, Json, condition, container
from world import World, expression, node_terms, pod_term, required

WEB = {"app": "web"}


def on(node: str) -> dict[str, str]:
    return {HOSTNAME: node}


def taint(effect: str, value: str = "v") -> list[Json]:
    return [{"key": "k", "value": value, "effect": effect}]


def spread(when: str = "DoNotSchedule", **fields: object) -> list[Json]:
    rule = {"maxSkew": 1, "topologyKey": ZONE, "whenUnsatisfiable": when, "labelSelector": {"matchLabels": WEB}}
    return [{**rule, **fields}]


def preferred(kind: str, **term: object) -> Json:
    return {kind: {"preferredDuringSchedulingIgnoredDuringExecution": [{"weight": 100, **term}]}}


def test_selectors_and_node_affinity(world: World) -> None:
    world.node("a", labels={"disk": "ssd", "cores": "8"})
    world.node("b", labels={"disk": "hdd", "cores": "16"})
    world.node("c")
    by_name = {"matchFields": [expression("metadata.name", "In", "c")]}
    cases: list[tuple[Json, str | None]] = [
        (node_terms(expression("disk", "In", "hdd", "tape")), "b"),
        (node_terms(expression("disk", "NotIn", "hdd", "ssd")), "c"),
        (node_terms(expression("disk", "Exists"), expression("disk", "NotIn", "hdd")), "a"),
        (node_terms(expression("disk", "DoesNotExist")), "c"),
        (node_terms(expression("cores", "Gt", "8")), "b"),
        (node_terms(expression("cores", "Lt", "16")), "a"),
        ({"nodeSelectorTerms": [{"matchExpressions": [expression("disk", "In", "tape")]}, by_name]}, "c"),
        (node_terms(expression("disk", "In", "ssd"), expression("cores", "Gt", "8")), None),
        (node_terms(), None),
    ]
    world.start()
    for number, (terms, node) in enumerate(cases):
        pod = world.pod(f"p{number}", affinity=required("nodeAffinity", terms))
        if node:
            assert world.bound(pod) == node, terms
        else:
            world.waits(pod)
    assert world.bound(world.pod("selects", nodeSelector={"disk": "hdd"})) == "b"


def test_a_new_label_lets_a_pod_in_and_frees_no_room(world: World) -> None:
    node = world.node("n", "2")
    world.foreign_pod("theirs", "n", "1")
    pods = [world.pod(name, "1", nodeSelector={"disk": "ssd"}) for name in "pq"]
    world.start()
    world.settle(pods, 0)
    world.patch(node, metadata={"labels": {"disk": "ssd"}})
    world.settle(pods, 1)


def test_taints_and_cordons(world: World) -> None:
    closed = world.node("no-schedule", taints=taint("NoSchedule"))
    world.node("no-execute", taints=taint("NoExecute"))
    world.node("cordoned", unschedulable=True)
    world.start()
    plain = world.pod("plain")
    world.waits(plain)
    world.waits(world.pod("wrong-value", tolerations=taint("NoSchedule", "other")))
    assert world.bound(world.pod("equal", tolerations=taint("NoSchedule"))) == "no-schedule"
    assert world.bound(world.pod("effect", tolerations=[{"operator": "Exists", "effect": "NoExecute"}])) == "no-execute"
    anything = [{"operator": "Exists"}]
    assert world.bound(world.pod("any", tolerations=anything, nodeSelector=on("cordoned"))) == "cordoned"
    world.patch(closed, spec={"taints": None})
    assert world.bound(plain) == "no-schedule"


def test_a_pod_goes_only_to_its_operating_system(world: World) -> None:
    world.node("linux")
    pod = world.pod("p", os={"name": "windows"})
    world.start()
    world.waits(pod)
    world.node("windows", labels={"kubernetes.io/os": "windows"})
    assert world.bound(pod) == "windows"


def test_host_ports(world: World) -> None:
    def serving(port: int, **fields: str) -> list[Json]:
        return [container(ports=[{"containerPort": 80, "hostPort": port, **fields}])]

    world.node("n")
    holder = world.foreign_pod("holder", "n", containers=serving(80, hostIP="127.0.0.1"))
    world.start()
    world.bound(world.pod("other-address", containers=serving(80, hostIP="127.0.0.2")))
    world.bound(world.pod("other-protocol", containers=serving(80, protocol="UDP")))
    world.waits(world.pod("every-address", containers=serving(80)))
    sidecar = serving(80, protocol="UDP")[0] | {"name": "sidecar", "restartPolicy": "Always"}
    world.waits(world.pod("sidecar", initContainers=[sidecar]))
    same = world.pod("same-address", containers=serving(80, hostIP="127.0.0.1"))
    world.waits(same)
    world.settle([world.pod(name, containers=serving(81)) for name in "pq"], 1)
    world.delete(holder)
    world.bound(same)


def test_anti_affinity_counts_binds_in_flight(world: World) -> None:
    for name in "abc":
        world.node(name)
    apart = required("podAntiAffinity", [pod_term(WEB)])
    pods = [world.pod(f"p{number}", labels=WEB, affinity=apart) for number in range(4)]
    world.start()
    assert world.settle(pods, 3) == ["a", "b", "c"]


def test_anti_affinity_of_a_resident_binds_the_newcomer(world: World) -> None:
    for name in "ab":
        world.node(name, labels={ZONE: "z"})
    world.foreign_pod("loner", "a", affinity=required("podAntiAffinity", [pod_term(WEB, ZONE)]))
    elsewhere = world.other_namespace("elsewhere")
    world.start()
    pod = world.pod("web", labels=WEB)
    world.waits(pod)
    world.bound(world.pod("web", labels=WEB, namespace=elsewhere))
    world.patch(pod, metadata={"labels": {"app": "db"}})
    world.bound(pod)


def test_affinity_waits_for_its_partner_in_a_selected_namespace(world: World) -> None:
    world.node("a", "64")
    world.node("b")
    selected = world.other_namespace("selected", labels={"team": world.namespace})
    world.foreign_pod("unselected", "a", labels=WEB)
    term = pod_term(WEB, namespaceSelector={"matchLabels": {"team": world.namespace}})
    pod = world.pod("p", affinity=required("podAffinity", [term]))
    world.start()
    world.waits(pod)
    world.foreign_pod("partner", "b", labels=WEB, namespace=selected)
    assert world.bound(pod) == "b"


def test_a_self_affine_group_starts_anywhere_and_stays_together(world: World) -> None:
    for name in "abc":
        world.node(name)
    pods = [world.pod(name, labels=WEB, affinity=required("podAffinity", [pod_term(WEB)])) for name in "pqrs"]
    world.start()
    assert len(set(world.settle(pods, 4))) == 1


def test_spread_stops_at_the_skew(world: World) -> None:
    world.node("large", "64", labels={ZONE: "x"})
    world.node("small", "1", labels={ZONE: "y"})
    world.node("no-zone", "64")
    world.start()
    pods = [world.pod(f"p{number}", "1", labels=WEB, topologySpreadConstraints=spread()) for number in range(5)]
    assert world.settle(pods, 3) == ["large", "large", "small"]


def test_spread_waits_for_its_least_number_of_domains(world: World) -> None:
    world.node("a", labels={ZONE: "x"})
    pods = [world.pod(name, labels=WEB, topologySpreadConstraints=spread(minDomains=2)) for name in "pq"]
    world.start()
    world.settle(pods, 1)
    world.node("b", labels={ZONE: "y"})
    assert world.settle(pods, 2) == ["a", "b"]


def test_a_gated_pod_is_left_alone(world: World) -> None:
    world.node("n")
    gated = world.pod("gated", "4", schedulingGates=[{"name": "example.com/hold"}])
    world.start()
    other = world.pod("other", "4")
    world.bound(other)
    assert condition(world.now(gated))["reason"] == "SchedulingGated"
    assert world.now(gated) == gated
    world.delete(other)
    world.patch(gated, spec={"schedulingGates": None})
    assert world.bound(gated) == "n"


def test_preferred_node_affinity_is_followed_but_not_required(world: World) -> None:
    world.node("a-empty", "64")
    world.node("liked", "2", labels={"disk": "ssd"})
    world.foreign_pod("theirs", "liked", "1")
    liking = preferred("nodeAffinity", preference={"matchExpressions": [expression("disk", "In", "ssd")]})
    world.start()
    assert [world.bound(world.pod(name, "1", affinity=liking)) for name in "pq"] == ["liked", "a-empty"]


def test_prefer_no_schedule_is_followed_but_not_required(world: World) -> None:
    world.node("a-tainted", "64", taints=taint("PreferNoSchedule"))
    world.node("clean", "2")
    world.foreign_pod("theirs", "clean", "1")
    world.start()
    assert [world.bound(world.pod(name, "1")) for name in "pq"] == ["clean", "a-tainted"]


def test_preferred_pod_affinity_is_followed_but_not_required(world: World) -> None:
    world.node("a-empty", "64")
    world.node("liked", "2")
    world.foreign_pod("web", "liked", "1", labels=WEB)
    liking = preferred("podAffinity", podAffinityTerm=pod_term(WEB))
    world.start()
    assert [world.bound(world.pod(name, "1", affinity=liking)) for name in "pq"] == ["liked", "a-empty"]


def test_preferred_anti_affinity_is_followed_but_not_required(world: World) -> None:
    world.node("a-shunned", "64")
    world.node("busy", "2")
    world.foreign_pod("web", "a-shunned", labels=WEB)
    world.foreign_pod("theirs", "busy", "1")
    shunning = preferred("podAntiAffinity", podAffinityTerm=pod_term(WEB))
    world.start()
    assert [world.bound(world.pod(name, "1", affinity=shunning)) for name in "pq"] == ["busy", "a-shunned"]


def test_a_pod_that_has_waited_keeps_its_preference_about_other_pods(world: World) -> None:
    world.node("a-empty", "64", labels={ZONE: "x"})
    world.node("liked", "4", labels={ZONE: "x"})
    world.foreign_pod("web", "liked", "1", labels=WEB)
    # Its anti-affinity keeps the pod out of the whole zone, so both nodes open at once.
    blocker = world.foreign_pod("blocker", "liked", affinity=required("podAntiAffinity", [pod_term({"a": "b"}, ZONE)]))
    world.start()
    pod = world.pod("p", "1", labels={"a": "b"}, affinity=preferred("podAffinity", podAffinityTerm=pod_term(WEB)))
    world.waits(pod)
    world.delete(blocker)
    assert world.bound(pod) == "liked"


def test_schedule_anyway_spreads_while_it_can(world: World) -> None:
    world.node("large", "64", labels={ZONE: "x"})
    world.node("small", "4", labels={ZONE: "y"})
    world.foreign_pod("theirs", "small", "2")
    world.start()
    rule = spread("ScheduleAnyway")
    nodes = [
        world.bound(world.pod(f"p{number}", "1", labels=WEB, topologySpreadConstraints=rule)) for number in range(7)
    ]
    assert Counter(nodes) == {"large": 5, "small": 2}


def test_what_is_not_implemented_is_named(world: World) -> None:
    world.node("n")
    world.start()
    disk = {"name": "d", "iscsi": {"targetPortal": "127.0.0.1", "iqn": "iqn.2001-04.com.example:d", "lun": 0}}
    assert "iscsi" in world.waits(world.pod("r", volumes=[disk]), "Unsupported")
