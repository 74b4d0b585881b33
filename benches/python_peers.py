"""Time the Python package beside its peers: python_peers.py FOLDER [GPT2]

Prints Markdown. GPT2 is a safetensors file; without it, random values of a like size stand in.
"""

import contextlib
import importlib.util
import multiprocessing
import os
import statistics
import sys
import tempfile
from collections.abc import Callable
from multiprocessing.managers import BaseManager
from pathlib import Path

import numpy as np
import safetensors.numpy
from python_contenders import CONTENDERS, Contender, Tree

ROUNDS = 11
SLOW_ROUNDS = {"jaxns": 3, "Orbax": 3}


class Process(BaseManager):
    contender: Callable[[str, Path, Path], Contender]


Process.register("contender", Contender)


def medians(work: dict[str, Callable[[], float]]) -> list[float]:
    """They take turns, in both directions, and the first round only warms up."""
    samples: dict[str, list[float]] = {name: [] for name in work}
    for round in range(ROUNDS + 1):
        for name in np.roll(list(work), round // 2)[:: -1 if round % 2 else 1]:
            if round <= SLOW_ROUNDS.get(name, ROUNDS):
                samples[name].append(work[name]())
    return [statistics.median(times[1:]) for times in samples.values()]


def measure(tree: Tree, names: list[str], parent: Path) -> dict[str, list[float]]:
    """Each contender's seconds for a save and for a load."""
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(dir=parent)))
        safetensors.numpy.save_file(tree, folder / "weights")
        os.sync()
        peers = {}
        for name in names:
            process = stack.enter_context(Process(ctx=multiprocessing.get_context("spawn")))
            peers[name] = process.contender(name, folder / "weights", folder)
        saves = medians({name: peer.time_save for name, peer in peers.items()})
        for peer in peers.values():
            peer.save()
        os.sync()
        loads = medians({name: peer.time_load for name, peer in peers.items()})
        for name, peer in peers.items():
            if not peer.loads_what_it_saved():
                sys.exit(f"{name} gave other values than were saved")
    return {name: [*pair] for name, *pair in zip(names, saves, loads, strict=True)}


def compare(title: str, tree: Tree, names: list[str], parent: Path) -> None:
    times, nbytes = measure(tree, names, parent), sum(array.nbytes for array in tree.values())
    bases = [name for name in ("safetensors", "jaxns") if name in times]
    print(f"\n### Python, {title}: {nbytes // 10**6} MB in {len(tree):,} arrays\n")
    print("| | Save | Load |", *(f"Against {name} |" for name in bases))
    print("|---" * (3 + len(bases)) + "|")
    for name, (saving, loading) in times.items():
        ratios = (f"{times[base][0] / saving:.3g}x, {times[base][1] / loading:.3g}x |" for base in bases)
        print(f"| {name} | {saving * 1e3:.0f} ms | {loading * 1e3:.0f} ms |", *ratios)


def main(parent: str, gpt2: str | None = None) -> None:
    names, folder = list(CONTENDERS), Path(parent).resolve()
    if importlib.util.find_spec("torch") is None:
        print("SKIPPED: torch, which is not installed.")
        names = [name for name in names if "torch" not in name]
    random = np.random.default_rng(0)
    if gpt2 is None:
        title, weights = "generated", {str(n): random.random((768, 1115), np.float32) for n in range(160)}
    else:
        title, weights = "GPT-2", safetensors.numpy.load_file(gpt2)
    small = {f"layer.{n}.weight": random.random((8, 8), np.float32) for n in range(50_000)}
    compare(title, weights, names, folder)
    compare("small arrays", small, ["safetensors", "treepack, NumPy"], folder)


if __name__ == "__main__":
    main(*sys.argv[1:])
