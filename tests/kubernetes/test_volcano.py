"""Volcano's PodGroups, and `minResources` in both kinds of PodGroup."""

from typing import Any

import pytest

from cluster import Json, wait_for
from definitions import define
from test_failover import SHORT_LEASE
from test_gangs import HELD
from test_preemption import CONFIG, evicted, owed, victim_among
from world import World, in_queue, name_of

VOLCANO = "scheduling.volcano.sh"
COSCHEDULING = "scheduling.x-k8s.io"
VERSIONS = {VOLCANO: "v1beta1", COSCHEDULING: "v1alpha1"}
AS_VOLCANO = '[kubernetes]\nscheduler_names = ["allotter", "volcano"]\n'
GPU = "nvidia.com/gpu"

both_kinds = pytest.mark.parametrize("api", list(VERSIONS))


def group(world: World, name: str, minimum: int, api: str = VOLCANO, **spec: object) -> Json:
    define(world.plane, api, VERSIONS[api], "PodGroup")
    defaults = {"queue": "default"} if api == VOLCANO else {}
    return world.make_here(f"{api}/{VERSIONS[api]}", "PodGroup", name, spec={"minMember": minimum, **defaults, **spec})


def member(world: World, name: str, of: Json, cpu: str = "1", role: str = "", **options: Any) -> Json:
    if of["apiVersion"].startswith(COSCHEDULING):
        return world.pod(name, cpu, labels={f"{COSCHEDULING}/pod-group": name_of(of)}, **options)
    annotations = {"scheduling.k8s.io/group-name": name_of(of), "volcano.sh/task-spec": role}
    return world.pod(name, cpu, annotations=annotations, **options)


def members(world: World, of: Json, count: int, cpu: str = "1", first: int = 0, **options: Any) -> list[Json]:
    return [member(world, f"{name_of(of)}-{number}", of, cpu, **options) for number in range(first, first + count)]


def await_status(world: World, of: Json, **wanted: object) -> Json:
    def status() -> Json | None:
        found: Json = world.now(of).get("status", {})
        return found if all(found.get(key) == value for key, value in wanted.items()) else None

    return wait_for(f"the status {wanted}", status)


def await_condition(world: World, of: Json, kind: str, reason: str) -> None:
    def has_it() -> bool:
        conditions = world.now(of).get("status", {}).get("conditions", [])
        return [(each["type"], each["reason"]) for each in conditions] == [(kind, reason)]

    wait_for(f"the condition {kind}: {reason}", has_it)


@pytest.mark.parametrize("config", ["", AS_VOLCANO])
def test_a_group_goes_through_the_phases_that_operators_wait_for(world: World, config: str) -> None:
    world.node("a", "1")
    job = group(world, "job", 2, minResources={"cpu": "2", "requests.cpu": "2", "count/pods": "2", "limits.cpu": "9"})
    world.start(config)
    await_status(world, job, phase="Inqueue")
    pods = members(world, job, 1)
    await_condition(world, job, "Unschedulable", "NotEnoughTasks")
    pods += members(world, job, 1, first=1)
    await_condition(world, job, "Unschedulable", "NotEnoughResources")
    assert world.now(job)["status"]["phase"] == "Inqueue"
    world.node("b", "1")
    for pod in pods:
        world.run(pod)
    await_status(world, job, phase="Running", running=2)
    await_condition(world, job, "Scheduled", "Scheduled")
    world.set_status(pods[0], phase="Succeeded")
    world.set_status(pods[1], phase="Failed")
    await_status(world, job, phase="Completed", running=0, succeeded=1, failed=1)


def test_the_groups_of_a_volcano_that_still_runs_are_left_alone(world: World) -> None:
    judged = group(world, "judged", 1)
    world.patch(judged, status={"phase": "Pending", "conditions": [{"type": "Unschedulable", "status": "True"}]})
    with_pods = group(world, "with-pods", 1)
    member(world, "theirs", with_pods, schedulerName="volcano")
    world.start()
    world.catch_up()
    await_status(world, group(world, "later", 1), phase="Inqueue")
    assert world.now(judged)["status"]["phase"] == "Pending"
    assert "status" not in world.now(with_pods)


def test_a_group_names_its_queue_by_the_last_part_and_gives_its_priority(world: World) -> None:
    world.node("n", "1")
    urgent = world.priority_class("urgent", 10)
    plain = member(world, "plain", group(world, "plain", 1, queue="vision"))
    first = member(world, "first", group(world, "first", 1, queue="vision", priorityClassName=urgent))
    lost = member(world, "lost", group(world, "lost", 1, queue="missing"))
    world.start('[[queue]]\nname = "root.lab.vision"\n')
    assert world.queue_of(first) == "root.lab.vision"
    world.waits(plain)
    assert "missing" in world.waits(lost, "Rejected")
    assert world.queue_of(member(world, "unnamed", group(world, "unnamed", 1), "0")) == f"root.{world.namespace}"


def test_each_role_needs_its_own_minimum(world: World) -> None:
    world.node("n", "8")
    job = group(world, "job", 3, minTaskMember={"master": 1, "worker": 2})
    workers = members(world, job, 3, role="worker")
    world.start()
    world.settle(workers, 0, "WaitingForGang")
    world.settle([*workers, member(world, "master", job, role="master")], 4)


def test_the_last_member_is_replaced_when_the_others_have_succeeded(world: World) -> None:
    world.node("n", "3")
    job = group(world, "job", 3, minResources={"cpu": "3"})
    pods = members(world, job, 3)
    first = world.start()
    world.settle(pods, 3)
    for pod, phase in zip(pods, ["Succeeded", "Succeeded", "Failed"], strict=True):
        world.set_status(pod, phase=phase)
    world.stop(first)
    world.start()
    world.bound(member(world, "again", job))
    world.bound(world.pod("outsider", "2"))


def test_a_minimum_of_nothing_frees_what_was_held(world: World) -> None:
    world.node("n", "3")
    ray = group(world, "ray", 1, minResources={"cpu": "3"})
    head = member(world, "head", ray)
    world.start()
    world.bound(head)
    outsider = world.pod("outsider", "2")
    world.waits(outsider)
    world.patch(ray, spec={"minMember": 0, "minResources": None})
    world.bound(outsider)


def test_an_unreadable_minimum_is_named(world: World) -> None:
    world.node("n")
    pod = member(world, "p", group(world, "job", 1, minResources={"cpu": "many"}))
    world.start()
    assert "minResources.cpu" in world.waits(pod, "Rejected")


@both_kinds
@pytest.mark.parametrize("bound_by", ["nodes", "queue"])
def test_drivers_do_not_fill_the_room_that_their_executors_need(world: World, api: str, bound_by: str) -> None:
    world.node("n", "6" if bound_by == "nodes" else "60")
    config = f'[[queue]]\nname = "root.{world.namespace}"\nmax = {{ cpu = 6 }}\n' if bound_by == "queue" else ""
    reasons = (*HELD, "QuotaExceeded")
    apps = [group(world, name, 1, api, minResources={"cpu": "5", "memory": "192Mi"}) for name in ("one", "two")]
    drivers = [member(world, f"{name_of(app)}-driver", app) for app in apps]
    world.start(config)
    world.settle(drivers, 1, *reasons)
    turns = sorted(zip(apps, drivers, strict=True), key=lambda each: not world.node_of(each[1]))
    for app, driver in turns:
        world.bound(driver)
        rivals = [world.pod(f"{name_of(app)}-rival-{number}", "1") for number in range(3)]
        world.catch_up()
        assert sum(bool(world.node_of(rival)) for rival in rivals) <= 1, "the executors' room is held"
        executors = []
        for number in range(2):
            executors.append(member(world, f"{name_of(app)}-executor-{number}", app, "2"))
            world.bound(executors[-1])
        for pod in [*rivals, driver, *executors]:
            world.delete(pod)


def test_what_is_held_is_on_few_nodes_so_that_large_executors_fit(world: World) -> None:
    for name in "abcd":
        world.node(name, "4")
    app = group(world, "app", 1, minResources={"cpu": "5"})
    driver = member(world, "driver", app)
    world.start()
    world.bound(driver)
    world.settle([world.pod(f"rival-{number}", "1") for number in range(12)], 11, *HELD)
    world.bound(member(world, "executor", app, "4"))


@both_kinds
def test_min_resources_stay_held_across_a_failover(world: World, api: str) -> None:
    world.node("a", "5")
    app = group(world, "app", 1, api, minResources={"cpu": "5"})
    driver = member(world, "driver", app)
    leader = world.start(SHORT_LEASE)
    world.bound(driver)
    rival = world.pod("rival", "1")
    for number in range(2):
        world.waits(rival)
        world.expect_exit(leader)
        leader.process.kill()
        leader = world.start(SHORT_LEASE)
        world.catch_up()
        world.bound(member(world, f"executor-{number}", app, "2"))
    assert not world.node_of(rival)


def test_gpus_are_held_on_tainted_nodes_that_the_driver_cannot_use(world: World) -> None:
    world.node("small", "2", labels={"pool": "small"})
    taint = {"key": "dedicated", "value": "gpu", "effect": "NoSchedule"}
    world.node("large", "16", resources={GPU: "4"}, taints=[taint])
    apps = [group(world, name, 1, minResources={"cpu": "13", GPU: "4"}) for name in ("one", "two")]
    drivers = [member(world, f"{name_of(app)}-driver", app, nodeSelector={"pool": "small"}) for app in apps]
    world.start()
    world.settle(drivers, 1, *HELD)
    app = apps[0] if world.node_of(drivers[0]) else apps[1]
    on_gpus: dict[str, Any] = {"resources": {GPU: "2"}, "tolerations": [{"operator": "Exists"}]}
    world.waits(world.pod("rival", "1", **on_gpus))
    assert world.settle(members(world, app, 2, "6", **on_gpus), 2) == ["large", "large"]


def test_executors_beyond_min_resources_are_reclaimed_first(world: World) -> None:
    world.node("n", "4")
    app = group(world, "app", 1, minResources={"cpu": "3"})
    pods = [member(world, "a-driver", app)]
    world.start(CONFIG)
    world.run(pods[0])
    for number in range(3):
        pods.append(member(world, f"executor-{number}", app))
        world.run(pods[-1])
    owed(world)
    assert name_of(victim_among(world, pods)) == "executor-2"


def test_a_driver_is_not_evicted_in_place_of_an_executor_beyond_min_resources(world: World) -> None:
    world.node("a", "2")
    for name in "bc":
        world.node(name, "1")
    app = group(world, "app", 1, minResources={"cpu": "3"})
    pods = [member(world, "a-driver", app, "2")]
    world.start(CONFIG)
    world.run(pods[0])
    for number in range(2):
        pods.append(member(world, f"executor-{number}", app))
        world.run(pods[-1])
    world.pod("owed", "2", labels=in_queue("root.owed", "owed"))
    wait_for("the gang to go whole", lambda: len(evicted(world, pods)) == len(pods))


def test_a_lower_min_member_with_devices_left_cuts_the_slices_anew(world: World) -> None:
    world.node("n", "8", resources={GPU: "4", "rdma/ib": "4"})
    app = group(world, "app", 2, minResources={"cpu": "2", GPU: "1", "rdma/ib": "1"})
    pods = [member(world, "a", app), member(world, "b", app, resources={GPU: "1"})]
    world.start()
    world.settle(pods, 2)
    world.patch(app, spec={"minMember": 1})
    world.catch_up()
    world.bound(world.pod("later"))


def test_executors_are_expected_elsewhere_if_the_drivers_nodes_are_too_small(world: World) -> None:
    world.node("on-demand", "4", labels={"pool": "on-demand"})
    world.node("spot", "64", labels={"pool": "spot"})
    app = group(world, "app", 1, minResources={"cpu": "5"})
    driver = member(world, "driver", app, nodeSelector={"pool": "on-demand"})
    world.start()
    world.bound(driver)


def test_a_tainted_pool_that_joins_later_starts_a_waiting_gang(world: World) -> None:
    world.node("small", "1")
    driver = member(world, "driver", group(world, "app", 1, minResources={"cpu": "5"}))
    world.start()
    world.waits(driver)
    world.node("large", "8", taints=[{"key": "dedicated", "value": "spark", "effect": "NoSchedule"}])
    world.bound(driver)


def test_an_app_of_few_large_pods_starts_under_a_quota_of_few_slots(world: World) -> None:
    world.node("n", "64")
    app = group(world, "app", 1, minResources={"cpu": "17"})
    driver = member(world, "driver", app)
    world.start(f'[[queue]]\nname = "root.{world.namespace}"\nmax = {{ slots = 10 }}\n')
    world.bound(driver)
    world.settle(members(world, app, 4, "4"), 4)


def test_later_drivers_wait_while_a_started_app_finds_no_node_for_its_executor(world: World) -> None:
    for name in "ab":
        world.node(name, "4")
    blockers = [world.pod(f"on-{name}", "1", nodeName=name) for name in "ab"]
    first, second = (group(world, name, 1, minResources={"cpu": "5"}) for name in ("first", "second"))
    driver = member(world, "first-driver", first)
    world.start()
    free = blockers["ab".index(world.bound(driver)) - 1]
    later = member(world, "second-driver", second)
    world.waits(later)
    executor = member(world, "first-executor", first, "4")
    assert "gets nodes for its missing members first" in world.waits(later, "WaitingForGang")
    world.delete(free)
    world.bound(executor)
    for pod in (executor, driver):
        world.delete(pod)
    world.bound(later)
