"""Finding a class by its name and making an instance, with none of its code and no import."""

import dataclasses
import enum
import functools
import sys
from collections.abc import Mapping
from inspect import getattr_static
from types import FunctionType, MemberDescriptorType
from typing import Any


class CannotRebuild(Exception):
    """Says why, as the end of a warning."""


def name_of(named: Any) -> str:
    return f"{named.__module__}.{named.__qualname__}"


def find(name: str) -> Any:
    """`None` unless its module is imported. A module's own `__getattr__` may import, so it is not asked."""
    parts = name.split(".", 32)
    for length in range(len(parts) - 1, 0, -1):
        found: Any = sys.modules.get(".".join(parts[:length]))
        for part in parts[length:]:
            found = None if found is None else getattr_static(found, part, None)
        if found is not None:
            return found
    return None


def find_class(name: str) -> type | None:
    # `isinstance` would ask a proxy for its `__class__`.
    found = find(name)
    return found if issubclass(type(found), type) else None


def why_not_found(name: str) -> str:
    if "<locals>" in name:
        return "it is defined inside a function; pass `like=`"
    parts = name.split(".")
    length = next((n for n in range(1, len(parts)) if not parts[n].lstrip("_")[:1].islower()), len(parts) - 1)
    module = ".".join(parts[:length])
    if module in sys.modules or not module:
        return f"the module {module!r} has no such class; pass `like=`, or register a class under that name"
    return f"add `import {module}` before the load, or pass `allow_import=[{module!r}]`"


def tuple_fields(cls: type) -> tuple[str, ...] | None:
    """The fields, if it is a named tuple."""
    fields = getattr_static(cls, "_fields", None) if issubclass(cls, tuple) else None
    return fields if type(fields) is tuple and getattr_static(cls, "_asdict", None) is not None else None


def dataclass_fields(cls: type) -> list[dataclasses.Field[Any]] | None:
    """The fields, if it is a dataclass whose attributes are all that an instance has."""
    fields = getattr_static(cls, "__dataclass_fields__", None)
    if type(fields) is not dict or getattr_static(cls, "__del__", None) is not None:
        return None
    try:
        object.__new__(cls)
    except TypeError:
        # It is abstract, or has a base such as `dict`.
        return None
    return [field for field in fields.values() if field._field_type.name == "_FIELD"]


def attributes(value: Any) -> dict[str, Any]:
    """Those of a dataclass: its fields in order, then any others."""
    found = dict(getattr(value, "__dict__", ()))
    found.pop("__orig_class__", None)
    for base in type(value).__mro__:
        for name, slot in vars(base).items():
            if type(slot) is MemberDescriptorType and hasattr(value, name):
                found[name] = slot.__get__(value)
    return {
        field.name: found[field.name] for field in dataclasses.fields(value) if field.name in found
    } | found


def is_cache(cls: type, name: Any) -> bool:
    """Whether it is an attribute that an instance has only once it has been read."""
    return type(name) is str and type(getattr_static(cls, name, None)) is functools.cached_property


def is_derived(cls: type, name: Any) -> bool:
    """Whether it is a dataclass's attribute that is not a field."""
    fields = dataclass_fields(cls)
    return fields is not None and all(field.name != name for field in fields)


def compares_by_its_own_code(cls: type) -> bool:
    """The methods that `dataclasses` writes are from no file."""
    methods = (getattr_static(cls, name, None) for name in ("__hash__", "__eq__"))
    return any(
        type(method) is FunctionType and method.__code__.co_filename != "<string>" for method in methods
    )


def make_dataclass(cls: type, values: Mapping[Any, Any]) -> object:
    made: object = object.__new__(cls)
    for name, value in values.items():
        slot = getattr_static(cls, name, None) if type(name) is str else None
        if type(slot) is MemberDescriptorType:
            slot.__set__(made, value)
        # Some versions of flax keep the items of an `nnx.List` under numbers.
        elif type(name) in (str, int) and type.__getattribute__(cls, "__dictoffset__"):
            object.__getattribute__(made, "__dict__")[name] = value
        else:
            raise CannotRebuild(f"the class has no field {name!r}")
    return made


def rebuild(cls: type, saved: Mapping[Any, Any]) -> tuple[object, list[str]]:
    """A named tuple or a dataclass, and the fields that were not saved and have taken their defaults."""
    if (names := tuple_fields(cls)) is not None:
        defaults = getattr_static(cls, "_field_defaults", {})
        if unknown := [name for name in saved if name not in names]:
            raise CannotRebuild(f"the class has no field {unknown[0]!r}")
    elif (fields := dataclass_fields(cls)) is not None:
        names = tuple(field.name for field in fields if field.init)
        defaults = {field.name: field.default for field in fields if field.default is not dataclasses.MISSING}
    else:
        raise CannotRebuild("making one would run its code; register the class")
    absent = [name for name in names if name not in saved]
    if needed := [name for name in absent if name not in defaults]:
        raise CannotRebuild(f"the class has the field {needed[0]!r}, which was not saved")
    values = {**saved, **{name: defaults[name] for name in absent}}
    made = (
        tuple.__new__(cls, map(values.get, names)) if issubclass(cls, tuple) else make_dataclass(cls, values)
    )
    return made, absent


def rebuild_by_position(cls: type, hint: str | None, items: list[Any]) -> object:
    """An enum's member, or what a pickle has without the names of its fields."""
    if issubclass(cls, enum.Enum) and len(items) == 1:
        return _member(cls, hint, items[0])
    names = tuple_fields(cls) if hint is None else None
    if hint == "state" and (fields := dataclass_fields(cls)) is not None:
        names = tuple(field.name for field in fields)
    if names is None:
        raise CannotRebuild("making one would run its code")
    if len(names) != len(items):
        raise CannotRebuild(f"the class has {len(names)} fields, and {len(items)} were saved")
    return rebuild(cls, dict(zip(names, items, strict=True)))[0]


def _member(cls: Any, hint: str | None, value: Any) -> object:
    """By name where there is one, since `auto()` gives other values when members are added."""
    members = getattr_static(cls, "_member_map_")
    if hint is not None:
        names = hint.removeprefix("enum:")
        if names in members:
            return members[names]
        if not issubclass(cls, enum.Flag) or not all(name in members for name in names.split("|")):
            raise CannotRebuild(f"the enum has no member {names}")
        value = sum(members[name]._value_ for name in set(names.split("|")))
    for member in members.values():
        if type(member._value_) is type(value) and member._value_ == value:
            return member
    try:
        if issubclass(cls, enum.Flag) and type(value) is int:
            return vars(enum.Flag)["_missing_"].__func__(cls, value)
    except ValueError as cause:
        raise CannotRebuild(str(cause)) from None
    raise CannotRebuild(f"the enum has no member of the value {value!r}")
