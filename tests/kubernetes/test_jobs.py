"""Gangs with no PodGroup: Jobs, JobSets and Kueue's groups. And the Events about a pod."""

from collections.abc import Mapping
from typing import Any

import pytest

import cluster
from cluster import Json, wait_for
from definitions import define
from test_gangs import HELD, driver
from test_volcano import group, member
from world import OURS, World, name_of

GANG = OURS + "gang"
KUEUE = "kueue.x-k8s.io/"
JOB_SETS = "jobset.x-k8s.io"
IGNORED = "SchedulingRequestIgnored"


def job_spec(parallelism: int, annotations: Mapping[str, str] | None = None, **fields: object) -> Json:
    template = {
        "metadata": {"annotations": dict(annotations or {})},
        "spec": {**cluster.pod("p")["spec"], "restartPolicy": "Never"},
    }
    return {"parallelism": parallelism, "template": template, **fields}


def job(world: World, name: str, spec: Json, **metadata: object) -> Json:
    return world.make("batch/v1", "Job", name, {"namespace": world.namespace, **metadata}, spec=spec)


def pods_of(world: World, owner: Json, count: int, first: int = 0, **options: Any) -> list[Json]:
    """Does the Job controller's part."""
    metadata = owner["metadata"]
    reference = {"apiVersion": "batch/v1", "kind": "Job", "controller": True, "uid": metadata["uid"]}
    annotations = owner["spec"]["template"]["metadata"].get("annotations")
    pods = []
    for number in range(first, first + count):
        pod = cluster.pod(
            f"{name_of(owner)}-{number}", "1", namespace=world.namespace, annotations=annotations, **options
        )
        pod["metadata"]["ownerReferences"] = [{**reference, "name": name_of(owner)}]
        pods.append(world.create(pod))
    return pods


def event(world: World, pod: Json, reason: str) -> str:
    found = wait_for(f"the Event {reason}", lambda: [each for each in world.events(pod) if each["reason"] == reason])
    assert len(found) == 1
    return str(found[0]["message"])


@pytest.mark.parametrize(
    ("own", "of_pods"),
    [({GANG: "true"}, {}), ({}, {GANG: "true"}), ({"scheduling.volcano.sh/group-min-member": "3"}, {})],
)
def test_one_annotation_makes_a_job_a_gang(world: World, own: Json, of_pods: Json) -> None:
    world.node("a", "2")
    allotter = world.start()
    world.catch_up()
    pods = pods_of(world, job(world, "train", job_spec(3, of_pods), annotations=own), 3)
    world.settle(pods, 0)
    world.node("b", "1")
    world.settle(pods, 3)
    assert f"{world.namespace}:train" in allotter.command("apps")
    assert not [each for each in world.events(pods[0]) if each["reason"] == IGNORED]


def test_a_number_is_the_minimum_and_other_jobs_are_no_gangs(world: World) -> None:
    world.node("a", "3")
    elastic = pods_of(world, job(world, "elastic", job_spec(4), annotations={GANG: "2"}), 1)
    world.start()
    world.settle(elastic, 0, "WaitingForGang")
    world.settle(pods_of(world, job(world, "plain", job_spec(4)), 4), 3)


def test_the_last_pods_of_a_job_start_although_they_are_fewer(world: World) -> None:
    world.node("a", "3")
    sweep = job(world, "sweep", job_spec(3, completions=5), annotations={GANG: "true"})
    pods = pods_of(world, sweep, 3)
    world.start()
    world.settle(pods, 3)
    for pod in pods:
        world.set_status(pod, phase="Succeeded")
    world.set_status(sweep, succeeded=3)
    last = pods_of(world, sweep, 1, first=3)
    world.settle(last, 0, "WaitingForGang")
    world.settle(last + pods_of(world, sweep, 1, first=4), 2)


def test_an_unreadable_gang_annotation_is_named(world: World) -> None:
    world.node("a")
    pods = pods_of(world, job(world, "train", job_spec(2), annotations={GANG: "yes"}), 1)
    world.start()
    assert f"{GANG} is" in world.waits(pods[0], "Rejected")


@pytest.mark.parametrize("ordered", [False, True])
def test_a_job_set_is_one_gang_unless_its_jobs_start_in_turn(world: World, ordered: bool) -> None:
    define(world.plane, JOB_SETS, "v1alpha2", "JobSet")
    world.node("a", "4")
    after = {"dependsOn": [{"name": "lead", "status": "Ready"}]} if ordered else {}
    parts = [
        {"name": "lead", "template": {"spec": job_spec(1)}},
        {"name": "work", "replicas": 2, "template": {"spec": job_spec(2)}, **after},
    ]
    metadata = {"namespace": world.namespace, "annotations": {GANG: "true"}}
    world.make(f"{JOB_SETS}/v1alpha2", "JobSet", "set", metadata, spec={"replicatedJobs": parts})

    def start(part: str, number: int, width: int) -> list[Json]:
        labels = {"jobset.sigs.k8s.io/jobset-name": "set", "jobset.sigs.k8s.io/replicatedjob-name": part}
        return pods_of(world, job(world, f"set-{part}-{number}", job_spec(width), labels=labels), width, labels=labels)

    lead = start("lead", 0, 1)
    world.start()
    world.settle(lead, int(ordered), "WaitingForGang")
    workers = start("work", 0, 2) + start("work", 1, 2)
    world.settle(lead + workers, int(ordered))
    world.node("b", "1")
    world.settle(lead + workers, 5)


def of_kueue(world: World, name: str, count: str = "2", more: Mapping[str, str] | None = None, **spec: Any) -> Json:
    annotations = {KUEUE + "pod-group-total-count": count, **(more or {})}
    return world.pod(name, "1", labels={KUEUE + "pod-group-name": "group"}, annotations=annotations, **spec)


def test_a_group_of_kueues_starts_when_its_last_gate_has_gone(world: World) -> None:
    for name in "ab":
        world.node(name, "1")
    pods = [of_kueue(world, name, schedulingGates=[{"name": KUEUE + "admission"}]) for name in "pq"]
    world.start()
    world.patch(pods[0], spec={"schedulingGates": None, "nodeSelector": {cluster.HOSTNAME: "b"}})
    world.waits(pods[0], "WaitingForGang")
    world.patch(pods[1], spec={"schedulingGates": None})
    assert [world.bound(pod) for pod in pods] == ["b", "a"]
    assert "total-count" in world.waits(of_kueue(world, "faulty", "two"), "Rejected")


def test_what_is_not_obeyed_gets_an_event(world: World) -> None:
    world.node("a", "16")
    topology = KUEUE + "podset-required-topology"
    fast = KUEUE + "pod-group-fast-admission"
    on_job = job(world, "kai", job_spec(1), annotations={"kai.scheduler/topology": "cluster"})
    cases = [
        (world.pod("tas", annotations={topology: cluster.ZONE}), topology),
        (world.pod("bare", annotations={GANG: "true"}), "only on a Job"),
        (world.pod("no-count", labels={KUEUE + "pod-group-name": "x"}), "pod-group-total-count"),
        (world.pod("undefined", annotations={OURS + "task-group-name": "x"}), "defines the task group"),
        (of_kueue(world, "stateful", more={fast: "true"}), fast),
        (member(world, "tiers", group(world, "tiers", 1, networkTopology={"mode": "hard"})), "networkTopology"),
        (pods_of(world, on_job, 1)[0], "kai.scheduler/topology"),
        (driver(world, 1, parameters="gangSchedulingStyle=hard"), "gangSchedulingStyle=hard"),
    ]
    world.start()
    for pod, words in cases:
        world.bound(pod)
        assert words in event(world, pod, IGNORED)


def test_a_bind_is_reported_by_an_event(world: World) -> None:
    pod = world.pod("p")
    world.start()
    world.waits(pod, *HELD)
    world.node("n")
    assert event(world, pod, "Scheduled") == f"Successfully assigned {world.namespace}/p to n"
