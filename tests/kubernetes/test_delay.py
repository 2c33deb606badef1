"""Delay scheduling: a pod holds out for its preferred nodes as its annotation says."""

from cluster import HOSTNAME, Json
from test_jobs import IGNORED, event, job, job_spec, pods_of
from world import OURS, World, expression

HOLDS_OUT = "WaitingForPreferredNodes"


def preferring(world: World, name: str, delay: str | None) -> Json:
    term = {"weight": 1, "preference": {"matchExpressions": [expression(HOSTNAME, "In", "preferred")]}}
    affinity = {"nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": [term]}}
    return world.pod(name, "1", affinity=affinity, annotations={OURS + "delay": delay} if delay else {})


def fill_preferred_node(world: World) -> Json:
    world.node("preferred", "2", labels={"rack": "a"})
    world.node("far", "16", labels={"rack": "b"})
    return world.foreign_pod("filler", "preferred", "2")


def test_a_pod_holds_out_only_if_its_annotation_says_so(world: World) -> None:
    filler = fill_preferred_node(world)
    world.start()
    patient = [
        preferring(world, "by-time", '{ policy = "time", node = "1h" }'),
        preferring(world, "by-turns", '{"policy": "opportunities", "node": 100000}'),
    ]
    for pod in patient:
        assert world.waits(pod, HOLDS_OUT) == "it holds out for room on the nodes that it prefers"
    assert world.bound(preferring(world, "plain", None)) == "far"
    assert world.bound(preferring(world, "none", "none")) == "far"
    world.delete(filler)
    assert [world.bound(pod) for pod in patient] == ["preferred", "preferred"]


def test_the_rack_opens_and_then_any_node(world: World) -> None:
    fill_preferred_node(world)
    world.node("near", "1", labels={"rack": "a"})
    world.start()
    for_rack = '{ node = "200ms", rack = "1h" }'
    assert world.bound(preferring(world, "first", for_rack)) == "near"
    second = preferring(world, "second", for_rack)
    world.waits(second, HOLDS_OUT)
    assert world.bound(preferring(world, "brief", '{ node = "200ms", rack = "200ms" }')) == "far"
    assert world.bound(preferring(world, "turns", '{ policy = "opportunities", node = 1, rack = 1 }')) == "far"
    assert not world.node_of(second)


def test_a_faulty_delay_is_named_and_may_be_mended(world: World) -> None:
    fill_preferred_node(world)
    world.start()
    cases = {"patient": "patient", '{ policy = "none", node = "1s" }': "has no `node`", "node = 3": "write it like"}
    for number, (delay, words) in enumerate(cases.items()):
        pod = preferring(world, f"p{number}", delay)
        message = world.waits(pod, "Rejected")
        assert OURS + "delay" in message and words in message
    world.patch(pod, metadata={"annotations": {OURS + "delay": "none"}})
    assert world.bound(pod) == "far"


def test_a_delay_that_has_no_effect_gets_an_event(world: World) -> None:
    world.node("n")
    delay = {OURS + "delay": "time"}
    (of_job,) = pods_of(world, job(world, "job", job_spec(1), annotations=delay), 1)
    world.start()
    assert "put it in the pod template" in event(world, of_job, IGNORED)
    assert "only with a preferred node affinity" in event(world, world.pod("plain", annotations=delay), IGNORED)
