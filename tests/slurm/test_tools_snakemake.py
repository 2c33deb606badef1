"""The real Snakemake, with its Slurm executor, on workflows/pipeline.smk."""

import re
import signal
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from clusters import PATIENCE, Cluster
from tools import WORKFLOWS, accounting, final_state, until

SNAKEMAKE = [
    "snakemake",
    f"--snakefile={WORKFLOWS / 'pipeline.smk'}",
    "--executor=slurm",
    "--jobs=10",
    "--scheduler=greedy",
    "--seconds-between-status-checks=1",
    "--slurm-init-seconds-before-status-checks=1",
]


@contextmanager
def snakemake(cluster: Cluster, directory: Path, *arguments: str) -> Iterator[subprocess.Popen[bytes]]:
    """Starts Snakemake, with its messages in snakemake.log."""
    log = directory / "snakemake.log"
    with log.open("w") as file:
        process = subprocess.Popen(
            # A shell that runs the tests in the background has them ignore SIGINT.
            [*cluster.prefix, "env", "--default-signal=INT", *SNAKEMAKE, *arguments],
            cwd=directory,
            env=cluster.env,
            stdin=subprocess.DEVNULL,
            stdout=file,
            stderr=file,
        )
    try:
        yield process
    finally:
        process.kill()
        process.wait()
        print(log.read_text())


def words(file: Path) -> list[str]:
    until(f"{file.name} is written", file.exists)
    return file.read_text().split()


def test_plain_group_array_and_multi_node_jobs_finish(cluster: Cluster, tmp_path: Path) -> None:
    with snakemake(cluster, tmp_path, "pipeline", "--slurm-array-jobs=element") as process:
        assert process.wait(2 * PATIENCE) == 0

    plain, *step = words(tmp_path / "plain.txt")
    assert step == ["step=0", "cpus=2"]
    assert accounting(cluster, plain, "State,Timelimit,Comment") == "COMPLETED|00:05:00|rule_plain"
    first, second = words(tmp_path / "grouped.txt")
    assert first == second != plain
    elements = sorted(words(tmp_path / f"element-{number}.txt") for number in (1, 2, 3))
    assert elements == [[elements[0][0], index] for index in "123"]
    assert words(tmp_path / "ranks.txt") == ["n1", "n2"]


def test_a_gpu_job_runs_under_an_account_from_a_script_with_squeue_for_status(cluster: Cluster, tmp_path: Path) -> None:
    options = ["--slurm-status-command=squeue", "--slurm-pass-command-as-script", "--slurm-efficiency-report"]
    with snakemake(cluster, tmp_path, "gpu", *options, "--default-resources", "slurm_account=other") as process:
        assert process.wait(PATIENCE) == 0

    job, devices = words(tmp_path / "gpu.txt")
    assert len(devices.split(",")) == 1
    assert accounting(cluster, job, "State,Account") == "COMPLETED|other"
    log = (tmp_path / "snakemake.log").read_text()
    assert "Falling back to 'sacct'" not in log
    assert "without account validation" not in log


def test_a_failing_and_a_cancelled_job_are_reported_as_such(cluster: Cluster, tmp_path: Path) -> None:
    with snakemake(cluster, tmp_path, "failing", "endless", "--keep-going") as process:
        [cancelled] = words(tmp_path / "endless.id")
        cluster.output("scancel", cancelled)
        # Snakemake waits 10 s longer after each poll that finds no job ended, and once more before it exits.
        assert process.wait(2 * PATIENCE) == 1

    [failed] = words(tmp_path / "failing.id")
    log = (tmp_path / "snakemake.log").read_text()
    states = re.findall(r"SLURM-job '(\d+)' failed, SLURM status is: '(\w+)'", log)
    assert dict(states) == {failed: "FAILED", cancelled: "CANCELLED"}
    assert "Unable to retrieve reason" not in log
    assert "the input is corrupt" in (tmp_path / f".snakemake/slurm_logs/rule_failing/{failed}.log").read_text()


def test_an_interrupted_snakemake_cancels_its_jobs(cluster: Cluster, tmp_path: Path) -> None:
    with snakemake(cluster, tmp_path, "endless") as process:
        [job] = words(tmp_path / "endless.id")
        process.send_signal(signal.SIGINT)
        assert process.wait(PATIENCE) != 0
    assert final_state(cluster, job) == "CANCELLED"
