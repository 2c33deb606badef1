"""What a pod takes of a node."""

import pytest

from cluster import MERGE_PATCH, STRATEGIC_PATCH, Json, container, path_of
from world import World


def cpu(name: str, amount: str, **fields: object) -> Json:
    return container(name, {"cpu": amount}, **fields)


def sidecar(name: str, amount: str) -> Json:
    return cpu(name, amount, restartPolicy="Always")


def test_a_pod_fits_its_exact_request_and_no_less(world: World) -> None:
    world.make("node.k8s.io/v1", "RuntimeClass", "heavy", handler="heavy", overhead={"podFixed": {"cpu": "250m"}})
    millicores: dict[str, tuple[int, Json]] = {
        "sum": (1500, {"containers": [cpu("a", "1"), cpu("b", "0.5")]}),
        "init": (2000, {"initContainers": [cpu("i", "2"), cpu("j", "1500m")]}),
        "sidecar": (1300, {"initContainers": [sidecar("s", "300m")]}),
        "sidecar-first": (2300, {"initContainers": [sidecar("s", "300m"), cpu("i", "2")]}),
        "sidecar-last": (2000, {"initContainers": [cpu("i", "2"), sidecar("s", "300m")]}),
        "limit": (700, {"containers": [{"name": "a", "image": "pause", "resources": {"limits": {"cpu": "700m"}}}]}),
        "pod-level": (3000, {"resources": {"requests": {"cpu": "3"}}}),
        "overhead": (1250, {"runtimeClassName": "heavy"}),
    }
    pods = []
    for case, (need, spec) in millicores.items():
        world.node(f"{case}-short", f"{need - 1}m", labels={"case": case})
        pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": case, "namespace": world.namespace}}
        base = {"schedulerName": "allotter", "containers": [cpu("main", "1")], "nodeSelector": {"case": case}}
        pods.append(world.create({**pod, "spec": base | spec}))
    world.start()
    for pod in pods:
        assert "cpu" in world.waits(pod)
    for case, (need, _) in millicores.items():
        world.node(case, f"{need}m", labels={"case": case})
    assert [world.bound(pod) for pod in pods] == list(millicores)


def test_memory_is_counted_to_the_byte(world: World) -> None:
    world.node("n", memory="1536Mi")
    world.foreign_pod("theirs", "n", memory="1e9")
    over = world.pod("over", memory=str(1536 * 2**20 - 10**9 + 1))
    world.start()
    assert "memory" in world.waits(over)
    world.delete(over)
    assert world.bound(world.pod("exact", memory=str(1536 * 2**20 - 10**9))) == "n"


@pytest.mark.parametrize(
    ("resource", "room", "each"),
    [
        ("example.com/widget", "2", "1"),
        ("nvidia.com/gpu", "4", "2"),
        ("hugepages-2Mi", "8Mi", "4Mi"),
        ("ephemeral-storage", "5Gi", "2Gi"),
    ],
)
def test_other_resources_need_no_configuration(world: World, resource: str, room: str, each: str) -> None:
    world.node("lacks", "64")
    world.node("has", resources={resource: room})
    world.start()
    pods = [world.pod(f"p{number}", resources={resource: each}) for number in range(3)]
    assert world.settle(pods, 2) == ["has", "has"]


def test_pods_that_ask_for_nothing_count_against_the_number_of_pods(world: World) -> None:
    world.node("n", resources={"pods": "3"})
    world.foreign_pod("theirs", "n")
    world.start()
    world.settle([world.pod(f"p{number}", containers=[container()]) for number in range(3)], 2)


def test_a_burst_fills_nodes_and_overfills_none(world: World) -> None:
    for name in "abc":
        world.node(name, "2")
    world.start()
    pods = [world.pod(f"p{number}") for number in range(64)]
    assert world.settle(pods, 60) == ["a"] * 20 + ["b"] * 20 + ["c"] * 20


@pytest.mark.parametrize("end", ["Succeeded", "Failed", "gone"])
def test_a_terminating_pod_keeps_its_room_until_it_ends(world: World, end: str) -> None:
    world.node("n", "1")
    theirs = world.foreign_pod("theirs", "n", "1")
    world.start()
    world.catch_up()
    world.api.send("DELETE", path_of(theirs))
    ours = world.pod("ours")
    world.waits(ours)
    if end == "gone":
        world.delete(theirs)
    else:
        world.set_status(theirs, phase=end)
    assert world.bound(ours) == "n"


def resize(world: World, pod: Json, amount: str) -> None:
    world.api.patch(path_of(pod) + "/resize", {"spec": {"containers": [cpu("main", amount)]}}, STRATEGIC_PATCH)


def test_a_waiting_pod_may_be_resized(world: World) -> None:
    world.node("n", "1")
    pod = world.pod("p", "2")
    world.start()
    world.waits(pod)
    resize(world, pod, "1")
    assert world.bound(pod) == "n"


def test_a_shrunk_pod_keeps_its_room_until_the_kubelet_agrees(world: World) -> None:
    def report(amount: str) -> None:
        held = {"cpu": amount, "memory": "64Mi"}
        status = {"name": "main", "allocatedResources": held, "resources": {"requests": held}}
        world.api.patch(path_of(theirs) + "/status", {"status": {"containerStatuses": [status]}}, MERGE_PATCH)

    world.node("n", "2")
    theirs = world.foreign_pod("theirs", "n", "2")
    report("2")
    world.start()
    world.catch_up()
    resize(world, theirs, "1")
    ours = world.pod("ours", "1")
    world.waits(ours)
    report("1")
    assert world.bound(ours) == "n"


def test_a_node_may_grow_and_go(world: World) -> None:
    node = world.node("n", "1")
    pod = world.pod("p", "2")
    world.start()
    world.waits(pod)
    world.set_status(node, allocatable={"cpu": "2"})
    assert world.bound(pod) == "n"
    world.delete(node)
    # Nodes arrive in order, so a pod on the newer one shows that the older one is known to be gone.
    world.node("newer", "100m", labels={"age": "newer"})
    world.bound(world.pod("witness", nodeSelector={"age": "newer"}))
    world.delete(pod)
    world.waits(world.pod("late"))


def test_only_pods_for_its_names_are_touched(world: World) -> None:
    world.node("n")
    theirs = world.pod("theirs", schedulerName="default-scheduler")
    world.start('[kubernetes]\nscheduler_names = ["allotter", "yunikorn"]')
    for name in ("allotter", "yunikorn"):
        assert world.bound(world.pod(name, schedulerName=name)) == "n"
    assert world.now(theirs) == theirs
