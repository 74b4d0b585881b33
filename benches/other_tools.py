"""Load and convert other tools' checkpoints of GPT-2, beside their own readers: other_tools.py FOLDER GPT2 [KIND...]"""

import logging
import multiprocessing
import os
import statistics
import subprocess
import sys
import tempfile
import warnings
from collections.abc import Callable
from multiprocessing.managers import BaseManager
from pathlib import Path
from typing import Any

import safetensors.numpy
from owners import OWNERS, is_same, treepack_reader
from timing import seconds, wake_free_memory

ROUNDS = 7
# A child's `ru_maxrss` would count its parent's memory too.
CONVERT = """
import atexit, re
from treepack.__main__ import main
atexit.register(lambda: print(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]))
raise SystemExit(main())
"""


class Contender:
    """In a process of its own, so that it inherits nothing from another's heap."""

    def __init__(self, kind: str, weights: str, folder: Path) -> None:
        logging.disable(logging.WARNING)
        warnings.simplefilter("ignore")
        # jaxns writes a log where it is.
        os.chdir(folder)
        self._owner, self._tree = OWNERS[kind], safetensors.numpy.load_file(weights)
        self._file = folder / self._owner.file

    def save(self) -> None:
        self._owner.save(self._tree, self._file)

    def prepare(self, is_treepack: bool) -> bool:
        self._read = (treepack_reader if is_treepack else self._owner.reader)(self._tree, self._file)
        return is_same(self._read(), self._tree)

    def time_load(self) -> float:
        def load() -> Any:
            return getattr(sys.modules.get("jax"), "block_until_ready", lambda tree: tree)(self._read())

        wake_free_memory(2 * sum(array.nbytes for array in self._tree.values()))
        return seconds(load)


class Process(BaseManager):
    contender: Callable[[str, str, Path], Contender]


Process.register("contender", Contender)


def measure(kind: str, weights: str, folder: Path) -> str:
    def process() -> Process:
        return Process(ctx=multiprocessing.get_context("spawn"))

    with process() as writer:
        writer.contender(kind, weights, folder).save()
    os.sync()
    with process() as first, process() as second:
        pair = [each.contender(kind, weights, folder) for each in (first, second)]
        if not (pair[0].prepare(False) and pair[1].prepare(True)):
            sys.exit(f"{kind}: a reader gave other values than were saved")
        times: list[list[float]] = [[], []]
        for round in range(ROUNDS):
            for turn in (round % 2, 1 - round % 2):
                times[turn].append(pair[turn].time_load())
    theirs, ours = map(statistics.median, times)
    command = [
        sys.executable,
        "-c",
        CONVERT,
        "convert",
        str(folder / OWNERS[kind].file),
        str(folder / "out.safetensors"),
    ]
    peak = int(subprocess.check_output(command)) / 1024
    return f"| {kind} | {theirs * 1e3:.0f} ms | {ours * 1e3:.0f} ms | {theirs / ours:.2f}x | {peak:.0f} MiB |"


def main(parent: str, weights: str, *kinds: str) -> None:
    print(
        "\n### Other tools' checkpoints\n\n| GPT-2 | Its own reader | treepack | Ratio | Memory to convert |"
    )
    print("|---" * 5 + "|")
    for kind in OWNERS:
        if not kinds or kind.startswith(kinds):
            with tempfile.TemporaryDirectory(dir=parent) as folder:
                print(measure(kind, weights, Path(folder).resolve()), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
