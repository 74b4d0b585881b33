"""The little of CuPy that treepack uses, on the stand-in driver. Its memory is NumPy's.

Only `fill` is left queued. Anything else waits for the current stream, and for no other, and then runs at once.
"""

import types
import weakref

import driver
import numpy as np

EXPORTED = weakref.WeakValueDictionary()
HOST_COPIES = []
MEMORY = {"now": 0, "peak": 0}
_current = [0]


class Device:
    def __init__(self, ordinal=None):
        self.id = _current[-1] if ordinal is None else ordinal

    def __enter__(self):
        _current.append(self.id)

    def __exit__(self, *_):
        _current.pop()

    def synchronize(self):
        driver.on(self.id, "cuCtxSynchronize")


cuda = types.SimpleNamespace(Device=Device, Stream=driver.Stream, is_available=lambda: True)


def _count(nbytes):
    MEMORY["now"] += nbytes
    MEMORY["peak"] = max(MEMORY["peak"], MEMORY["now"])


class ndarray:
    device_type = driver.CUDA

    def __init__(self, memory, device):
        self._memory, self.device = memory, device
        self.data = types.SimpleNamespace(ptr=memory.ctypes.data)
        for name in ("shape", "dtype", "nbytes", "itemsize", "strides", "flags"):
            setattr(self, name, getattr(memory, name))

    def _settled(self):
        driver.on(0, "cuStreamSynchronize", driver.Stream.current)
        return self._memory

    def __getitem__(self, index):
        return ndarray(self._memory[index], self.device)

    def __setitem__(self, index, other):
        self._settled()[index] = other._memory

    def reshape(self, shape):
        return ndarray(self._memory.reshape(shape), self.device)

    def view(self, dtype):
        return ndarray(self._memory.view(dtype), self.device)

    def transpose(self):
        return ndarray(self._memory.T, self.device)

    def fill(self, byte):
        assert self.dtype == np.uint8 and (self.flags.c_contiguous or self.flags.f_contiguous)
        driver.queue_fill(self.data.ptr, byte, self.nbytes)

    def get(self):
        HOST_COPIES.append(self.nbytes)
        return self._settled().copy()

    def __dlpack_device__(self):
        return self.device_type, self.device.id

    def __dlpack__(self, *, stream=None):
        view = self._memory.view()
        EXPORTED[id(view)] = view
        return driver.as_on_gpu(view.__dlpack__(), self.device.id, stream)


def empty(shape, dtype):
    memory = np.empty(shape, dtype)
    memory.reshape(-1).view("uint8")[:] = 0xA5
    _count(memory.nbytes)
    weakref.finalize(memory, _count, -memory.nbytes)
    return ndarray(memory, Device())


def asarray(host):
    array = empty(host.shape, host.dtype)
    array._memory[...] = host
    return array


def ascontiguousarray(array):
    return array if array.flags.c_contiguous else asarray(array._settled())
