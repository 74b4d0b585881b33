"""The nodes that are registered with JAX. There are none until it is imported."""

import sys
from collections.abc import Callable
from typing import Any, NamedTuple

from . import _classes, _standard
from ._errors import Unsupported

# The field of a record with the hint `pytree` that holds what JAX calls its auxiliary data.
STATIC = "__static__"

_REBUILT_BY_FLAX = ("flax.core.frozen_dict.FrozenDict", "flax.nnx.statelib.State")


class Pytree(NamedTuple):
    children: dict[Any, Any]
    static: Any
    # Takes the children's values, by the same keys.
    build: Callable[[dict[Any, Any]], Any]


def split(value: Any) -> Pytree | None:
    if (jax := sys.modules.get("jax")) is None:
        return None
    pairs, structure = jax.tree_util.tree_flatten_with_path(value, is_leaf=lambda child: child is not value)
    if (node := structure.node_data()) is None:
        return None
    children = {name_of(key): child for (key,), child in pairs}
    if len(children) != len(pairs) or STATIC in children:
        raise Unsupported("its children do not have keys of their own")
    return Pytree(children, node[1], lambda values: structure.unflatten([values[key] for key in children]))


def name_of(key: Any) -> Any:
    """JAX's four kinds of key each have one of these."""
    return next((getattr(key, field) for field in ("name", "key", "idx") if hasattr(key, field)), str(key))


def fields_of(pytree: Pytree) -> dict[Any, Any]:
    """A mapping's static part is its keys, which the fields show anyway."""
    keys, static = tuple(pytree.children), pytree.static
    is_keys = type(static) is tuple and len(static) == len(keys) and all(map(_is_same, static, keys))
    return pytree.children if is_keys else pytree.children | {STATIC: static}


def _is_same(static: Any, key: Any) -> bool:
    return type(static) is type(key) and bool(static == key)


def is_plain_flax_container(cls: type, fields: dict[Any, Any]) -> bool:
    """Flax rebuilds these with no code of the class that a file names, unless they have hooks."""
    variable = _classes.find_class("flax.nnx.variablelib.Variable")
    is_flax = _classes.name_of(cls) in _REBUILT_BY_FLAX or (
        variable is not None and issubclass(cls, variable)
    )
    return is_flax and not _has_hook(fields.get(STATIC))


def _has_hook(static: Any) -> bool:
    if type(static) in (dict, list, tuple):
        return any(map(_has_hook, static.values() if type(static) is dict else static))
    return callable(static) and not _standard.is_inert(static)


def rebuild(cls: type, fields: dict[Any, Any]) -> Any:
    """Calls what the class has registered with JAX."""
    if (jax := sys.modules.get("jax")) is None:
        raise _classes.CannotRebuild("add `import jax` before the load")
    children = {key: child for key, child in fields.items() if key != STATIC}
    node, leaves = (cls, fields.get(STATIC, tuple(children))), [jax.tree.structure(0)] * len(children)
    structure = jax.tree_util.PyTreeDef.from_node_data_and_children(
        jax.tree_util.default_registry, node, leaves
    )
    return structure.unflatten(children.values())
