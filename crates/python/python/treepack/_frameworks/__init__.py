"""The array libraries. Each is imported only when a tree needs it."""

import functools
import importlib
import sys
from typing import Any, Literal, get_args

from .base import Framework
from .numpy import NumPy

NUMPY = NumPy()

Name = Literal["numpy", "torch", "jax"]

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


def chosen(name: Name | None) -> Framework | None:
    """What `framework=` asks for. It fails if the library is not installed."""
    if name is None:
        return None
    if name not in get_args(Name):
        raise ValueError(f'framework must be "numpy", "torch" or "jax", not {name!r}')
    importlib.import_module(name)
    return NUMPY if name == "numpy" else named(name)


def owner(value: Any) -> Framework | None:
    """The optional library whose array this is. If it has made one, it has been imported."""
    for name, (array_class, _) in _OPTIONAL.items():
        if isinstance(value, getattr(sys.modules.get(name), array_class, ())):
            return named(name)
    return None
