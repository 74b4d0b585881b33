"""A torch run that you can kill at any moment, and that ends with the same bits when you start it again.

python torch_loop.py FOLDER
torchrun --nproc-per-node 2 torch_loop.py FOLDER ddp|fsdp
"""

import signal
import sys
from collections.abc import Iterator
from typing import Any

import torch
import torch.distributed as dist
import treepack
from torch import nn
from torch.distributed.fsdp import fully_shard
from torch.utils.data import TensorDataset
from torchdata.stateful_dataloader import StatefulDataLoader

STEPS, WORDS, WIDTH = 60, 500, 64
folder, parallelism = sys.argv[1], sys.argv[2:]
if parallelism:
    dist.init_process_group("gloo")
rank, ranks = (dist.get_rank(), dist.get_world_size()) if parallelism else (0, 1)

torch.manual_seed(0)
words = torch.randint(WORDS, (256,))
embedding, head = nn.Embedding(WORDS, WIDTH), nn.Linear(WIDTH, WORDS)
head.weight = embedding.weight
model: nn.Module = nn.Sequential(embedding, nn.BatchNorm1d(WIDTH), nn.Dropout(), head)
if parallelism == ["ddp"]:
    model = nn.parallel.DistributedDataParallel(model)
elif parallelism == ["fsdp"]:
    fully_shard(model)

torch.manual_seed(1 + rank)
loader = StatefulDataLoader(TensorDataset(words[rank::ranks], words.roll(1)[rank::ranks]), 16, shuffle=True)
optimizer = torch.optim.AdamW(model.parameters())
schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.01, total_steps=STEPS)
scaler = torch.amp.GradScaler("cpu", growth_interval=7)


def batches() -> Iterator[Any]:
    while True:
        yield from loader


state = {"model": model, "optimizer": optimizer, "schedule": schedule, "scaler": scaler, "data": loader}
with treepack.torch.Checkpointer(folder, state, keep_last=2, every_steps=4, on_signal=signal.SIGTERM) as run:
    for step, (inputs, targets) in zip(range(run.resume(), STEPS), batches(), strict=False):
        loss = nn.functional.cross_entropy(model(inputs), targets)
        optimizer.zero_grad()
        scaler.scale(loss).backward()
        scaler.step(optimizer)
        scaler.update()
        schedule.step()
        run.maybe_save(step, metrics={"loss": loss})
        if rank == 0:
            print(f"step {step}: loss {loss:.4f}", flush=True)
    run.save(STEPS - 1)
