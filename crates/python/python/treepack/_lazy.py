"""An array that is still in its file."""

from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from . import _arrays, _dtypes, _frameworks
from ._engine import Array
from ._errors import Refusal
from ._frameworks.base import Device, Framework


class LazyArray:
    """An array from `treepack.open`. Each read checks its checksum, and a save copies it without holding it."""

    __module__ = "treepack"

    def __init__(self, array: Array, file: str | None, framework: Framework | None = None) -> None:
        self._array, self._file, self._framework = array, file, framework

    @property
    def shape(self) -> tuple[int, ...]:
        """For a random key, that of its data."""
        return self._array.shape

    @property
    def dtype(self) -> np.dtype[Any] | str:
        """Only the name, if NumPy does not have it."""
        dtype = _dtypes.from_engine(self._array.dtype)
        return self._array.dtype if dtype is None else dtype

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def nbytes(self) -> int:
        return self._array.nbytes

    def read(self, *, device: Any = None, framework: _frameworks.Name | None = None) -> Any:
        """The array as `treepack.load` would give it. The default `framework` is the one that `open` was given."""
        # That module needs this one.
        from ._decode import Decoder

        templates = _arrays.moved_to(_frameworks.chosen(framework) or self._framework, [self._array])
        try:
            unknown = None if templates else _arrays.what_is_unknown(self._array)
            if unknown is not None and str(device) != "numpy":
                raise Refusal(f"{unknown} is not known")
            where = None if device is None else Device.parse(device)
            (value,) = _arrays.read([self._array], templates, where).values()
            if (attributes := self._array.attributes) is None:
                return value
            return Decoder(self._file).with_attributes(value, attributes, self._array)
        except Refusal as refusal:
            raise refusal.placed(self._file) from refusal.__cause__

    def __getitem__(self, slices: slice | tuple[slice, ...]) -> "LazyArray":
        """A part, as in `array[:100, 8:16]`, still unread. Reading it holds little else in memory."""
        slices = slices if isinstance(slices, tuple) else (slices,)
        if len(slices) > self.ndim or any(
            type(part) is not slice or part.step not in (None, 1) for part in slices
        ):
            raise TypeError(
                "a LazyArray takes at most one slice for each axis, with no step; `read()` it for more"
            )
        bounds = [part.indices(length) for part, length in zip(slices, self.shape, strict=False)]
        return LazyArray(
            self._array.slice([(start, max(start, stop)) for start, stop, _ in bounds]),
            self._file,
            self._framework,
        )

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        if copy is False:
            raise ValueError("the array is in a file, so it cannot be had with no copy")
        return np.asarray(self.read(device="numpy"), dtype)

    def __repr__(self) -> str:
        return f"LazyArray({self._array!r})"
