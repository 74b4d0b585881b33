"""One of four processes that save with DCP: dcp_run.py RANK FOLDER."""

import sys
from pathlib import Path

import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from torch.distributed.checkpoint.state_dict import get_state_dict
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import Replicate, Shard, distribute_tensor

rank, folder = int(sys.argv[1]), Path(sys.argv[2])
dist.init_process_group("gloo", init_method=f"file://{folder}/store", rank=rank, world_size=4)
torch.manual_seed(0)
# With 5 rows on 4 ranks, the last shard is empty.
model = torch.nn.Sequential(torch.nn.Linear(6, 5), torch.nn.Linear(5, 2))
fully_shard(model, mesh=dist.init_device_mesh("cpu", (4,)))
optimizer = torch.optim.AdamW(model.parameters())
model(torch.ones(6)).sum().backward()
optimizer.step()
state = dict(zip(["model", "optimizer"], get_state_dict(model, optimizer), strict=True))
mesh, matrix = dist.init_device_mesh("cpu", (2, 2)), torch.arange(35.0).reshape(5, 7)
state["grid"] = distribute_tensor(matrix, mesh, [Shard(0), Shard(1)])
state["columns"] = distribute_tensor(matrix.bfloat16(), mesh, [Replicate(), Shard(1)])
dcp.save(state, checkpoint_id=folder / "checkpoint")
apart = {"grid": state["grid"], "columns": state["columns"], "rank": rank}
dcp.save(apart, checkpoint_id=folder / "apart", use_collectives=False)
dist.destroy_process_group()
