"""Handing a framework's CUDA memory to the engine, through DLPack."""

import functools
from collections.abc import Callable
from typing import Any

from .._engine import Array, DType, why_no_gpu
from .._errors import warn
from .base import Box

# In DLPack's numbering.
_CUDA = 2
_LEGACY_DEFAULT_STREAM = 1


@functools.cache
def _can_use(ordinal: int) -> bool:
    if (reason := why_no_gpu(ordinal)) is not None:
        warn(f"arrays on GPU {ordinal} go through their framework's own copies, which is slower: {reason}")
    return reason is None


def capsule_of(array: Any) -> object | None:
    """`None` if the framework has to copy the array itself.

    The producer makes the default stream, on which the engine copies, wait for its current one.
    """
    kind, ordinal = array.__dlpack_device__()
    if kind != _CUDA or not _can_use(ordinal):
        return None
    capsule: object = array.__dlpack__(stream=_LEGACY_DEFAULT_STREAM)
    return capsule


def export(array: Any, dtype: DType, shape: tuple[int, ...], nbytes: int) -> Array | None:
    """For a contiguous array. `None` if it has to go through the host."""
    capsule = capsule_of(array) if nbytes else None
    return None if capsule is None else Array.of_device(capsule, dtype, shape, nbytes)


def export_in_slabs(
    new_byte: Any,
    dtype: DType,
    shape: tuple[int, ...],
    item_size: int,
    export_box: Callable[[Box], Array | None],
) -> Array | None:
    """For any other array, so that the GPU needs no room for a second copy of it.

    `new_byte` is an array of one byte on the same GPU. The engine calls `export_box` during the save.
    """
    neighbour = export(new_byte, DType("uint8"), (1,), 1)
    return neighbour and Array.of_slabs(export_box, dtype, shape, item_size, neighbour)
