"""All tests share the cluster that `run` has started, and each has a namespace of its own."""

import os
import secrets
from collections.abc import Iterator
from pathlib import Path

import pytest

from cluster import ControlPlane
from live import Live


@pytest.fixture
def live() -> Iterator[Live]:
    live = Live(ControlPlane(Path(os.environ["ALLOTTER_LIVE_CLUSTER"])), f"t{secrets.token_hex(3)}")
    yield live
    try:
        live.report()
        for log in map(live.log, live.replica_pods()):
            assert "panicked" not in log
            assert "is forbidden" not in log, "the chart lacks a right"
    finally:
        live.close()
