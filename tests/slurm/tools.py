"""What the tests of workflow tools share."""

import json
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

from clusters import PATIENCE, Cluster

WORKFLOWS = Path(__file__).with_name("workflows")
ACTIVE = {"PENDING", "RUNNING", "COMPLETING"}

T = TypeVar("T")


def until(what: str, look: Callable[[], T | None]) -> T:
    """The first true value that `look` gives."""
    deadline = time.monotonic() + PATIENCE
    while not (found := look()):
        assert time.monotonic() < deadline, f"gave up waiting until {what}"
        time.sleep(0.2)
    return found


def report(cluster: Cluster, directory: Path, tool: str, workflow: str) -> Any:
    """Runs one of a tool's workflows to its end, and gives what it printed."""
    return json.loads(cluster.output("python", WORKFLOWS / f"with_{tool}.py", workflow, cwd=directory))


def accounting(cluster: Cluster, job: str, fields: str) -> str:
    return cluster.output("sacct", "-nXP", "-j", job, "-o", fields).strip()


def final_state(cluster: Cluster, job: str) -> str:
    def ended() -> str | None:
        state = accounting(cluster, job, "State").partition(" ")[0]
        return None if state in ACTIVE else state

    return until(f"job {job} ends", ended)
