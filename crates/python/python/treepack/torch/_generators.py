"""Random generators: the global ones, and any that a run names."""

import array
import contextlib
import hashlib
import random
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch

from .._save import dumps
from ._parts import Part

CLASSES = (torch.Generator, random.Random, np.random.Generator, np.random.RandomState)


def _converted(state: Any, cls: type, convert: Callable[[Any], Any]) -> Any:
    """NumPy's states are saved with tensors, so that `torch.load` takes a step that was converted to a .pt file."""
    if type(state) is dict:
        return {key: _converted(each, cls, convert) for key, each in state.items()}
    return convert(state) if isinstance(state, cls) else state


def state_of(generator: Any) -> Any:
    if isinstance(generator, torch.Generator):
        return generator.get_state()
    if isinstance(generator, np.random.Generator):
        return _converted(generator.bit_generator.state, np.ndarray, torch.from_numpy)
    if generator is np.random or isinstance(generator, np.random.RandomState):
        return _converted(generator.get_state(legacy=False), np.ndarray, torch.from_numpy)
    # As an array, it stays out of a sharded step's index.
    version, words, gauss = generator.getstate()
    return {"version": version, "words": torch.tensor(words), "gauss": gauss}


def set_state(generator: Any, state: Any) -> None:
    if isinstance(generator, np.random.Generator):
        generator.bit_generator.state = _converted(state, torch.Tensor, np.asarray)
    elif generator is random or isinstance(generator, random.Random):
        generator.setstate((state["version"], tuple(state["words"].tolist()), state["gauss"]))
    elif isinstance(generator, torch.Generator):
        generator.set_state(state)
    else:
        generator.set_state(_converted(state, torch.Tensor, np.asarray))


def _seed_from(*parts: Any) -> int:
    return int.from_bytes(hashlib.sha256(dumps(list(parts))).digest()[:8]) >> 1


def _seed(generator: Any, seed: int) -> None:
    if isinstance(generator, torch.Generator):
        generator.manual_seed(seed)
    elif isinstance(generator, np.random.Generator):
        generator.bit_generator.state = type(generator.bit_generator)(seed).state
    else:
        generator.seed(
            seed if generator is random or isinstance(generator, random.Random) else divmod(seed, 2**32)
        )


class Generator(Part):
    is_shared = True

    def dump(self) -> Any:
        return state_of(self.value)

    def apply(self, restored: Any) -> Any:
        set_state(self.value, restored)
        return self.value

    def reseed(self, own: Any) -> None:
        _seed(self.value, _seed_from(self.dump(), own))


def _gpus() -> list[int]:
    """From the current one on, so that a rank gets its own GPU's state back wherever it runs now."""
    count = torch.cuda.device_count()
    return [(torch.cuda.current_device() + offset) % count for offset in range(count)]


GLOBAL = {"python": random, "numpy": np.random, "torch": torch.default_generator}


def dump_global() -> dict[str, Any]:
    on_gpus = [torch.cuda.get_rng_state(gpu) for gpu in _gpus()] if torch.cuda.is_initialized() else []
    return {name: state_of(generator) for name, generator in GLOBAL.items()} | {"cuda": on_gpus}


def load_global(saved: dict[str, Any]) -> None:
    for name, generator in GLOBAL.items():
        set_state(generator, saved[name])
    if saved["cuda"] and torch.cuda.is_available():
        for gpu, state in zip(_gpus(), saved["cuda"], strict=False):
            torch.cuda.set_rng_state(state, gpu)


def pack_global() -> dict[str, Any]:
    """The host's, as plain values. A worker sends them with each batch, and a tensor would go through shared memory."""
    (version, words, gauss), of_numpy = random.getstate(), np.random.get_state(legacy=False)
    return {
        "python": (version, array.array("I", words).tobytes(), gauss),
        "numpy": _converted(of_numpy, np.ndarray, lambda words: (words.dtype.str, words.tobytes())),
        "torch": torch.get_rng_state().numpy().tobytes(),
    }


def unpack_global(packed: dict[str, Any]) -> None:
    version, words, gauss = packed["python"]
    random.setstate((version, tuple(array.array("I", words)), gauss))
    np.random.set_state(_converted(packed["numpy"], tuple, lambda pair: np.frombuffer(pair[1], pair[0])))
    torch.set_rng_state(torch.frombuffer(bytearray(packed["torch"]), dtype=torch.uint8))


@contextlib.contextmanager
def unchanged(generators: list[Any]) -> Iterator[None]:
    """Puts these and the global ones back."""
    of_all, states = dump_global(), list(map(state_of, generators))
    yield
    load_global(of_all)
    for generator, state in zip(generators, states, strict=True):
        set_state(generator, state)


def seed_global(saved: dict[str, Any], step: int, rank: int) -> None:
    """The same each time that this step is resumed by this rank."""
    for name, generator in GLOBAL.items():
        _seed(generator, _seed_from(saved, step, rank, name))
    torch.cuda.manual_seed_all(_seed_from(saved, step, rank, "cuda"))
