"""From Python objects to the plain tree that the engine saves."""

import sys
from collections.abc import Collection
from typing import Any

import numpy as np

from . import _classes, _frameworks, _pickling, _registry
from ._engine import Array, Node
from ._errors import Refusal, Unsupported
from ._frameworks import NUMPY
from ._lazy import LazyArray
from ._parts import Parts, as_pytree, take_apart
from ._stand_in import StandIn

_PLAIN = frozenset({type(None), bool, int, float, str})
_MOST_LEVELS = 256
LEFT_OUT = "static"


class Encoder:
    def __init__(self, *, allow_pickle: bool, dialect: str, format: str | None) -> None:
        self._allows_pickle = allow_pickle
        self._is_for_jaxns = dialect == "jaxns" and format in (None, "json")
        self._is_for_pickle = format == "pickle"
        self._ancestors: set[int] = set()

    def tree(self, value: Any, file: str | None) -> Any:
        try:
            return self._node(value)
        except Refusal as refusal:
            raise refusal.placed(file) from refusal.__cause__
        except RecursionError:
            raise Refusal("the tree is too deep for Python's stack", "limit").placed(file) from None

    def _node(self, value: Any) -> Any:
        cls = type(value)
        if cls in _PLAIN:
            return value
        try:
            if cls is np.ndarray and not value.dtype.hasobject:
                return NUMPY.export(value)
            if cls is not dict and cls is not list and (leaf := self._leaf(value)) is not None:
                return leaf
            self._enter(value)
            try:
                return self._content(value, ()) if cls is dict or cls is list else self._object(value)
            finally:
                self._ancestors.remove(id(value))
        except Unsupported as reason:
            return self._pickled(value, reason)

    def _enter(self, value: Any) -> None:
        if id(value) in self._ancestors:
            raise Refusal("the tree contains itself", "invalid")
        if len(self._ancestors) == _MOST_LEVELS:
            raise Refusal(f"nested deeper than the limit of {_MOST_LEVELS} levels", "limit")
        self._ancestors.add(id(value))

    def _leaf(self, value: Any) -> Array | None:
        cls = type(value)
        if cls in _registry.BY_CLASS:
            return None
        if cls is LazyArray:
            array: Array = value._array
            return array
        if cls is np.memmap:
            return NUMPY.export(value)
        if cls in (bytes, bytearray, complex) or isinstance(value, np.generic):
            return NUMPY.export_value(value)
        framework = _frameworks.owner(value)
        return None if framework is None else framework.export(value)

    def _content(self, content: Any, static: Collection[Any]) -> Any:
        key: Any = None
        try:
            if type(content) is list:
                items = []
                for key, item in enumerate(content):  # noqa: B007
                    items.append(self._node(item))
                return items
            entries = {}
            for key, child in content.items():
                node = self._static(child) if static and key in static else self._node(child)
                entries[key if type(key) is str else self._node(key)] = node
            return entries
        except Refusal as refusal:
            refusal.within(key)
            raise

    def _static(self, value: Any) -> Any:
        try:
            return self._node(value)
        except Refusal:
            if self._is_for_pickle:
                raise
            named = value if isinstance(getattr(value, "__qualname__", None), str) else type(value)
            return Node(
                "callable", None, f"{getattr(named, '__module__', None)}.{named.__qualname__}", LEFT_OUT
            )

    def _object(self, value: Any) -> Any:
        if self._is_for_jaxns and (plain := _as_jaxns_sees(value)) is not value:
            return self._node(plain)
        parts = take_apart(value)
        self._check(value, parts)
        try:
            return self._tagged(value, parts)
        except Refusal:
            if not parts.may_be_pytree or self._is_for_pickle or (pytree := as_pytree(value)) is None:
                raise
        return self._tagged(value, pytree)

    def _check(self, value: Any, parts: Parts) -> None:
        cls, name = type(value), parts.label.name
        if isinstance(value, StandIn):
            return
        if self._is_for_pickle and (cls in _registry.BY_CLASS or parts.label.hint == "pytree"):
            raise Refusal(
                f"Python could not rebuild a {name} from our pickle; use another format, or `pickle.dump`"
            )
        goes_by_its_name = cls not in _registry.BY_CLASS and name == _classes.name_of(cls)
        if self._allows_pickle and goes_by_its_name and _classes.find(_classes.name_of(cls)) is not cls:
            raise Unsupported("its class cannot be found by its name")

    def _tagged(self, value: Any, parts: Parts) -> Node:
        kind, name, hint, shape = parts.label
        if self._is_for_jaxns and name == _classes.name_of(type(value)):
            name = f"{type(value).__module__}.{type(value).__name__}"
        content = (
            self._node(parts.content) if kind == "callable" else self._content(parts.content, parts.static)
        )
        return Node(kind, content, name, hint, shape)

    def _pickled(self, value: Any, reason: Unsupported) -> Array:
        what = f"cannot save the {_classes.name_of(type(value)).removeprefix('builtins.')}: {reason}"
        if self._is_for_pickle or self._is_for_jaxns:
            raise Refusal(what) from None
        if not self._allows_pickle:
            is_abstract = isinstance(value, getattr(sys.modules.get("jax"), "ShapeDtypeStruct", ()))
            advice = (
                "it has no data"
                if is_abstract
                else "`treepack.register` its class, or pass `allow_pickle=True`"
            )
            raise Refusal(f"{what}; {advice}") from None
        return NUMPY.export(np.frombuffer(_pickling.dumps(value), np.uint8)).marked(False, "pickle")


def _as_jaxns_sees(value: Any) -> Any:
    """jaxns, like `json`, takes a subclass of a built-in type for that type."""
    if type(value) is tuple or _classes.tuple_fields(type(value)) is not None or isinstance(value, StandIn):
        return value
    conversions: dict[type, Any] = {
        dict: dict,
        list: list,
        tuple: list,
        str: str.__str__,
        int: int.__int__,
        float: float.__float__,
    }
    return next((convert(value) for base, convert in conversions.items() if isinstance(value, base)), value)
