"""NumPy's arrays and scalars, and the Python values that a file holds as arrays."""

from collections.abc import Hashable
from typing import Any

import numpy as np

from .. import _dtypes
from .._engine import Array, address_of
from .._errors import Refusal, Unsupported
from .._memory import Arena
from .base import Box, Framework, Order, Pending, Storage, Template, host_empty, index_of, shape_of


class NumPy(Framework):
    def export(self, array: Any) -> Array:
        dtype, flags = _dtypes.to_engine(array.dtype), array.flags
        if flags.c_contiguous:
            return Array.of_host(array, dtype, array.shape, False)
        if flags.f_contiguous:
            return Array.of_host(array.T, dtype, array.shape[::-1], True)
        # As raw items, since a copy of a structure would leave its padding unset.
        return Array.of_host(array.view(f"V{array.itemsize}").copy(), dtype, array.shape, False)

    def export_value(self, value: bytes | bytearray | complex | np.generic) -> Array:
        if not isinstance(value, np.generic):
            if isinstance(value, complex):
                return self.export(np.asarray(value)).marked(False, "complex")
            return self.export(np.frombuffer(value, np.uint8)).marked(False, "bytes")
        array = np.asarray(value)
        if type(value) is not array.dtype.type or type(value) is np.record:
            raise Unsupported("it would come back as another type")
        if isinstance(value, str | bytes) and len(array.item()) != len(value):
            raise Unsupported("NumPy would drop the zeros at its end")
        return self.export(array).marked(False, "scalar")

    def identity(self, array: Any) -> Hashable | None:
        if not array.flags.writeable:
            return None
        if (base := array.base) is None or not array.size:
            return id(array)
        is_whole = type(base) is np.ndarray and base.base is None and base.shape == array.shape
        return id(base) if is_whole and _view(base) == _view(array) else _view(array)

    def template(self, array: Any) -> Template:
        return Template(self, str(_dtypes.to_engine(array.dtype)), array.shape)

    def begin(self, saved: Array, where: Any, arena: Arena, order: Order = None) -> Pending:
        array, hint = host_empty(saved, arena), saved.hint
        if hint == "scalar":
            return array, lambda: _scalar(array, saved)
        if hint == "complex":
            return array, array.item
        return array, array.tobytes if hint in ("bytes", "pickle") else lambda: array

    def storage(self, array: Any) -> Storage | None:
        if not isinstance(array, np.ndarray) or not array.flags.writeable:
            return None
        return Storage(array, address_of(array), array.strides, array.itemsize)

    def begin_in(self, local: Any) -> Pending:
        def write(box: Box, data: bytearray) -> None:
            # As raw items, since a copy of a structure would leave out its padding.
            items = local[index_of(box)].view(f"V{local.itemsize}")
            items[...] = np.frombuffer(data, items.dtype).reshape(shape_of(box))

        return local if local.flags.c_contiguous else write, lambda: local

    def copy(self, made: Any, live: Any) -> None:
        if isinstance(live, np.ma.MaskedArray):
            # An assignment would leave the old data under the mask.
            live.data[...], live.mask = made.data, np.ma.getmaskarray(made)
        else:
            live[...] = made


def _view(array: Any) -> Hashable:
    # Flat, so that the garbage collector soon forgets it.
    return address_of(array), array.dtype, *array.shape, *array.strides


def _scalar(array: Any, saved: Array) -> object:
    try:
        return array[()]
    except (SystemError, ValueError) as cause:
        raise Refusal(f"NumPy refuses the scalar: {cause}", "malformed", saved) from None
