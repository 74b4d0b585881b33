"""What one node of `like` is, and which saved nodes fit it."""

import sys
from typing import Any

import numpy as np

from . import (
    _classes,
    _dtypes,
    _frameworks,
    _functions,
    _registry,
)
from ._engine import Array, Node
from ._errors import Unsupported
from ._frameworks import NUMPY
from ._frameworks.base import Template
from ._lazy import LazyArray
from ._parts import Parts, as_pytree, take_apart
from ._plain import has_left_out
from ._pytrees import STATIC
from ._stand_in import Label

# In the place of what the saved tree lacks.
ABSENT = object()
VALUES = (type(None), bool, int, float, str, bytes, bytearray, complex, np.str_, np.bytes_)
# What says nothing of the meaning of its fields, and so fits any class that has them.
_MAPPINGS = {None, "collections.OrderedDict", "flax.core.frozen_dict.FrozenDict"}


def template_of(like: Any) -> Template | None:
    if type(like) is Template:
        return like
    if type(like) in _registry.BY_CLASS or type(like) in VALUES:
        return None
    if type(like) is LazyArray:
        hint = like._array.hint or ""
        return Template(NUMPY, like._array.dtype, like.shape, key=hint if hint.startswith("prng:") else None)
    if (type(like) in (np.ndarray, np.memmap) or isinstance(like, np.generic)) and not like.dtype.hasobject:
        return NUMPY.template(like)
    if isinstance(like, getattr(sys.modules.get("jax"), "ShapeDtypeStruct", ())):
        return _frameworks.named("jax").template(like)
    framework = _frameworks.owner(like)
    return None if framework is None or framework.is_in_parts(like) else framework.template(like)


def examine(like: Any, saved: Any) -> tuple[Template | None, Parts | None]:
    """An array has a template, and an object has parts. It is a container if those can build another."""
    try:
        template = template_of(like)
        return template, None if template or like is ... or type(like) in VALUES else _parts(like, saved)
    except Unsupported:
        return None, None


def is_data(cls: type, parts: Parts, key: Any, saved: Any) -> bool:
    """Whether a field takes the saved value. A static one does if the object has worked it out for itself."""
    return key not in parts.static or (
        _classes.is_derived(cls, key) and key != STATIC and saved is not ABSENT and not has_left_out(saved)
    )


def _parts(like: Any, saved: Any) -> Parts:
    if type(like) is dict or type(like) is list:
        return Parts(Label("record" if type(like) is dict else "tuple"), like, type(like))
    if type(saved) is Node and saved.hint == "pytree" and (pytree := as_pytree(like)) is not None:
        return pytree
    return take_apart(like)


def content_for(saved: Any, parts: Parts) -> Any:
    """The saved children, if they can stand for those of `parts`."""
    # flax stores a list or a tuple as a dict whose keys count from 0.
    if type(saved) is dict and type(parts.content) is list:
        keys = list(map(str, range(len(saved))))
        return [saved[key] for key in keys] if saved.keys() == set(keys) else None
    # Orbax stores an object with no children as `None`, and one whose children have no names as a list.
    if (
        (saved is None or type(saved) is list)
        and parts.label.name is not None
        and type(parts.content) is dict
    ):
        fields = [key for key in parts.content if key not in parts.static]
        return dict(enumerate(saved or ())) if fields == list(range(len(saved or ()))) else None
    if type(saved) is not Node:
        return saved if type(saved) is type(parts.content) else None
    names = (saved.name, parts.label.name)
    if not is_same_class(*names) and not (saved.kind == "record" and _MAPPINGS.intersection(names)):
        return None
    if saved.kind == parts.label.kind and saved.hint not in ("set", "frozenset"):
        return saved.content
    # A pickle has a named tuple without its names.
    if saved.kind == "tuple" and saved.name is not None and len(saved.content) == len(parts.content):
        return dict(zip(parts.content, saved.content, strict=True))
    return None


def is_same_class(saved: str | None, like: str | None) -> bool:
    """A class may have moved to another module, or have an old name that is registered."""
    if saved is None or like is None:
        return saved is like
    old, new = _registry.BY_NAME.get(saved), _registry.BY_NAME.get(like)
    return saved.rpartition(".")[2] == like.rpartition(".")[2] or (
        old is not None and new is not None and old.cls is new.cls
    )


def is_value(saved: Any, like: Any) -> bool:
    """Any plain value fits another, and a number fits a 0-d array."""
    if type(saved) is not Array:
        return type(saved) in VALUES
    is_number = saved.shape == () and (saved.hint == "scalar" or type(like) in (bool, int, float, complex))
    return is_number or saved.hint in ("bytes", "complex")


def python_type(dtype: str) -> type | None:
    found = _dtypes.from_engine(dtype)
    return None if found is None else {"b": bool, "i": int, "u": int, "f": float}.get(found.kind)


def describe_like(like: Any) -> str:
    try:
        if (template := template_of(like)) is not None:
            return f"{template.dtype}{list(template.shape)}" + (
                "" if template.key is None else f" as {template.key}"
            )
    except Unsupported:
        pass
    if like is None or like is ...:
        return "None" if like is None else "anything"
    if callable(getattr(type(like), "state_dict", None)):
        return f"{_classes.name_of(type(like))} (put its `state_dict()` in its place)"
    return _functions.name_of(like) or _classes.name_of(type(like)).removeprefix("builtins.")
