"""The mappings of other libraries: OmegaConf's and ml_collections' configs, and flax's containers."""

import enum
import pathlib
import re
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from .. import _classes
from .._engine import Node
from .._errors import Unsupported
from .._plain import PARENT
from .._stand_in import Label
from .base import Standard, by_attributes, each_exactly, exactly, library

_OMEGA_DICT = "omegaconf.dictconfig.DictConfig"
_OMEGA_TUPLE = "omegaconf.tupleconfig.TupleConfig"
_OMEGA = (_OMEGA_DICT, "omegaconf.listconfig.ListConfig", _OMEGA_TUPLE)
_FLAGS = ("struct", "readonly")

_CONFIG_DICT, _FROZEN_CONFIG_DICT, _REFERENCE = (
    f"ml_collections.config_dict.config_dict.{name}"
    for name in ("ConfigDict", "FrozenConfigDict", "FieldReference")
)
_FROZEN_DICT = "flax.core.frozen_dict.FrozenDict"
VARIABLE_FIELDS = {"_raw_value", "_trace_state", "_var_metadata"}


def _is_plain(content: Any) -> bool:
    """OmegaConf would look into the class of anything else."""
    if type(content) in (dict, list, tuple):
        return all(map(_is_plain, content.items() if type(content) is dict else content))
    return type(content) in (type(None), bool, int, float, str, bytes) or isinstance(
        content, enum.Enum | pathlib.Path
    )


def _split_omega(config: Any) -> dict[str, Any]:
    omegaconf = library("omegaconf")
    api, is_part = omegaconf.OmegaConf, config._get_parent() is not None
    try:
        # A part of a larger config would lose what its interpolations point to.
        content = api.to_container(config, resolve=is_part)
    except omegaconf.errors.OmegaConfBaseException as cause:
        raise Unsupported(
            f"it is a part of a config, and cannot be resolved ({cause.msg or cause})"
        ) from None
    if not _is_plain(content):
        raise Unsupported("it holds objects")
    fields = {"content": _escaped(content) if is_part else content, "flags": _flags(config._get_flag)}
    inner = list(_inner_flags(config, []))
    return fields | ({"inner_flags": inner} if inner else {})


def _escaped(resolved: Any) -> Any:
    """A `${` that is left after resolving is only text, and must not become an interpolation."""
    if type(resolved) is dict:
        return {key: _escaped(child) for key, child in resolved.items()}
    if type(resolved) in (list, tuple):
        return type(resolved)(map(_escaped, resolved))
    return re.sub(r"(\\*)\$\{", r"\1\1\\${", resolved) if type(resolved) is str else resolved


def _flags(get: Callable[[str], Any]) -> dict[str, bool]:
    return {name: exactly(bool, flag) for name in _FLAGS if (flag := get(name)) is not None}


def _inner_flags(config: Any, path: list[Any]) -> Iterator[list[Any]]:
    """The path and the flags of each node below that has its own."""
    for key, child in _pairs(config._value()):
        if flags := _flags(child._get_node_flag):
            yield [[*path, key], flags]
        if _classes.name_of(type(child)) in _OMEGA:
            yield from _inner_flags(child, [*path, key])


def _build_omega(fields: dict[str, Any]) -> Any:
    """Interpolations are only parsed. They are resolved when the program reads them."""
    content, api = exactly((dict, list, tuple), fields["content"]), library("omegaconf").OmegaConf
    if not _is_plain(content):
        raise TypeError("it holds objects")
    if (parent := fields.get("parent")) is not None and not api.is_config(parent):
        raise TypeError("the config that it is a part of cannot be rebuilt")
    config = api.create(content, parent=parent, flags=_flags(exactly(dict, fields["flags"]).get))
    for path, flags in each_exactly(list, exactly(list, fields.get("inner_flags", []))):
        for name, flag in _flags(exactly(dict, flags).get).items():
            _omega_part(config, path)._set_flag(name, flag)
    return _omega_part(config, fields.get("path", []))


def _omega_part(config: Any, path: Any) -> Any:
    for key in exactly(list, path):
        config = config._get_node(key)
    return config


def _pairs(content: Any) -> Iterable[tuple[Any, Any]]:
    if type(content) is dict:
        return content.items()
    return enumerate(content) if type(content) in (list, tuple) else ()


def _omega_children(node: Node) -> Iterable[tuple[Any, Any]]:
    children = node.content["_content"]
    return _pairs(getattr(children, "content", children))


def _omega_content(node: Node, held: dict[Node, Node]) -> Any:
    """`held` has the child that each back reference stands for."""
    node = held.get(node, node)
    if node.name not in _OMEGA:
        value = node.content.get("_val", node.content.get("_content"))
        # A union holds another node.
        is_nested = type(value) is Node and (value.name or "").startswith("omegaconf.")
        return _omega_content(value, held) if is_nested else value
    if node.content["_content"] is None or type(node.content["_content"]) is str:
        return node.content["_content"]
    content = {key: _omega_content(child, held) for key, child in _omega_children(node)}
    if node.name == _OMEGA_DICT:
        return content
    return Node("tuple", list(content.values())) if node.name == _OMEGA_TUPLE else list(content.values())


def _pickled_flags(node: Node, held: dict[Node, Node], path: list[Any]) -> Iterator[list[Any]]:
    node = held.get(node, node)
    if flags := _flags((node.content["_metadata"].content["flags"] or {}).get):
        yield [path, flags]
    for key, child in _omega_children(node) if node.name in _OMEGA else ():
        yield from _pickled_flags(child, held, [*path, key])


def _translate_omega(pickled: Node) -> Node:
    """A part of a larger config has all of that as its parent, and is rebuilt inside it."""
    top, path, held = pickled, list[Any](), dict[Node, Node]()
    while (parent := top.content["_parent"]) is not None:
        if parent.name not in _OMEGA or parent.hint == PARENT:
            raise ValueError("its interpolations would be resolved against the wrong root")
        places = [(key, child) for key, child in _omega_children(parent) if child.hint == PARENT]
        # A copy of a part has the same parent, which does not hold it.
        if not places:
            break
        ((key, reference),) = places
        held[reference], top, path = top, parent, [key, *path]
    fields = {"content": _omega_content(top, held), "flags": {}, "path": path, "parent": parent}
    return Node("record", fields | {"inner_flags": list(_pickled_flags(top, held, []))}, pickled.name)


def _split_config_dict(config: Any) -> dict[str, Any]:
    keys = list(config.keys())
    options = {"type_safe": config.is_type_safe, "convert_dict": config.convert_dict}
    rare = {"allow_dotted_keys": True} if config.allow_dotted_keys else {}
    rare |= {"sort_keys": False} if keys != sorted(keys, key=str) else {}
    rare |= {"locked": True} if config.is_locked else {}
    return {"initial_dictionary": dict(config.items()), **options, **rare}


def _build_config_dict(fields: dict[str, Any]) -> Any:
    options = dict(fields)
    content, is_locked = exactly(dict, options.pop("initial_dictionary")), options.pop("locked", False)
    each_exactly(bool, [is_locked, *options.values()])
    config = library("ml_collections").ConfigDict(content, **options)
    return config.lock() if is_locked else config


def _translate_config_dict(pickled: Node) -> Node:
    state = pickled.content
    fields = {"initial_dictionary": {key: _referred(value) for key, value in state["_fields"].items()}}
    for name, default in [("allow_dotted_keys", False), ("sort_keys", True), ("locked", False)]:
        if state.get(f"_{name}", default) != default:
            fields[name] = state[f"_{name}"]
    options = {"type_safe": state["_type_safe"], "convert_dict": state.get("_convert_dict", True)}
    return Node("record", fields | options, pickled.name)


def _referred(node: Any) -> Any:
    if type(node) is not Node or node.name != _REFERENCE:
        return node
    if node.content["_ops"]:
        raise ValueError("its value is that of functions")
    return _referred(node.content["_value"])


def _build_frozen_config_dict(fields: dict[str, Any]) -> Any:
    collections = library("ml_collections")
    return collections.FrozenConfigDict(exactly(collections.ConfigDict, fields["initial_dictionary"]))


def _translate_frozen_dict(pickled: Node) -> Node:
    """Older versions of flax pickled its attributes."""
    if pickled.hint == "pytree":
        return pickled
    content = pickled.content[0 if pickled.kind == "tuple" else "_dict"]
    return Node("record", exactly(dict, content), _FROZEN_DICT, "pytree")


def translate_variable(pickled: Node) -> Node:
    """One of nnx's, whose class may be the program's own."""
    metadata = [Node("tuple", list(item)) for item in sorted(pickled.content["_var_metadata"].items())]
    fields = {"value": pickled.content["_raw_value"], "__static__": Node("tuple", metadata)}
    return Node("record", fields, pickled.name, "pytree")


def _translate_state(pickled: Node) -> Node:
    if pickled.hint == "pytree":
        return pickled
    return Node("record", exactly(dict, pickled.content["_mapping"]), pickled.name, "pytree")


# Their fields are the keywords of their constructors.
def _build_scoped_dict(fields: dict[str, Any]) -> Any:
    scoped_dict = library("jaxctx.context").ScopedDict
    return scoped_dict(exactly(dict, fields["_dict"]), exactly(list, fields["_scopes"]))


BY_NAME = [
    # The variables in the results of jaxns 3.
    Standard(
        by_attributes("jaxctx.context.ScopedDict"), lambda value: dict(vars(value)), _build_scoped_dict, True
    ),
    *(Standard(Label("record", name), _split_omega, _build_omega) for name in _OMEGA),
    Standard(Label("record", _CONFIG_DICT), _split_config_dict, _build_config_dict),
    Standard(
        Label("record", _FROZEN_CONFIG_DICT),
        lambda config: {"initial_dictionary": config.as_configdict()},
        _build_frozen_config_dict,
    ),
]

TRANSLATIONS: dict[str, Callable[[Node], Node]] = {
    **dict.fromkeys(_OMEGA, _translate_omega),
    _CONFIG_DICT: _translate_config_dict,
    _FROZEN_CONFIG_DICT: lambda pickled: Node(
        "record", {"initial_dictionary": pickled.content["_configdict"]}, pickled.name
    ),
    _FROZEN_DICT: _translate_frozen_dict,
    "flax.nnx.statelib.State": _translate_state,
}
