"""Adds up rank + 1 over all processes, as `torchrun` starts them."""

import importlib
import os

# By name, so that the type check needs no PyTorch.
torch = importlib.import_module("torch")
distributed = importlib.import_module("torch.distributed")

distributed.init_process_group("gloo")
total = torch.tensor([distributed.get_rank() + 1])
distributed.all_reduce(total)
print(f"rank {distributed.get_rank()} of {distributed.get_world_size()}: sum {total.item()}")
print(f"{os.environ['ALLOTTER_NODE']} met at {os.environ['MASTER_ADDR']}")
distributed.destroy_process_group()
