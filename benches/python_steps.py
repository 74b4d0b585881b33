"""Time a durable checkpoint step and its restore, on default settings: python_steps.py FOLDER CHART WEIGHTS [large]

Prints Markdown, and draws CHART. WEIGHTS is a safetensors file. With `large`, the state is ten copies of it.
"""

import contextlib
import functools
import multiprocessing
import os
import re
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from multiprocessing.managers import BaseManager
from pathlib import Path

import chart
import ml_dtypes
import numpy as np
import safetensors.numpy
import treepack
from step_contenders import BASE, CONTENDERS, LIMIT, Contender, change, size_of
from timing import seconds

SPAWN = multiprocessing.get_context("spawn")


class Process(BaseManager):
    contender: Callable[[str, Path, int, Path], Contender]


Process.register("contender", Contender)


def medians(work: dict[str, Callable[[], tuple[float, ...]]], rounds: int) -> dict[str, list[float]]:
    """They take turns, in both directions, and the first round only warms up."""
    samples: dict[str, list[tuple[float, ...]]] = {name: [] for name in work}
    for round in range(rounds + 1):
        for name in np.roll(list(work), round // 2)[:: -1 if round % 2 else 1]:
            samples[name].append(work[name]())
    return {
        name: list(map(statistics.median, zip(*times[1:], strict=True))) for name, times in samples.items()
    }


def measure(
    names: list[str], weights: Path, copies: int, rounds: int, parent: Path
) -> dict[str, list[float]]:
    """For each: a step's seconds, its seconds of processor, those of a cold and a warm restore, and its size."""
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(dir=parent)))
        peers = {
            name: stack.enter_context(Process(ctx=SPAWN)).contender(
                name, weights, copies, folder / str(number)
            )
            for number, name in enumerate(names)
        }
        saves = medians({name: peer.time_save for name, peer in peers.items()}, rounds)
        loads = medians({name: peer.time_loads for name, peer in peers.items()}, rounds)
        for name, peer in peers.items():
            if "limit" not in name and not peer.loads_what_it_saved():
                sys.exit(f"{name} gave other values than were saved")
        return {name: [*saves[name], *loads[name], peer.size()] for name, peer in peers.items()}


def print_table(figures: dict[str, list[float]]) -> None:
    print("| | A step | Its processor time | Cold restore | Warm restore | Size |\n|---|---|---|---|---|---|")
    for name, (step, processor, cold, warm, size) in figures.items():
        base = figures[BASE]
        speeds = [
            f"{own * 1e3:.0f} ms, {base[at] / own:.2f}x" for at, own in [(0, step), (2, cold), (3, warm)]
        ]
        last = "" if "limit" in name else speeds[2]
        print(f"| {name} | {speeds[0]} | {processor * 1e3:.0f} ms | {speeds[1]} | {last} | {size:.3f} |")


def from_proc(file: str, key: str) -> int:
    return int(re.findall(rf"^{key}:\s*(\d+)", Path("/proc/self", file).read_text(), re.MULTILINE)[0])


def pause(weights: Path, folder: str) -> str:
    tree = safetensors.numpy.load_file(weights)
    copies = {name: array.copy() for name, array in tree.items()}

    def copy() -> None:
        for name, array in tree.items():
            np.copyto(copies[name], array)

    with treepack.CheckpointManager(folder, keep_last=1) as manager:

        def both() -> tuple[float, ...]:
            change(tree)
            paused = seconds(lambda: manager.save((manager.last_durable or 0) + 1, tree))
            manager.wait()
            return paused, seconds(copy)

        paused, copied = medians({"": both}, 11)[""]
    return f"The pause in `save` is {paused * 1e3:.0f} ms, and a copy to memory in use takes {copied * 1e3:.0f} ms."


def frozen(weights: Path, folder: str) -> str:
    tree, written = safetensors.numpy.load_file(weights), []
    trained, room = {}, size_of(tree) // 100
    for name, array in sorted(tree.items(), key=lambda item: -item[1].nbytes):
        if array.nbytes <= room:
            trained[name], room = array, room - array.nbytes
    with treepack.CheckpointManager(folder, keep_last=2) as manager:
        for step in range(1, 25):
            change(trained)
            before, start = from_proc("io", "write_bytes"), time.perf_counter()
            manager.save(step, tree)
            manager.wait()
            written.append((from_proc("io", "write_bytes") - before, time.perf_counter() - start))
    share, elapsed = (
        max(count for count, _ in written[4:]) / size_of(tree),
        statistics.median(t for _, t in written[4:]),
    )
    return (
        f"With {size_of(trained) / size_of(tree):.2%} of the bytes changing, each step from the fifth on writes at most "
        f"{share:.2%}, and takes {elapsed * 1e3:.0f} ms."
    )


def compressed(weights: Path, folder: str) -> str:
    loaded = safetensors.numpy.load_file(weights).items()
    tree = {
        name: array.astype(ml_dtypes.bfloat16) for name, array in loaded if not name.endswith(".attn.bias")
    }
    times = []
    with treepack.CheckpointManager(folder, keep_last=1, compress=True) as manager:
        for step in range(6):
            change(tree)
            manager.save(step, tree)
            start = time.process_time()
            manager.wait()
            times.append(time.process_time() - start)
    share = sum(file.stat().st_size for file in Path(folder).glob("step-*/*")) / size_of(tree)
    speed = size_of(tree) / statistics.median(times) / 1e9
    return f"In bfloat16, without the masks, a compressed step has {share:.3f} of the bytes, at {speed:.2f} GB/s a core."


def memory(weights: Path, folder: str, copies: int) -> str:
    tree = {str(copy): safetensors.numpy.load_file(weights) for copy in range(copies)}
    nbytes = sum(map(size_of, tree.values()))

    def beyond(work: Callable[[], object]) -> int:
        Path("/proc/self/clear_refs").write_text("5")
        before = from_proc("status", "VmRSS")
        work()
        return (from_proc("status", "VmHWM") - before - (nbytes >> 10)) >> 10

    def save() -> None:
        with treepack.CheckpointManager(folder) as manager:
            manager.save(1, tree)

    saving, restoring = beyond(save), beyond(treepack.CheckpointReader(folder).restore)
    return f"A save takes {saving} MiB beyond the state and its snapshot, and a restore {restoring} MiB beyond its arrays."


def alone(work: Callable[[Path, str], str], weights: Path, parent: Path) -> None:
    with ProcessPoolExecutor(1, SPAWN) as process, tempfile.TemporaryDirectory(dir=parent) as folder:
        print("\n" + process.submit(work, weights, folder).result())


def main(parent: str, chart_file: str, weights_file: str, large: str | None = None) -> None:
    folder, weights, copies = Path(parent).resolve(), Path(weights_file), 10 if large else 1
    megabytes = copies * size_of(safetensors.numpy.load_file(weights)) / 1e6
    print(f"\n### Steps of {megabytes:.0f} MB\n")
    if large:
        # They do not fit in memory together.
        names = [BASE, "treepack, NumPy", LIMIT]
        print_table({name: measure([name], weights, copies, 3, folder)[name] for name in names})
    else:
        print_table(figures := measure(list(CONTENDERS), weights, copies, 7, folder))
        shown = list(figures)[: list(figures).index(LIMIT) + 1]
        speeds = {name: [megabytes / 1e3 / figures[name][at] for at in (0, 2)] for name in shown}
        heading = f"A checkpoint of {megabytes:.0f} MB from Python: default settings, {os.cpu_count()} cores"
        Path(chart_file).write_text(chart.draw(heading, speeds))
        for work in pause, frozen, compressed:
            alone(work, weights, folder)
    alone(functools.partial(memory, copies=copies), weights, folder)


if __name__ == "__main__":
    main(*sys.argv[1:])
