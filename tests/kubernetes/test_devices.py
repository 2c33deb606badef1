"""Dynamic resource claims. differential_devices.py has the choice of devices.

Unless a test starts the real claim controller, it releases claims itself, and so decides when.
"""

import itertools
import json
import re
import threading
from collections.abc import Iterator, Sequence
from typing import Any

import pytest

import claims
from claims import GPU, NIC, DeviceId, allocation_of, devices_of, exactly, first_available, subrequest
from cluster import PATIENCE_SECONDS, Json, wait_for
from peer import ClaimController, KubeScheduler, in_parallel
from proxy import Proxy
from test_failover import SHORT_LEASE
from test_gangs import GROUP, HELD, pod_group
from test_gpus import NVIDIA, bounded
from test_preemption import CONFIG, evicted, nomination, victim_among
from world import OURS, World, name_of

WAITING, OVER_QUOTA = "WaitingForDevices", "QuotaExceeded"
OWN = f'device.attributes["{GPU}"]'
ANY_GPU = exactly("r", "gpu")
STATUS_WRITE = "/resourceclaims/.*/status"
IN_GANG = {f"{GROUP}/pod-group": "job"}


@pytest.fixture(autouse=True)
def clear_claims(world: World) -> Iterator[None]:
    """Deletes pods and claims in bulk, since some tests have hundreds, and a controller makes some of the claims."""
    yield
    for allotter in world.replicas:
        allotter.process.kill()
    pods, all_claims = f"/api/v1/namespaces/{world.namespace}/pods", claims.claims_in(world.namespace)
    world.api.delete(pods)
    in_parallel(lambda claim: claims.discard(world.api, claim), world.api.items(all_claims))
    world.made = [path for path in world.made if not path.startswith((pods, all_claims))]


def publish(world: World, node: str, count: int, driver: str = GPU) -> Json:
    devices = [claims.device(f"d{index}", {"index": {"int": index}}) for index in range(count)]
    return world.create(claims.resource_slice(f"{node}.{driver}", driver, node, devices, nodeName=node))


def gpu_nodes(world: World, **counts: int) -> None:
    """Nodes with those numbers of devices, and the class `gpu`."""
    world.create(claims.device_class("gpu", GPU))
    for name, count in counts.items():
        world.node(name)
        publish(world, name, count)


def gpu_at(index: int) -> Json:
    return exactly("r", "gpu", f"{OWN}.index == {index}")


def new_claim(world: World, name: str, request: Json = ANY_GPU, **fields: object) -> Json:
    return world.create(claims.claim(name, world.namespace, request, **fields))


def user_of(world: World, claim: Json, name: str, **options: Any) -> Json:
    return world.pod(name, resourceClaims=claims.references(name_of(claim)), **options)


def claimant(world: World, name: str, request: Json = ANY_GPU, **options: Any) -> Json:
    """A pod with a claim of its own, which has the same name."""
    return user_of(world, new_claim(world, name, request), name, **options)


def claim_of(world: World, pod: Json) -> Json:
    (source,) = pod["spec"]["resourceClaims"]
    name = source.get("resourceClaimName") or world.now(pod)["status"]["resourceClaimStatuses"][0]["resourceClaimName"]
    return world.api.get(f"{claims.claims_in(world.namespace)}/{name}")


def given(world: World, pod: Json) -> list[DeviceId]:
    """Waits for the pod to be bound, by when its claim must be written, and gives its devices."""
    node, claim = world.bound(pod), claim_of(world, pod)
    assert claims.is_reserved(claim, pod), claim
    assert {each.pool for each in devices_of(claim)} == {node}, claim
    return sorted(devices_of(claim))


def release(world: World, pod: Json) -> None:
    """Does the claim controller's part for a pod that has gone."""
    claim = claim_of(world, pod)
    others = [each for each in claim["status"]["reservedFor"] if each != claims.consumer(pod)]
    world.set_status(claim, reservedFor=others, **({} if others else {"allocation": None}))


def end(world: World, pod: Json) -> None:
    world.delete(pod)
    release(world, pod)


def still_waits(world: World, pod: Json, *reasons: str) -> None:
    world.catch_up()
    world.waits(pod, *reasons)
    assert not allocation_of(claim_of(world, pod))


def test_a_templates_claim_is_allocated_and_its_device_is_used_again(world: World) -> None:
    gpu_nodes(world, n=1)
    world.make_here(claims.VERSION, "ResourceClaimTemplate", "one", spec={"spec": {"devices": {"requests": [ANY_GPU]}}})
    from_template = [{"name": "gpu", "resourceClaimTemplateName": "one"}]
    world.start()
    first = world.pod("first", resourceClaims=from_template)
    world.waits(first, WAITING)
    with ClaimController(world.plane):
        assert given(world, first) == [(GPU, "n", "d0")]
        second = world.pod("second", resourceClaims=from_template)
        world.waits(second)
        world.delete(first)
        assert given(world, second) == [(GPU, "n", "d0")]
        third = world.pod("third", resourceClaims=from_template)
        world.waits(third)
        world.set_status(second, phase="Succeeded")
        assert given(world, third) == [(GPU, "n", "d0")]


def test_a_shared_claim_is_allocated_and_charged_once(world: World) -> None:
    gpu_nodes(world, a=4, b=4)
    shared = new_claim(world, "shared", exactly("r", "gpu", count=2))
    first, second = (user_of(world, shared, name) for name in ("first", "second"))
    world.start(bounded("gpu = 3"))
    devices = given(world, first)
    assert len(devices) == 2
    assert given(world, second) == devices
    given(world, claimant(world, "third"))
    over = claimant(world, "over")
    world.waits(over, OVER_QUOTA)
    end(world, first)
    still_waits(world, over, OVER_QUOTA)
    late = user_of(world, shared, "late")
    assert given(world, late) == devices
    end(world, second)
    still_waits(world, over, OVER_QUOTA)
    end(world, late)
    given(world, over)


def test_a_claim_is_written_however_its_parameters_were_formatted(world: World) -> None:
    gpu_nodes(world, n=1)
    config = [{"opaque": {"driver": GPU, "parameters": {"sharing": "time", "interval": 2}}}]
    spaced = json.dumps(claims.claim("shared", world.namespace, ANY_GPU, config=config), indent=2).encode()
    shared = json.loads(world.api.send("POST", claims.claims_in(world.namespace), spaced))
    world.start()
    pods = []
    for name in ("first", "second"):
        pods.append(user_of(world, shared, name))
        assert given(world, pods[-1]) == [(GPU, "n", "d0")]
    assert [each["opaque"] for each in allocation_of(world.now(shared))["devices"]["config"]] == [config[0]["opaque"]]
    # Only the controller, which speaks protobuf, can take the finalizer off again.
    with ClaimController(world.plane):
        for pod in pods:
            world.delete(pod)
        wait_for("the finalizer to go", lambda: not world.now(shared)["metadata"].get("finalizers"))


def test_members_of_a_gang_share_a_claim(world: World) -> None:
    gpu_nodes(world, a=2, b=2)
    pod_group(world, "job", 2, 0)
    shared = new_claim(world, "shared", exactly("r", "gpu", count=2))
    first, second = (user_of(world, shared, name, labels=IN_GANG) for name in "pq")
    world.start(bounded("gpu = 2"))
    assert given(world, first) == given(world, second)
    world.waits(claimant(world, "over"), OVER_QUOTA)


@pytest.mark.parametrize("is_allocated", [False, True])
def test_a_gang_shares_a_device_that_is_attached_to_a_rack(world: World, is_allocated: bool) -> None:
    world.create(claims.device_class("gpu", GPU))
    racks = {}
    for rack in "ab":
        racks[rack] = {
            "nodeSelectorTerms": [{"matchExpressions": [{"key": "rack", "operator": "In", "values": [rack]}]}]
        }
        world.create(claims.resource_slice(rack, GPU, rack, [claims.device("d0")], nodeSelector=racks[rack]))
    for name in ("a1", "b1", "b2"):
        world.node(name, labels={"rack": name[0]})
    pod_group(world, "job", 2, 0)
    shared = new_claim(world, "shared")
    pods = [user_of(world, shared, name, cpu="3", labels=IN_GANG) for name in "pq"]
    if is_allocated:
        claims.allocate(world.api, shared, [DeviceId(GPU, "b", "d0")], racks["b"], *pods)
    world.start(bounded("gpu = 1"))
    assert sorted(world.bound(pod) for pod in pods) == ["b1", "b2"]
    assert devices_of(world.now(shared)) == [(GPU, "b", "d0")]


def test_no_member_of_a_gang_is_bound_until_every_claim_is_written(world: World, proxy: Proxy) -> None:
    gpu_nodes(world, n=2)
    pod_group(world, "job", 2, 0)
    pods = [claimant(world, name, labels=IN_GANG) for name in "pq"]
    may_write = threading.Event()

    def delay_one_claim(call: str) -> None:
        if "/resourceclaims/q/status" in call:
            may_write.wait(PATIENCE_SECONDS)

    proxy.hook = delay_one_claim
    world.start(kubeconfig=proxy.kubeconfig)
    try:
        wait_for("the other claim to be written", lambda: allocation_of(claim_of(world, pods[0])))
        world.catch_up()
        assert not world.node_of(pods[0])
    finally:
        may_write.set()
    assert [len(given(world, pod)) for pod in pods] == [1, 1]


def test_replacements_do_not_keep_a_shared_claim_from_a_preemptor(world: World) -> None:
    gpu_nodes(world, n=1)
    shared = new_claim(world, "shared")
    running = [user_of(world, shared, name) for name in "pq"]
    world.start(CONFIG)
    for pod in running:
        world.run(pod)
    asker = claimant(world, "urgent", priorityClassName=world.priority_class("urgent", 10))
    while running:
        victim = victim_among(world, running)
        running = [pod for pod in running if name_of(pod) != name_of(victim)]
        world.waits(user_of(world, shared, f"after-{name_of(victim)}"), WAITING)
        end(world, victim)
    assert given(world, asker) == [(GPU, "n", "d0")]


@pytest.mark.parametrize("by_annotation", [False, True])
def test_claims_and_extended_resources_share_a_quota_that_spares_other_devices(
    world: World, by_annotation: bool
) -> None:
    gpu_nodes(world, n=8)
    world.node("plugin", resources={NVIDIA: "8"})
    world.create(claims.device_class("nic", NIC))
    publish(world, "n", 4, NIC)
    if by_annotation:
        annotations = {OURS + "namespace.quota": json.dumps({"gpu": 3})}
        world.api.patch(f"/api/v1/namespaces/{world.namespace}", {"metadata": {"annotations": annotations}})
    world.start("" if by_annotation else bounded("gpu = 3"))
    plugin = world.pod("plugin", resources={NVIDIA: "1"})
    world.bound(plugin)
    pair = claimant(world, "pair", exactly("r", "gpu", count=2))
    given(world, pair)
    assert len(given(world, claimant(world, "nics", exactly("r", "nic", count=4)))) == 4
    over = claimant(world, "over")
    still_waits(world, over, OVER_QUOTA)
    world.delete(plugin)
    given(world, over)
    late = world.pod("late", resources={NVIDIA: "2"})
    world.waits(late, OVER_QUOTA)
    end(world, pair)
    world.bound(late)


@pytest.mark.parametrize(
    "wanted",
    [
        first_available("r", subrequest("many", "gpu", count=4), subrequest("few", "gpu", count=3)),
        first_available("r", subrequest("one", "gpu", "false"), subrequest("few", "gpu", count=3)),
        exactly("r", "gpu", allocationMode="All"),
    ],
    ids=["fewer than preferred", "more than preferred", "All"],
)
def test_a_quota_counts_the_devices_that_are_given(world: World, wanted: Json) -> None:
    gpu_nodes(world, a=3, b=3, c=3)
    world.start(bounded("gpu = 5"))
    assert len(given(world, claimant(world, "first", wanted))) == 3
    second = claimant(world, "second", wanted)
    still_waits(world, second, OVER_QUOTA)
    world.delete(second)
    world.settle([claimant(world, name) for name in "pqr"], 2, OVER_QUOTA)


def test_a_gang_writes_no_allocation_until_every_member_has_a_device(world: World, proxy: Proxy) -> None:
    gpu_nodes(world, a=2)
    world.node("b")
    pod_group(world, "job", 3, 0)
    pods = [claimant(world, name, labels=IN_GANG) for name in "pqr"]
    world.start(kubeconfig=proxy.kubeconfig)
    world.settle(pods, 0, *HELD)
    world.catch_up()
    assert not proxy.seen("^PATCH.*/resourceclaims")
    publish(world, "b", 1)
    devices = sorted(each for pod in pods for each in given(world, pod))
    assert devices == [(GPU, "a", "d0"), (GPU, "a", "d1"), (GPU, "b", "d0")]


def test_preemption_evicts_the_pod_with_the_matching_device_and_awaits_its_release(world: World) -> None:
    gpu_nodes(world, n=3)
    urgent = world.priority_class("urgent", 10)
    pods = [claimant(world, f"low-{index}", gpu_at(index)) for index in range(3)]
    world.start(CONFIG)
    for pod in pods:
        world.run(pod)
    asker = claimant(world, "urgent", gpu_at(1), priorityClassName=urgent)
    victim = victim_among(world, pods)
    assert name_of(victim) == "low-1"
    assert wait_for("a nomination", lambda: nomination(world, asker)) == "n"
    world.delete(victim)
    world.catch_up()
    assert not world.node_of(asker)
    assert not allocation_of(claim_of(world, asker))
    release(world, victim)
    assert given(world, asker) == [(GPU, "n", "d1")]
    assert not evicted(world, [pods[0], pods[2]])


def test_devices_that_others_allocated_are_left_to_them(world: World) -> None:
    gpu_nodes(world, n=3)
    unused = new_claim(world, "unused")
    unused = claims.allocate(world.api, unused, [DeviceId(GPU, "n", "d0")], claims.only_node("n"))
    theirs = claimant(world, "theirs", gpu_at(1), schedulerName="default-scheduler")
    world.start()
    with KubeScheduler(world.plane, "default-scheduler"):
        assert given(world, theirs) == [(GPU, "n", "d1")]
    world.catch_up()
    assert given(world, claimant(world, "ours")) == [(GPU, "n", "d2")]
    over = claimant(world, "over")
    still_waits(world, over)
    assert world.now(unused) == unused
    end(world, theirs)
    assert given(world, over) == [(GPU, "n", "d1")]
    assert given(world, user_of(world, unused, "heir")) == [(GPU, "n", "d0")]


def test_a_claim_a_class_and_a_slice_may_come_after_the_pod(world: World) -> None:
    world.node("n")
    world.start()
    pod = world.pod("p", resourceClaims=claims.references("the-claim"))
    assert "the-claim" in world.waits(pod, WAITING)
    new_claim(world, "the-claim", exactly("r", "the-class"))
    wait_for("the class to be missed", lambda: "the-class" in world.waits(pod, WAITING))
    world.create(claims.device_class("the-class", GPU))
    world.waits(pod)
    publish(world, "n", 1)
    assert given(world, pod) == [(GPU, "n", "d0")]


def test_a_claim_that_is_being_deleted_or_is_full_is_waited_for(world: World) -> None:
    gpu_nodes(world, n=2)
    dying, full = new_claim(world, "dying"), new_claim(world, "full")
    world.patch(dying, metadata={"finalizers": ["example.com/keep"]})
    world.delete(dying)
    others = [{"metadata": {"name": f"p{number}", "uid": f"uid-{number}"}} for number in range(256)]
    claims.allocate(world.api, full, [DeviceId(GPU, "n", "d0")], claims.only_node("n"), *others)
    world.start()
    assert "dying" in world.waits(user_of(world, dying, "p"), WAITING)
    pod = user_of(world, full, "q")
    assert "full" in world.waits(pod, WAITING)
    world.set_status(full, reservedFor=[claims.consumer(each) for each in others[1:]])
    assert given(world, pod) == [(GPU, "n", "d0")]


@pytest.mark.parametrize("is_reserved", [False, True])
def test_a_claim_on_a_full_node_is_allocated_anew_unless_it_is_reserved(world: World, is_reserved: bool) -> None:
    gpu_nodes(world, full=1, free=1)
    claim = new_claim(world, "claim")
    filler = world.foreign_pod("filler", "full", "4", resourceClaims=claims.references("claim") if is_reserved else [])
    users = [filler] if is_reserved else []
    claim = claims.allocate(world.api, claim, [DeviceId(GPU, "full", "d0")], claims.only_node("full"), *users)
    pod = user_of(world, claim, "p")
    world.start()
    if is_reserved:
        world.waits(pod)
        world.catch_up()
        assert world.now(claim) == claim
        end(world, filler)
        world.bound(pod)
    else:
        assert given(world, pod) == [(GPU, "free", "d0")]


def test_objects_with_nothing_in_them_are_read(world: World) -> None:
    world.node("n")
    publish(world, "n", 0)
    world.make(claims.VERSION, "DeviceClass", "any", spec={})
    empty = world.create(claims.claim("empty", world.namespace))
    world.start()
    pod = user_of(world, empty, "p")
    world.bound(pod)
    assert claims.is_reserved(world.now(empty), pod)


def test_what_is_refused_is_named(world: World) -> None:
    gpu_nodes(world, n=2)
    world.api.patch(f"/api/v1/namespaces/{world.namespace}", {"metadata": {"labels": claims.ADMIN_ACCESS}})
    world.start()
    fields: Json = {
        "adminAccess": True,
        "tolerations": [{"operator": "Exists"}],
        "capacity": {"requests": {"memory": "1Gi"}},
    }
    refused = {
        name: new_claim(world, f"c{number}", exactly("r", "gpu", **{name: value}))
        for number, (name, value) in enumerate(fields.items())
    }
    refused["distinctAttribute"] = new_claim(world, "c3", constraints=[{"distinctAttribute": f"{GPU}/index"}])
    for name, claim in refused.items():
        assert name in json.dumps(claim["spec"]), "the API server dropped the field"
        assert name in world.waits(user_of(world, claim, name_of(claim)), "Unsupported")
    assert "colour" in world.waits(claimant(world, "failing", exactly("r", "gpu", f"{OWN}.colour == 1")), "Rejected")
    assert len(given(world, claimant(world, "plain", exactly("r", "gpu", count=2)))) == 2


def test_a_costly_selector_holds_up_no_other_pod(world: World) -> None:
    gpu_nodes(world, **{f"n{number}": 128 for number in range(8)})
    # 100,000 steps for each device, and true of none. The API server refuses a sixth loop.
    loops = "".join(f"{list(range(10))}.all({name}, " for name in "abcde") + "i >= 0" + ")" * 5
    text = f"cel.bind(i, int({OWN}.index), {loops} && i < 0)"
    world.start()
    given(world, claimant(world, "before"))
    costly = claimant(world, "costly", exactly("r", "gpu", text))
    for index in range(1, 4):
        given(world, claimant(world, f"after-{index}", gpu_at(index)))
    world.waits(costly, "Rejected", "Unschedulable")


def audit(world: World) -> tuple[int, Sequence[DeviceId]]:
    """Checks that each bound pod has a device of its own. Gives their number, and the devices that claims share."""
    pods = world.api.items(f"/api/v1/namespaces/{world.namespace}/pods?fieldSelector=spec.nodeName!%3D")
    found = {name_of(each): each for each in world.api.items(claims.claims_in(world.namespace))}
    for pod in pods:
        claim = found[name_of(pod)]
        assert claims.is_reserved(claim, pod), claim
        assert [each.pool for each in devices_of(claim)] == [pod["spec"]["nodeName"]], claim
    assert not claims.given_twice(found[name_of(pod)] for pod in pods)
    return len(pods), claims.given_twice(found.values())


@pytest.mark.parametrize("is_delayed", [False, True])
def test_no_device_is_given_twice_across_a_failover(world: World, proxy: Proxy, is_delayed: bool) -> None:
    devices, wave, written = 120, 80, 40
    writes, is_midway, is_over = itertools.count(1), threading.Event(), threading.Event()

    def crash_midway(call: str) -> None:
        if re.search(STATUS_WRITE, call) and next(writes) > written:
            leader.process.kill()
            is_midway.set()
            if is_delayed:
                is_over.wait(3 * PATIENCE_SECONDS)

    def has_settled() -> bool:
        bound, twice = audit(world)
        return bound == devices and not twice

    gpu_nodes(world, **{f"n{number}": 8 for number in range(devices // 8)})
    urgent = world.priority_class("urgent", 10, preemptionPolicy="Never")
    in_parallel(lambda number: claimant(world, f"early-{number}"), range(wave))
    proxy.hook = crash_midway
    leader = world.start(SHORT_LEASE, kubeconfig=proxy.kubeconfig)
    world.expect_exit(leader)
    try:
        wait_for("the leader to be midway", is_midway.is_set)
        # These go first, and so take the devices that the delayed writes give to other claims.
        in_parallel(lambda number: claimant(world, f"late-{number}", priorityClassName=urgent), range(wave))
        world.start(SHORT_LEASE)
        wait_for("the new leader to use every device", has_settled)
    finally:
        is_over.set()
    wait_for("the old leader's writes", lambda: not proxy.unanswered(STATUS_WRITE))
    world.catch_up()
    wait_for("each device to be in one claim", has_settled)
    world.catch_up()
    assert has_settled()
