"""Training frameworks find their ranks from Slurm's variables alone.

Lightning needs PyTorch, which is large, so its test runs only if LIGHTNING_PYTHON names a Python that has both.
"""

import json
import os
from pathlib import Path

import pytest

from clusters import Cluster
from tools import WORKFLOWS

SCRIPT = """#!/bin/bash
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --mem=2G
#SBATCH --output=job.out
srun "$@"
"""


@pytest.mark.parametrize(
    ("framework", "python"),
    [("jax", "python"), ("lightning", os.environ.get("LIGHTNING_PYTHON"))],
    ids=["jax", "lightning"],
)
def test_two_ranks_on_two_nodes_gather(cluster: Cluster, tmp_path: Path, framework: str, python: str | None) -> None:
    if not python:
        pytest.skip("LIGHTNING_PYTHON is not set")
    (tmp_path / "job.sh").write_text(SCRIPT)
    done = cluster.run("sbatch", "--wait", "job.sh", python, WORKFLOWS / f"with_{framework}.py", cwd=tmp_path)
    assert done.returncode == 0, done.stderr or (tmp_path / "job.out").read_text()
    for rank, node in enumerate(["n1", "n2"]):
        assert json.loads((tmp_path / f"{node}.json").read_text()) == {"rank": rank, "size": 2, "gathered": [10, 11]}
