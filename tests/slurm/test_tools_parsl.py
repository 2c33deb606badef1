"""The real Parsl, on the workflows of workflows/with_parsl.py."""

from pathlib import Path

from clusters import Cluster
from tools import accounting, final_state, report


def test_the_default_provider_takes_a_whole_node_and_gives_it_back(cluster: Cluster, tmp_path: Path) -> None:
    seen = report(cluster, tmp_path, "parsl", "defaults")
    job = seen.pop("id")
    assert seen == {"result": 4, "error": "ZeroDivisionError", "state": "RUNNING"}
    assert final_state(cluster, job) == "CANCELLED"
    assert accounting(cluster, job, "NNodes,AllocCPUS") == "1|4"


def test_the_srun_launcher_starts_workers_on_both_nodes_of_a_block(cluster: Cluster, tmp_path: Path) -> None:
    seen = report(cluster, tmp_path, "parsl", "two_nodes")
    assert seen["nodes"] == ["n1", "n2"]
    assert [final_state(cluster, job) for job in seen["ids"]] == ["CANCELLED"]


def test_the_provider_sees_how_each_block_ended(cluster: Cluster, tmp_path: Path) -> None:
    seen = report(cluster, tmp_path, "parsl", "states")
    assert seen == {"true": "COMPLETED", "false": "FAILED", "sleep": "RUNNING", "scancel": "CANCELLED"}
