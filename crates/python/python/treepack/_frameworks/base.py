"""What each array library has to do, and the hand-over of CUDA memory that they share."""

import abc
import re
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

from numpy.typing import NDArray

from .. import _dtypes
from .._engine import Array, DType
from .._errors import Refusal
from .._memory import Arena
from .._shard import Shard

# In DLPack's numbering.
_CUDA = 2
_LEGACY_DEFAULT_STREAM = 1

# Where the engine puts an array's bytes, and what makes the result once it has.
Pending = tuple[object, Callable[[], object]]


# The start and the stop on each axis.
Box = tuple[tuple[int, int], ...]

HELD_BY_OTHERS = (
    "other processes hold parts of the array; save it with a distributed `CheckpointManager` in each"
)


class Device(NamedTuple):
    """What `device=` asks for. `original` is the framework's own object, if it was one."""

    kind: str
    ordinal: int | None = None
    original: Any = None

    @classmethod
    def parse(cls, device: Any) -> "Device":
        if hasattr(device, "platform"):
            return cls(
                "cuda" if device.platform == "gpu" else device.platform, device.local_hardware_id, device
            )
        if found := re.fullmatch(r"(numpy|cpu)(?::0)?|(?:cuda|gpu)(?::(\d+))?", str(device)):
            return cls(found[1] or "cuda", None if found[2] is None else int(found[2]))
        raise ValueError(
            f'device must be "numpy", "cpu", "cuda", "cuda:N" or a JAX or torch device, not {device!r}'
        )


class Template(NamedTuple):
    """What an array of `like` asks for. `where` is in its framework's terms, and `key` is a random key's hint."""

    framework: "Framework"
    dtype: str
    shape: tuple[int, ...]
    where: Any = None
    key: str | None = None


class Spread(NamedTuple):
    """The parts of an array that this process restores, and what makes the result of them."""

    parts: list[tuple[Box, Template]]
    assemble: Callable[[list[Any]], object]


class Framework(abc.ABC):
    @abc.abstractmethod
    def export(self, array: Any) -> Array:
        """The array for the engine to save, with no copy if it is contiguous."""

    @abc.abstractmethod
    def template(self, array: Any) -> Template: ...

    @abc.abstractmethod
    def begin(self, saved: Array, where: Any, arena: Arena) -> Pending:
        """`where` is a `Device`, a template's `where`, or `None` for where the array was."""

    def identity(self, array: Any) -> Hashable | None:
        """Equal for arrays that are the same view of one memory. `None` for one that cannot change."""
        return id(array)

    def is_in_parts(self, array: Any) -> bool:
        """Whether it is saved as a record of dense arrays, as a sparse one is."""
        return False

    def export_shard(self, array: Any) -> Shard | None:
        """The exported pieces that are this process's to save, if the array is spread over several."""
        return None

    def spread(self, template: Template, saved: Array) -> Spread | None:
        """`None` if this process restores all of the array."""
        return None


def box_at(offset: Sequence[int], shape: Sequence[int]) -> Box:
    return tuple((start, start + length) for start, length in zip(offset, shape, strict=True))


def host_empty(saved: Array, arena: Arena) -> NDArray[Any]:
    dtype = _dtypes.from_engine(saved.dtype)
    if dtype is None:
        raise Refusal(f"NumPy has no dtype {saved.dtype}", node=saved)
    return arena.empty(saved.shape, dtype, saved.nbytes)


def cuda_capsule(array: Any) -> object | None:
    """The producer makes the default stream, on which the engine copies, wait for its own work."""
    if array.__dlpack_device__()[0] != _CUDA:
        return None
    capsule: object = array.__dlpack__(stream=_LEGACY_DEFAULT_STREAM)
    return capsule


def from_cuda(array: Any, dtype: DType, shape: tuple[int, ...], nbytes: int) -> Array | None:
    """`None` if the array has to go through the host."""
    capsule = cuda_capsule(array) if nbytes else None
    return None if capsule is None else Array.of_device(capsule, dtype, shape, nbytes)
