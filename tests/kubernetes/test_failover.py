"""Leases, restarts, an unreliable API server, and --dry-run."""

import signal
import threading
import time
from http import HTTPStatus

import pytest

from cluster import PATIENCE_SECONDS, Json, path_of, wait_for
from proxy import Proxy
from world import World, in_queue

LEASE = "/apis/coordination.k8s.io/v1/namespaces/allotter/leases/allotter"
SHORT_LEASE = '[kubernetes]\nlease_duration = "8s"\n'


def holder(world: World) -> str | None:
    name: str | None = world.api.get(LEASE)["spec"].get("holderIdentity")
    return name


@pytest.mark.parametrize("crash", [False, True])
def test_a_standby_binds_only_once_it_has_taken_over(world: World, proxy: Proxy, crash: bool) -> None:
    world.node("n", "3")
    # With an hour's Lease, only a release lets the standby in.
    config = SHORT_LEASE if crash else '[kubernetes]\nlease_duration = "1h"\n'
    leader = world.start(config)
    world.bound(world.pod("first", "1"))
    first_holder = holder(world)
    standby = world.start(SHORT_LEASE, kubeconfig=proxy.kubeconfig)
    wait_for("the standby to be healthy", standby.healthy)
    wait_for("the standby to read the Lease", lambda: proxy.seen("/leases"))
    world.bound(world.pod("second", "1"))
    assert not proxy.seen("^(POST|PATCH).*/pods")
    if crash:
        world.expect_exit(leader)
        leader.process.kill()
    else:
        world.stop(leader)
    world.settle([world.pod(name, "1") for name in "pq"], 1)
    assert holder(world) not in (None, "", first_holder)


def test_a_leader_that_cannot_renew_exits(world: World, proxy: Proxy) -> None:
    world.node("n")
    leader = world.start(SHORT_LEASE, kubeconfig=proxy.kubeconfig)
    world.bound(world.pod("first"))
    proxy.refuse("/leases", HTTPStatus.SERVICE_UNAVAILABLE)
    assert leader.process.wait(PATIENCE_SECONDS) != 0


@pytest.mark.parametrize(
    ("calls", "status"),
    [
        ("/csinodes", HTTPStatus.FORBIDDEN),
        ("/csinodes.*watch=true", HTTPStatus.FORBIDDEN),
        (r"/pods\?.*watch=true", HTTPStatus.SERVICE_UNAVAILABLE),
    ],
)
def test_a_leader_that_cannot_read_a_kind_is_unhealthy_and_steps_down(
    world: World, proxy: Proxy, calls: str, status: HTTPStatus
) -> None:
    world.node("n")
    proxy.refuse(calls, status)
    leader = world.start(SHORT_LEASE, kubeconfig=proxy.kubeconfig)
    wait_for("it to lead", lambda: "leading" in leader.log() and "listening" in leader.log())
    wait_for("the health check to fail", lambda: not leader.healthy())
    standby = world.start(SHORT_LEASE)
    world.expect_exit(leader)
    assert leader.process.wait(PATIENCE_SECONDS) == 1
    assert "cannot list or watch" in leader.log()
    world.bound(world.pod("p"))
    assert standby.healthy()


def test_a_leader_whose_list_is_never_answered_steps_down(world: World, proxy: Proxy) -> None:
    def hang(call: str) -> None:
        if "/csinodes" in call:
            is_over.wait(2 * PATIENCE_SECONDS)

    is_over = threading.Event()
    proxy.hook = hang
    try:
        assert world.start(SHORT_LEASE, kubeconfig=proxy.kubeconfig).process.wait(PATIENCE_SECONDS) == 1
    finally:
        is_over.set()
    assert not holder(world)


@pytest.mark.parametrize("calls", ["/csinodes", "/csinodes.*watch=true"])
def test_health_returns_with_the_kind(world: World, proxy: Proxy, calls: str) -> None:
    world.node("n")
    proxy.refuse(calls, HTTPStatus.FORBIDDEN)
    leader = world.start('[kubernetes]\nlease_duration = "5m"\n', kubeconfig=proxy.kubeconfig)
    wait_for("it to listen", lambda: "listening" in leader.log())
    wait_for("the health check to fail", lambda: not leader.healthy())
    proxy.hook = lambda _: None
    wait_for("the health check to pass", leader.healthy)
    world.bound(world.pod("p"))


def test_a_leader_that_wakes_without_its_lease_binds_nothing(world: World, proxy: Proxy) -> None:
    world.node("n")
    leader = world.start(SHORT_LEASE, kubeconfig=proxy.kubeconfig)
    world.bound(world.pod("first"))
    first_holder = holder(world)
    leader.process.send_signal(signal.SIGSTOP)
    standby = world.start(SHORT_LEASE)
    wait_for("the standby to lead", lambda: holder(world) != first_holder)
    world.stop(standby)
    late = world.pod("late")
    leader.process.send_signal(signal.SIGCONT)
    assert leader.process.wait(PATIENCE_SECONDS) != 0
    world.expect_exit(leader)
    assert not proxy.seen("/late/binding")
    assert not world.node_of(late)


def test_nothing_is_bound_before_the_last_page_is_listed(world: World, proxy: Proxy) -> None:
    def slow_pages(call: str) -> None:
        if "continue=" in call:
            time.sleep(0.5)  # The fault, not a wait.

    world.node("n", "1")
    early = world.pod("a-listed-first", "1")
    world.foreign_pod("z-listed-last", "n", "1")
    proxy.page_size, proxy.hook = 1, slow_pages
    world.start(kubeconfig=proxy.kubeconfig)
    world.waits(early)
    assert proxy.seen("/pods.*continue=")


def test_a_restart_counts_running_pods_against_their_queue(world: World) -> None:
    config = '[[queue]]\nname = "root.a"\nmax = { cpu = 1 }\n'
    world.node("n")
    first = world.start(config)
    running = world.run(world.pod("running", "1", labels=in_queue("root.a", "one")))
    world.stop(first)
    waiting = world.pod("a-waiting", "1", labels=in_queue("root.a", "two"))
    world.start(config)
    world.waits(waiting, "QuotaExceeded")
    world.delete(running)
    world.bound(waiting)


def test_running_pods_outlive_their_queue(world: World) -> None:
    world.node("n", "1")
    first = world.start('[[queue]]\nname = "root.old"\n')
    running = world.run(world.pod("running", "1", labels=in_queue("root.old", "one")))
    world.stop(first)
    waiting = world.pod("waiting", "1", labels=in_queue("root.new", "two"))
    world.start('[[queue]]\nname = "root.new"\n')
    world.waits(waiting)
    assert world.now(running) == running
    world.delete(running)
    world.bound(waiting)


def test_what_an_expired_watch_missed_is_found(world: World, proxy: Proxy) -> None:
    world.node("n", "2")
    gone = world.foreign_pod("gone", "n", "2")
    pods = [world.pod(name, "1") for name in "pq"]
    world.start(kubeconfig=proxy.kubeconfig)
    world.settle(pods, 0)
    wait_for("the watches", lambda: proxy.seen("/pods.*watch=true") and proxy.seen("/nodes.*watch=true"))
    proxy.deaf = True
    world.delete(gone)
    world.foreign_pod("z-came", "n", "1")
    proxy.expire_watches()
    world.settle(pods, 1)
    world.node("m", "1")
    assert world.settle(pods, 2) == ["m", "n"]


@pytest.mark.parametrize(
    "status", [HTTPStatus.TOO_MANY_REQUESTS, HTTPStatus.CONFLICT, HTTPStatus.INTERNAL_SERVER_ERROR]
)
def test_a_refused_bind_is_tried_again_and_leaks_no_room(world: World, proxy: Proxy, status: HTTPStatus) -> None:
    world.node("n", "2")
    proxy.refuse("/binding", status, times=2)
    world.start(kubeconfig=proxy.kubeconfig)
    world.settle([world.pod(name, "1") for name in "pq"], 2)
    world.waits(world.pod("one-too-many", "1"))
    assert len(proxy.seen("/binding")) >= 4


def test_a_bind_whose_answer_is_lost_keeps_its_room(world: World, proxy: Proxy) -> None:
    def bind_and_fail(call: str) -> HTTPStatus | None:
        if "/first/binding" not in call or world.node_of(first):
            return None
        world.api.post(path_of(first) + "/binding", {"metadata": {"name": "first"}, "target": {"name": "n"}})
        return HTTPStatus.GATEWAY_TIMEOUT

    world.node("n", "1")
    first = world.pod("first", "1")
    proxy.hook = bind_and_fail
    world.start(kubeconfig=proxy.kubeconfig)
    world.bound(first)
    second = world.pod("second", "1")
    world.waits(second)
    world.delete(first)
    world.bound(second)


def test_a_throttled_list_is_tried_again(world: World, proxy: Proxy) -> None:
    world.node("n")
    proxy.refuse(r"^GET /api/v1/(pods|nodes)\?", HTTPStatus.TOO_MANY_REQUESTS, times=2)
    world.start(kubeconfig=proxy.kubeconfig)
    world.bound(world.pod("p"))


def test_a_pod_that_another_bound_first_is_counted_where_it_is(world: World, proxy: Proxy) -> None:
    def bind_elsewhere(call: str) -> None:
        if "/contested/binding" in call and not world.node_of(contested):
            binding: Json = {"metadata": {"name": "contested"}, "target": {"name": "other"}}
            world.api.post(path_of(contested) + "/binding", binding)

    world.node("chosen", "1", labels={"pick": "me"})
    world.node("other", "1")
    contested = world.pod("contested", "1", nodeSelector={"pick": "me"})
    proxy.hook = bind_elsewhere
    world.start(kubeconfig=proxy.kubeconfig)
    assert world.bound(contested) == "other"
    assert world.settle([world.pod(name, "1") for name in "pq"], 1) == ["chosen"]


def test_a_restart_of_the_api_server_is_ridden_out(world: World) -> None:
    world.node("n", "2")
    world.start('[kubernetes]\nlease_duration = "5m"\n')
    world.bound(world.pod("before", "1"))
    world.may_be_refused = True  # Until the server has read its roles.
    world.plane.restart_api_server()
    world.settle([world.pod(name, "1") for name in "pq"], 1)


def test_a_dry_run_logs_and_writes_nothing(world: World, proxy: Proxy) -> None:
    world.node("the-node", "1")
    pods = [world.pod("too-large", "2"), world.pod("would-fit", "1")]
    allotter = world.start(flags=["--dry-run"], kubeconfig=proxy.kubeconfig)

    def logged(*words: str) -> bool:
        allotter.check_alive()
        return any(all(word in line for word in words) for line in allotter.log().splitlines())

    wait_for("the placement to be logged", lambda: logged("would-fit", "the-node"))
    wait_for("the wait to be logged", lambda: logged("too-large"))
    world.stop(allotter)
    assert proxy.seen("^GET") == proxy.calls
    assert [world.now(pod) for pod in pods] == pods
