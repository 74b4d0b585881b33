"""Finding things in the plain trees that the engine gives."""

from collections.abc import Iterable, Iterator
from typing import Any

from ._engine import Array, Node
from ._errors import step

# The types that are their own nodes.
SCALARS = frozenset({type(None), bool, int, float, str})
# Their data is a Python value, and not an array.
VALUE_HINTS = ("bytes", "complex", "pickle", "scalar")
# The hint of a callable in the place of static data that could not be saved.
LEFT_OUT = "static"
# The hint of a callable in the place of a pickled object's reference to an object that contains it.
PARENT = "parent"
# The kind of a node that a lenient load could not read. Its name is the reason.
UNREADABLE = "unreadable"
# The field of a record that holds its class, if that cannot be found by its name.
PICKLED_CLASS = "__pickled_class__"


def children(node: Any) -> Iterable[tuple[Any, Any]]:
    """Each key or index, with its child."""
    if type(node) is Node:
        return [("state", node.content)] if node.kind == "callable" else children(node.content)
    return node.items() if type(node) is dict else enumerate(node) if type(node) is list else ()


def arrays_in(node: Any) -> Iterator[Array]:
    if type(node) is Array:
        yield node
    for key, child in children(node):
        if type(key) in (Array, Node):
            yield from arrays_in(key)
        yield from arrays_in(child)


def has_left_out(node: Any) -> bool:
    """Itself, or inside dicts, lists and tuples."""
    if type(node) is Node and node.name is not None:
        return node.hint == LEFT_OUT
    return any(has_left_out(child) for _, child in children(node))


def path_of(wanted: object, node: Any) -> str | None:
    if node is wanted:
        return ""
    for key, child in children(node):
        if path_of(wanted, key) is not None:
            return step(key)
        if (below := path_of(wanted, child)) is not None:
            return step(key) + below
    return None


def describe(node: Any) -> str:
    if type(node) is Array:
        return repr(node)
    if type(node) is Node:
        return node.name or node.hint or ("an array of objects" if node.kind == "objects" else "tuple")
    return "None" if node is None else type(node).__name__
