"""From Python objects to the plain tree that the engine saves."""

import enum
import sys
from collections.abc import Collection, Hashable
from typing import Any

import numpy as np

from . import _attributes, _classes, _frameworks, _functions, _optimizers, _pickling, _registry, _ties
from ._engine import Array, Node, tie
from ._errors import Refusal, Unsupported
from ._frameworks import NUMPY
from ._lazy import LazyArray
from ._parts import Parts, as_pytree, take_apart
from ._plain import LEFT_OUT, PICKLED_CLASS, SCALARS
from ._stand_in import StandIn

_MOST_LEVELS = 256


class Encoder:
    def __init__(
        self, *, allow_pickle: bool, dialect: str, format: str | None, is_sharded: bool = False
    ) -> None:
        self._allows_pickle, self._is_sharded = allow_pickle, is_sharded
        self._is_for_jaxns = dialect == "jaxns" and format in (None, "json")
        self._is_for_pickle, self._loses_order = format in ("pickle", "torch"), format == "pickle"
        self._is_for_npy = format == "npy"
        self._ancestors: set[int] = set()
        self._firsts: dict[Hashable, Array | Node] = {}
        # So that no other value can take their identities. A tuple for each would keep the garbage collector busy.
        self._kept: list[Any] = []
        self._aliases: dict[Hashable, dict[int, tuple[int, Any]]] = {}
        self._is_in_pytree = False

    def tree(self, value: Any, file: str | None) -> Any:
        try:
            node = self._node(value)
            if self._is_for_npy and _is_more_than_an_array(node):
                raise Refusal(f"a .npy file has no place for the hint {node.hint}; use an .npz")
            return node
        except Refusal as refusal:
            raise refusal.placed(file) from refusal.__cause__
        except RecursionError:
            raise Refusal("the tree is too deep for Python's stack", "limit").placed(file) from None

    def _node(self, value: Any) -> Any:
        cls = type(value)
        if cls in SCALARS:
            return value
        try:
            if cls is np.ndarray and not value.dtype.hasobject:
                return self._tied(value, NUMPY.identity(value), NUMPY.export(value))
            if cls is not dict and cls is not list and (leaf := self._leaf(value)) is not None:
                return self._tied(value, _ties.identity(value), leaf)
            self._enter(value)
            try:
                if self._loses_order and _optimizers.needs_its_order(value):
                    raise Refusal(
                        "a fused optimizer needs its state's memory order, which our pickle loses; use another format"
                    )
                if cls is dict or cls is list:
                    return self._content(value, ())
                return self._tied(value, _ties.identity(value), self._object(value))
            finally:
                self._ancestors.remove(id(value))
        except Unsupported as reason:
            return self._function(value) or self._pickled(value, reason)

    def _tied(self, value: Any, identity: Hashable | None, node: Any) -> Any:
        if identity is not None and not self._is_for_jaxns:
            if (first := self._firsts.setdefault(identity, node)) is node:
                self._kept.append(value)
            else:
                tie(first, node)
        return node

    def _attributes(self, value: Any) -> dict[str, Any] | None:
        if self._is_for_jaxns or not (attributes := _attributes.of(value)):
            return None
        if _attributes.is_tensor(value) and attributes.keys() & {
            _attributes.CLASS,
            _attributes.REQUIRES_GRAD,
        }:
            aliases = self._aliases.setdefault(_ties.identity(value), {})
            if alias := aliases.setdefault(id(value), (len(aliases), value))[0]:
                attributes[_attributes.ALIAS] = alias
        encoder = _WithoutArrays(allow_pickle=False, dialect="native", format=None)
        return {name: encoder.static(each) for name, each in attributes.items()}

    def _function(self, value: Any) -> Node | None:
        goes_by_name = self._is_in_pytree and not (
            self._allows_pickle or self._is_for_pickle or self._is_for_jaxns
        )
        name = _functions.name_of(value) if goes_by_name else None
        return None if name is None else Node("callable", self.static(_functions.arguments_of(value)), name)

    def _enter(self, value: Any) -> None:
        if id(value) in self._ancestors:
            raise Refusal("the tree contains itself", "invalid")
        if len(self._ancestors) == _MOST_LEVELS:
            raise Refusal(f"nested deeper than the limit of {_MOST_LEVELS} levels", "limit")
        self._ancestors.add(id(value))

    def _leaf(self, value: Any) -> Array | Node | None:
        cls = type(value)
        if cls in _registry.BY_CLASS:
            return None
        if cls is LazyArray:
            array: Array = value._array
            return array
        if cls is np.memmap:
            return NUMPY.export(value)
        if cls in (bytes, bytearray, complex) or isinstance(value, np.generic):
            return self._with_attributes(NUMPY.export_value(value), value)
        framework = _frameworks.owner(value)
        if framework is None or framework.is_in_parts(value):
            return None
        if self._is_sharded and (shard := framework.export_shard(value)) is not None:
            offsets = [list(offset) for offset in shard.offsets]
            fields = {"shape": list(shard.shape), "offsets": offsets, "pieces": shard.pieces}
            return Node("record", fields, _classes.name_of(type(shard)), attributes=self._attributes(value))
        array = framework.export(value)
        if self._is_for_jaxns and array.hint not in (None, "weak"):
            raise Unsupported("it would come back from jaxns's form as a plain array")
        return self._with_attributes(array, value)

    def _with_attributes(self, array: Array, value: Any) -> Array:
        attributes = self._attributes(value)
        return array if attributes is None else array.with_attributes(attributes)

    def _content(self, content: Any, static: Collection[Any]) -> Any:
        key: Any = None
        try:
            if type(content) is list:
                items = []
                for key, item in enumerate(content):
                    items.append(self.static(item) if static and key in static else self._node(item))
                return items
            entries = {}
            for key, child in content.items():
                node = self.static(child) if static and key in static else self._node(child)
                entries[key if type(key) is str else self._node(key)] = node
            return entries
        except Refusal as refusal:
            refusal.within(key)
            raise

    def static(self, value: Any) -> Any:
        """What cannot be saved is left out."""
        was_in_pytree, self._is_in_pytree = self._is_in_pytree, False
        try:
            return self._static(value)
        finally:
            self._is_in_pytree = was_in_pytree

    def _static(self, value: Any) -> Any:
        try:
            return self._node(value)
        except Refusal as refusal:
            if self._is_for_pickle:
                raise
            has_items = refusal.kind == "unsupported" and type(value) in (dict, list, tuple)
        if has_items and (type(value) is not dict or SCALARS.issuperset(map(type, value))):
            return self._static_items(value)
        named = value if isinstance(getattr(value, "__qualname__", None), str) else type(value)
        # A static partial may bind a whole model's weights, or the object that holds it.
        encoder = _WithoutArrays(allow_pickle=False, dialect="native", format=None)
        encoder._ancestors = self._ancestors
        arguments = None if self._is_for_jaxns else encoder.static(_functions.arguments_of(value))
        return Node(
            "callable", arguments, f"{getattr(named, '__module__', None)}.{named.__qualname__}", LEFT_OUT
        )

    def _static_items(self, value: Any) -> Any:
        self._enter(value)
        try:
            if type(value) is dict:
                return self._content(value, value)
            items = self._content(list(value), range(len(value)))
            return items if type(value) is list else Node("tuple", items)
        finally:
            self._ancestors.remove(id(value))

    def _object(self, value: Any) -> Any:
        if self._is_for_jaxns and (plain := _as_jaxns_sees(value)) is not value:
            return self._node(plain)
        parts = take_apart(value)
        if self._is_for_pickle:
            _check_for_pickle(value, parts)
        elif self._allows_pickle and not self._is_for_jaxns:
            parts = _with_its_class(value, parts)
        try:
            return self._tagged(value, parts)
        except Refusal:
            if not parts.may_be_pytree or self._is_for_pickle or (pytree := as_pytree(value)) is None:
                raise
        return self._tagged(value, pytree)

    def _tagged(self, value: Any, parts: Parts) -> Node:
        kind, name, hint, shape = parts.label
        if self._is_for_jaxns and name == _classes.name_of(type(value)):
            name = f"{type(value).__module__}.{type(value).__name__}"
        was_in_pytree, self._is_in_pytree = self._is_in_pytree, self._is_in_pytree or parts.is_pytree
        try:
            content = (
                self._node(parts.content)
                if kind == "callable"
                else self._content(parts.content, parts.static)
            )
        finally:
            self._is_in_pytree = was_in_pytree
        return Node(kind, content, name, hint, shape, self._attributes(value))

    def _pickled(self, value: Any, reason: Unsupported) -> Array:
        what = f"cannot save the {_classes.name_of(type(value)).removeprefix('builtins.')}: {reason}"
        if self._is_for_jaxns or (self._is_for_pickle and not _has_state_dict(value)):
            raise Refusal(what) from None
        if self._is_for_pickle or not self._allows_pickle:
            raise Refusal(f"{what}; {_advice(value)}") from None
        return NUMPY.export(np.frombuffer(_pickling.dumps(value), np.uint8)).marked(False, "pickle")


class _WithoutArrays(Encoder):
    """For a node's attributes, where a file has no place for an array."""

    def _node(self, value: Any) -> Any:
        arrays = np.ndarray | np.generic | bytes | bytearray | complex | LazyArray
        if type(value) not in SCALARS and (isinstance(value, arrays) or _frameworks.owner(value) is not None):
            raise Refusal("an attribute cannot hold an array")
        return super()._node(value)


def _has_state_dict(value: Any) -> bool:
    return callable(getattr(type(value), "state_dict", None))


def _advice(value: Any) -> str:
    if isinstance(value, getattr(sys.modules.get("jax"), "ShapeDtypeStruct", ())):
        return "it has no data"
    if _has_state_dict(value):
        return "save its `state_dict()` in its place, and give what you load to its `load_state_dict`"
    return "`treepack.register` its class, or pass `allow_pickle=True`"


def _is_more_than_an_array(node: Any) -> bool:
    hint = getattr(node, "hint", None) or ""
    return hint in ("bytes", "complex", "pickle", "strings") or hint.startswith("prng:")


def _check_for_pickle(value: Any, parts: Parts) -> None:
    # A pickle finds an enum's member by its value.
    has_lost_value = isinstance(value, enum.Enum) and parts.content[0] is not value._value_
    is_ours = type(value) in _registry.BY_CLASS or parts.label.hint in ("pytree", "strings")
    # No argument locks a `ConfigDict`, or sets the flags inside an OmegaConf config.
    flag = {"ml_collections": "locked", "omegaconf": "inner_flags"}.get(
        (parts.label.name or "").partition(".")[0]
    )
    has_lost_flag = flag is not None and flag in (parts.content or ())
    if (has_lost_value or has_lost_flag or is_ours) and not isinstance(value, StandIn):
        name = parts.label.name or "StringDType array"
        raise Refusal(
            f"Python could not rebuild a {name} from our pickle; use another format, or `pickle.dump`"
        )


def _with_its_class(value: Any, parts: Parts) -> Parts:
    """If that cannot be found by its name. The fields stay outside the pickle, where `like` can check them."""
    cls, label = type(value), parts.label
    goes_by_its_name = cls not in _registry.BY_CLASS and label.name == _classes.name_of(cls)
    if isinstance(value, StandIn) or not goes_by_its_name or _classes.find(_classes.name_of(cls)) is cls:
        return parts
    if label.kind != "record" or label.hint == "pytree" or parts.may_be_pytree:
        raise Unsupported("its class cannot be found by its name")
    return parts._replace(content=parts.content | {PICKLED_CLASS: cls})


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
