"""Backfill by `activeDeadlineSeconds`, and the expected start in a waiting pod's condition."""

import re
import time
from datetime import UTC, datetime

from cluster import Json, wait_for
from test_jobs import job, job_spec, pods_of
from test_volcano import group, member
from world import World, in_queue

HOUR = 3600
GRACE = 30
HOLD_AT_ONCE = '[[partition]]\nname = "default"\nhold_after = "0s"\n'


def timestamp(seconds: int) -> str:
    return datetime.fromtimestamp(seconds, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def started(world: World, pod: Json, seconds_ago: int) -> int:
    """Does a kubelet's part, and gives the pod's start."""
    world.bound(pod)
    start = int(time.time()) - seconds_ago
    world.set_status(pod, phase="Running", startTime=timestamp(start))
    return start


def expected_start(world: World, pod: Json) -> float | None:
    found = re.search(r"expected to start by (\S+),", world.waits(pod))
    return datetime.fromisoformat(found[1]).timestamp() if found else None


def expects(world: World, pod: Json, start: int | None) -> None:
    wait_for(f"an expected start of {start}", lambda: expected_start(world, pod) == start)


def test_only_a_pod_that_ends_in_time_passes_a_waiting_one(world: World) -> None:
    world.node("n", "4")
    running = world.pod("running", "2", nodeName="n", activeDeadlineSeconds=2 * HOUR)
    end = started(world, running, HOUR) + 2 * HOUR + GRACE
    large = world.pod("large", "4", activeDeadlineSeconds=HOUR)
    world.start(HOLD_AT_ONCE)
    expects(world, large, end)
    late = [
        world.pod("endless", "1"),
        world.pod("long", "1", activeDeadlineSeconds=HOUR + 600),
        world.pod("slow-to-stop", "1", activeDeadlineSeconds=60, terminationGracePeriodSeconds=2 * HOUR),
    ]
    for pod in late:
        assert "held for" in world.waits(pod)
    short = world.pod("short", "1", activeDeadlineSeconds=HOUR - 600)
    assert world.bound(short) == "n"
    expects(world, late[0], end + HOUR + GRACE)
    world.delete(short)
    world.delete(running)
    assert world.bound(large) == "n"


def test_a_deadline_may_be_set_and_lowered_and_the_clock_rewrites_nothing(world: World) -> None:
    world.node("n", "4")
    world.start()
    running = world.pod("running", "4", terminationGracePeriodSeconds=0)
    start = started(world, running, 600)
    first, second = (world.pod(name, "4", activeDeadlineSeconds=HOUR) for name in ("first", "second"))
    expects(world, first, None)
    for deadline in (2 * HOUR, HOUR):
        world.patch(running, spec={"activeDeadlineSeconds": deadline})
        expects(world, first, start + deadline)
    expects(world, second, start + 2 * HOUR + GRACE)
    version = world.now(first)["metadata"]["resourceVersion"]
    for _ in range(3):
        world.bound(world.pod(f"activity-{len(world.made)}", "0", memory="0"))
        time.sleep(1)
    assert world.now(first)["metadata"]["resourceVersion"] == version


def test_a_jobs_deadline_counts_from_the_jobs_start(world: World) -> None:
    def begun(name: str, seconds_ago: int) -> Json:
        made = job(world, name, job_spec(2, activeDeadlineSeconds=2 * HOUR))
        return world.set_status(made, startTime=timestamp(now - seconds_ago))

    now = int(time.time())
    world.node("n", "4")
    running, new, old = begun("running", HOUR), begun("new", 0), begun("old", HOUR + 600)
    pods_of(world, running, 1, nodeName="n", activeDeadlineSeconds=3 * HOUR)
    pods_of(world, running, 1, 1, nodeName="n", schedulerName="default-scheduler")
    large = world.pod("large", "4")
    world.start(HOLD_AT_ONCE)
    expects(world, large, now + HOUR + GRACE)
    assert "held for" in world.waits(pods_of(world, new, 1)[0])
    assert world.bound(pods_of(world, old, 1)[0]) == "n"
    world.patch(running, spec={"activeDeadlineSeconds": None})
    expects(world, large, None)


def test_a_pod_that_overruns_is_left_alone_and_keeps_its_room(world: World) -> None:
    world.node("n", "4")
    running = world.pod("running", "2", nodeName="n", activeDeadlineSeconds=60, terminationGracePeriodSeconds=0)
    started(world, running, 65)
    large = world.pod("large", "4")
    world.start(HOLD_AT_ONCE)
    world.waits(large)
    assert "held for" in world.waits(world.pod("short", "1", activeDeadlineSeconds=5))
    world.catch_up()
    assert expected_start(world, large) is None
    assert "deletionTimestamp" not in world.now(running)["metadata"]
    world.set_status(running, phase="Failed", reason="DeadlineExceeded")
    assert world.bound(large) == "n"


def test_pods_of_different_deadlines_are_one_app(world: World) -> None:
    world.node("n")
    world.start('[[queue]]\nname = "root.one"\nmax_apps = 1\n')
    for deadline in (100, 200, None):
        world.bound(world.pod(f"p-{deadline}".lower(), labels=in_queue("root.one"), activeDeadlineSeconds=deadline))


def test_a_gang_backfills_whole_by_its_longest_deadline(world: World) -> None:
    world.node("n", "4")
    end = started(world, world.pod("running", "2", nodeName="n", activeDeadlineSeconds=HOUR), 0) + HOUR + GRACE
    large = world.pod("large", "4")
    long, short = group(world, "long", 2), group(world, "short", 2)
    world.start(HOLD_AT_ONCE)
    expects(world, large, end)
    late = [member(world, f"long-{seconds}", long, activeDeadlineSeconds=seconds) for seconds in (60, 2 * HOUR)]
    for pod in late:
        world.waits(pod)
    for pod in [member(world, f"short-{seconds}", short, activeDeadlineSeconds=seconds) for seconds in (60, 600)]:
        world.bound(pod)
    assert not any(world.node_of(pod) for pod in late)
