"""A namespace's annotations `namespace.guaranteed` and `namespace.maxApps`."""

import pytest

from cluster import Json
from test_preemption import evicted, victim_among
from world import OURS, YUNIKORN, World, in_queue

AT_ONCE = '[[partition]]\npreemption_delay = "0s"\n'


def annotate(world: World, name: str, text: str | None, prefix: str = OURS) -> None:
    annotations = {f"{prefix}namespace.{name}": text}
    world.api.patch(f"/api/v1/namespaces/{world.namespace}", {"metadata": {"annotations": annotations}})


def fill(world: World, count: int) -> list[Json]:
    """Another namespace's pods on all of a new node."""
    world.node("n", str(count))
    other = world.other_namespace("other")
    return [world.run(world.pod(f"other-{number}", "1", namespace=other)) for number in range(count)]


def evict_one(world: World, pods: list[Json]) -> None:
    victim = victim_among(world, pods)
    pods.remove(victim)
    world.delete(victim)


@pytest.mark.parametrize("prefix", [OURS, YUNIKORN])
def test_a_guarantee_reclaims_at_each_edit_and_after_a_restart(world: World, prefix: str) -> None:
    first = world.start()
    others = fill(world, 4)
    pods = [world.pod(name, "1") for name in "pqr"]
    world.settle(pods, 0)
    annotate(world, "guaranteed", '{"cpu": "1"}', prefix)
    evict_one(world, others)
    world.settle(pods, 1)
    world.stop(first)
    annotate(world, "guaranteed", '{"vcore": "2"}', prefix)
    world.start()
    evict_one(world, others)
    world.settle(pods, 2)
    assert not evicted(world, others)


def test_a_guarantee_of_gpus_reclaims_in_a_queue_that_a_rule_of_the_file_creates(world: World) -> None:
    gpu = {"nvidia.com/gpu": "1"}
    world.node("n", resources={"nvidia.com/gpu": "2"})
    annotate(world, "guaranteed", '{"nvidia.com/gpu": "1"}')
    world.start(AT_ONCE + 'placement = [{ rule = "tag", tag = "namespace", parent = "root.teams", create = true }]')
    other = world.other_namespace("other")
    others = [world.run(world.pod(name, namespace=other, resources=gpu)) for name in "ab"]
    pod = world.pod("p", resources=gpu)
    evict_one(world, others)
    assert world.queue_of(pod) == f"root.teams.{world.namespace}"


@pytest.mark.parametrize("queue", ["declared", "shared"])
def test_a_queue_of_the_configuration_keeps_its_own_guarantee(world: World, queue: str) -> None:
    name = f"root.{world.namespace if queue == 'declared' else 'shared'}"
    annotate(world, "guaranteed", '{"cpu": "1"}')
    world.start(f'{AT_ONCE}[[queue]]\nname = "{name}"\n')
    others = fill(world, 1)
    world.waits(world.pod("p", "1", labels=in_queue(name)))
    world.catch_up()
    assert not evicted(world, others)


@pytest.mark.parametrize("prefix", [OURS, YUNIKORN])
def test_max_apps_spans_queues_follows_edits_and_is_named_by_why(world: World, prefix: str) -> None:
    world.node("n")
    annotate(world, "maxApps", "1", prefix)
    allotter = world.start('queue = [{ name = "root.a" }, { name = "root.b" }]')
    for name in "pq":
        world.bound(world.pod(name, labels=in_queue("root.a", "first")))
    pods = [world.pod(name, labels=in_queue("root.b", name)) for name in "rs"]
    assert f"namespace {world.namespace}" in world.waits(pods[0], "QuotaExceeded")
    assert f"namespace {world.namespace}" in allotter.command("why", f"{world.namespace}:r")
    world.bound(world.pod("theirs", namespace=world.other_namespace("other"), labels=in_queue("root.b", "r")))
    annotate(world, "maxApps", "2", prefix)
    world.settle(pods, 1, "QuotaExceeded")
    annotate(world, "maxApps", "0", prefix)
    world.settle(pods, 2)


@pytest.mark.parametrize(("name", "text"), [("guaranteed", "{"), ("guaranteed", '{"cpu": "x"}'), ("maxApps", "-1")])
def test_an_unreadable_annotation_rejects_new_pods_until_it_is_mended(world: World, name: str, text: str) -> None:
    world.node("n")
    annotate(world, name, text)
    world.start()
    pod = world.pod("p")
    assert f"namespace.{name}" in world.waits(pod, "Rejected")
    annotate(world, name, None)
    world.bound(pod)


def test_a_typing_error_leaves_the_last_guarantee_in_force(world: World) -> None:
    world.node("n", "1")
    urgent, other = world.priority_class("urgent", 20), world.other_namespace("other")
    annotate(world, "guaranteed", '{"cpu": "1"}')
    world.start()
    own = world.run(world.pod("own", "1"))
    annotate(world, "guaranteed", "{")
    world.waits(world.pod("new", "1"), "Rejected")
    world.waits(world.pod("urgent", "1", namespace=other, priorityClassName=urgent))
    assert not evicted(world, [own])
    annotate(world, "guaranteed", None)
    victim_among(world, [own])
