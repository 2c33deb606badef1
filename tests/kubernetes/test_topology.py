"""Kueue's, KAI's and our own annotations for the topology of a gang."""

import json

import pytest

from cluster import HOSTNAME, Json
from test_jobs import GANG, IGNORED, KUEUE, job, job_spec, pods_of
from test_volcano import group, member
from world import OURS, World

RACK = "example.com/rack"
WITHIN = {OURS + "within": RACK}
KUEUE_REQUIRED = {KUEUE + "podset-required-topology": RACK}
KAI = {"kai.scheduler/topology": "cluster"}


def racks(world: World, **sizes: int) -> None:
    """Each node has one core, and its name begins with that of its rack."""
    for rack, size in sizes.items():
        for number in range(size):
            world.node(f"{rack}{number}", "1", labels={RACK: rack})


def racks_of(world: World, pods: list[Json]) -> str:
    return "".join(sorted(world.bound(pod)[0] for pod in pods))


@pytest.mark.parametrize(
    ("own", "of_pods"), [({}, KUEUE_REQUIRED), ({**KAI, "kai.scheduler/topology-required-placement": RACK}, {})]
)
def test_a_gang_waits_for_one_domain_that_takes_it_whole(world: World, own: Json, of_pods: Json) -> None:
    racks(world, a=2, b=2)
    pods = pods_of(world, job(world, "train", job_spec(3, of_pods), annotations={GANG: "true", **own}), 3)
    world.start()
    assert "together:" not in world.waits(pods[0])
    world.node("b2", "1", labels={RACK: "b"})
    assert racks_of(world, pods) == "bbb"
    assert IGNORED not in [event["reason"] for event in world.events(pods[0])]


def test_within_holds_for_unlike_members_across_a_failover_and_for_a_successor(world: World) -> None:
    racks(world, a=1, b=2, c=1)
    gang = group(world, "train", 2)
    world.patch(gang, metadata={"annotations": WITHIN})
    pods = [member(world, "large", gang, "1"), member(world, "small", gang, "600m")]
    leader = world.start()
    assert racks_of(world, pods) == "bb"
    world.stop(leader)
    freed = world.bound(pods[1])
    world.delete(pods[1])
    filler = world.foreign_pod("filler", freed, "1")
    successor = member(world, "successor", gang, "600m")
    world.start()
    assert f"outside the {RACK} of its gang" in world.waits(successor)
    world.delete(filler)
    assert world.bound(successor) == freed


def test_the_places_of_task_groups_are_held_in_the_domain(world: World) -> None:
    racks(world, a=2, b=3, c=2)
    groups = [
        {"name": name, "minMember": count, "minResource": {"cpu": "1", "memory": "64Mi"}}
        for name, count in (("driver", 1), ("executor", 2))
    ]

    def pod(name: str, task_group: str, annotations: Json) -> Json:
        annotations = {OURS + "task-group-name": task_group, **annotations}
        return world.pod(name, "1", labels={OURS + "app-id": "spark"}, annotations=annotations)

    driver = pod("driver", "driver", {OURS + "task-groups": json.dumps(groups), **WITHIN})
    world.start()
    assert racks_of(world, [driver]) == "b"
    assert racks_of(world, [pod(f"executor-{number}", "executor", {}) for number in range(2)]) == "bb"
    world.waits(pod("one-more", "executor", {}))


def test_kueues_annotation_binds_each_pod_set_apart(world: World) -> None:
    racks(world, a=2, b=2)
    gang = group(world, "train", 4)
    sets = [[member(world, f"{name}-{number}", gang, "1") for number in range(2)] for name in ("readers", "trainers")]
    for name, pods in zip(("readers", "trainers"), sets, strict=True):
        for pod in pods:
            world.patch(pod, metadata={"labels": {KUEUE + "podset": name}, "annotations": KUEUE_REQUIRED})
    world.start()
    assert sorted(racks_of(world, pods) for pods in sets) == ["aa", "bb"]


def test_pods_that_kueue_has_pinned_go_where_it_says(world: World) -> None:
    racks(world, a=2, b=2)
    owner = job(world, "train", job_spec(2, KUEUE_REQUIRED), annotations={GANG: "true"})
    nodes = ["a1", "b0"]
    pods = [pods_of(world, owner, 1, number, nodeSelector={HOSTNAME: node})[0] for number, node in enumerate(nodes)]
    world.start()
    assert [world.bound(pod) for pod in pods] == nodes


def test_a_faulty_level_is_named(world: World) -> None:
    racks(world, a=1)
    owner = job(world, "train", job_spec(1), annotations={GANG: "true", OURS + "compact": "rack,,block"})
    world.start()
    assert OURS + "compact is `rack,,block`" in world.waits(pods_of(world, owner, 1)[0], "Rejected")


@pytest.mark.parametrize(
    "annotations",
    [
        {OURS + "compact": f"{RACK}, example.com/block"},
        {KUEUE + "podset-preferred-topology": RACK},
        {**KAI, "kai.scheduler/topology-preferred-placement": RACK},
    ],
)
def test_a_preferred_level_takes_the_tightest_domain_or_else_several(world: World, annotations: Json) -> None:
    racks(world, a=2, b=4, c=3)
    world.start()
    for name, size, expected in (("fits", 3, "ccc"), ("spans", 5, "abbbb")):
        owner = job(world, name, job_spec(size, annotations), annotations={GANG: "true"})
        assert racks_of(world, pods_of(world, owner, size)) == expected
