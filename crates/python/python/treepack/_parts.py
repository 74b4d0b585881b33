"""Taking an object apart, one level deep: to save it, or to restore into one like it."""

import enum
import functools
from collections.abc import Callable, Collection, Mapping
from typing import Any, NamedTuple

import numpy as np

from . import _classes, _pytrees, _registry, _standard
from ._errors import Refusal, Unsupported
from ._stand_in import Label, StandIn, content_of, stand_in


class Parts(NamedTuple):
    """`content` is a dict for a record, a callable's state, and otherwise a list."""

    label: Label
    content: Any
    # Makes a like object with other content. `None` if `like` does not say what is inside it.
    build: Callable[[Any], Any] | None = None
    # The fields that `like` gives, and that are left out of a file if they cannot be saved.
    static: Collection[Any] = ()
    # Its children for JAX are not its attributes. If those cannot be saved, the children may.
    may_be_pytree: bool = False
    # Whether JAX takes it apart in the same way, so that a function in it is a leaf, and `like` will have it.
    is_pytree: bool = False


def take_apart(value: Any) -> Parts:
    cls = type(value)
    if (registered := _registry.BY_CLASS.get(cls)) is not None:
        return _registered(value, registered)
    if isinstance(value, StandIn):
        label = value._label
        return Parts(
            label, content_of(value), functools.partial(stand_in, label) if label.kind == "record" else None
        )
    if (standard := _standard.of(value)) is not None:
        return Parts(
            standard.label, standard.split(value), standard.build if standard.has_structure else None
        )
    if cls is np.ndarray:
        return _objects(value)
    if isinstance(value, enum.Enum):
        return _member(value)
    if (fields := _classes.tuple_fields(cls)) is not None:
        return _named_tuple(value, fields)
    if (name := _standard.inert_name(value)) is not None:
        return Parts(Label("callable", name), None)
    if _classes.dataclass_fields(cls) is not None:
        return _dataclass(value)
    if (parts := as_pytree(value)) is not None:
        return parts
    if isinstance(value, dict | list | tuple | set | str | bytes | int | float | np.ndarray):
        raise Unsupported("it would come back as its base class")
    raise Unsupported("it is not plain data, a named tuple, a dataclass, an enum or a JAX pytree")


def as_pytree(value: Any) -> Parts | None:
    if (pytree := _pytrees.split(value)) is None:
        return None
    label = Label("record", _classes.name_of(type(value)), "pytree")
    return Parts(label, _pytrees.fields_of(pytree), pytree.build, [_pytrees.STATIC], is_pytree=True)


def _registered(value: Any, registered: _registry.Registered) -> Parts:
    try:
        fields = registered.to_fields(value)
    except Exception as cause:
        raise Refusal(f"`to_fields` of {registered.name} failed: {cause!r}", "invalid") from cause
    if not isinstance(fields, Mapping):
        raise Refusal(
            f"`to_fields` of {registered.name} must give a dict, not {type(fields).__name__}", "invalid"
        )
    return Parts(Label("record", registered.name, "object"), dict(fields), registered.from_fields)


def _objects(array: Any) -> Parts:
    if array.dtype == object:
        return Parts(Label("objects", shape=array.shape), list(array.flat))
    if array.dtype.kind == "T" and array.dtype == np.dtype("T"):
        return Parts(Label("objects", hint="strings", shape=array.shape), list(array.flat))
    raise Unsupported(f"a file cannot hold the dtype {array.dtype}")


def _member(member: enum.Enum) -> Parts:
    name, members = member._name_, type(member).__members__
    # A combination of flags may have bits with no name.
    is_named = name is not None and (name in members or all(part in members for part in name.split("|")))
    value = member._value_ if type(member._value_) in (bool, int, float, str) else None
    return Parts(
        Label("tuple", _classes.name_of(type(member)), f"enum:{name}" if is_named else None), [value]
    )


def _named_tuple(value: Any, fields: tuple[str, ...]) -> Parts:
    cls = type(value)
    if getattr(value, "__dict__", None) or len(fields) != tuple.__len__(value):
        raise Unsupported("it has more than its fields")
    content = dict(zip(fields, tuple.__iter__(value), strict=True))
    return Parts(
        Label("record", _classes.name_of(cls)), content, lambda values: _classes.rebuild(cls, values)[0]
    )


def _dataclass(value: Any) -> Parts:
    cls, attributes = type(value), _classes.attributes(value)
    label, pytree = Label("record", _classes.name_of(cls), "object"), _pytrees.split(value)
    build = functools.partial(_classes.make_dataclass, cls)
    if pytree is None or not all(
        key in attributes and attributes[key] is pytree.children[key] for key in pytree.children
    ):
        return Parts(label, attributes, build, (), pytree is not None)
    return Parts(label, attributes, build, attributes.keys() - pytree.children.keys(), is_pytree=True)
