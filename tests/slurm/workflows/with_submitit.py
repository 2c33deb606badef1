# mypy: disable-error-code="import-not-found"
"""Usage: with_submitit.py WORKFLOW. Runs one of the workflows below, and prints what submitit reported as JSON."""

import json
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

import submitit


def executor(**parameters: object) -> Any:
    # AutoExecutor would run the jobs locally if it did not find Slurm.
    chosen = submitit.AutoExecutor(folder="logs/%j")
    assert chosen.cluster == "slurm", chosen.cluster
    chosen.update_parameters(**parameters)
    return chosen


def final_state(job: Any) -> str:
    """A result is written before its job ends, so the state may lag behind it."""
    while not job.watcher.is_done(job.job_id, mode="force"):
        time.sleep(0.5)
    return str(job.state)


def add(left: int, right: int) -> int:
    print("adding", left, right)
    return left + right


def invert(number: int) -> float:
    return 1 / number


def hang() -> None:
    job = submitit.JobEnvironment()
    Path(f"started-{job.job_id}-{job.global_rank}").touch()
    time.sleep(600)


def await_hang(job: Any) -> None:
    while not all(Path(f"started-{job.job_id}-{rank}").exists() for rank in range(job.num_tasks)):
        time.sleep(0.2)


def place() -> dict[str, object]:
    job = submitit.JobEnvironment()
    print("rank", job.global_rank)
    return {
        "rank": job.global_rank,
        "local_rank": job.local_rank,
        "node": job.node,
        "tasks": job.num_tasks,
        "hosts": job.hostnames,
    }


class Training:
    """Runs until it is told to checkpoint, and ends at once when it is resumed from that checkpoint."""

    def __init__(self) -> None:
        self.runs: list[str] = []

    def __call__(self) -> list[str]:
        self.runs.append(submitit.JobEnvironment().job_id)
        if len(self.runs) == 1:
            hang()
        return self.runs

    def checkpoint(self) -> Any:
        return submitit.helpers.DelayedSubmission(self)


def single() -> dict[str, object]:
    submit = executor(mem_gb=1, cpus_per_task=2).submit
    good, bad = submit(add, 5, 7), submit(invert, 0)
    return {
        "result": good.result(),
        "stdout": good.stdout(),
        "error": str(bad.exception()),
        "states": [final_state(good), final_state(bad)],
    }


def array() -> dict[str, object]:
    jobs = executor(slurm_array_parallelism=2).map_array(invert, [1, 2, 0, 4])
    return {
        "ids": [job.job_id for job in jobs],
        "results": [None if job.exception() else job.result() for job in jobs],
        "states": [final_state(job) for job in jobs],
    }


def cancel() -> dict[str, object]:
    batch = executor(slurm_array_parallelism=1)
    with batch.batch():
        running, waiting, spared = batch.submit(hang), batch.submit(hang), batch.submit(add, 1, 2)
    await_hang(running)
    before = [job.watcher.get_state(job.job_id, mode="force") for job in (running, waiting, spared)]
    waiting.cancel()
    running.cancel()
    return {
        "before": before,
        "after": [final_state(job) for job in (running, waiting, spared)],
        "error": type(running.exception()).__name__,
        "result": spared.result(),
    }


def ranks() -> dict[str, object]:
    job = executor(nodes=2, tasks_per_node=2).submit(place)
    return {
        "places": job.results(),
        "state": final_state(job),
        "stdouts": [job.task(rank).stdout() for rank in range(job.num_tasks)],
    }


def checkpoint() -> dict[str, object]:
    # The signal comes 20 s into the job, which leaves a busy machine time to start Python and install the handler.
    job = executor(timeout_min=1, slurm_signal_delay_s=40).submit(Training())
    return {"id": job.job_id, "runs": job.result(), "state": final_state(job), "stdout": job.stdout()}


def interrupt() -> dict[str, object]:
    """Sends submitit's signal by hand, to a job on two nodes and to each element of an array in turn."""
    jobs = [executor(nodes=2).submit(Training()), *executor().submit_array([Training(), Training()])]
    runs = {}
    for job in jobs:
        await_hang(job)
        subprocess.run(["scancel", job.job_id, "--signal", "USR2"], check=True)
        runs[job.job_id] = job.results()
    return {"runs": runs, "states": [final_state(job) for job in jobs]}


if __name__ == "__main__":
    workflows = {workflow.__name__: workflow for workflow in (single, array, cancel, ranks, checkpoint, interrupt)}
    print(json.dumps(workflows[sys.argv[1]]()))
