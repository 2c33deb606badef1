"""The real Dask-jobqueue, on the workflows of workflows/with_dask.py."""

import json
from pathlib import Path

from clusters import Cluster
from tools import WORKFLOWS, accounting, final_state, report


def test_a_cluster_scales_up_outlives_a_cancelled_worker_and_scales_down(cluster: Cluster, tmp_path: Path) -> None:
    seen = report(cluster, tmp_path, "dask", "scale")
    assert seen["nodes"] == ["n1", "n2"]
    assert seen["sums"] == [285, 285]
    cancelled, survivor = seen["first"]
    assert seen["survivors"] == [survivor]
    [waiting] = set(seen["submitted"]) - {cancelled, survivor}
    assert final_state(cluster, waiting) == final_state(cluster, cancelled) == "CANCELLED"
    # Dask both tells a worker to exit and cancels its job, and either may come first.
    assert final_state(cluster, survivor) in {"COMPLETED", "CANCELLED"}


def test_a_worker_that_cannot_start_has_failed_and_its_log_says_why(cluster: Cluster, tmp_path: Path) -> None:
    seen = report(cluster, tmp_path, "dask", "failing")
    assert seen["workers"] == 0
    assert final_state(cluster, seen["id"]) == "FAILED"
    assert accounting(cluster, seen["id"], "JobName,ExitCode") == "dask-worker|3:0"
    assert (tmp_path / f"logs/dask-worker-{seen['id']}.err").read_text() == "no such module\n"


def test_the_runner_makes_a_cluster_of_the_ranks_of_a_step(cluster: Cluster, tmp_path: Path) -> None:
    step = ["srun", "--nodes=2", "--ntasks=4", "--mem=2G", "python", str(WORKFLOWS / "with_dask.py"), "runner"]
    assert json.loads(cluster.output(*step, cwd=tmp_path)) == {"ranks": ["2", "3"], "sum": 285}
