# mypy: disable-error-code="import-not-found"
"""Usage: with_parsl.py WORKFLOW. Runs one of the workflows below, and prints what Parsl reported as JSON."""

import json
import os
import subprocess
import sys
import time
from typing import Any

import parsl
from parsl.executors import HighThroughputExecutor
from parsl.launchers import SrunLauncher
from parsl.providers import SlurmProvider


def load(provider: Any) -> Any:
    # Without an address, Parsl asks a public service for the machine's own.
    executor = HighThroughputExecutor(provider=provider, address="127.0.0.1", max_workers_per_node=1)
    return parsl.load(parsl.Config(executors=[executor]))


def invert(number: float) -> float:
    return 1 / number


def meet(directory: str) -> str:
    """Returns its node once a task runs on another too. Parsl sends a function without its module's imports."""
    import os
    import time

    node = os.environ["SLURMD_NODENAME"]
    os.makedirs(f"{directory}/{node}")
    while len(os.listdir(directory)) < 2:
        time.sleep(0.2)
    return node


def state_after(provider: Any, job: str, *passing: str) -> str:
    while (state := provider.status([job])[0].state.name) in passing:
        time.sleep(0.3)
    return str(state)


def defaults() -> dict[str, object]:
    provider = SlurmProvider()
    with load(provider):
        app = parsl.python_app(invert)
        result, error = app(app(4)).result(), app(0).exception()
        [job] = provider.resources
        return {
            "id": job,
            "result": result,
            "error": type(error).__name__,
            "state": state_after(provider, job, "PENDING"),
        }


def two_nodes() -> dict[str, object]:
    provider = SlurmProvider(nodes_per_block=2, launcher=SrunLauncher())
    with load(provider):
        tasks = [parsl.python_app(meet)(os.path.abspath("met")) for _ in range(2)]
        return {"nodes": sorted(task.result() for task in tasks), "ids": list(provider.resources)}


def states() -> dict[str, object]:
    """Asks the provider itself, since an executor asks it only once a minute."""
    provider = SlurmProvider(cores_per_node=1, mem_per_node=1, exclusive=False)
    provider.script_dir = os.getcwd()
    seen: dict[str, object] = {}
    for command in ("true", "false"):
        seen[command] = state_after(provider, provider.submit(command, 1), "PENDING", "RUNNING")
    job = provider.submit("sleep 600", 1)
    seen["sleep"] = state_after(provider, job, "PENDING")
    subprocess.run(["scancel", job], check=True)
    seen["scancel"] = state_after(provider, job, "RUNNING")
    return seen


if __name__ == "__main__":
    workflows = {workflow.__name__: workflow for workflow in (defaults, two_nodes, states)}
    print(json.dumps(workflows[sys.argv[1]]()))
