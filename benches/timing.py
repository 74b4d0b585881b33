"""Timing for the Python peers."""

import ctypes
import time
from collections.abc import Callable

import numpy as np


def seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    result = work()
    elapsed = time.perf_counter() - start
    del result
    return elapsed


def wake_free_memory(nbytes: int) -> None:
    """A virtual machine may have handed its idle pages back, and who met them first would be luck."""
    _trim()
    np.ones(nbytes, np.uint8)


def seconds_when_idle(work: Callable[[], object]) -> float:
    """Waits until a virtual machine has handed free memory back, which Linux starts to do after 2 s."""
    _trim()
    time.sleep(5)
    elapsed = seconds(work)
    # Or this process would keep the few pages that were not handed back from the next contender.
    _trim()
    return elapsed


def _trim() -> None:
    """Otherwise a contender may get pages that the allocator has kept from another, which no real load does."""
    getattr(ctypes.CDLL(None), "malloc_trim", int)(0)
