"""What each array library has to do."""

import abc
import re
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

from numpy.typing import NDArray

from .. import _dtypes
from .._engine import Array
from .._errors import Refusal
from .._memory import Arena
from .._shard import Shard

# Where the engine puts an array's bytes, and what makes the result once it has.
Pending = tuple[object, Callable[[], object]]

# How much is read at once of the arrays that pass through the host on their way to a device.
BATCH = 128 << 20

# The start and the stop on each axis.
Box = tuple[tuple[int, int], ...]

# The axes from the outermost in memory, or `None` for as the array was saved. Only torch keeps it.
Order = tuple[int, ...] | None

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
    order: Order = None


class Spread(NamedTuple):
    """The parts of an array that this process restores, and what makes the result of them."""

    parts: list[tuple[Box, Template]]
    assemble: Callable[[list[Any]], object]


class Storage(NamedTuple):
    """The memory of a live array that this process can fill. `strides` count bytes.

    `box` is the part of the whole that `local` has, if the array is spread over several processes.
    """

    local: Any
    address: int
    strides: tuple[int, ...]
    item_size: int
    box: Box | None = None


class Framework(abc.ABC):
    # Whether `begin` gives host memory that is held only until the array has been made.
    is_staged = False

    @abc.abstractmethod
    def export(self, array: Any) -> Array:
        """The array for the engine to save, with no copy if it is contiguous."""

    @abc.abstractmethod
    def template(self, array: Any) -> Template: ...

    @abc.abstractmethod
    def begin(self, saved: Array, where: Any, arena: Arena, order: Order = None) -> Pending:
        """`where` is a `Device`, a template's `where`, or `None` for where the array was."""

    def wait(self, made: Any) -> None:
        """Returns when the host memory that `made` was staged in is free."""
        return

    def storage(self, array: Any) -> Storage | None:
        """`None` for an array that cannot be filled in place."""
        return None

    def begin_in(self, local: Any) -> Pending:
        """Like `begin`, for the `local` of a `Storage`, or a view of it. It writes nothing yet."""
        raise NotImplementedError

    def copy(self, made: Any, live: Any) -> None:
        """For a live array that has no `storage`."""
        raise NotImplementedError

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


def index_of(box: Sequence[tuple[int, int]]) -> tuple[Any, ...]:
    """The `...` makes the result a view, even with no axes."""
    return *(slice(*bounds) for bounds in box), ...


def shape_of(box: Sequence[tuple[int, int]]) -> tuple[int, ...]:
    return tuple(stop - start for start, stop in box)


def host_empty(saved: Array, arena: Arena) -> NDArray[Any]:
    dtype = _dtypes.from_engine(saved.dtype)
    if dtype is None:
        raise Refusal(f"NumPy has no dtype {saved.dtype}", node=saved)
    return arena.empty(saved.shape, dtype, saved.nbytes)
