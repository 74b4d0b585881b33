"""Timing for the Python peers."""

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
    np.ones(nbytes, np.uint8)
