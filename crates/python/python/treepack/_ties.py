"""Sharing: which places of a tree hold one object that changes in place."""

import sys
from collections.abc import Hashable, Iterator
from typing import Any

import numpy as np

from . import _attributes, _frameworks
from ._engine import Array, Node, is_same
from ._frameworks import NUMPY
from ._plain import VALUE_HINTS, children
from ._stand_in import StandIn


def identity(value: Any) -> Hashable | None:
    """Equal for two values if a change of one is the same change of the other, while both live.

    `None` for what is never tied: JAX's arrays, and plain lists and dicts.
    """
    if type(value) in (np.ndarray, np.memmap):
        return NUMPY.identity(value)
    if (framework := _frameworks.owner(value)) is not None:
        return framework.identity(value)
    is_mutable = isinstance(
        value, (np.ndarray, bytearray, getattr(sys.modules.get("torch"), "Generator", ()))
    )
    is_object = isinstance(value, StandIn) and not isinstance(value, tuple) and value._label.kind == "record"
    return id(value) if is_mutable or is_object or _is_of_nnx(value, "Variable") or is_module(value) else None


def is_learned(value: Any) -> bool:
    """Whether the model says what it is tied to. Plain arrays may be one object by chance, as initial zeros are."""
    if type(value) in (np.ndarray, dict, list):
        return False
    if _attributes.is_tensor(value):
        return isinstance(value, sys.modules["torch"].nn.Parameter) or (value.requires_grad and value.is_leaf)
    return _is_of_nnx(value, "Variable") or is_module(value)


def is_module(value: Any) -> bool:
    """Or another of nnx's nodes, such as `Rngs`. Their base was called `Object` before."""
    return _is_of_nnx(value, "Pytree" if hasattr(sys.modules.get("flax.nnx"), "Pytree") else "Object")


def _is_of_nnx(value: Any, name: str) -> bool:
    return isinstance(value, getattr(sys.modules.get("flax.nnx"), name, ()))


def are_equal(first: Any, copy: Any) -> bool:
    """Whether two saved nodes have the same data, as tied ones do unless one has been edited."""
    # A step is never edited, and no process of a job should read all of a sharded array.
    is_sharded = type(first) is type(copy) is Array and first.is_tiled and first.tie is not None
    return (is_sharded and first.tie == copy.tie) or is_same(first, copy)


class Copies:
    """Finds the nodes of a file that repeat an earlier one, and so come back as that one."""

    def __init__(self) -> None:
        self._firsts: dict[int, Array | Node] = {}
        self.originals: dict[Any, Any] = {}
        # The first pair that is tied, and differs.
        self.edited: tuple[Any, Any] | None = None

    def arrays_to_read(self, node: Any, is_lazy: bool = False) -> Iterator[Array]:
        # A `LazyArray` carries its own tie, so its data need not be compared.
        stays_unread = is_lazy and type(node) is Array and node.hint not in VALUE_HINTS
        if type(node) in (Array, Node) and node.tie is not None and not stays_unread:
            first = self._firsts.setdefault(node.tie, node)
            if first is not node and are_equal(first, node):
                self.originals[node] = first
                return
            if first is not node:
                self.edited = self.edited or (first, node)
        if type(node) is Array:
            yield node
        for key, child in children(node):
            if type(key) in (Array, Node):
                yield from self.arrays_to_read(key, is_lazy)
            yield from self.arrays_to_read(child, is_lazy)
