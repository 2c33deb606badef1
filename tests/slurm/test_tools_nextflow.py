"""The calls of Nextflow's Slurm executor (26.08), read as strictly as it reads them. Nextflow itself does not run."""

import re
from pathlib import Path

import pytest

from clusters import Cluster
from tools import accounting, until

# Nextflow learns how a task ended from .exitcode, which the script writes as it exits. It waits for its command
# in the background, so that a signal's trap runs at once.
SCRIPT = """#!/bin/bash
{directives}
set -eu
trap 'echo $? >.exitcode${{SLURM_ARRAY_TASK_ID-}}' EXIT
trap 'touch .signalled; kill $! || true' TERM INT USR2
({command}) &
touch .command.begin${{SLURM_ARRAY_TASK_ID-}}
wait $!
"""

STATUS = ["squeue", "--noheader", "-o", "%i %t", "-t", "all"]


def script(directory: Path, command: str, *directives: str) -> str:
    always = ["-J nf-align_(1)", f'-o "{directory}/.command.log"', "--no-requeue", "--signal B:USR2@30"]
    return SCRIPT.format(directives="\n".join(f"#SBATCH {line}" for line in [*always, *directives]), command=command)


def submit(cluster: Cluster, directory: Path, command: str, *directives: str) -> str:
    directory.mkdir(exist_ok=True)
    (directory / ".command.run").write_text(script(directory, command, *directives))
    return job_id(cluster.output("sbatch", ".command.run", cwd=directory))


def job_id(output: str) -> str:
    [job] = re.findall(r"^Submitted batch job (\d+)$", output, re.MULTILINE)
    return str(job)


def states(cluster: Cluster, *selection: str) -> dict[str, str]:
    rows = [re.split(r"\s+", line) for line in cluster.output(*STATUS, *(selection or ["-u", "root"])).splitlines()]
    assert all(len(row) == 2 for row in rows), rows
    return {row[0]: row[1] for row in rows}


def await_states(cluster: Cluster, wanted: dict[str, str]) -> None:
    until(f"squeue shows {wanted}", lambda: wanted.items() <= states(cluster).items())


def exit_code(directory: Path, index: str = "") -> int:
    return int((directory / f".exitcode{index}").read_text())


def test_ended_jobs_stay_listed_with_their_states(cluster: Cluster, tmp_path: Path) -> None:
    good, bad = tmp_path / "with space", tmp_path / "bad"
    resources = ["-c 2", "-t 01:30:00", "--mem 1024M", "-p other", "--nodes=1 --comment 'from clusterOptions'"]
    first = submit(cluster, good, "echo out; echo err >&2", *resources, "-A other")
    second = submit(cluster, bad, "exit 7", "--mem-per-cpu 512M")
    assert {first, second} <= states(cluster).keys()

    await_states(cluster, {first: "CD", second: "F"})
    assert (exit_code(good), exit_code(bad)) == (0, 7)
    assert (good / ".command.log").read_text() == "out\nerr\n"
    shown = accounting(cluster, first, "JobName,ReqCPUS,Timelimit,ReqMem,Comment")
    assert shown == "nf-align_(1)|2|01:30:00|1G|from clusterOptions"
    in_queue = states(cluster, "-p", "other", "-u", "root")
    assert first in in_queue and second not in in_queue


def test_one_scancel_stops_running_and_waiting_jobs(cluster: Cluster, tmp_path: Path) -> None:
    directories = [tmp_path / name for name in "abc"]
    jobs = [submit(cluster, directory, "sleep 600", "-c 3") for directory in directories]
    await_states(cluster, dict(zip(jobs, ["R", "R", "PD"], strict=True)))
    until("both have begun", lambda: all((directory / ".command.begin").exists() for directory in directories[:2]))

    cluster.output("scancel", *jobs)
    await_states(cluster, dict.fromkeys(jobs, "CA"))
    assert [exit_code(directory) for directory in directories[:2]] == [143, 143]


def test_elements_are_listed_and_cancelled_by_their_indices(cluster: Cluster, tmp_path: Path) -> None:
    command = "case $SLURM_ARRAY_TASK_ID in 1) exit 7;; 2) sleep 600;; esac"
    job = submit(cluster, tmp_path, command, "--array 0-2", "-o /dev/null")
    await_states(cluster, {f"{job}_0": "CD", f"{job}_1": "F", f"{job}_2": "R"})
    until("the last has begun", (tmp_path / ".command.begin2").exists)

    cluster.output("scancel", f"{job}_2")
    await_states(cluster, {f"{job}_0": "CD", f"{job}_1": "F", f"{job}_2": "CA"})
    assert [exit_code(tmp_path, index) for index in "012"] == [0, 7, 143]


def test_the_script_is_warned_before_its_time_limit_and_does_not_run_again(cluster: Cluster, tmp_path: Path) -> None:
    job = submit(cluster, tmp_path, "echo started >>starts; sleep 600", "-t 00:01:00")
    # A job that reached its limit would be TO.
    await_states(cluster, {job: "F"})
    assert (tmp_path / ".signalled").exists()
    assert exit_code(tmp_path) == 140
    assert (tmp_path / "starts").read_text() == "started\n"


@pytest.mark.parametrize("selection", [["-u", "root"], ["--only-job-state"]], ids=["user", "only-job-state"])
def test_a_script_may_come_on_stdin(cluster: Cluster, tmp_path: Path, selection: list[str]) -> None:
    job = job_id(cluster.run("sbatch", cwd=tmp_path, stdin=script(tmp_path, "true")).stdout)
    until("it has completed", lambda: states(cluster, *selection)[job] == "CD")
    assert exit_code(tmp_path) == 0
