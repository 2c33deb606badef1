"""The history of pods, on a volume that outlasts the server."""

import json
import time

import pytest

from cluster import Allotter, wait_for
from world import World

SHORT_LEASE = '[kubernetes]\nlease_duration = "8s"\n'


def cpu_seconds(allotter: Allotter) -> float:
    rows = json.loads(allotter.command("usage", "-o", "json"))
    return sum(float(row["hours"].get("cpu", 0)) for row in rows) * 3600


@pytest.mark.parametrize("crash", [False, True])
def test_a_pod_that_runs_across_a_restart_counts_once(world: World, crash: bool) -> None:
    world.node("n")
    first = world.start(SHORT_LEASE)
    started = time.time()
    world.run(world.pod("long", "1"))
    before = wait_for("the pod to have run a while", lambda: (held := cpu_seconds(first)) > 3 and held)
    if crash:
        world.expect_exit(first)
        first.process.kill()
        first.process.wait()
    else:
        world.stop(first)
    second = world.start(SHORT_LEASE, volume_of=first)
    wait_for("the server to listen", lambda: "listening" in second.log())
    kept = cpu_seconds(second)
    assert before <= kept
    after = wait_for("the pod to count again", lambda: (held := cpu_seconds(second)) > kept + 1 and held)
    assert after <= time.time() - started
