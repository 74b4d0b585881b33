"""How each library makes a durable checkpoint and restores it, and the process that does it for one of them."""

import logging
import mmap
import os
import shutil
import time
import warnings
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
import treepack
from python_contenders import Tree, as_tensors
from timing import seconds, wake_free_memory

# Each takes the step's folder, which a save makes.
SaveAndLoad = tuple[Callable[[Path], object], Callable[[Path], Any]]

CHUNK, FILE = 2 << 20, 32 << 20


def fsync(*paths: Path) -> None:
    for path in paths:
        descriptor = os.open(path, os.O_RDONLY)
        os.fsync(descriptor)
        os.close(descriptor)


def in_one_file(name: str, save: Callable[[Path], object], load: Callable[[Path], Any]) -> SaveAndLoad:
    def save_durably(step: Path) -> None:
        step.mkdir()
        save(step / name)
        fsync(step / name, step, step.parent)

    return save_durably, lambda step: load(step / name)


def with_safetensors(tree: Tree) -> SaveAndLoad:
    return in_one_file(
        "a.safetensors", lambda file: safetensors.numpy.save_file(tree, file), safetensors.numpy.load_file
    )


def with_torch(tree: Tree) -> SaveAndLoad:
    import torch

    tensors = as_tensors(tree)
    return in_one_file("a.pt", lambda file: torch.save(tensors, file), torch.load)


def with_dcp(tree: Tree) -> SaveAndLoad:
    import torch
    from torch.distributed.checkpoint import state_dict_loader, state_dict_saver

    def load(step: Path) -> Any:
        found = {name: torch.empty_like(tensor) for name, tensor in tensors.items()}
        state_dict_loader.load(found, checkpoint_id=step, no_dist=True)
        return found

    tensors = as_tensors(tree)
    return lambda step: state_dict_saver.save(tensors, checkpoint_id=step, no_dist=True), load


def with_orbax(tree: Tree) -> SaveAndLoad:
    import orbax.checkpoint

    checkpointer = orbax.checkpoint.PyTreeCheckpointer()
    return lambda step: checkpointer.save(step, tree), checkpointer.restore


def with_manager(tree: object, is_first: bool = False, **options: Any) -> SaveAndLoad:
    """With `is_first`, each save is the first of a new manager, which has yet to get its snapshot's memory."""
    managers: list[treepack.CheckpointManager] = []

    def save(step: Path) -> None:
        if not managers:
            managers.append(treepack.CheckpointManager(step.parent, **options))
        managers[0].save(int(step.name.removeprefix("step-")), tree)
        managers[0].wait()
        if is_first:
            managers.pop().close()

    def load(step: Path) -> Any:
        restored = treepack.CheckpointReader(step.parent).restore()
        return restored and restored.tree

    return save, load


def with_direct_io(nbytes: int) -> SaveAndLoad:
    """What the disk allows: eight transfers in flight, from and to memory that is in use, with no checksum."""
    memory = mmap.mmap(-1, -(-nbytes // CHUNK) * CHUNK, flags=mmap.MAP_PRIVATE)
    memory.madvise(mmap.MADV_HUGEPAGE)
    for start in range(0, len(memory), CHUNK):
        memory[start : start + CHUNK] = os.urandom(CHUNK)
    view, threads = memoryview(memory), ThreadPoolExecutor(8)

    def transfer(step: Path, start: int, writes: bool) -> None:
        part = view[start : start + FILE]
        file = os.open(step / str(start), os.O_DIRECT | (os.O_WRONLY | os.O_CREAT if writes else os.O_RDONLY))
        if writes:
            os.posix_fallocate(file, 0, len(part))
        for at in range(0, len(part), CHUNK):
            if (os.pwritev if writes else os.preadv)(file, [part[at : at + CHUNK]], at) != CHUNK:
                raise OSError("a transfer was cut short")
        if writes:
            os.fsync(file)
        os.close(file)

    def transfer_all(step: Path, writes: bool) -> None:
        list(threads.map(lambda start: transfer(step, start, writes), range(0, len(memory), FILE)))

    def save(step: Path) -> None:
        step.mkdir()
        transfer_all(step, True)
        fsync(step, step.parent)

    return save, lambda step: transfer_all(step, False)


def size_of(tree: Tree) -> int:
    return sum(array.nbytes for array in tree.values())


BASE, LIMIT = "safetensors", "The disk's limit"
CONTENDERS: dict[str, Callable[[Tree], SaveAndLoad]] = {
    BASE: with_safetensors,
    "`torch.save`": with_torch,
    "torch DCP": with_dcp,
    "Orbax": with_orbax,
    "treepack, NumPy": with_manager,
    "treepack, torch": lambda tree: with_manager(as_tensors(tree)),
    LIMIT: lambda tree: with_direct_io(size_of(tree)),
    "treepack, a run's first step": lambda tree: with_manager(tree, is_first=True),
    "treepack, `compress=True`": lambda tree: with_manager(tree, compress=True),
    "`treepack.save` to .json": lambda tree: in_one_file(
        "a.json", lambda file: treepack.save(file, tree), treepack.load
    ),
    "The limit for that size": lambda tree: with_direct_io(size_of(tree) * 4 // 3),
}


def change(tree: Tree) -> None:
    for array in tree.values():
        array.reshape(-1)[-1] += 1


class Contender:
    def __init__(self, name: str, weights: Path, copies: int, folder: Path) -> None:
        logging.disable(logging.WARNING)
        warnings.simplefilter("ignore")
        loaded = (safetensors.numpy.load_file(weights) for _ in range(copies))
        self._tree = {
            f"{copy}.{name}": array for copy, tree in enumerate(loaded) for name, array in tree.items()
        }
        self._save, self._load = CONTENDERS[name](self._tree)
        self._folder, self._count = folder, 0
        folder.mkdir()

    def _step(self) -> Path:
        return self._folder / f"step-{self._count:08}"

    def _files(self) -> list[Path]:
        return [file for file in self._step().rglob("*") if file.is_file()]

    def _wake(self) -> None:
        wake_free_memory(min(2 * size_of(self._tree), size_of(self._tree) + 2**30))

    def time_save(self) -> tuple[float, ...]:
        """The seconds on the clock and on the processor. The last step goes first, and that is not timed."""
        if self._count:
            shutil.rmtree(self._step())
        self._count += 1
        change(self._tree)
        os.sync()
        self._wake()
        start = time.process_time()
        return seconds(lambda: self._save(self._step())), time.process_time() - start

    def time_loads(self) -> tuple[float, ...]:
        """With none of the files in the page cache, and then with all of them."""
        self._drop_cache()
        self._wake()
        cold = seconds(lambda: self._load(self._step()))
        self._drop_cache()
        buffer = bytearray(CHUNK)
        for file in self._files():
            with file.open("rb", buffering=0) as opened:
                while opened.readinto(buffer):
                    pass
        self._wake()
        warm = seconds(lambda: self._load(self._step()))
        self._drop_cache()
        return cold, warm

    def _drop_cache(self) -> None:
        os.sync()
        for file in self._files():
            with file.open("rb") as opened:
                os.posix_fadvise(opened.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)

    def size(self) -> float:
        """On the disk, as a share of the arrays' bytes."""
        return sum(file.stat().st_size for file in self._files()) / size_of(self._tree)

    def loads_what_it_saved(self) -> bool:
        found = self._load(self._step())
        return all(np.array_equal(found[name], array) for name, array in self._tree.items())
