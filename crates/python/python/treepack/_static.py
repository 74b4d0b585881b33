"""Comparing the static data that was saved with what `like` has."""

from typing import Any

from ._encode import Encoder
from ._engine import Array, Node
from ._lazy import LazyArray
from ._plain import LEFT_OUT


def differs(like: Any, saved: Any) -> bool:
    """Only data counts, and not what was left out or pickled."""
    return _differs(Encoder(allow_pickle=False, dialect="native", format=None).static(like), saved)


def _differs(one: Any, other: Any) -> bool:
    one, other = _without_tuple(one), _without_tuple(other)
    if all(type(node) is Node and node.hint == LEFT_OUT and node.content for node in (one, other)):
        # The arguments of two partials.
        return _differs(one.content, other.content)
    if any(getattr(node, "hint", None) in (LEFT_OUT, "pickle") for node in (one, other)):
        return False
    if type(one) is not type(other):
        return True
    if type(one) is Array:
        return _data(one) != _data(other)
    if type(one) is Node:
        if _label(one) != _label(other):
            return True
        is_set = one.hint in ("set", "frozenset")
        return (_differs_in_any_order if is_set else _differs)(one.content, other.content)
    if type(one) is dict:
        if one.keys() == other.keys():
            return any(_differs(one[key], other[key]) for key in one)
        return _differs_in_any_order(*([list(entry) for entry in each.items()] for each in (one, other)))
    if type(one) is list:
        return len(one) != len(other) or any(map(_differs, one, other))
    return repr(one) != repr(other)


def _differs_in_any_order(some: list[Any], others: list[Any]) -> bool:
    return len(some) != len(others) or any(all(_differs(one, other) for other in others) for one in some)


def _without_tuple(node: Any) -> Any:
    """jaxns saves a tuple as a list."""
    return node.content if type(node) is Node and _label(node) == ("tuple", "", None, []) else node


def _label(node: Node) -> tuple[Any, ...]:
    return node.kind, (node.name or "").rpartition(".")[2], node.hint, node.shape


def _data(array: Array) -> tuple[Any, ...]:
    return array.dtype, array.shape, LazyArray(array.marked(False, None), None).read().tobytes()
