"""YuniKorn's task groups, and coscheduling's PodGroups."""

import json

import pytest

from cluster import ControlPlane, Json, wait_for
from world import OURS, YUNIKORN, World, pod_term

GROUP = "scheduling.x-k8s.io"
HELD = ("Unschedulable", "WaitingForGang")


def driver(world: World, executors: int, app: str = "spark", prefix: str = YUNIKORN, parameters: str = "") -> Json:
    size = {"cpu": "1", "memory": "64Mi"}
    groups = [
        {"name": "driver", "minMember": 1, "minResource": size},
        {"name": "executor", "minMember": executors, "minResource": size},
    ]
    annotations = {prefix + "task-groups": json.dumps(groups), prefix + "task-group-name": "driver"}
    if parameters:
        annotations[prefix + "schedulingPolicyParameters"] = parameters
    return world.pod(f"{app}-driver", "1", labels={"spark-app-selector": app}, annotations=annotations)


def executor(world: World, number: int, prefix: str = YUNIKORN, cpu: str = "1") -> Json:
    annotations = {prefix + "task-group-name": "executor"}
    return world.pod(f"executor-{number}", cpu, labels={"spark-app-selector": "spark"}, annotations=annotations)


@pytest.mark.parametrize("prefix", [OURS, YUNIKORN])
def test_room_is_held_for_members_that_do_not_exist_yet(world: World, prefix: str) -> None:
    world.node("a", "2")
    pod = driver(world, 2, prefix=prefix)
    world.start()
    world.waits(pod, *HELD)
    world.node("b", "1")
    world.bound(pod)
    outsider = world.pod("outsider", "1")
    world.waits(outsider)
    executors = [executor(world, number, prefix) for number in range(2)]
    assert world.settle([pod, *executors], 3) == ["a", "a", "b"]
    assert not world.node_of(outsider)


def test_held_room_is_freed_when_the_driver_goes(world: World) -> None:
    world.node("n", "3")
    pod = driver(world, 2)
    world.start()
    world.bound(pod)
    outsider = world.pod("outsider", "3")
    world.waits(outsider)
    world.delete(pod)
    world.bound(outsider)


def test_held_room_is_freed_when_its_members_never_come(world: World) -> None:
    world.node("n", "3")
    pod = driver(world, 2, parameters="placeholderTimeoutInSeconds=1")
    world.start()
    world.bound(pod)
    world.bound(world.pod("outsider", "2"))


def test_only_a_soft_gang_gives_up_starting_whole(world: World) -> None:
    world.node("n", "2")
    hard = driver(world, 2, "hard", parameters="placeholderTimeoutInSeconds=1 gangSchedulingStyle=Hard")
    soft = driver(world, 2, "soft", parameters="placeholderTimeoutInSeconds=2")
    world.start()
    world.bound(soft)
    world.waits(hard, *HELD)


def test_held_room_outlasts_a_restart(world: World) -> None:
    world.node("n", "3")
    first = world.start()
    world.bound(driver(world, 2))
    world.bound(executor(world, 0))
    world.stop(first)
    outsider = world.pod("outsider", "1")
    world.start()
    world.waits(outsider)
    world.bound(executor(world, 1))


def test_a_member_larger_than_its_seat_overfills_nothing(world: World) -> None:
    world.node("n", "2")
    world.start()
    world.bound(driver(world, 1))
    world.waits(executor(world, 0, cpu="2"), *HELD)


def test_a_seat_that_another_scheduler_filled_is_not_used(world: World) -> None:
    world.node("n", "2")
    world.start()
    world.bound(driver(world, 1))
    theirs = world.foreign_pod("theirs", "n", "1")
    late = executor(world, 0)
    world.waits(late, *HELD)
    world.delete(theirs)
    world.bound(late)


def test_two_gangs_do_not_split_the_room(world: World) -> None:
    world.node("n", "4")
    drivers = [driver(world, 2, app) for app in ("one", "two")]
    world.start()
    world.settle(drivers, 1, *HELD)


def test_missing_members_count_towards_the_namespace_quota(world: World) -> None:
    annotations = {OURS + "namespace.quota": json.dumps({"cpu": "3"})}
    world.api.patch(f"/api/v1/namespaces/{world.namespace}", {"metadata": {"annotations": annotations}})
    world.node("n", "8")
    world.start()
    world.bound(driver(world, 2))
    outsider, rival = world.pod("outsider", "1"), driver(world, 1, "rival")
    world.settle([outsider, rival], 0, "QuotaExceeded")
    world.settle([executor(world, number) for number in range(2)], 2)
    world.settle([outsider, rival], 0, "QuotaExceeded")


def test_broken_task_groups_are_named(world: World) -> None:
    world.node("n")
    world.start()
    pod = world.pod("p", labels={"applicationId": "a"}, annotations={YUNIKORN + "task-groups": "[{"})
    assert "task-groups" in world.waits(pod, "Rejected", "Unsupported")


def define_pod_groups(plane: ControlPlane) -> None:
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    spec = {
        "group": GROUP,
        "scope": "Namespaced",
        "names": {"kind": "PodGroup", "plural": "podgroups"},
        "versions": [{"name": "v1alpha1", "served": True, "storage": True, "schema": schema}],
    }
    definitions = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"
    if not plane.admin.items(definitions):
        plane.admin.post(definitions, {"metadata": {"name": f"podgroups.{GROUP}"}, "spec": spec})
    wait_for("PodGroups to be served", lambda: "podgroups" in plane.kubectl("api-resources", f"--api-group={GROUP}"))


def member(world: World, name: str) -> Json:
    return world.pod(name, "1", labels={f"{GROUP}/pod-group": "job"})


def test_a_pod_group_waits_for_its_object_and_its_members(world: World) -> None:
    world.node("n", "8")
    world.start()
    pods = [member(world, name) for name in "pq"]
    world.settle(pods, 0, "WaitingForGang")
    define_pod_groups(world.plane)
    world.make_here(f"{GROUP}/v1alpha1", "PodGroup", "job", spec={"minMember": 3})
    wait_for("the PodGroup to be read", lambda: "needs 3" in world.waits(pods[0], "WaitingForGang"))
    world.settle(pods, 0, "WaitingForGang")
    world.settle([*pods, member(world, "r")], 3)
    world.bound(member(world, "beyond-the-minimum"))


def test_a_pod_group_starts_whole_or_not_at_all(world: World) -> None:
    define_pod_groups(world.plane)
    world.node("a", "2")
    world.make_here(f"{GROUP}/v1alpha1", "PodGroup", "job", spec={"minMember": 3})
    pods = [member(world, name) for name in "pqr"]
    world.start()
    world.settle(pods, 0)
    world.node("b", "1")
    assert world.settle(pods, 3) == ["a", "a", "b"]


def test_a_pod_groups_members_follow_their_preferences_about_other_pods(world: World) -> None:
    define_pod_groups(world.plane)
    world.node("a-empty", "64")
    world.node("liked", "3")
    world.foreign_pod("web", "liked", "1", labels={"app": "web"})
    world.make_here(f"{GROUP}/v1alpha1", "PodGroup", "job", spec={"minMember": 3})
    term = {"weight": 100, "podAffinityTerm": pod_term({"app": "web"})}
    liking = {"podAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": [term]}}
    pods = [world.pod(name, "1", labels={f"{GROUP}/pod-group": "job"}, affinity=liking) for name in "pqr"]
    world.start()
    assert world.settle(pods, 3) == ["a-empty", "liked", "liked"]
