"""Pods under a configuration that was imported from Volcano's Queues."""

from cluster import imported
from world import World, in_queue

QUEUES = """
apiVersion: v1
kind: List
items:
- {apiVersion: scheduling.volcano.sh/v1beta1, kind: Queue, metadata: {name: ml}, spec: {capability: {cpu: "1"}}}
- {apiVersion: scheduling.volcano.sh/v1beta1, kind: Queue, metadata: {name: research}, spec: {parent: ml}}
"""


def test_a_pod_goes_to_the_queue_that_it_names_or_else_to_default(world: World) -> None:
    world.node("n")
    world.start(imported(QUEUES))
    assert world.queue_of(world.pod("unnamed", schedulerName="volcano")) == "root.default"
    first, second = (world.pod(name, "1", labels=in_queue("research"), schedulerName="volcano") for name in "pq")
    assert world.queue_of(first) == "root.ml.research"
    assert "queue root.ml uses 1 of its max of 1 cpu" in world.waits(second, "QuotaExceeded")
