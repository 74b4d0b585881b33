"""The fixed list of types that come back with no registration. Most have the form that their pickles have."""

from typing import Any

import numpy as np

from .. import _classes, _registry
from .._engine import Node, tie
from .._stand_in import Label
from . import configs, containers, tensors, values
from .base import Standard

__all__ = ["BY_LABEL", "Standard", "in_our_form", "inert_name", "is_form_of", "is_inert", "of"]

_BY_CLASS = containers.BY_CLASS | values.BY_CLASS
# Their libraries are optional.
_BY_NAME = {
    standard.label.name: standard for standard in (*tensors.BY_NAME, *configs.BY_NAME, *values.BY_NAME)
}

BY_LABEL = {
    standard.label: standard
    for standard in (
        *_BY_CLASS.values(),
        *_BY_NAME.values(),
        *containers.OTHERS,
        *values.OTHERS,
        *tensors.OTHERS,
    )
}

_TRANSLATIONS = configs.TRANSLATIONS | tensors.TRANSLATIONS


def of(value: Any) -> Standard | None:
    if isinstance(value, np.dtype):
        return containers.DTYPE
    cls = type(value)
    return _BY_CLASS.get(cls) or _BY_NAME.get(_classes.name_of(cls)) or tensors.of_tensor(value)


def is_form_of(node: Node, label: Label) -> bool:
    """Whether the node is how a pickle has the type that we save with this label."""
    found, ours = BY_LABEL.get(Label(node.kind, node.name, node.hint)), BY_LABEL.get(label)
    return found is not None and ours is not None and found.split is ours.split


def in_our_form(node: Node) -> Node:
    """The node that a save would give, if this is the pickle of a known type that shows its private fields."""
    translate = _TRANSLATIONS.get(node.name or "")
    if (node.kind, node.hint) == ("record", "object") and node.content.keys() == configs.VARIABLE_FIELDS:
        translate = configs.translate_variable
    if translate is None or (node.kind == "record" and node.name in _registry.BY_NAME):
        return node
    try:
        ours = translate(node)
    except (AttributeError, IndexError, KeyError, TypeError, ValueError):
        # It is in our form already, or from a version of its library with other fields.
        return node
    if node.tie is not None:
        tie(node, ours)
    return ours


def is_inert(found: Any) -> bool:
    """Whether it is a type of plain data or of elements. No other function or class is looked up for a file."""
    cls = type(found)
    if cls is type:
        return found in (bool, bytes, complex, dict, float, int, list, set, str, tuple) or (
            issubclass(found, np.generic) and found.__module__ in ("numpy", "ml_dtypes")
        )
    library = cls.__module__.partition(".")[0]
    if library == "torch":
        return cls.__name__ in ("dtype", "layout", "memory_format", "qscheme")
    return (library, cls.__name__) == ("jax", "_ScalarMeta")


def inert_name(value: Any) -> str | None:
    if not is_inert(value):
        return None
    name = f"{value.__module__}.{value.__name__}" if isinstance(value, type) else str(value)
    return name if _classes.find(name) is value else None
