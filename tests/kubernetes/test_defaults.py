"""With no queue configured, pods are ordered, evicted and spread as kube-scheduler would."""

import time
from collections import Counter
from typing import Any

import pytest

import cluster
from cluster import ZONE, Json, container, wait_for
from test_preemption import evicted, protect, victim_among
from world import OURS, World, expression, in_queue, pod_term

PACK = '[[partition]]\nnode_policy = "pack"\n'
SUBTREE = """
[[queue]]
name = "root.web"
share_priorities = true
preempt_lower_priority = true
preemption_delay = "0s"
spread_replicas = "topology.kubernetes.io/zone"

[[queue]]
name = "root.web.a"

[[queue]]
name = "root.web.b"

[[queue]]
name = "root.batch"
"""


def owned(world: World, name: str, owner: str = "web", kind: str = "ReplicaSet", **options: Any) -> Json:
    """A pod that requests nothing, of a controller."""
    pod = cluster.pod(name, namespace=world.namespace, **{"containers": [container()], **options})
    version = {"Job": "batch/v1", "ReplicationController": "v1"}.get(kind, "apps/v1")
    reference = {"apiVersion": version, "kind": kind, "name": owner, "uid": owner, "controller": True}
    pod["metadata"]["ownerReferences"] = [reference]
    return world.create(pod)


def nodes_of(world: World, pods: list[Json]) -> Counter[str]:
    return Counter(world.bound(pod) for pod in pods)


def zones(world: World, names: str, each: int) -> None:
    for zone in names:
        for number in range(each):
            world.node(f"{zone}{number}", labels={ZONE: zone})


def test_preemption_basic_of_kube_schedulers_benchmarks(world: World) -> None:
    count, high = 25, world.priority_class("high", 10)
    for number in range(count):
        world.node(f"n{number}", "4", memory="32Gi")
    others = world.other_namespace("init")
    world.start()
    low = [
        world.pod(f"low-{number}", "900m", memory="500Mi", namespace=others, terminationGracePeriodSeconds=0)
        for number in range(4 * count)
    ]
    nodes_of(world, low)
    began = time.monotonic()
    pods = [world.pod(f"high-{number}", "3", memory="500Mi", priorityClassName=high) for number in range(count)]
    assert len(nodes_of(world, pods)) == count
    assert time.monotonic() - began < 30, "they waited for a partition's default delay"
    left = world.api.items(f"/api/v1/namespaces/{others}/pods")
    assert list(Counter(pod["spec"]["nodeName"] for pod in left).values()) == [1] * count


def test_a_pending_pod_of_a_higher_priority_goes_first_whatever_its_namespace(world: World) -> None:
    polite = world.priority_class("polite", 10, preemptionPolicy="Never")
    low = [world.pod(name, "1", namespace=world.other_namespace(name)) for name in "ab"]
    high = [world.pod(name, "1", priorityClassName=polite) for name in "pqr"]
    world.node("n", "3")
    allotter = world.start()
    world.settle(high, 3)
    world.settle(low, 0)
    world.waits(world.pod("late", "1", priorityClassName=polite))
    assert f"root.{world.namespace}" in allotter.command("why", f"{world.namespace}-a:autogen")


def test_never_and_disruption_budgets_hold_across_namespaces_and_a_restart(world: World) -> None:
    world.node("n", "2")
    polite, urgent = world.priority_class("polite", 30, preemptionPolicy="Never"), world.priority_class("urgent", 20)
    protect(world, {"app": "db"})
    first = world.start()
    guarded, plain = world.run(world.pod("db", "1", labels={"app": "db"})), world.run(world.pod("plain", "1"))
    other = world.other_namespace("other")
    waiting = world.pod("polite", "1", namespace=other, priorityClassName=polite)
    world.waits(waiting)
    world.catch_up()
    assert not evicted(world, [guarded, plain])
    world.delete(waiting)
    world.stop(first)
    world.start()
    pods = [world.pod(name, "1", namespace=other, priorityClassName=urgent) for name in "pq"]
    assert victim_among(world, [guarded, plain])["metadata"]["name"] == "plain"
    world.delete(plain)
    world.settle(pods, 1)
    assert not evicted(world, [guarded])


def test_a_priority_neither_passes_a_namespace_quota_nor_takes_a_guarantee(world: World) -> None:
    world.node("n", "4")
    urgent = world.priority_class("urgent", 20)
    owed = world.other_namespace("owed", annotations={OURS + "namespace.guaranteed": '{"cpu": "2"}'})
    bounded = world.other_namespace("bounded", annotations={OURS + "namespace.quota": '{"cpu": "1"}'})
    world.start()
    low = [world.run(world.pod(name, "1", namespace=owed)) for name in "abcd"]
    for namespace, reason in [(bounded, "QuotaExceeded"), (world.namespace, "Unschedulable")]:
        pods = [world.pod(name, "1", namespace=namespace, priorityClassName=urgent) for name in "pq"]
        victim = victim_among(world, low)
        low = [pod for pod in low if pod is not victim]
        world.delete(victim)
        world.settle(pods, 1, reason)
    world.catch_up()
    assert not evicted(world, low)


@pytest.mark.parametrize("kind", ["ReplicaSet", "StatefulSet", "ReplicationController"])
def test_replicas_that_request_nothing_spread_over_nodes_and_zones(world: World, kind: str) -> None:
    zones(world, "xyz", 3)
    for node in ["y0", "y1", "y2", "z0", "z1", "z2"]:
        world.foreign_pod(f"load-{node}", node, "2")
    world.start()
    nodes = nodes_of(world, [owned(world, f"web-{number}", kind=kind) for number in range(6)])
    assert len(nodes) == 6
    assert Counter(node[0] for node in nodes) == {"x": 2, "y": 2, "z": 2}


def test_pods_of_no_controller_that_request_nothing_spread_too(world: World) -> None:
    zones(world, "x", 3)
    world.start()
    pods = [world.pod(f"bare-{number}", containers=[container()]) for number in range(9)]
    assert nodes_of(world, pods) == {"x0": 3, "x1": 3, "x2": 3}


def test_a_new_leader_counts_the_replicas_that_run_and_not_those_that_terminate(world: World) -> None:
    zones(world, "xyz", 1)
    world.foreign_pod("load", "z0", "3")
    old = {node: world.run(owned(world, f"old-{node}", nodeName=node)) for node in ["x0", "y0", "z0"]}
    world.api.send("DELETE", cluster.path_of(old["z0"]), {"gracePeriodSeconds": 600})
    world.start()
    assert world.bound(owned(world, "new")) == "z0"


def test_a_replicas_own_preferences_and_constraints_win(world: World) -> None:
    zones(world, "xy", 2)
    world.foreign_pod("cache", "y1", labels={"app": "cache"})
    world.start()

    def replicas(owner: str, **options: Any) -> Counter[str]:
        return nodes_of(world, [owned(world, f"{owner}-{number}", owner, **options) for number in range(4)])

    def preferring(kind: str, **term: object) -> Json:
        return {kind: {"preferredDuringSchedulingIgnoredDuringExecution": [{"weight": 1, **term}]}}

    in_x = preferring("nodeAffinity", preference={"matchExpressions": [expression(ZONE, "In", "x")]})
    assert replicas("zonal", affinity=in_x) == {"x0": 2, "x1": 2}
    assert replicas("near", affinity=preferring("podAffinity", podAffinityTerm=pod_term({"app": "cache"}))) == {"y1": 4}
    assert replicas("bound", nodeSelector={ZONE: "y"}) == {"y0": 2, "y1": 2}


def test_a_partition_that_packs_spreads_no_replicas_by_default(world: World) -> None:
    zones(world, "xy", 1)
    world.start(PACK)
    assert len(nodes_of(world, [owned(world, f"web-{number}") for number in range(4)])) == 1


def test_a_subtree_spreads_its_replicas_but_no_job_or_gang(world: World) -> None:
    zones(world, "xy", 1)
    world.start(PACK + SUBTREE)

    def spans(owner: str, queue: str, kind: str = "ReplicaSet", **options: Any) -> int:
        labels = in_queue(queue, owner)
        pods = [owned(world, f"{owner}-{number}", owner, kind, labels=labels, **options) for number in range(4)]
        return len(nodes_of(world, pods))

    groups = '[{"name": "all", "minMember": 4, "minResource": {}}]'
    gang = {OURS + "task-groups": groups, OURS + "task-group-name": "all"}
    assert spans("batch", "root.batch") == 1
    assert spans("job", "root.web.a", "Job") == 1
    assert spans("gang", "root.web.a", "StatefulSet", annotations=gang) == 1
    assert spans("web", "root.web.a") == 2


def test_a_subtree_shares_priorities_after_a_reload_and_the_rest_does_not(world: World) -> None:
    world.node("n", "2")
    urgent = world.priority_class("urgent", 20)
    allotter = world.start(SUBTREE.replace("share_priorities = true", ""))
    inside = world.run(world.pod("inside", "1", labels=in_queue("root.web.b")))
    outside = world.run(world.pod("outside", "1", labels=in_queue("root.batch")))
    pods = [world.pod(name, "1", labels=in_queue("root.web.a"), priorityClassName=urgent) for name in "pq"]
    world.settle(pods, 0)
    assert not evicted(world, [inside, outside])
    allotter.configure(SUBTREE)
    wait_for("an eviction", lambda: evicted(world, [inside]))
    world.delete(inside)
    world.settle(pods, 1)
    assert not evicted(world, [outside])
