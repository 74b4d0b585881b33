"""The containers of Python and NumPy."""

import argparse
import collections
import pathlib
import types
from typing import Any

import numpy as np

from .. import _classes, _dtypes
from .._engine import DType
from .._errors import Unsupported
from .._stand_in import Label
from .base import Standard, by_attributes, by_items, each_exactly, exactly


def _split_ordered(value: Any) -> dict[Any, Any]:
    # torch's state dicts have their modules' versions in `_metadata`.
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
            exactly((np.ndarray, np.matrix, np.recarray, bool, type(None)), field)
    mask: Any = np.ma.nomask if fields["mask"] is None else fields["mask"]
    return np.ma.MaskedArray(**(fields | {"mask": mask}))


def _build_default_dict(fields: dict[str, Any]) -> Any:
    (factory,) = exactly(tuple, fields.get("__args__", ())) or (None,)
    return collections.defaultdict(factory, exactly(dict, fields.get("__items__", {})))


def _build_deque(fields: dict[str, Any]) -> Any:
    _, most = exactly(tuple, fields.get("__args__", ())) or ((), None)
    return collections.deque(exactly(list, fields.get("__items__", [])), exactly((int, type(None)), most))


def _build_dtype(items: list[Any]) -> Any:
    if (dtype := _dtypes.from_engine(str(DType(*items)))) is None:
        raise TypeError(f"NumPy has no dtype {items[0]}")
    return dtype


def _with_attributes(cls: type) -> Standard:
    def build(fields: dict[str, Any]) -> Any:
        made = cls()
        vars(made).update(fields)
        return made

    return Standard(by_attributes(_classes.name_of(cls)), lambda value: dict(vars(value)), build, True)


def _view(cls: type, name: str) -> Standard:
    return Standard(
        by_items(name, "view"),
        lambda value: [np.asarray(value)],
        lambda items: exactly(np.ndarray, *items).view(cls),
    )


def _bounds(value: Any) -> list[Any]:
    return [value.start, value.stop, value.step]


def _path(cls: type) -> Standard:
    return Standard(
        by_items(f"pathlib.{cls.__name__}"),
        lambda value: list(value.parts),
        lambda parts: cls(*each_exactly(str, parts)),
    )


def _when_empty(standard: Standard) -> Standard:
    """The pickle of an empty one has only its arguments."""
    return standard._replace(
        label=by_items(standard.label.name),
        build=lambda arguments: standard.build({"__args__": tuple(arguments)}),
    )


BY_CLASS: dict[type, Standard] = {
    tuple: Standard(by_items(None), list, tuple, True),
    set: Standard(by_items(None, "set"), list, set),
    frozenset: Standard(by_items(None, "frozenset"), list, frozenset),
    range: Standard(by_items("builtins.range"), _bounds, lambda items: range(*each_exactly(int, items))),
    slice: Standard(by_items("builtins.slice"), _bounds, lambda items: slice(*items)),
    collections.OrderedDict: Standard(
        Label("record", "collections.OrderedDict"), _split_ordered, collections.OrderedDict, True
    ),
    collections.Counter: Standard(
        by_items("collections.Counter"),
        lambda v: [dict(v)],
        lambda items: collections.Counter(exactly(dict, *items)),
    ),
    collections.defaultdict: Standard(
        by_attributes("collections.defaultdict"),
        lambda v: {
            "__args__": () if v.default_factory is None else (v.default_factory,),
            "__items__": dict(v),
        },
        _build_default_dict,
        True,
    ),
    collections.deque: Standard(
        by_attributes("collections.deque"),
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
DTYPE = Standard(by_items("numpy.dtype"), lambda value: [str(_dtypes.to_engine(value))], _build_dtype)
OTHERS = [DTYPE, *(_when_empty(BY_CLASS[cls]) for cls in (collections.defaultdict, collections.deque))]
