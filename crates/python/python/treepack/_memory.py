"""Host memory for the arrays of one load."""

import contextlib
import gc
import math
import mmap
import sys
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ._dtypes import AnyDType

_HUGE_PAGE = 2 << 20
_BLOCK = 1 << 30
SMALL = 128 << 10
# What JAX needs to take host memory with no copy.
_ALIGNMENT = 64


class Arena:
    """Lays large arrays end to end, so that huge pages cover them whole. Page faults are most of a load."""

    def __init__(self, total: int) -> None:
        self._left = total
        self._block: mmap.mmap | None = None
        self._address = self._used = 0

    def empty(self, shape: tuple[int, ...], dtype: AnyDType, nbytes: int) -> NDArray[Any]:
        if nbytes < SMALL:
            return np.ndarray(shape, dtype)
        return np.ndarray(shape, dtype, self._bytes(nbytes))

    def _bytes(self, nbytes: int) -> NDArray[np.uint8]:
        if sys.platform != "linux":
            padded = np.empty(nbytes + _ALIGNMENT, np.uint8)
            return padded[-padded.ctypes.data % _ALIGNMENT :][:nbytes]
        length = math.ceil(nbytes / mmap.PAGESIZE) * mmap.PAGESIZE
        block = self._block
        if block is None or self._used + length > len(block):
            block = self._new_block(max(length, min(self._left, _BLOCK)))
        self._used, self._left = self._used + length, self._left - length
        return _Pages(block, self._address, self._used - length, length).as_array()

    def _new_block(self, length: int) -> mmap.mmap:
        try:
            block = self._block = mmap.mmap(-1, length + _HUGE_PAGE, flags=mmap.MAP_PRIVATE)
        except OSError as cause:
            raise MemoryError(f"cannot allocate {length} bytes") from cause
        self._address = np.frombuffer(block, np.uint8, 1).ctypes.data
        self._used = -self._address % _HUGE_PAGE
        # A kernel that refuses only costs speed.
        with contextlib.suppress(OSError):
            block.madvise(mmap.MADV_HUGEPAGE, self._used, length // _HUGE_PAGE * _HUGE_PAGE)
        return block


class Borrowed:
    """Bytes that `owner` keeps."""

    def __init__(self, owner: Any, address: int, length: int) -> None:
        self.owner = owner
        self.__array_interface__ = {
            "data": (address, False),
            "shape": (length,),
            "typestr": "|u1",
            "version": 3,
        }

    def as_array(self) -> NDArray[np.uint8]:
        return np.asarray(self)


class _Pages(Borrowed):
    """One array's pages, which go back to the system with it, whichever of its neighbours live on."""

    def __init__(self, block: mmap.mmap, address: int, start: int, length: int) -> None:
        super().__init__(block, address + start, length)
        self._advice = mmap.MADV_DONTNEED, start, length

    def __del__(self) -> None:
        try:
            self.owner.madvise(*self._advice)
        except OSError:
            # Locked pages go with the whole block.
            return


@contextlib.contextmanager
def no_collections(leaves: int) -> Iterator[None]:
    """Matching makes objects for each leaf that all stay alive, and Python would look through them again and again."""
    if pauses := leaves > 20_000 and gc.isenabled():
        gc.disable()
    try:
        yield
    finally:
        if pauses:
            gc.enable()
