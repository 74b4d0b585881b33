"""Test equipment: the little of CuPy that treepack uses, as a DLPack producer on the stand-in CUDA driver.

Each array is written on a stream of its own and is not waited for, so a consumer that does not give its
stream to `__dlpack__` reads poison.
"""

import ctypes as c
import os
import types

import numpy as np

driver = c.CDLL(os.environ["TREEPACK_STAND_IN"])
EXPORTED = {}
HOST_COPIES = []
current = [0]


def call(name, *arguments):
    assert getattr(driver, name)(*(c.c_size_t(a) if isinstance(a, int) else a for a in arguments)) == 0, name


def made(name, *arguments):
    result = c.c_size_t()
    call(name, c.byref(result), *arguments)
    return result.value


def violations():
    class Report(c.Structure):
        _fields_ = [("words", c.c_size_t * 18)]

    driver.stand_in_report.restype = Report
    return driver.stand_in_report(True).words[7]


class Device:
    def __init__(self, ordinal=None):
        self.id = current[-1] if ordinal is None else ordinal

    def __enter__(self):
        current.append(self.id)
        call("cuCtxSetCurrent", CONTEXTS[self.id])

    def __exit__(self, *_):
        current.pop()
        call("cuCtxSetCurrent", CONTEXTS[current[-1]])


call("cuInit", 0)
CONTEXTS = [made("cuDevicePrimaryCtxRetain", ordinal) for ordinal in range(2)]
cuda = types.SimpleNamespace(Device=Device, is_available=lambda: True)
DELETER = c.CFUNCTYPE(None, c.c_void_p)


class Managed(c.Structure):
    _fields_ = [
        ("data", c.c_size_t),
        ("device", c.c_int32 * 2),
        ("ndim", c.c_int32),
        ("dtype", c.c_uint8 * 4),
        ("shape", c.POINTER(c.c_int64)),
        ("strides", c.POINTER(c.c_int64)),
        ("byte_offset", c.c_uint64),
        ("context", c.c_void_p),
        ("deleter", DELETER),
    ]


release = DELETER(lambda address: EXPORTED.pop(address) and None)
new_capsule = c.PYFUNCTYPE(c.py_object, c.c_void_p, c.c_char_p, c.c_void_p)(("PyCapsule_New", c.pythonapi))
NAME = b"dltensor"


class ndarray:
    # What a subclass of the real thing could do to its capsule.
    stride, device_type = 1, 2

    def __init__(self, shape, dtype):
        self.shape, self.dtype, self.device = tuple(shape), np.dtype(dtype), Device()
        self.nbytes = int(np.prod(shape)) * self.dtype.itemsize
        with self.device:
            self.pointer, self.stream = made("cuMemAlloc_v2", self.nbytes + 8), made("cuStreamCreate", 1)

    def reshape(self, _):
        return self

    view = reshape

    def _pinned(self):
        address = made("cuMemHostAlloc", self.nbytes + 1, 1)
        return address, np.ndarray(
            self.shape, self.dtype, (c.c_char * (self.nbytes + 1)).from_address(address)
        )

    def set(self, host):
        with self.device:
            address, pinned = self._pinned()
            pinned[...] = host
            if self.nbytes:
                call("cuMemcpyHtoDAsync_v2", self.pointer + 8, address, self.nbytes, self.stream)

    def get(self):
        HOST_COPIES.append(self.nbytes)
        with self.device:
            address, pinned = self._pinned()
            if self.nbytes:
                call("cuMemcpyDtoHAsync_v2", address, self.pointer + 8, self.nbytes, self.stream)
            call("cuStreamSynchronize", self.stream)
        return pinned

    def __dlpack_device__(self):
        return self.device_type, self.device.id

    def __dlpack__(self, *, stream=None):
        if stream is not None:
            event = made("cuEventCreate", 0)
            call("cuEventRecord", event, self.stream)
            call("cuStreamWaitEvent", stream, event, 0)
        shape, strides = (c.c_int64 * 1)(self.nbytes), (c.c_int64 * 1)(self.stride)
        tensor = Managed(self.pointer, (2, self.device.id), 1, (1, 8, 1, 0), shape, strides, 8, None, release)
        EXPORTED[c.addressof(tensor)] = tensor
        return new_capsule(c.addressof(tensor), NAME, None)


empty = ndarray


def ascontiguousarray(array):
    return array


def asarray(host):
    array = ndarray(host.shape, host.dtype)
    array.set(host)
    return array
