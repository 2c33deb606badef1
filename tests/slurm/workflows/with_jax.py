# mypy: disable-error-code="import-not-found"
"""Runs under `srun`. Each rank writes to NODE.json what JAX made of Slurm's variables, and what it gathered."""

import json
import os

import jax
from jax.experimental import multihost_utils

jax.distributed.initialize()
gathered = multihost_utils.process_allgather(jax.numpy.array(10 + jax.process_index()))
report = {"rank": jax.process_index(), "size": jax.process_count(), "gathered": gathered.tolist()}
with open(f"{os.environ['SLURMD_NODENAME']}.json", "w") as file:
    json.dump(report, file)
