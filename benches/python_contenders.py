"""How each Python library saves and loads a dict of arrays, and the process that does it for one of them."""

import logging
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
import treepack
from numpy.typing import NDArray
from timing import seconds, seconds_when_idle, wake_free_memory

Tree = dict[str, NDArray[Any]]
SaveAndLoad = tuple[Callable[[Path], object], Callable[[Path], Any]]


def with_safetensors(tree: Tree) -> SaveAndLoad:
    return lambda file: safetensors.numpy.save_file(tree, file), safetensors.numpy.load_file


def with_jaxns(tree: Tree) -> SaveAndLoad:
    import jaxns_serialiser

    return lambda file: jaxns_serialiser.save(tree, file), jaxns_serialiser.load


def with_orbax(tree: Tree) -> SaveAndLoad:
    import orbax.checkpoint

    checkpointer = orbax.checkpoint.PyTreeCheckpointer()
    return lambda file: checkpointer.save(file, tree), checkpointer.restore


def with_savez(tree: Any) -> SaveAndLoad:
    return lambda file: np.savez(file, **tree), lambda file: dict(np.load(file))


def with_flax(tree: Tree) -> SaveAndLoad:
    from flax.serialization import msgpack_restore, msgpack_serialize

    return (
        lambda file: file.write_bytes(msgpack_serialize(tree)),
        lambda file: msgpack_restore(file.read_bytes()),
    )


def as_tensors(tree: Tree) -> dict[str, Any]:
    import torch

    return {name: torch.from_numpy(array) for name, array in tree.items()}


def with_torch(tree: Tree) -> SaveAndLoad:
    import torch

    tensors = as_tensors(tree)
    return lambda file: torch.save(tensors, file), torch.load


def with_treepack(tree: object) -> SaveAndLoad:
    return lambda file: treepack.save(file, tree, sync=False), treepack.load


def with_treepack_for_jax(tree: Tree) -> SaveAndLoad:
    import jax

    save, load = with_treepack(jax.block_until_ready(jax.device_put(tree)))
    return save, lambda file: jax.block_until_ready(load(file))


# Each has its file's name.
CONTENDERS: dict[str, tuple[str, Callable[[Tree], SaveAndLoad]]] = {
    "safetensors": ("a.safetensors", with_safetensors),
    "jaxns": ("jaxns.json", with_jaxns),
    "Orbax": ("orbax", with_orbax),
    "`np.savez`": ("a.npz", with_savez),
    "flax": ("a.msgpack", with_flax),
    "`torch.save`": ("a.pt", with_torch),
    "treepack, NumPy": ("numpy.json", with_treepack),
    "treepack, JAX": ("jax.json", with_treepack_for_jax),
    "treepack, torch": ("torch.json", lambda tree: with_treepack(as_tensors(tree))),
}


class Contender:
    """It needs a process of its own: NumPy marks parts of the heap for huge pages, and others would inherit them."""

    def __init__(self, name: str, weights: Path, folder: Path) -> None:
        logging.disable(logging.WARNING)
        file, prepare = CONTENDERS[name]
        self._file, self._tree = folder / file, safetensors.numpy.load_file(weights)
        self._save, self._load = prepare(self._tree)

    def _time(self, work: Callable[[Path], object]) -> float:
        wake_free_memory(2 * sum(array.nbytes for array in self._tree.values()))
        return seconds(lambda: work(self._file))

    def time_save(self) -> float:
        elapsed = self._time(self._save)
        if self._file.is_dir():
            shutil.rmtree(self._file)
        self._file.unlink(missing_ok=True)
        return elapsed

    def save(self) -> None:
        self._save(self._file)

    def time_load(self) -> float:
        return self._time(self._load)

    def time_load_when_idle(self) -> float:
        return seconds_when_idle(lambda: self._load(self._file))

    def loads_what_it_saved(self) -> bool:
        found = self._load(self._file)
        return all(np.array_equal(found[name], array) for name, array in self._tree.items())
