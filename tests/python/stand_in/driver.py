"""The stand-in CUDA driver, set to take host memory for a GPU's, and what a DLPack producer needs of it.

Its streams run nothing until they are waited for, so a consumer that misses a wait reads old data.
"""

import ctypes as c
import os

library = c.CDLL(os.environ["TREEPACK_STAND_IN"])
_pointer_in = c.PYFUNCTYPE(c.c_void_p, c.py_object, c.c_char_p)(("PyCapsule_GetPointer", c.pythonapi))
CUDA, LEGACY_STREAM = 2, 1


def turn_on(setting):
    library.stand_in_turn_on.restype = c.c_bool
    assert library.stand_in_turn_on(setting.encode())


def counts():
    names = [
        "calls",
        "calling_threads",
        "violations",
        "host_waits",
        "device_waits",
        "device_allocations",
        "pinned_allocations",
    ]

    class Report(c.Structure):
        _fields_ = [("live", c.c_size_t * 5), ("counts", c.c_size_t * 14)]

    library.stand_in_report.restype = Report
    return dict(zip(names, library.stand_in_report(False).counts, strict=False))


def call(name, *arguments):
    assert getattr(library, name)(*(c.c_size_t(a) if isinstance(a, int) else a for a in arguments)) == 0, name


def made(name, *arguments):
    result = c.c_size_t()
    call(name, c.byref(result), *arguments)
    return result.value


turn_on("shares_host_memory")
_CONTEXTS = [made("cuDevicePrimaryCtxRetain", ordinal) for ordinal in range(2)]


def on(gpu, name, *arguments):
    call("cuCtxSetCurrent", _CONTEXTS[gpu])
    call(name, *arguments)


class Stream:
    """One on GPU 0 that takes no turns with the default stream. Inside a `with`, it is the current one."""

    current = LEGACY_STREAM

    def __init__(self, non_blocking=True):
        call("cuCtxSetCurrent", _CONTEXTS[0])
        self.handle = made("cuStreamCreate", int(non_blocking))

    def __enter__(self):
        self.outer, Stream.current = Stream.current, self.handle

    def __exit__(self, *_):
        Stream.current = self.outer


def queue_fill(address, byte, length):
    on(0, "cuMemsetD8Async", address, byte, length, Stream.current)


def as_on_gpu(capsule, gpu, stream):
    """Changes a capsule of host memory, and orders `stream` after the current one, as torch and CuPy do."""
    if stream not in (None, -1) and Stream.current != LEGACY_STREAM:
        call("cuCtxSetCurrent", _CONTEXTS[0])
        event = made("cuEventCreate", 0)
        call("cuEventRecord", event, Stream.current)
        call("cuStreamWaitEvent", stream, event, 0)
    (c.c_int32 * 2).from_address(_pointer_in(capsule, b"dltensor") + 8)[:] = CUDA, gpu
    return capsule
