# mypy: disable-error-code="import-not-found"
"""Usage: with_dask.py WORKFLOW. Runs one of the workflows below, and prints what Dask saw as JSON."""

import json
import os
import subprocess
import sys
import time
from collections.abc import Callable
from typing import Any

from dask_jobqueue import SLURMCluster
from dask_jobqueue.slurm import SLURMRunner
from distributed import Client

SCHEDULER = {"host": "127.0.0.1", "dashboard": False, "dashboard_address": "127.0.0.1:0"}


def cluster_of(**options: object) -> Any:
    """A worker takes three of a node's four CPUs, so two run on different nodes and a third waits."""
    return SLURMCluster(
        cores=3,
        processes=1,
        memory="1GiB",
        nanny=False,
        log_directory="logs",
        local_directory="scratch",
        scheduler_options=SCHEDULER,
        worker_extra_args=["--host", "127.0.0.1", "--no-dashboard"],
        **options,
    )


def until(condition: Callable[[], object]) -> None:
    while not condition():
        time.sleep(0.2)


def job_ids(cluster: Any, count: int) -> list[str]:
    until(lambda: sum(bool(job.job_id) for job in list(cluster.workers.values())) == count)
    return [job.job_id for job in cluster.workers.values()]


def variable(client: Any, name: str) -> list[str]:
    return sorted(client.run(os.getenv, name).values())


def sum_of_squares(client: Any) -> int:
    return int(client.submit(sum, client.map(pow, range(10), [2] * 10, pure=False)).result())


def scale() -> dict[str, object]:
    with cluster_of() as cluster, Client(cluster) as client:
        cluster.scale(jobs=3)
        submitted = job_ids(cluster, 3)
        client.wait_for_workers(2)
        nodes, first = variable(client, "SLURMD_NODENAME"), variable(client, "SLURM_JOB_ID")
        sums = [sum_of_squares(client)]

        # Dask gives up the job that has not started before those that have.
        cluster.scale(jobs=2)
        job_ids(cluster, 2)
        subprocess.run(["scancel", first[0]], check=True)
        until(lambda: len(client.nthreads()) == 1)
        survivors = variable(client, "SLURM_JOB_ID")
        sums.append(sum_of_squares(client))

        cluster.scale(jobs=0)
        until(lambda: not client.nthreads())
    return {"submitted": submitted, "nodes": nodes, "first": first, "survivors": survivors, "sums": sums}


def failing() -> dict[str, object]:
    with cluster_of(job_script_prologue=["echo no such module >&2", "exit 3"]) as cluster:
        cluster.scale(jobs=1)
        [job] = job_ids(cluster, 1)
        until(lambda: job not in subprocess.check_output(["squeue", "-h", "-o", "%i"], text=True).split())
        return {"id": job, "workers": len(cluster.scheduler.workers)}


def runner() -> dict[str, object]:
    """Runs under `srun`: rank 0 becomes the scheduler, rank 1 goes on as the client, and the others become workers."""
    workers = {
        "host": "127.0.0.1",
        "dashboard": False,
        "dashboard_address": "127.0.0.1:0",
        "local_directory": "scratch",
    }
    with SLURMRunner(scheduler_options=dict(SCHEDULER), worker_options=workers) as ranks, Client(ranks) as client:
        client.wait_for_workers(ranks.n_workers)
        return {"ranks": variable(client, "SLURM_PROCID"), "sum": sum_of_squares(client)}


if __name__ == "__main__":
    workflows = {workflow.__name__: workflow for workflow in (scale, failing, runner)}
    print(json.dumps(workflows[sys.argv[1]]()))
