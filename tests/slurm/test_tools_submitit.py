"""The real submitit, on the workflows of workflows/with_submitit.py."""

from pathlib import Path

from clusters import Cluster
from tools import report


def test_a_job_checkpoints_at_its_time_limit_and_resumes_under_its_id(cluster: Cluster, tmp_path: Path) -> None:
    seen = report(cluster, tmp_path, "submitit", "checkpoint")
    assert seen["runs"] == [seen["id"]] * 2
    assert seen["state"] == "COMPLETED"
    assert "Job has timed out" in seen["stdout"]
    assert seen["stdout"].count("Starting with JobEnvironment") == 2


def test_a_signalled_job_on_two_nodes_and_single_elements_resume(cluster: Cluster, tmp_path: Path) -> None:
    seen = report(cluster, tmp_path, "submitit", "interrupt")
    wide, *elements = seen["runs"]
    assert seen["runs"] == {wide: [[wide, wide]] * 2} | {job: [[job, job]] for job in elements}
    assert seen["states"] == ["COMPLETED"] * 3


def test_a_job_gives_its_result_and_a_failing_one_its_error(cluster: Cluster, tmp_path: Path) -> None:
    seen = report(cluster, tmp_path, "submitit", "single")
    assert seen["result"] == 12
    assert "adding 5 7" in seen["stdout"]
    assert "ZeroDivisionError" in seen["error"]
    assert seen["states"] == ["COMPLETED", "FAILED"]


def test_each_element_of_an_array_ends_by_itself(cluster: Cluster, tmp_path: Path) -> None:
    seen = report(cluster, tmp_path, "submitit", "array")
    assert [job.partition("_")[2] for job in seen["ids"]] == ["0", "1", "2", "3"]
    assert seen["results"] == [1, 0.5, None, 0.25]
    assert seen["states"] == ["COMPLETED", "COMPLETED", "FAILED", "COMPLETED"]


def test_cancelling_a_running_and_a_waiting_element_spares_the_third(cluster: Cluster, tmp_path: Path) -> None:
    assert report(cluster, tmp_path, "submitit", "cancel") == {
        "before": ["RUNNING", "PENDING", "PENDING"],
        "after": ["CANCELLED", "CANCELLED", "COMPLETED"],
        "error": "UncompletedJobError",
        "result": 3,
    }


def test_two_nodes_run_two_tasks_each(cluster: Cluster, tmp_path: Path) -> None:
    seen = report(cluster, tmp_path, "submitit", "ranks")
    assert seen["places"] == [
        {"rank": rank, "local_rank": rank % 2, "node": rank // 2, "tasks": 4, "hosts": ["n1", "n2"]}
        for rank in range(4)
    ]
    assert seen["state"] == "COMPLETED"
    printed = [[line for line in stdout.splitlines() if line.startswith("rank ")] for stdout in seen["stdouts"]]
    assert printed == [[f"rank {rank}"] for rank in range(4)]
