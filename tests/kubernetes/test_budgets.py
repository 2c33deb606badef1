"""Budgets, fair share and guarantees of GPUs for pods, and what outlasts a leader."""

import json
import time
import urllib.request
from http import HTTPStatus

import pytest

import cluster
from cluster import Allotter, ApiError, Json, wait_for
from proxy import Proxy
from test_preemption import victim_among
from world import METERS, World, in_queue

GPU = "nvidia.com/gpu"
# A pod of this many GPUs spends an hour in each second.
MANY = 3600
SHORT_LEASE = '[kubernetes]\nlease_duration = "8s"\n'
UNSAVED = "cannot save all past shares and budgets"


def budget(hours: int) -> str:
    """For each namespace's queue, which goes with its last pod."""
    return f'[[queue]]\nname = "root"\ntemplate.budget = {{ period = "month", hours.gpu = {hours} }}\n'


def queue(allotter: Allotter, name: str) -> Json:
    queues: list[Json] = json.loads(allotter.command("queues", "-o", "json"))
    return next(each for each in queues if each["name"] == name)


def spent(world: World, allotter: Allotter) -> float:
    return float(queue(allotter, f"root.{world.namespace}")["budgets"][0]["spent"])


def saved(world: World) -> str | None:
    try:
        return str(world.api.get(METERS)["binaryData"]["meters.gz"])
    except ApiError as error:
        if error.status != HTTPStatus.NOT_FOUND:
            raise
        return None


def await_new_save(world: World) -> None:
    before = saved(world)
    wait_for("the meters to be saved", lambda: saved(world) != before)


def overdraw(world: World, allotter: Allotter) -> Json:
    """Runs a pod past a budget of one hour, ends it, and gives a pod that waits for the budget."""
    big = world.pod("big", resources={GPU: str(MANY)})
    world.bound(big)
    wait_for("the budget to run out", lambda: spent(world, allotter) > 1)
    waiting = world.pod("waiting", resources={GPU: "1"})
    world.waits(waiting, "QuotaExceeded")
    assert "deletionTimestamp" not in world.now(big)["metadata"]
    world.delete(big)
    world.catch_up()
    return waiting


def test_a_spent_gpu_budget_stops_only_the_pods_that_ask_for_gpus(world: World) -> None:
    world.node("n", resources={GPU: str(MANY + 8)})
    allotter = world.start(budget(1))
    waiting = overdraw(world, allotter)
    message = world.waits(waiting, "QuotaExceeded")
    assert message.startswith(f"queue root.{world.namespace} has spent ")
    assert message.endswith("of its budget of 1 gpu-hours a month; it renews on the 1st at 00:00 UTC")
    world.bound(world.pod("no-gpu"))
    world.bound(world.pod("guest", resources={GPU: "1"}, namespace=world.other_namespace("guests")))
    allotter.configure(budget(10**6))
    world.bound(waiting)


@pytest.mark.parametrize("crash", [False, True])
def test_the_next_leader_knows_what_has_been_spent(world: World, crash: bool) -> None:
    world.node("n", resources={GPU: str(MANY + 8)})
    leader = world.start((SHORT_LEASE if crash else "") + budget(1))
    waiting = overdraw(world, leader)
    before = spent(world, leader)
    standby = world.start(SHORT_LEASE + budget(1))
    if crash:
        await_new_save(world)
        world.expect_exit(leader)
        leader.process.kill()
    else:
        world.stop(leader)
    world.waits(world.pod("later", resources={GPU: "1"}), "QuotaExceeded")
    assert not world.node_of(waiting)
    assert spent(world, standby) == before
    assert queue(standby, f"root.{world.namespace}")["past_share"] > 0


def test_a_pod_that_runs_through_a_failover_is_counted_once(world: World) -> None:
    world.node("n", resources={GPU: str(MANY)})
    leader = world.start(budget(10**6))
    world.bound(world.pod("big", resources={GPU: str(MANY)}))

    def start_of_use(allotter: Allotter) -> tuple[float, float]:
        """Bounds on it, from the hours spent, each of which took a second."""
        earliest = time.time()
        hours = spent(world, allotter)
        return earliest - hours, time.time() - hours

    wait_for("some use", lambda: spent(world, leader) > 3)
    first = start_of_use(leader)
    world.stop(leader)
    successor = world.start(budget(10**6))
    world.catch_up()
    second = start_of_use(successor)
    assert max(first[0], second[0]) <= min(first[1], second[1]) + 0.05


def test_past_shares_order_the_users_of_a_fair_queue_after_a_failover(world: World) -> None:
    config = '[[queue]]\nname = "root.shared"\norder = "fair"\n'
    light = world.other_namespace("light")
    world.node("n", "4")
    leader = world.start(config)
    past = world.pod("past", "4", labels=in_queue("shared"))
    world.bound(past)
    world.stop(leader)
    world.delete(past)
    flood = [world.pod(f"flood-{n}", "1", labels=in_queue("shared", f"app-{n}")) for n in range(6)]
    few = [world.pod(f"few-{n}", "1", labels=in_queue("shared"), namespace=light) for n in range(3)]
    # Of three places, the odd one goes to the user with the lower past share, though the other's pods are older.
    world.foreign_pod("other", "n", "1")
    world.start(config)
    world.settle(few, 2)
    world.settle(flood, 1)


def is_unsaved(port: int) -> bool:
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(f"http://127.0.0.1:{port}/metrics") as page:
        return b"\nallotter_meters_unsaved 1\n" in page.read()


@pytest.mark.parametrize("fault", ["damaged", "forbidden", "unavailable"])
def test_meters_that_cannot_be_read_stop_nothing_and_are_not_overwritten(
    world: World, proxy: Proxy, fault: str
) -> None:
    world.node("n")
    if fault == "damaged":
        world.make("v1", "ConfigMap", "allotter-meters", {"namespace": "allotter"}, binaryData={"meters.gz": "AAAA"})
    else:
        first = world.start()
        world.bound(world.pod("first"))
        world.stop(first)
        proxy.refuse("^GET.*/configmaps", HTTPStatus.FORBIDDEN if fault == "forbidden" else HTTPStatus.BAD_GATEWAY)
    before, port = saved(world), cluster.free_port()
    leader = world.start(f'{SHORT_LEASE}probe_listen = "127.0.0.1:{port}"\n', kubeconfig=proxy.kubeconfig)
    world.bound(world.pod("p"))
    proxy.hook = lambda _: None
    wait_for("the log to say what to do", lambda: "delete the ConfigMap" in leader.log())
    assert is_unsaved(port)
    assert before and saved(world) == before
    world.api.delete(METERS)
    wait_for("saving to go on", lambda: saved(world) and not is_unsaved(port))


def test_a_read_that_fails_once_is_repeated(world: World, proxy: Proxy) -> None:
    world.node("n", resources={GPU: str(MANY + 8)})
    leader = world.start(budget(1))
    overdraw(world, leader)
    world.stop(leader)
    proxy.refuse("^GET.*/configmaps", HTTPStatus.SERVICE_UNAVAILABLE, times=2)
    world.start(budget(1), kubeconfig=proxy.kubeconfig)
    world.waits(world.pod("later", resources={GPU: "1"}), "QuotaExceeded")


def test_meters_that_cannot_be_written_stop_nothing(world: World, proxy: Proxy) -> None:
    world.node("n")
    proxy.refuse("^PATCH.*/configmaps", HTTPStatus.FORBIDDEN)
    leader = world.start(SHORT_LEASE, kubeconfig=proxy.kubeconfig)
    wait_for("the log to say so", lambda: UNSAVED in leader.log())
    world.bound(world.pod("p"))
    proxy.hook = lambda _: None
    wait_for("the meters to be saved", lambda: saved(world))


def test_a_standby_and_a_dry_run_save_nothing(world: World, proxy: Proxy) -> None:
    world.node("n")
    world.pod("p")
    dry = world.start(flags=["--dry-run"], kubeconfig=proxy.kubeconfig)
    wait_for("the dry run to decide", lambda: "would bind" in dry.log())
    world.stop(dry)
    world.start()
    world.catch_up()
    standby = world.start(kubeconfig=proxy.kubeconfig)
    wait_for("the standby to stand by", lambda: "standing by" in standby.log())
    world.stop(standby)
    assert not proxy.seen("^PATCH.*/configmaps")


def test_a_guarantee_of_gpus_alone_reclaims_the_cpus_beside_them(world: World) -> None:
    world.node("n", "8", resources={GPU: "2"})
    queues = 'queue = [{ name = "vision", guaranteed.gpu = 2 }, { name = "scavenge" }]\n'
    world.start(f'partition = [{{ preemption_delay = "0s" }}]\n{queues}')
    squatters = [world.pod(f"squatter-{n}", "4", labels=in_queue("scavenge")) for n in range(2)]
    for pod in squatters:
        world.run(pod)
    owner = world.pod("owner", "4", labels=in_queue("vision"), resources={GPU: "1"})
    world.delete(victim_among(world, squatters))
    assert world.bound(owner) == "n"


def test_a_guarantee_of_gpus_shields_no_pod_that_needs_none_and_one_of_cpu_wins_no_gpu(world: World) -> None:
    world.node("n", "5", resources={GPU: "1"})
    queues = 'queue = [{ name = "train", guaranteed.gpu = 1 }, { name = "web", guaranteed.cpu = 2 }, { name = "x" }]\n'
    world.start(f'partition = [{{ preemption_delay = "0s" }}]\n{queues}')
    borrower = world.run(world.pod("borrower", "0", labels=in_queue("x"), resources={GPU: "1"}))
    world.waits(world.pod("wants-gpu", labels=in_queue("web", "gpu"), resources={GPU: "1"}))
    prep = [world.run(world.pod(f"prep-{n}", "2", labels=in_queue("train"))) for n in range(2)]
    site = world.pod("site", "2", labels=in_queue("web", "site"))
    world.delete(victim_among(world, [borrower, *prep]))
    assert world.bound(site) == "n"
    assert "deletionTimestamp" not in world.now(borrower)["metadata"]
