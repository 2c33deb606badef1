"""YuniKorn's task groups, and coscheduling's PodGroups."""

import json
from http import HTTPStatus
from typing import Any

import pytest

from cluster import ControlPlane, Json, path_of, wait_for
from definitions import define
from proxy import Proxy
from test_failover import SHORT_LEASE
from test_preemption import CONFIG, evicted, nomination
from test_queues import queues
from world import OURS, YUNIKORN, World, in_queue, name_of, pod_term, required

GROUP = "scheduling.x-k8s.io"
HELD = ("Unschedulable", "WaitingForGang")


def driver(
    world: World, executors: int, app: str = "spark", prefix: str = YUNIKORN, parameters: str = "", **spec: Any
) -> Json:
    size = {"cpu": "1", "memory": "64Mi"}
    groups = [
        {"name": "driver", "minMember": 1, "minResource": size},
        {"name": "executor", "minMember": executors, "minResource": size},
    ]
    annotations = {prefix + "task-groups": json.dumps(groups), prefix + "task-group-name": "driver"}
    if parameters:
        annotations[prefix + "schedulingPolicyParameters"] = parameters
    return world.pod(f"{app}-driver", "1", labels={"spark-app-selector": app}, annotations=annotations, **spec)


def executor(world: World, number: int, prefix: str = YUNIKORN, cpu: str = "1", **spec: Any) -> Json:
    annotations = {prefix + "task-group-name": "executor"}
    return world.pod(f"executor-{number}", cpu, labels={"spark-app-selector": "spark"}, annotations=annotations, **spec)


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


def rival(world: World, cpu: str = "1") -> Json:
    """A pod that is ahead of every gang in fair order."""
    return world.pod("rival", cpu, namespace=world.other_namespace("rival"))


@pytest.mark.parametrize("crash", [False, True])
def test_held_room_outlasts_a_restart_and_a_failover(world: World, crash: bool) -> None:
    world.node("n", "4")
    first = world.start(SHORT_LEASE)
    world.bound(driver(world, 3))
    world.bound(executor(world, 0))
    outsider = rival(world)
    world.waits(outsider)
    if crash:
        world.expect_exit(first)
        first.process.kill()
    else:
        world.stop(first)
    early = executor(world, 1)
    world.start(SHORT_LEASE)
    world.bound(early)
    world.catch_up()
    world.bound(executor(world, 2))
    assert not world.node_of(outsider)


@pytest.mark.parametrize("relabelled", ["a", "b"])
def test_held_room_outlasts_a_change_of_a_nodes_labels(world: World, relabelled: str) -> None:
    nodes = {name: world.node(name, "2") for name in "ab"}
    world.start()
    pod = driver(world, 3)
    world.bound(pod)
    outsider = rival(world)
    world.waits(outsider)
    world.patch(nodes[relabelled], metadata={"labels": {"new": "label"}})
    world.bound(world.pod("marker", "0", nodeSelector={"new": "label"}))
    assert world.settle([pod, *(executor(world, number) for number in range(3))], 4) == ["a", "a", "b", "b"]
    assert not world.node_of(outsider)


def test_places_on_a_lost_node_move_to_free_room(world: World) -> None:
    nodes = {name: world.node(name, "1") for name in "ab"}
    world.start()
    (lost,) = set(nodes) - {world.bound(driver(world, 1))}
    world.node("spare", "1", labels={"spare": "yes"})
    world.bound(world.pod("marker", "0", nodeSelector={"spare": "yes"}))
    witness = world.pod("witness", "0", nodeSelector={"spare": "yes", "lost": "yes"})
    world.delete(nodes[lost])
    world.node("tiny", "0", labels={"spare": "yes", "lost": "yes"})
    world.bound(witness)
    world.waits(rival(world))
    assert world.bound(executor(world, 0)) == "spare"


def test_a_member_whose_bind_is_throttled_keeps_its_room(world: World, proxy: Proxy) -> None:
    world.node("n", "3")
    world.start(kubeconfig=proxy.kubeconfig)
    world.bound(driver(world, 2))
    outsider = rival(world)
    world.waits(outsider)
    proxy.refuse("executor-0/binding", HTTPStatus.TOO_MANY_REQUESTS, times=2)
    world.bound(executor(world, 0))
    world.bound(executor(world, 1))
    assert not world.node_of(outsider)


def test_members_with_rules_about_each_other_take_their_places(world: World) -> None:
    for name in "abc":
        world.node(name, "1")
    world.start()
    apart = required("podAntiAffinity", [pod_term({"spark-app-selector": "spark"})])
    pod = driver(world, 2, affinity=apart)
    world.bound(pod)
    world.waits(rival(world))
    executors = [executor(world, number, affinity=apart) for number in range(2)]
    assert world.settle([pod, *executors], 3) == ["a", "b", "c"]


def test_a_gang_is_one_app_whatever_its_pods_priorities(world: World) -> None:
    world.node("n", "8")
    urgent = world.priority_class("urgent", 20)
    config = '[[queue]]\nname = "root.default"\nmax_apps = 1\n'
    first = world.start(config)
    world.bound(driver(world, 1, priorityClassName=urgent))
    world.settle([executor(world, number) for number in range(2)], 2)
    world.bound(world.pod("no-member", labels={"spark-app-selector": "spark"}, priorityClassName=urgent))
    world.waits(world.pod("other"), "QuotaExceeded")
    world.stop(first)
    second = world.start(config)
    world.bound(executor(world, 2))
    assert second.command("apps").count(f"{world.namespace}:spark") == 1


def test_a_pod_cannot_enter_a_queue_by_joining_a_gang(world: World) -> None:
    world.node("n", "8")
    world.make_here("v1", "ServiceAccount", "other")
    user = f"system:serviceaccount:{world.namespace}:default"
    world.start(f'[[queue]]\nname = "root.default"\nsubmit = {{ users = ["{user}"] }}\n')
    world.bound(driver(world, 1))
    world.waits(executor(world, 0, serviceAccountName="other"), "Rejected")
    world.bound(executor(world, 1))


def test_a_pod_cannot_pass_its_users_limit_by_joining_a_gang(world: World) -> None:
    world.node("n", "8")
    world.make_here("v1", "ServiceAccount", "other")
    user = f"system:serviceaccount:{world.namespace}:other"
    config = f'[[queue]]\nname = "root.default"\nlimits = [{{ users = ["{user}"], max = {{ cpu = 3 }} }}]\n'
    first = world.start(config)
    world.bound(driver(world, 1))
    pods = [executor(world, number, serviceAccountName="other") for number in range(4)]
    world.settle(pods, 2, "QuotaExceeded")
    own = world.pod("own", "2", serviceAccountName="other")
    world.waits(own, "QuotaExceeded")

    world.stop(first)
    world.start(config)
    world.catch_up()
    world.settle([*pods, own], 2, "QuotaExceeded")
    bound = [pod for pod in pods if world.node_of(pod)]
    for pod in pods:
        if pod in bound:
            world.patch(pod, metadata={"annotations": {YUNIKORN + "task-group-name": None}})
        else:
            world.delete(pod)
    world.catch_up()
    world.waits(own, "QuotaExceeded")
    for pod in bound:
        world.delete(pod)
    world.bound(own)


def test_the_next_driver_starts_whole_although_places_of_the_last_one_are_left(world: World) -> None:
    world.node("n", "4500m")
    world.start()
    old = [driver(world, 3), executor(world, 0), executor(world, 1)]
    for pod in old:
        world.run(pod)
    metadata = {key: old[0]["metadata"][key] for key in ("labels", "annotations")}
    second = world.pod("second", "500m", schedulingGates=[{"name": "example.com/gate"}], **metadata)
    # The gang outlasts the others, since this member of no group waits.
    labels, annotations = {"spark-app-selector": "spark"}, {OURS + "task-group-name": "none"}
    world.waits(world.pod("stuck", labels=labels, annotations=annotations, nodeSelector={"no": "where"}))
    for pod in old:
        eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name_of(pod)}}
        world.api.post(path_of(pod) + "/eviction", eviction)
    world.patch(second, spec={"schedulingGates": None})
    world.waits(second)
    for pod in old:
        world.delete(pod)
    world.bound(second)


def test_a_soft_gang_above_its_queues_maximum_runs_one_by_one(world: World) -> None:
    world.node("n", "8")
    world.start('[[queue]]\nname = "root.default"\nmax = { cpu = 2 }\n')
    hard = driver(world, 2, "hard", parameters="gangSchedulingStyle=Hard")
    world.waits(hard, "QuotaExceeded")
    world.bound(driver(world, 2, parameters="placeholderTimeoutInSeconds=1"))


def test_a_task_group_that_no_node_could_take_is_named(world: World) -> None:
    world.node("n")
    world.start()
    groups = [{"name": "g", "minMember": 2, "minResource": {"example.com/none": "1"}}]
    annotations = {OURS + "task-groups": json.dumps(groups), OURS + "task-group-name": "g"}
    assert "example.com/none" in world.waits(world.pod("p", labels={"applicationId": "a"}, annotations=annotations))


def owed(world: World, name: str) -> Json:
    return world.pod(name, "1", labels=in_queue("root.owed", "owed"))


def test_an_evicted_gang_gives_up_its_held_room_and_its_next_driver_starts_whole(world: World) -> None:
    world.node("n", "3")
    world.start(CONFIG)
    pods = [world.run(driver(world, 2)), world.run(executor(world, 0))]
    # The gang outlasts the others, since this member of no group waits.
    labels, annotations = {"spark-app-selector": "spark"}, {OURS + "task-group-name": "none"}
    world.waits(world.pod("stuck", labels=labels, annotations=annotations, nodeSelector={"no": "where"}))
    asker = owed(world, "owed")
    wait_for("both evictions", lambda: len(evicted(world, pods)) == 2)
    world.bound(asker)
    for pod in pods:
        world.delete(pod)
    second = driver(world, 2)
    world.waits(second)
    world.delete(asker)
    world.bound(second)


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
    define(plane, GROUP, "v1alpha1", "PodGroup")


def member(world: World, name: str, group: str = "job") -> Json:
    return world.pod(name, "1", labels={f"{GROUP}/pod-group": group})


def pod_group(world: World, name: str, minimum: int, pods: int) -> list[Json]:
    define_pod_groups(world.plane)
    world.make_here(f"{GROUP}/v1alpha1", "PodGroup", name, spec={"minMember": minimum})
    return [member(world, f"{name}-{number}", name) for number in range(pods)]


def set_minimum(world: World, minimum: int) -> None:
    path = f"/apis/{GROUP}/v1alpha1/namespaces/{world.namespace}/podgroups/job"
    world.api.patch(path, {"spec": {"minMember": minimum}})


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


def test_reclaim_takes_elastic_members_first_and_then_the_gang_whole(world: World) -> None:
    world.node("n", "4")
    pods = pod_group(world, "job", 3, 4)
    world.start(CONFIG)
    pods = [world.run(pod) for pod in pods]
    first = owed(world, "first")
    (elastic,) = wait_for("an eviction", lambda: evicted(world, pods))
    world.catch_up()
    assert len(evicted(world, pods)) == 1
    world.delete(elastic)
    world.bound(first)
    rest = [pod for pod in pods if name_of(pod) != name_of(elastic)]
    second = owed(world, "second")
    wait_for("the whole gang's eviction", lambda: len(evicted(world, rest)) == 3)
    successors = [member(world, name) for name in "pqr"]
    for pod in rest:
        world.delete(pod)
    world.bound(second)
    world.settle(successors, 0)
    world.delete(first)
    world.settle(successors, 3)


def test_reclaim_takes_one_gang_where_one_will_do(world: World) -> None:
    world.node("n", "4")
    gangs = [pod_group(world, name, 2, 2) for name in ("one", "two")]
    world.start(CONFIG)
    gangs = [[world.run(pod) for pod in pods] for pods in gangs]
    # Pod by pod, the cheapest victims would be one of each gang.
    for pods in gangs:
        world.patch(pods[0], metadata={"annotations": {OURS + "allow-preemption": "false"}})
    askers = [owed(world, name) for name in "pq"]
    wait_for("both to be nominated", lambda: all(nomination(world, pod) for pod in askers))
    wait_for("two evictions", lambda: sum(len(evicted(world, pods)) for pods in gangs) >= 2)
    world.catch_up()
    assert sorted(len(evicted(world, pods)) for pods in gangs) == [0, 2]


def test_a_pod_group_evicts_for_its_guarantee_and_is_nominated_whole(world: World) -> None:
    world.node("n", "2")
    define_pod_groups(world.plane)
    world.make_here(f"{GROUP}/v1alpha1", "PodGroup", "job", spec={"minMember": 2})
    world.start(CONFIG)
    victim = world.run(world.pod("victim", "2"))
    pods = [world.pod(name, "1", labels={f"{GROUP}/pod-group": "job", OURS + "queue": "root.owed"}) for name in "pq"]
    wait_for("both to be nominated", lambda: all(nomination(world, pod) for pod in pods))
    wait_for("the eviction", lambda: evicted(world, [victim]))
    world.delete(victim)
    world.settle(pods, 2)


def test_a_failover_while_binding_finishes_the_gang_first(world: World, proxy: Proxy) -> None:
    world.node("n", "6")
    pods = pod_group(world, "job", 6, 6)
    proxy.refuse("job-[2-5]/binding", HTTPStatus.SERVICE_UNAVAILABLE)
    first = world.start(kubeconfig=proxy.kubeconfig)
    world.settle(pods[:2], 2)
    outsider = rival(world)
    world.waits(outsider)
    world.stop(first)
    assert not any(world.node_of(pod) for pod in pods[2:])
    world.start()
    world.settle(pods, 6)
    assert not world.node_of(outsider)


def test_a_waiting_pod_group_follows_its_pods_and_its_minimum(world: World) -> None:
    world.node("n", "2")
    pods = pod_group(world, "job", 3, 3)
    world.start()
    world.settle(pods, 0)
    world.delete(pods.pop(0))
    world.settle(pods, 0, "WaitingForGang")
    set_minimum(world, 2)
    world.settle(pods, 2)


def test_a_bound_pod_counts_when_its_pod_groups_minimum_is_raised(world: World) -> None:
    world.node("n", "8")
    (first,) = pod_group(world, "job", 1, 1)
    # The others can start only once the first has left its own app.
    world.start('[[queue]]\nname = "root.default"\nmax_apps = 1\n')
    world.bound(first)
    set_minimum(world, 3)
    world.catch_up()
    world.settle([member(world, name) for name in "pq"], 2)


@pytest.mark.parametrize("queue", ["root.a", "root.b"])
def test_a_running_pod_that_joins_a_pod_group_counts_and_keeps_its_queue(world: World, queue: str) -> None:
    world.node("n", "8")
    pod_group(world, "job", 3, 0)
    world.start('[[queue]]\nname = "root.a"\n[[queue]]\nname = "root.b"\nmax = { cpu = 3 }\n')
    running = world.pod("running", "1", labels=in_queue(queue))
    world.bound(running)
    label = {f"{GROUP}/pod-group": "job"}
    pods = [world.pod(name, "1", labels=label | in_queue("root.b")) for name in "pq"]
    world.settle(pods, 0, "WaitingForGang")
    world.patch(running, metadata={"labels": label})
    world.settle(pods, 2)
    # The maximum leaves room for another pod only if the running one is charged elsewhere.
    world.settle([world.pod("other", "1", labels=in_queue("root.b"))], int(queue == "root.a"), "QuotaExceeded")


def test_members_in_the_recovery_queue_count_towards_the_minimum(world: World) -> None:
    world.node("n", "8")
    pod_group(world, "job", 3, 0)
    label = {f"{GROUP}/pod-group": "job"}
    world.pod("orphan", "1", nodeName="n", labels=label | in_queue("root.gone"))
    first = world.pod("p", "1", labels=label | in_queue("root.a"))
    world.start(queues("a"))
    wait_for("the minimum to be lowered", lambda: "needs 2" in world.waits(first, "WaitingForGang"))
    world.settle([first, world.pod("q", "1", labels=label | in_queue("root.a"))], 2)


def test_two_pod_groups_under_one_app_id_start_apart(world: World) -> None:
    world.node("n", "3")
    pods = []
    for group in ("one", "two"):
        pod_group(world, group, 2, 0)
        labels = {f"{GROUP}/pod-group": group, "applicationId": "shared"}
        pods += [world.pod(f"{group}-{number}", "1", labels=labels) for number in range(2)]
    world.start()
    world.settle(pods, 2)
    assert bool(world.node_of(pods[0])) == bool(world.node_of(pods[1]))
