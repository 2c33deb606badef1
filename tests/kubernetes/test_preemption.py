"""Evictions. The tests play the kubelet and the disruption controller."""

import pytest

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


def protect(world: World, labels: dict[str, str]) -> Json:
    spec = {"minAvailable": 1, "selector": {"matchLabels": labels}}
    budget = world.make_here("policy/v1", "PodDisruptionBudget", "budget", spec=spec)
    counts = {"currentHealthy": 1, "desiredHealthy": 1, "expectedPods": 1}
    return world.set_status(budget, observedGeneration=1, disruptionsAllowed=0, **counts)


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
