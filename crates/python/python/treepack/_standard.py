"""Types of Python, NumPy and torch that always come back. Their forms are those that their pickles have."""

import argparse
import collections
import pathlib
import sys
import types
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from . import _classes, _dtypes
from ._engine import DType
from ._errors import Unsupported
from ._stand_in import Label


class Standard(NamedTuple):
    label: Label
    split: Callable[[Any], Any]
    build: Callable[[Any], Any]
    # Whether `like` says what is inside it. If not, only its type has to fit.
    has_structure: bool = False


def _items(name: str | None, hint: str | None = None) -> Label:
    return Label("tuple", name, hint)


def _object(name: str) -> Label:
    return Label("record", name, "object")


def _split_ordered(value: Any) -> dict[Any, Any]:
    # torch's state dicts have their modules' versions in `_metadata`, and load without it.
    if vars(value).keys() - {"_metadata"}:
        raise Unsupported("a file has no place for its attributes")
    return dict(value)


def _split_masked(value: Any) -> dict[str, Any]:
    mask = None if value.mask is np.ma.nomask else value.mask
    return {"data": value.data, "mask": mask, "fill_value": value._fill_value} | (
        {"hard_mask": True} if value.hardmask else {}
    )


def _build_masked(fields: dict[str, Any]) -> Any:
    for field in fields.values():
        if not isinstance(field, np.generic):
            _exactly((np.ndarray, np.matrix, np.recarray, bool, type(None)), field)
    mask: Any = np.ma.nomask if fields["mask"] is None else fields["mask"]
    return np.ma.MaskedArray(**(fields | {"mask": mask}))


def _build_default_dict(fields: dict[str, Any]) -> Any:
    (factory,) = _exactly(tuple, fields.get("__args__", ())) or (None,)
    return collections.defaultdict(factory, _exactly(dict, fields.get("__items__", {})))


def _build_deque(fields: dict[str, Any]) -> Any:
    _, most = _exactly(tuple, fields.get("__args__", ())) or ((), None)
    return collections.deque(_exactly(list, fields.get("__items__", [])), _exactly((int, type(None)), most))


def _exactly(classes: type | tuple[type, ...], value: Any) -> Any:
    """Another class in its place would have its methods called, and a range could take for ever to copy."""
    if type(value) not in (classes if isinstance(classes, tuple) else (classes,)):
        raise TypeError(f"{type(value).__name__} is out of place")
    return value


def _all(cls: type, values: Any) -> list[Any]:
    return [_exactly(cls, value) for value in values]


def _build_dtype(items: list[Any]) -> Any:
    if (dtype := _dtypes.from_engine(str(DType(*items)))) is None:
        raise TypeError(f"NumPy has no dtype {items[0]}")
    return dtype


def _with_attributes(cls: type) -> Standard:
    def build(fields: dict[str, Any]) -> Any:
        made = cls()
        vars(made).update(fields)
        return made

    return Standard(_object(_classes.name_of(cls)), lambda value: dict(vars(value)), build, True)


def _view(cls: type, name: str) -> Standard:
    return Standard(
        _items(name, "view"),
        lambda value: [np.asarray(value)],
        lambda items: _exactly(np.ndarray, *items).view(cls),
    )


def _bounds(value: Any) -> list[Any]:
    return [value.start, value.stop, value.step]


def _path(cls: type) -> Standard:
    return Standard(
        _items(f"pathlib.{cls.__name__}"),
        lambda value: list(value.parts),
        lambda parts: cls(*_all(str, parts)),
    )


def _when_empty(standard: Standard) -> Standard:
    """The pickle of an empty one has only its arguments."""
    return standard._replace(
        label=_items(standard.label.name),
        build=lambda arguments: standard.build({"__args__": tuple(arguments)}),
    )


BY_CLASS: dict[type, Standard] = {
    tuple: Standard(_items(None), list, tuple, True),
    set: Standard(_items(None, "set"), list, set),
    frozenset: Standard(_items(None, "frozenset"), list, frozenset),
    range: Standard(_items("builtins.range"), _bounds, lambda items: range(*_all(int, items))),
    slice: Standard(_items("builtins.slice"), _bounds, lambda items: slice(*items)),
    collections.OrderedDict: Standard(
        Label("record", "collections.OrderedDict"), _split_ordered, collections.OrderedDict, True
    ),
    collections.Counter: Standard(
        _items("collections.Counter"),
        lambda v: [dict(v)],
        lambda items: collections.Counter(_exactly(dict, *items)),
    ),
    collections.defaultdict: Standard(
        _object("collections.defaultdict"),
        lambda v: {
            "__args__": () if v.default_factory is None else (v.default_factory,),
            "__items__": dict(v),
        },
        _build_default_dict,
        True,
    ),
    collections.deque: Standard(
        _object("collections.deque"),
        lambda v: {"__args__": ((), v.maxlen), "__items__": list(v)},
        _build_deque,
    ),
    types.SimpleNamespace: _with_attributes(types.SimpleNamespace),
    argparse.Namespace: _with_attributes(argparse.Namespace),
    pathlib.PurePosixPath: _path(pathlib.PurePosixPath),
    type(pathlib.Path()): _path(type(pathlib.Path())),
    np.ma.MaskedArray: Standard(Label("record", "numpy.ma.MaskedArray"), _split_masked, _build_masked),
    np.matrix: _view(np.matrix, "numpy.matrix"),
    np.recarray: _view(np.recarray, "numpy.rec.recarray"),
}
_DTYPE = Standard(_items("numpy.dtype"), lambda value: [str(_dtypes.to_engine(value))], _build_dtype)


def _build_size(items: list[Any]) -> Any:
    return getattr(sys.modules.get("torch"), "Size", tuple)(_all(int, _exactly(tuple, *items)))


_SIZE = Standard(_items("torch.Size"), lambda value: [tuple(value)], _build_size)

_EMPTY = [_when_empty(BY_CLASS[cls]) for cls in (collections.defaultdict, collections.deque)]

BY_LABEL = {standard.label: standard for standard in (*BY_CLASS.values(), *_EMPTY, _DTYPE, _SIZE)}


def of(value: Any) -> Standard | None:
    if isinstance(value, np.dtype):
        return _DTYPE
    return _SIZE if _classes.name_of(type(value)) == "torch.Size" else BY_CLASS.get(type(value))


def is_inert(found: Any) -> bool:
    """Whether it is a type of plain data or of elements. No other function or class is looked up for a file."""
    cls = type(found)
    if cls is type:
        return found in (bool, bytes, complex, dict, float, int, list, set, str, tuple) or (
            issubclass(found, np.generic) and found.__module__ in ("numpy", "ml_dtypes")
        )
    return (cls.__module__.partition(".")[0], cls.__name__) in (("jax", "_ScalarMeta"), ("torch", "dtype"))


def inert_name(value: Any) -> str | None:
    if not is_inert(value):
        return None
    name = f"{value.__module__}.{value.__name__}" if isinstance(value, type) else str(value)
    return name if _classes.find(name) is value else None
