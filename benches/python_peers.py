"""Time the Python package beside its peers: python_peers.py FOLDER CHART [GPT2]

Prints Markdown, and draws CHART. GPT2 is a safetensors file; without it, random values of a like size stand in.
"""

import importlib.util
import logging
import os
import shutil
import statistics
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import chart
import flax.serialization
import jax
import jaxns_serialiser
import numpy as np
import orbax.checkpoint as orbax
import safetensors.numpy
import treepack
from timing import seconds, wake_free_memory

ROUNDS = 11


class Contender(NamedTuple):
    name: str
    file: str
    save: Callable[[Path], object]
    load: Callable[[Path], Any]
    rounds: int = ROUNDS


def ours(name: str, tree: Any) -> Contender:
    def load(file: Path) -> object:
        return jax.block_until_ready(treepack.load(file)) if name == "JAX" else treepack.load(file)

    return Contender(
        f"treepack, {name}", f"{name}.json", lambda file: treepack.save(file, tree, sync=False), load
    )


def with_safetensors(tree: Any) -> Contender:
    return Contender(
        "safetensors",
        "a.safetensors",
        lambda file: safetensors.numpy.save_file(tree, file),
        safetensors.numpy.load_file,
    )


def contenders(tree: Any) -> list[Contender]:
    checkpointer = orbax.PyTreeCheckpointer()
    found = [
        with_safetensors(tree),
        Contender(
            "jaxns", "jaxns.json", lambda file: jaxns_serialiser.save(tree, file), jaxns_serialiser.load, 3
        ),
        Contender("Orbax", "orbax", lambda file: checkpointer.save(file, tree), checkpointer.restore, 3),
        Contender(
            "`np.savez`", "a.npz", lambda file: np.savez(file, **tree), lambda file: dict(np.load(file))
        ),
        Contender(
            "flax",
            "a.msgpack",
            lambda file: file.write_bytes(flax.serialization.msgpack_serialize(tree)),
            lambda file: flax.serialization.msgpack_restore(file.read_bytes()),
        ),
        ours("NumPy", tree),
        ours("JAX", jax.block_until_ready(jax.device_put(tree))),
    ]
    if importlib.util.find_spec("torch") is None:
        print("SKIPPED: torch, which is not installed.\n")
        return found
    import torch

    tensors = {name: torch.from_numpy(array) for name, array in tree.items()}
    found.insert(5, Contender("`torch.save`", "a.pt", lambda file: torch.save(tensors, file), torch.load))
    return [*found, ours("torch", tensors)]


def remove(file: Path) -> None:
    if file.is_dir():
        shutil.rmtree(file)
    file.unlink(missing_ok=True)


def medians(peers: list[Contender], nbytes: int, work: Callable[[Contender], float]) -> list[float]:
    """They take turns, and the first round only warms up."""
    samples: list[list[float]] = [[] for _ in peers]
    for round in range(ROUNDS + 1):
        for turn in np.roll(range(len(peers)), round):
            if round <= peers[turn].rounds:
                wake_free_memory(2 * nbytes)
                samples[turn].append(work(peers[turn]))
    return [statistics.median(times[1:]) for times in samples]


def compare(title: str, tree: Any, peers: list[Contender], folder: Path) -> dict[str, list[float]]:
    def save(peer: Contender) -> float:
        elapsed = seconds(lambda: peer.save(folder / peer.file))
        remove(folder / peer.file)
        return elapsed

    nbytes = sum(array.nbytes for array in tree.values())
    saves = medians(peers, nbytes, save)
    for peer in peers:
        peer.save(folder / peer.file)
        found = peer.load(folder / peer.file)
        if not all(np.array_equal(found[name], array) for name, array in tree.items()):
            sys.exit(f"{peer.name} gave other values than were saved")
    del found
    os.sync()
    loads = medians(peers, nbytes, lambda peer: seconds(lambda: peer.load(folder / peer.file)))
    times = {peer.name: [*pair] for peer, *pair in zip(peers, saves, loads, strict=True)}
    bases = [name for name in ("safetensors", "jaxns") if name in times]
    print(f"\n### Python, {title}: {nbytes // 10**6} MB in {len(tree):,} arrays\n")
    print("| | Save | Load |", *(f"Against {name} |" for name in bases))
    print("|---" * (3 + len(bases)) + "|")
    for name, (saving, loading) in times.items():
        ratios = (f"{times[base][0] / saving:.3g}x, {times[base][1] / loading:.3g}x |" for base in bases)
        print(f"| {name} | {saving * 1e3:.0f} ms | {loading * 1e3:.0f} ms |", *ratios)
    for peer in peers:
        remove(folder / peer.file)
    return times


def main(parent: str, chart_file: str, gpt2: str | None = None) -> None:
    logging.disable(logging.WARNING)
    random = np.random.default_rng(0)
    if gpt2 is None:
        title, weights = "generated", {str(n): random.random((768, 1115), np.float32) for n in range(160)}
    else:
        title, weights = "GPT-2", safetensors.numpy.load_file(gpt2)
    small = {f"layer.{n}.weight": random.random((8, 8), np.float32) for n in range(50_000)}
    with tempfile.TemporaryDirectory(dir=Path(parent).resolve()) as folder:
        times = compare(title, weights, contenders(weights), Path(folder))
        compare("small arrays", small, [with_safetensors(small), ours("NumPy", small)], Path(folder))
    gigabytes = sum(array.nbytes for array in weights.values()) / 1e9
    speeds = {name: [gigabytes / elapsed for elapsed in pair] for name, pair in times.items()}
    heading = (
        f"{title} weights ({gigabytes * 1e3:.0f} MB) from Python: {os.cpu_count()} cores, warm page cache"
    )
    Path(chart_file).write_text(chart.draw(heading, speeds))


if __name__ == "__main__":
    main(*sys.argv[1:])
