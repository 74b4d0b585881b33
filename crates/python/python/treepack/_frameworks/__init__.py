"""The array libraries. Each is imported only when a tree needs it."""

import functools
import importlib
import sys
from typing import Any

from .base import Framework
from .numpy import NumPy

NUMPY = NumPy()

# Each library's array class, and our class for it.
_OPTIONAL = {"jax": ("Array", "Jax"), "torch": ("Tensor", "Torch"), "cupy": ("ndarray", "CuPy")}


@functools.cache
def named(name: str) -> Framework:
    """NumPy if the library is not installed."""
    try:
        importlib.import_module(name)
    except ModuleNotFoundError as missing:
        if missing.name != name:
            raise
        return NUMPY
    framework: Framework = getattr(importlib.import_module(f"{__name__}.{name}"), _OPTIONAL[name][1])()
    return framework


def owner(value: Any) -> Framework | None:
    """The optional library whose array this is. If it has made one, it has been imported."""
    for name, (array_class, _) in _OPTIONAL.items():
        if isinstance(value, getattr(sys.modules.get(name), array_class, ())):
            return named(name)
    return None
