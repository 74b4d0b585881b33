"""CuPy's arrays."""

import functools
from typing import Any

import cupy
import numpy as np

from .. import _dtypes
from .._engine import Array, note_upload
from .._errors import Refusal, Unsupported
from .._memory import Arena
from . import NUMPY, cuda
from .base import Box, Device, Framework, Order, Pending, Storage, Template, index_of, shape_of


class CuPy(Framework):
    def export(self, array: Any) -> Array:
        if type(array) is not cupy.ndarray:
            raise Unsupported("it would come back as a plain array")
        dtype = _dtypes.to_engine(array.dtype)
        with array.device:
            if array.flags.c_contiguous:
                exported = _export_box(array, ())
            else:
                export_box = functools.partial(_export_box, array)
                exported = cuda.export_in_slabs(
                    cupy.empty((1,), "uint8"), dtype, array.shape, array.itemsize, export_box
                )
            if exported is None:
                array.device.synchronize()
                exported = NUMPY.export(array.get())
        return exported.marked(True, "cupy")

    def template(self, array: Any) -> Template:
        return NUMPY.template(array)._replace(framework=self, where=Device("cuda", array.device.id))

    def begin(self, saved: Array, where: Any, arena: Arena, order: Order = None) -> Pending:
        dtype = _dtypes.from_engine(saved.dtype)
        if dtype is None or (not cupy.cuda.is_available() if where is None else where.kind == "cpu"):
            return NUMPY.begin(saved, None, arena)
        if where is not None and (where.kind != "cuda" or not cupy.cuda.is_available()):
            raise Refusal(f"CuPy has no device {where.kind}", "device", saved)
        with cupy.cuda.Device(where and where.ordinal):
            return self.begin_in(cupy.empty(saved.shape, dtype))

    def storage(self, array: Any) -> Storage:
        return Storage(array, array.data.ptr, array.strides, array.itemsize)

    def begin_in(self, local: Any) -> Pending:
        with local.device:
            if (
                local.nbytes
                and local.flags.c_contiguous
                and (capsule := cuda.capsule_of(_bytes_of(local))) is not None
            ):
                return capsule, lambda: local
        local.device.synchronize()

        def write(box: Box, data: bytearray) -> None:
            with local.device:
                local[index_of(box)] = cupy.asarray(np.frombuffer(data, local.dtype).reshape(shape_of(box)))

        def finish() -> object:
            local.device.synchronize()
            note_upload(local.device.id, local.nbytes)
            return local

        return write, finish


def _export_box(array: Any, box: Box) -> Array | None:
    with array.device:
        part = array[index_of(box)]
        data = _bytes_of(cupy.ascontiguousarray(part))
        return cuda.export(data, _dtypes.to_engine(array.dtype), part.shape, part.nbytes)


def _bytes_of(array: Any) -> Any:
    return array.reshape(-1).view("uint8")
