"""GPUs of several kinds, and how they are packed. test_quotas.py has their quotas."""

import json

import pytest

from cluster import Json, wait_for
from world import OURS, World

NVIDIA, AMD = "nvidia.com/gpu", "amd.com/gpu"
DECLARED = f'[resources."{AMD}"]\nkind = "count"\n'


def bounded(quota: str) -> str:
    return f'[[queue]]\nname = "root"\ntemplate = {{ max = {{ {quota} }} }}\n'


def pods_of(world: World, kind: str, count: int, **options: str) -> list[Json]:
    return [world.pod(f"{kind[0]}{number}", resources={kind: "1"}, **options) for number in range(count)]


def test_a_pod_gets_only_its_own_kind(world: World) -> None:
    world.node("green", resources={NVIDIA: "2"})
    world.start()
    nvidia, amd = pods_of(world, NVIDIA, 4), pods_of(world, AMD, 4)
    world.settle(nvidia + amd, 2)
    world.node("red", resources={AMD: "2"})
    assert world.settle(amd, 2) == ["red", "red"]
    world.node("both", resources={NVIDIA: "1", AMD: "3"})
    assert world.settle(amd, 4) == ["both", "both", "red", "red"]
    assert world.settle(nvidia, 3) == ["both", "green", "green"]


def test_all_kinds_share_a_quota_until_one_is_declared(world: World) -> None:
    world.node("n", resources={NVIDIA: "4", AMD: "4"})
    allotter = world.start(bounded("gpu = 3"))
    amd = pods_of(world, AMD, 2)
    world.settle(amd, 2)
    nvidia = pods_of(world, NVIDIA, 4)
    world.settle(nvidia, 1, "QuotaExceeded")
    allotter.configure(DECLARED + bounded(f'gpu = 3, "{AMD}" = 2'))
    world.settle(nvidia, 3, "QuotaExceeded")
    world.waits(world.pod("third", resources={AMD: "1"}), "QuotaExceeded")


def test_a_namespace_bounds_each_kind_by_its_own_name(world: World) -> None:
    world.node("n", resources={NVIDIA: "4", AMD: "4"})
    limited = world.other_namespace("limited", annotations={OURS + "namespace.quota": json.dumps({NVIDIA: 1})})
    world.start()
    world.settle(pods_of(world, AMD, 2, namespace=limited), 2)
    world.settle(pods_of(world, NVIDIA, 2, namespace=limited), 1, "QuotaExceeded")


def test_running_pods_count_after_a_restart_and_a_reload_follows(world: World) -> None:
    world.node("n", resources={NVIDIA: "8"})
    first = world.start(bounded("gpu = 2"))
    pods = pods_of(world, NVIDIA, 4)
    world.settle(pods, 2, "QuotaExceeded")
    world.stop(first)
    second = world.start(bounded("gpu = 2"))
    # Pods that were created in the same second are taken in the order of their names.
    world.waits(world.pod("too-late", resources={NVIDIA: "1"}), "QuotaExceeded")
    second.configure(bounded("gpu = 4"))
    wait_for("the reload", lambda: "reloaded" in second.log())
    world.settle(pods, 4)


@pytest.mark.parametrize("policy", ["pack", "fragmentation"])
def test_all_of_a_nodes_many_shares_are_used(world: World, policy: str) -> None:
    world.node("n", resources={NVIDIA: "800"})
    world.start(f'[[partition]]\nnode_policy = "{policy}"\n')
    for shares in ("1", "200", "599"):
        assert world.bound(world.pod(f"p{shares}", resources={NVIDIA: shares})) == "n"
    world.waits(world.pod("over", resources={NVIDIA: "1"}))


@pytest.mark.parametrize("fails_over", [False, True])
@pytest.mark.parametrize("by_annotation", [False, True])
def test_pods_count_while_their_node_offers_no_gpus(world: World, by_annotation: bool, fails_over: bool) -> None:
    quota = {OURS + "namespace.quota": json.dumps({NVIDIA: 3})}
    namespace = world.other_namespace("gpus", annotations=quota if by_annotation else {})
    config = "" if by_annotation else bounded("gpu = 3")
    node = world.node("restarting", resources={NVIDIA: "2"})
    allotter = world.start(config)
    running = world.run(world.pod("running", resources={NVIDIA: "2"}, namespace=namespace))
    world.set_status(node, allocatable={NVIDIA: "0"})
    if fails_over:
        world.stop(allotter)
        world.start(config)
    world.catch_up()
    world.set_status(world.node("late"), capacity={NVIDIA: "2"}, allocatable={NVIDIA: "2"})
    assert world.settle(pods_of(world, NVIDIA, 2, namespace=namespace), 1, "QuotaExceeded") == ["late"]
    assert "deletionTimestamp" not in world.now(running)["metadata"]


def test_fragmentation_leaves_a_free_gpu_its_cpu(world: World) -> None:
    world.node("tight", "10", resources={NVIDIA: "2"})
    world.node("roomy", "32", resources={NVIDIA: "1"})
    world.start('[[partition]]\nnode_policy = "fragmentation"\n')
    world.bound(world.pod("first", "4", resources={NVIDIA: "1"}, nodeSelector={"kubernetes.io/hostname": "tight"}))
    world.bound(world.pod("second", "4", resources={NVIDIA: "1"}, nodeSelector={"kubernetes.io/hostname": "roomy"}))
    # Packing would take the fuller node, where the last GPU would then lack cpu.
    assert world.bound(world.pod("plain", "4")) == "roomy"
    assert world.bound(
        world.pod("last", "4", resources={NVIDIA: "1"}, nodeSelector={"kubernetes.io/hostname": "tight"})
    )
