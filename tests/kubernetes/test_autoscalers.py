"""What an autoscaler sees of a gang: pending pods for its missing members, and annotations on its nodes."""

import pytest

from cluster import Json, condition, wait_for
from test_failover import SHORT_LEASE
from test_gangs import HELD, driver, executor
from test_volcano import GPU, group, member
from world import World

PLACEHOLDERS = "/api/v1/namespaces/allotter/pods"
KEEP = {"cluster-autoscaler.kubernetes.io/scale-down-disabled": "true", "karpenter.sh/do-not-disrupt": "true"}


@pytest.fixture(autouse=True)
def no_earlier_placeholders(world: World) -> None:
    world.api.delete(PLACEHOLDERS)


def await_placeholders(world: World, count: int, nominated: bool = False) -> list[Json]:
    def shown() -> list[list[Json]]:
        pods = world.api.items(PLACEHOLDERS)
        marked = [pod for pod in pods if condition(pod).get("reason") == "Unschedulable"]
        as_wanted = [pod for pod in marked if ("nominatedNodeName" in pod["status"]) == nominated]
        return [pods] if len(pods) == len(as_wanted) == count else []

    return wait_for(f"{count} placeholder pods", shown)[0]


def await_annotations(world: World, node: Json, wanted: Json) -> None:
    def others() -> Json:
        annotations = world.now(node)["metadata"].get("annotations", {})
        return {key: value for key, value in annotations.items() if key != "allotter.dev/held"}

    wait_for(f"the annotations {wanted}", lambda: others() == wanted)


def test_the_cluster_can_grow_for_missing_members_and_keeps_their_nodes(world: World) -> None:
    first = world.node("a", "1")
    pod = driver(world, 2)
    leader = world.start(SHORT_LEASE)
    world.waits(pod, *HELD)
    for placeholder in await_placeholders(world, 2):
        assert placeholder["spec"]["containers"][0]["resources"]["requests"] == {"cpu": "1", "memory": "67108864"}
    nodes = [world.node(name, "1") for name in "bc"] + [first]
    own = world.bound(pod)
    held = [node for node in nodes if node["metadata"]["name"] != own]
    for node in held:
        await_annotations(world, node, KEEP)
    nominated = await_placeholders(world, 2, nominated=True)
    assert {each["status"]["nominatedNodeName"] for each in nominated} == {node["metadata"]["name"] for node in held}

    world.expect_exit(leader)
    leader.process.kill()
    world.start(SHORT_LEASE)
    world.settle([executor(world, number) for number in range(2)], 2)
    for node in nodes:
        await_annotations(world, node, {})
    await_placeholders(world, 0)


def test_an_annotation_that_somebody_else_has_set_stays(world: World) -> None:
    node = world.node("a", "2")
    theirs = {"karpenter.sh/do-not-disrupt": "true"}
    world.patch(node, metadata={"annotations": theirs})
    pod = driver(world, 1)
    world.start()
    await_annotations(world, node, KEEP)
    world.delete(pod)
    await_annotations(world, node, theirs)


def test_gpus_are_asked_for_while_no_node_has_any(world: World) -> None:
    world.node("a", "2")
    pod = member(world, "driver", group(world, "app", 1, minResources={"cpu": "1", GPU: "2"}))
    world.start()
    world.waits(pod)
    for placeholder in await_placeholders(world, 2):
        assert placeholder["spec"]["containers"][0]["resources"]["requests"] == {GPU: "1"}
    world.node("b", resources={GPU: "2"})
    world.bound(pod)


def test_nothing_is_asked_for_a_gang_that_its_quota_stops(world: World) -> None:
    world.node("a", "1")
    stopped = driver(world, 4, "stopped", parameters="gangSchedulingStyle=Hard")
    world.start(f'[[queue]]\nname = "root.{world.namespace}"\nmax = {{ cpu = 3 }}\n')
    world.waits(stopped, "QuotaExceeded")
    driver(world, 2)
    shown = await_placeholders(world, 2)
    assert len({pod["metadata"]["labels"]["allotter.dev/placeholder"] for pod in shown}) == 1
    world.catch_up()
    await_placeholders(world, 2)
    assert world.namespace not in str(shown), "tenants who forward a port can list these pods"


def test_the_hints_can_be_turned_off(world: World) -> None:
    node = world.node("a", "2")
    world.start("[kubernetes]\nautoscaler_hints = false\n")
    world.bound(driver(world, 1))
    world.waits(driver(world, 2, "waiting"), *HELD)
    for _ in range(8):
        world.catch_up()
    assert not world.api.items(PLACEHOLDERS)
    assert not world.now(node)["metadata"].get("annotations")
