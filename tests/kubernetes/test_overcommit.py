"""Opportunistic pods, which are lent what the metrics API shows to be idle."""

import json
import time
from collections.abc import Iterator
from dataclasses import dataclass, field

import pytest

import cluster
from cluster import Allotter, Json, wait_for
from metrics_api import MetricsApi, item, metrics_api
from test_preemption import evicted, protect
from world import OURS, World, name_of

ANNOTATION = OURS + "opportunistic"
CONFIG = '[[partition]]\nname = "default"\novercommit = { warm_up = "0s", window = "0s", stale_after = "5s" }\n'


@dataclass
class Use:
    """The GiB that each pod uses. The node `n` uses their sum."""

    namespace: str
    pods: dict[str, int] = field(default_factory=dict)
    frozen_at: float | None = None

    def items(self, kind: str) -> list[Json]:
        taken, pods = self.frozen_at or time.time(), self.pods
        if kind == "nodes":
            return [item("n", taken, usage={"cpu": "12345678n", "memory": f"{sum(pods.values())}Gi"})]
        return [
            item(f"{self.namespace}/{name}", taken, containers=[{"usage": {"cpu": "0", "memory": f"{gib}Gi"}}])
            for name, gib in pods.items()
        ]


@pytest.fixture
def use(world: World) -> Use:
    return Use(world.namespace)


@pytest.fixture
def metrics(world: World, use: Use) -> Iterator[MetricsApi]:
    with metrics_api(world, use.items) as server:
        yield server


def opportunistic(world: World, name: str, memory: str = "4Gi", labels: dict[str, str] | None = None) -> Json:
    stated = json.dumps({"cpu": "500m", "memory": memory})
    return world.pod(name, annotations={ANNOTATION: stated}, labels=labels, containers=[cluster.container()])


def full_node(world: World, pods: int = 110) -> Json:
    """Makes a node of 16Gi, and a pod that requests 14Gi of it."""
    world.node("n", resources={"pods": str(pods)})
    return world.pod("owner", "1", memory="14Gi", nodeName="n")


def node_gib(allotter: Allotter, amount: str) -> float:
    (node,) = json.loads(allotter.command("nodes", "-o", "json"))
    return float((node[amount] or {}).get("memory", 0) / 2**30)


def test_with_no_metrics_api_nothing_is_lent(world: World) -> None:
    full_node(world)
    allotter = world.start(CONFIG)
    pod = opportunistic(world, "large")
    wait_for("the cause", lambda: "nothing is lent, since the cluster has no metrics API" in world.waits(pod))
    assert world.bound(opportunistic(world, "small", "2Gi")) == "n"
    world.waits(world.pod("guaranteed", memory="1Gi"))
    assert allotter.healthy()
    assert allotter.log().count("metrics API") == 1


def test_a_faulty_statement_is_rejected_with_its_cause(world: World) -> None:
    world.node("n")
    world.start()
    causes = {
        "true": "must be JSON like",
        "{}": "neither cpu nor memory",
        '{"memory": "4GB"}': 'memory: "4GB" is not a quantity',
        '{"cpu": -1}': "cpu must be above 0",
        '{"cpu": 1, "nvidia.com/gpu": 1}': "only cpu and memory are lent",
    }
    for number, (stated, cause) in enumerate(causes.items()):
        pod = world.pod(f"faulty-{number}", annotations={ANNOTATION: stated}, containers=[cluster.container()])
        assert cause in world.waits(pod, "Rejected")
    both = world.pod("both", annotations={ANNOTATION: '{"cpu": 1}'})
    assert "must request nothing" in world.waits(both, "Rejected")


def test_idle_memory_is_lent_until_its_owner_takes_it(world: World, use: Use, metrics: MetricsApi) -> None:
    owner = full_node(world)
    allotter = world.start(CONFIG)
    world.catch_up()
    assert not metrics.listed, "no pod is opportunistic yet"
    use.pods = {"owner": 1}
    pods: list[Json] = []
    for name in ("old", "new"):
        pods.append(opportunistic(world, name))
        world.bound(pods[-1])
        use.pods = {**use.pods, name: 4}
    wait_for("the use to be shown", lambda: node_gib(allotter, "used") == 9)
    third = opportunistic(world, "third")
    wait_for("the cause", lambda: "is idle enough" in world.waits(third))
    assert (node_gib(allotter, "requested"), node_gib(allotter, "opportunistic")) == (14, 8)

    use.pods = {**use.pods, "owner": 7}
    wait_for("an eviction", lambda: evicted(world, pods))
    metrics.await_lists("pods", 2)
    assert list(map(name_of, evicted(world, [owner, *pods]))) == ["new"]
    (event,) = wait_for("an Event", lambda: [it for it in world.events(pods[1]) if it["reason"] == "Preempted"])
    assert "memory" in event["message"]


def test_pressure_passes_over_a_pod_that_its_budget_protects(world: World, use: Use, metrics: MetricsApi) -> None:
    full_node(world)
    protect(world, {"app": "kept"})
    world.start(CONFIG)
    old = world.run(opportunistic(world, "old"))
    kept = world.run(opportunistic(world, "kept", labels={"app": "kept"}))
    world.catch_up()
    use.pods = {"owner": 7, "old": 4, "kept": 4}
    assert wait_for("an eviction", lambda: evicted(world, [old, kept])) == [old]


def test_a_sample_counts_once_and_only_while_it_is_fresh(world: World, use: Use, metrics: MetricsApi) -> None:
    full_node(world)
    use.frozen_at = time.time() - 60
    world.start(CONFIG)
    pod = opportunistic(world, "pod")
    wait_for("the cause", lambda: "no sample younger than" in world.waits(pod))
    assert "pods" not in metrics.listed
    use.frozen_at = time.time()
    world.bound(pod)
    metrics.await_lists("nodes", 3)
    assert metrics.listed.count("pods") == 1


def test_a_pod_is_charged_as_it_was_bound_across_edits_and_a_failover(world: World, metrics: MetricsApi) -> None:
    full_node(world)
    quota = {OURS + "namespace.quota": '{"memory": "20Gi"}'}
    world.api.patch(f"/api/v1/namespaces/{world.namespace}", {"metadata": {"annotations": quota}})
    first = world.start(CONFIG)
    lent = opportunistic(world, "lent")
    world.bound(lent)
    world.patch(lent, metadata={"annotations": {ANNOTATION: '{"memory": "1Mi"}'}})
    world.waits(opportunistic(world, "second", "3Gi"), "QuotaExceeded")
    assert node_gib(first, "opportunistic") == 4

    world.stop(first)
    world.patch(lent, metadata={"annotations": {ANNOTATION: None}})
    second = world.start(CONFIG)
    world.waits(opportunistic(world, "third", "3Gi"), "QuotaExceeded")
    assert (node_gib(second, "requested"), node_gib(second, "opportunistic")) == (14, 4)
    assert world.bound(world.pod("guaranteed", memory="2Gi")) == "n"
    assert not evicted(world, [lent])


def test_an_annotation_that_is_added_after_the_bind_takes_nothing(world: World) -> None:
    world.node("n")
    allotter = world.start(CONFIG)
    plain = world.pod("plain", containers=[cluster.container()])
    world.bound(plain)
    world.patch(plain, metadata={"annotations": {ANNOTATION: '{"memory": "15Gi"}'}})
    assert world.bound(world.pod("guaranteed", memory="8Gi")) == "n"
    assert (node_gib(allotter, "requested"), node_gib(allotter, "opportunistic")) == (8, 0)


def test_a_pod_is_promoted_when_its_node_has_capacity(world: World, metrics: MetricsApi) -> None:
    owner = full_node(world)
    first = world.start(CONFIG)
    world.bound(opportunistic(world, "lent"))
    world.stop(first)
    second = world.start(CONFIG)
    world.catch_up()
    world.delete(owner)
    wait_for("the promotion", lambda: node_gib(second, "requested") == 4)
    world.stop(second)
    third = world.start(CONFIG)
    world.catch_up()
    assert (node_gib(third, "requested"), node_gib(third, "opportunistic")) == (4, 0)


def test_a_guaranteed_pod_recalls_lent_quota_once_a_budget_allows(world: World, metrics: MetricsApi) -> None:
    full_node(world)
    quota = {OURS + "namespace.quota": '{"memory": "18Gi"}'}
    world.api.patch(f"/api/v1/namespaces/{world.namespace}", {"metadata": {"annotations": quota}})
    budget = protect(world, {"app": "kept"})
    allotter = world.start(CONFIG)
    lent = world.run(opportunistic(world, "lent", labels={"app": "kept"}))
    guaranteed = world.pod("guaranteed", memory="1Gi")
    wait_for("the eviction to be refused", lambda: node_gib(allotter, "requested") == 18)
    world.waits(guaranteed, "QuotaExceeded")
    assert allotter.log().count("cannot write to the pod") == 1
    world.set_status(budget, disruptionsAllowed=1, currentHealthy=2)
    wait_for("an eviction", lambda: evicted(world, [lent]))
    world.delete(lent)
    assert world.bound(guaranteed) == "n"


def test_a_guaranteed_pod_recalls_a_lent_one_at_the_kubelets_number_of_pods(world: World, metrics: MetricsApi) -> None:
    full_node(world, pods=2)
    world.start(CONFIG)
    lent = world.run(opportunistic(world, "lent"))
    guaranteed = world.pod("guaranteed")
    wait_for("an eviction", lambda: evicted(world, [lent]))
    wait_for("a nomination", lambda: world.now(guaranteed)["status"].get("nominatedNodeName") == "n")
    assert not world.node_of(guaranteed)
    world.delete(lent)
    assert world.bound(guaranteed) == "n"
