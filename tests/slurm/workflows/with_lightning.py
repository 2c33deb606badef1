# mypy: disable-error-code="import-not-found"
"""Runs under `srun`. Each rank writes to NODE.json what Lightning made of Slurm's variables, and what it gathered."""

import json
import os

import torch
from lightning.fabric import Fabric

fabric = Fabric(accelerator="cpu", strategy="ddp", devices=1, num_nodes=2)
fabric.launch()
gathered = fabric.all_gather(torch.tensor(10 + fabric.global_rank))
report = {"rank": fabric.global_rank, "size": fabric.world_size, "gathered": gathered.tolist()}
with open(f"{os.environ['SLURMD_NODENAME']}.json", "w") as file:
    json.dump(report, file)
