"""CuPy's arrays."""

from typing import Any

import cupy

from .. import _dtypes
from .._engine import Array
from .._errors import Refusal, Unsupported
from .._memory import Arena
from . import NUMPY
from .base import Device, Framework, Pending, Template, cuda_capsule, from_cuda, host_empty


class CuPy(Framework):
    def export(self, array: Any) -> Array:
        if type(array) is not cupy.ndarray:
            raise Unsupported("it would come back as a plain array")
        dtype = _dtypes.to_engine(array.dtype)
        with array.device:
            exported = from_cuda(_bytes_of(cupy.ascontiguousarray(array)), dtype, array.shape, array.nbytes)
            return (exported or NUMPY.export(array.get())).marked(True, "cupy")

    def template(self, array: Any) -> Template:
        return NUMPY.template(array)._replace(framework=self, where=Device("cuda", array.device.id))

    def begin(self, saved: Array, where: Any, arena: Arena) -> Pending:
        dtype = _dtypes.from_engine(saved.dtype)
        if dtype is None or (not cupy.cuda.is_available() if where is None else where.kind == "cpu"):
            return NUMPY.begin(saved, None, arena)
        if where is not None and (where.kind != "cuda" or not cupy.cuda.is_available()):
            raise Refusal(f"CuPy has no device {where.kind}", "device", saved)
        with cupy.cuda.Device(where and where.ordinal):
            array = cupy.empty(saved.shape, dtype)
            if saved.nbytes and (capsule := cuda_capsule(_bytes_of(array))) is not None:
                return capsule, lambda: array
        host = host_empty(saved, arena)

        def upload() -> object:
            with array.device:
                array.set(host)
            return array

        return host, upload


def _bytes_of(array: Any) -> Any:
    return array.reshape(-1).view("uint8")
