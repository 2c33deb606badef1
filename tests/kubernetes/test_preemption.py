"""Evictions. The tests play the kubelet and the disruption controller."""

import pytest

import cluster
from cluster import Json, condition, wait_for
from proxy import Proxy
from world import YUNIKORN, World, in_queue, name_of

CONFIG = """
[[partition]]
preemption_delay = "0s"

[[queue]]
name = "root.owed"
guaranteed = { cpu = 2 }

[[queue]]
name = "root.default"
preempt_lower_priority = true
"""


def evicted(world: World, pods: list[Json]) -> list[Json]:
    return [pod for pod in pods if "deletionTimestamp" in world.now(pod)["metadata"]]


def victim_among(world: World, pods: list[Json]) -> Json:
    (victim,) = wait_for("an eviction", lambda: evicted(world, pods))
    return victim


def nomination(world: World, pod: Json) -> str | None:
    node: str | None = world.now(pod)["status"].get("nominatedNodeName")
    return node


def owed(world: World, **spec: object) -> Json:
    return world.pod("owed", "1", labels=in_queue("root.owed", "owed"), **spec)


def protect(world: World, labels: dict[str, str], allowed: int = 0) -> Json:
    spec = {"minAvailable": 1, "selector": {"matchLabels": labels}}
    budget = world.make_here("policy/v1", "PodDisruptionBudget", "budget", spec=spec)
    counts = {"currentHealthy": 1 + allowed, "desiredHealthy": 1, "expectedPods": 1 + allowed}
    return world.set_status(budget, observedGeneration=1, disruptionsAllowed=allowed, **counts)


def test_a_guarantee_evicts_one_pod_and_binds_once_it_has_gone(world: World) -> None:
    world.node("n", "2")
    world.start(CONFIG)
    pods = [world.run(world.pod(name, "1")) for name in "pq"]
    asker = owed(world)
    victim = victim_among(world, pods)
    assert condition(world.now(victim), "DisruptionTarget")["reason"] == "EvictionByEvictionAPI"
    assert wait_for("a nomination", lambda: nomination(world, asker)) == "n"
    wait_for("an Event", lambda: any(event["reason"] == "Preempted" for event in world.events(victim)))
    replacement = world.pod("replacement", "1")
    world.waits(replacement)
    assert not world.node_of(asker)
    assert evicted(world, pods) == [victim]
    world.delete(victim)
    assert world.bound(asker) == "n"
    assert not world.node_of(replacement)


def test_priority_evicts_unless_the_policy_is_never(world: World) -> None:
    world.node("n", "1")
    polite, urgent = world.priority_class("polite", 10, preemptionPolicy="Never"), world.priority_class("urgent", 20)
    world.start(CONFIG)
    low = world.run(world.pod("low", "1"))
    world.waits(world.pod("polite", "1", priorityClassName=polite))
    world.catch_up()
    assert not evicted(world, [low])
    asker = world.pod("urgent", "1", priorityClassName=urgent)
    world.delete(victim_among(world, [low]))
    world.bound(asker)


def test_other_schedulers_pods_are_never_victims(world: World) -> None:
    world.node("n", "1")
    theirs = world.run(world.foreign_pod("theirs", "n", "1"))
    world.start(CONFIG)
    asker = owed(world)
    world.waits(asker)
    world.catch_up()
    assert not evicted(world, [theirs])
    assert not nomination(world, asker)


def essential(world: World, kind: str) -> Json:
    pod = cluster.pod("essential", "1", namespace=world.namespace)
    if kind == "DaemonSet":
        owner = {"apiVersion": "apps/v1", "kind": kind, "name": "d", "uid": "1", "controller": True}
        pod["metadata"]["ownerReferences"] = [owner]
    elif kind == "static":
        pod["metadata"]["annotations"] = {"kubernetes.io/config.mirror": "hash"}
        pod["spec"]["nodeName"] = "n"
    else:
        pod["spec"]["priorityClassName"] = kind
    return world.run(world.create(pod))


@pytest.mark.parametrize(
    ("kind", "ground"),
    [
        *((kind, "guarantee") for kind in ("system-node-critical", "system-cluster-critical", "DaemonSet", "static")),
        ("DaemonSet", "priority"),
        ("DaemonSet", "gang"),
        ("system-node-critical", "restart"),
    ],
)
def test_an_essential_pod_is_never_a_victim(world: World, kind: str, ground: str) -> None:
    world.node("n", "2")
    allotter = world.start(CONFIG)
    # Any other pod would go before one that opts out.
    plain = world.run(world.pod("plain", "1", annotations={YUNIKORN + "allow-preemption": "false"}))
    kept = essential(world, kind)
    marks: Json = {"labels": in_queue("root.owed", "owed")}
    if ground == "priority":
        marks = {"priorityClassName": world.priority_class("urgent", 20)}
    elif ground == "gang":
        groups = '[{"name": "g", "minMember": 1, "minResource": {"cpu": "1"}}]'
        marks["annotations"] = {YUNIKORN + "task-groups": groups, YUNIKORN + "task-group-name": "g"}
    elif ground == "restart":
        world.stop(allotter)
    first = world.pod("first", "1", **marks)
    if ground == "restart":
        world.start(CONFIG)
    assert name_of(victim_among(world, [plain, kept])) == "plain"
    world.delete(plain)
    world.run(first)
    second = world.pod("second", "1", **marks)
    world.waits(second)
    world.catch_up()
    assert not evicted(world, [kept])
    assert not nomination(world, second)


def test_an_owner_that_is_only_called_daemon_set_spares_no_pod(world: World) -> None:
    world.node("n", "1")
    world.start(CONFIG)
    pod = cluster.pod("p", "1", namespace=world.namespace)
    owner = {"apiVersion": "example.com/v1", "kind": "DaemonSet", "name": "d", "uid": "1", "controller": True}
    pod["metadata"]["ownerReferences"] = [owner]
    running = world.run(world.create(pod))
    owed(world)
    victim_among(world, [running])


@pytest.mark.parametrize("end", ["bound", "withdrawn", "moved", "deleted"])
def test_another_schedulers_nomination_holds_its_room(world: World, end: str) -> None:
    world.node("n", "2")
    world.start()
    victims = [world.run(world.pod(name, "1")) for name in "pq"]
    theirs = world.pod("theirs", "1", schedulerName="default-scheduler")
    world.set_status(theirs, nominatedNodeName="n")
    for victim in victims:
        world.delete(victim)
    replacements = [world.pod(name, "1") for name in "rs"]
    world.settle(replacements, 1)
    if end == "bound":
        world.api.post(cluster.path_of(theirs) + "/binding", {"metadata": {"name": "theirs"}, "target": {"name": "n"}})
        world.catch_up()
        world.settle(replacements, 1)
    if end in ("bound", "deleted"):
        world.delete(theirs)
    else:
        world.set_status(theirs, nominatedNodeName="elsewhere" if end == "moved" else None)
    world.settle(replacements, 2)


def test_a_new_leader_finds_another_schedulers_nomination(world: World) -> None:
    world.node("n", "1")
    theirs = world.set_status(world.pod("theirs", "1", schedulerName="default-scheduler"), nominatedNodeName="n")
    ours = world.pod("ours", "1")
    world.start()
    world.waits(ours)
    assert world.now(theirs) == theirs


@pytest.mark.parametrize("by_class", [False, True])
def test_a_pod_that_opts_out_goes_last(world: World, by_class: bool) -> None:
    marks: Json = {"annotations": {YUNIKORN + "allow-preemption": "false"}}
    if by_class:
        marks = {"priorityClassName": world.priority_class("last", 0, marks)}
    world.node("n", "2")
    world.start(CONFIG)
    older = world.run(world.pod("older", "1"))
    newer = world.run(world.pod("newer", "1", **marks))
    owed(world)
    assert name_of(victim_among(world, [older, newer])) == "older"


def test_a_victim_is_found_outside_a_spent_budget(world: World) -> None:
    world.node("n", "2")
    protect(world, {"app": "db"})
    world.start(CONFIG)
    older = world.run(world.pod("older", "1"))
    guarded = world.run(world.pod("guarded", "1", labels={"app": "db"}))
    asker = owed(world)
    assert name_of(victim_among(world, [older, guarded])) == "older"
    world.delete(older)
    world.bound(asker)
    assert not evicted(world, [guarded])


def test_a_refused_eviction_turns_to_another_victim(world: World, proxy: Proxy) -> None:
    def protect_first_victim(call: str) -> None:
        if "/eviction" in call and len(proxy.seen("/eviction")) == 1:
            protect(world, {"name": call.split("/")[-2]})

    world.node("n", "2")
    proxy.hook = protect_first_victim
    world.start(CONFIG, kubeconfig=proxy.kubeconfig)
    pods = [world.run(world.pod(name, "1", labels={"name": name})) for name in "pq"]
    asker = owed(world)
    victim = victim_among(world, pods)
    assert f"/{name_of(victim)}/" not in proxy.seen("/eviction")[0]
    world.delete(victim)
    world.bound(asker)


def test_a_spent_budget_is_never_broken(world: World, proxy: Proxy) -> None:
    world.node("n", "1")
    budget = protect(world, {"app": "db"})
    world.start(CONFIG, kubeconfig=proxy.kubeconfig)
    guarded = world.run(world.pod("guarded", "1", labels={"app": "db"}))
    asker = owed(world)
    world.waits(asker)
    world.catch_up()
    # An autoscaler passes over a nominated pod.
    wait_for("no nomination to be left", lambda: not nomination(world, asker))
    assert not evicted(world, [guarded])
    assert not world.node_of(asker)
    world.set_status(budget, disruptionsAllowed=1, currentHealthy=2)
    world.delete(victim_among(world, [guarded]))
    world.bound(asker)
    assert not proxy.seen("^DELETE")


def test_victims_are_chosen_within_what_a_budget_has_left(world: World, proxy: Proxy) -> None:
    world.node("n", "3")
    protect(world, {"app": "db"}, allowed=1)
    world.start(CONFIG, kubeconfig=proxy.kubeconfig)
    # It opts out, so both of the others would go before it.
    plain = world.run(world.pod("plain", "1", annotations={YUNIKORN + "allow-preemption": "false"}))
    guarded = [world.run(world.pod(name, "1", labels={"app": "db"})) for name in "pq"]
    world.catch_up()
    asker = world.pod("owed", "2", labels=in_queue("root.owed", "owed"))
    world.delete(victim_among(world, [plain]))
    world.delete(victim_among(world, guarded))
    world.bound(asker)
    assert len(proxy.seen("/eviction")) == 2


def test_an_eviction_counts_once_against_its_budget(world: World, proxy: Proxy) -> None:
    world.node("n", "2")
    budget = protect(world, {"app": "db"}, allowed=2)
    world.start(CONFIG, kubeconfig=proxy.kubeconfig)
    guarded = [world.run(world.pod(f"p{number}", "500m", labels={"app": "db"})) for number in range(4)]
    world.catch_up()

    def ask(name: str) -> Json:
        return world.pod(name, "500m", labels=in_queue("root.owed", name))

    ask("first")
    victim = victim_among(world, guarded)
    assert list(world.now(budget)["status"]["disruptedPods"]) == [name_of(victim)]
    # The first victim still terminates, and the budget's status has counted it.
    ask("second")
    wait_for("a second eviction", lambda: len(evicted(world, guarded)) == 2)
    world.waits(ask("third"))
    world.catch_up()
    assert len(proxy.seen("/eviction")) == 2


def start_unready(world: World, pods: list[Json]) -> None:
    """The API server evicts such pods without a change to their budget's status."""
    for pod in pods:
        world.bound(pod)
        world.set_status(pod, phase="Running")
    world.catch_up()


@pytest.mark.parametrize("has_update", [True, False])
def test_a_victim_that_its_budget_never_lists_does_not_use_it_up(world: World, has_update: bool) -> None:
    world.node("n", "2")
    budget = protect(world, {"app": "db"}, allowed=1)
    world.start(CONFIG)
    guarded = [world.pod(name, "1", labels={"app": "db"}) for name in "pq"]
    start_unready(world, guarded)
    owed(world)
    victim_among(world, guarded)
    assert not world.now(budget)["status"].get("disruptedPods")
    world.waits(world.pod("second", "1", labels=in_queue("root.owed", "second")))
    world.catch_up()
    assert len(evicted(world, guarded)) == 1
    if has_update:
        world.set_status(budget, disruptedPods={"other": "2020-01-01T00:00:00Z"})
        world.set_status(budget, disruptedPods=None)
    # With no update it is counted for 10 s.
    wait_for("a second eviction", lambda: len(evicted(world, guarded)) == 2, 8 if has_update else 30)


def test_a_victim_that_goes_before_its_budget_falls_still_counts_against_it(world: World, proxy: Proxy) -> None:
    world.node("n", "3")
    budget = protect(world, {"app": "db"}, allowed=1)
    world.start(CONFIG, kubeconfig=proxy.kubeconfig)
    plain = world.run(world.pod("plain", "500m", annotations={YUNIKORN + "allow-preemption": "false"}))
    # They are not ready, so their evictions leave the status as a watch that lags would show it.
    guarded = [world.pod(name, "1", labels={"app": "db"}, terminationGracePeriodSeconds=0) for name in "pq"]
    start_unready(world, guarded)
    world.bound(world.foreign_pod("theirs", "n", "500m"))
    world.bound(world.pod("first", "500m", labels=in_queue("root.owed", "first")))
    assert len(proxy.seen("/eviction")) == 1
    world.foreign_pod("filler", "n", "500m")
    # It needs both the plain pod and the other one under the budget.
    asker = world.pod("second", "1500m", labels=in_queue("root.owed", "second"))
    world.waits(asker)
    world.catch_up()
    assert len(proxy.seen("/eviction")) == 1
    world.set_status(budget, disruptionsAllowed=2)
    world.delete(victim_among(world, [plain]))
    world.bound(asker)
