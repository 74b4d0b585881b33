"""Time Python's loads into memory that has been idle, and with `like`: python_loads.py FOLDER GPT2

Prints Markdown.
"""

import contextlib
import multiprocessing
import os
import statistics
import sys
import tempfile
from pathlib import Path

import numpy as np
import treepack
from python_peers import Process, medians
from timing import seconds

NAMES = ["safetensors", "treepack, NumPy"]
LEAVES = 1_000_000


def when_idle(weights: Path, folder: Path) -> None:
    with contextlib.ExitStack() as stack:
        processes = (stack.enter_context(Process(ctx=multiprocessing.get_context("spawn"))) for _ in NAMES)
        peers = {
            name: each.contender(name, weights, folder) for name, each in zip(NAMES, processes, strict=True)
        }
        for peer in peers.values():
            peer.save()
        os.sync()
        touched = medians({name: peer.time_load for name, peer in peers.items()})
        idle = medians({name: peer.time_load_when_idle for name, peer in peers.items()})
    print("\n| GPT-2's load, with free memory | safetensors | treepack | Ratio |\n|---|---|---|---|")
    for state, (theirs, ours) in {"Just touched": touched, "Idle for 5 s": idle}.items():
        print(f"| {state} | {theirs * 1e3:.0f} ms | {ours * 1e3:.0f} ms | {theirs / ours:.2f}x |")


def with_like(file: Path) -> None:
    tree = {f"layer.{n}": np.full(4, n, np.float32) for n in range(LEAVES)}
    treepack.save(file, tree)
    rounds = [
        (seconds(lambda: treepack.load(file)), seconds(lambda: treepack.load(file, like=tree)))
        for _ in range(3)
    ]
    plain, matched = map(statistics.median, zip(*rounds, strict=True))
    print("\n| Leaves | A load | With `like` | Ratio of times |\n|---|---|---|---|")
    print(f"| {LEAVES:,} NumPy arrays | {plain:.2f} s | {matched:.2f} s | {matched / plain:.2f} |")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory(dir=Path(sys.argv[1]).resolve()) as scratch:
        when_idle(Path(sys.argv[2]), Path(scratch))
        with_like(Path(scratch) / "leaves.json")
