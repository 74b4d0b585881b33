"""A drop-in for the serialiser of jaxns 2.6: the same names, arguments, results and files.

It differs only where jaxns would run a file's code or give a wrong value. A class is taken from a module that
is already imported, and is otherwise a stand-in; an array that JAX would narrow is an error.
"""

import base64
import json
import os
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from ._decode import Decoder
from ._engine import Node
from ._errors import Error, Refusal, warn
from ._files import Path
from ._load import load, loads
from ._save import save
from ._stand_in import StandIn

__all__ = [
    "deserialise_jax_ndarray",
    "deserialise_namedtuple",
    "deserialise_ndarray",
    "isinstance_namedtuple",
    "issubclass_namedtuple",
    "load_pytree",
    "load_results",
    "save_pytree",
    "save_results",
    "serialise_jax_ndarray",
    "serialise_namedtuple",
    "serialise_ndarray",
]

_HOST, _DEVICE, _RECORD = "__ndarray__", "__jax_ndarray__", "__namedtuple__"


def isinstance_namedtuple(obj: Any) -> bool:
    """Whether `obj` is a tuple with named fields."""
    return isinstance(obj, tuple) and _has_named_fields(obj)


def issubclass_namedtuple(cls: type) -> bool:
    """Whether the class has named fields as a named tuple does."""
    return any(map(_has_named_fields, cls.__mro__))


def _has_named_fields(owner: Any) -> bool:
    return all(hasattr(owner, name) for name in ("_fields", "_asdict"))


def serialise_ndarray(obj: Any) -> Any:
    """The tagged dict of a NumPy array. Anything else is returned as it is."""
    return _array_node(_HOST, obj) if isinstance(obj, np.ndarray) else obj


def serialise_jax_ndarray(obj: Any) -> Any:
    """The tagged dict of a JAX array. Anything else is returned as it is."""
    is_jax = isinstance(obj, getattr(sys.modules.get("jax"), "Array", ()))
    return _array_node(_DEVICE, np.asarray(obj)) if is_jax else obj


def _array_node(tag: str, array: Any) -> dict[str, Any]:
    if array.dtype.hasobject or np.ma.is_masked(array):
        lost = "its objects" if array.dtype.hasobject else "its mask"
        raise Error(
            f"jaxns's form of an array has no place for {lost}; use `treepack.save`", kind="unsupported"
        )
    data = base64.b64encode(array.tobytes()).decode("ascii")
    return {"type": tag, "__dtype__": str(array.dtype), "__data__": data, "__shape__": array.shape}


def deserialise_ndarray(obj: Any) -> Any:
    """The NumPy array of a tagged dict. Anything else is returned as it is."""
    return loads(json.dumps(obj)) if _tag(obj) == _HOST else obj


def deserialise_jax_ndarray(obj: Any) -> Any:
    """The JAX array of a tagged dict. Anything else is returned as it is."""
    return loads(json.dumps(obj)) if _tag(obj) == _DEVICE else obj


def _tag(obj: Any) -> str | None:
    tag = obj.get("type") if isinstance(obj, dict) else None
    return tag if isinstance(tag, str) else None


def serialise_namedtuple(obj: Any) -> Any:
    """The tree as dicts and lists, for `json`. What is not a container or an array stays as it is."""
    try:
        return _serialise(obj)
    except Refusal as refusal:
        raise refusal.placed(None) from None


def deserialise_namedtuple(obj: Any, *, allow_import: Sequence[str] = ()) -> Any:
    """The reverse of `serialise_namedtuple`."""
    try:
        return _deserialise(obj, Decoder(None, allow_import=allow_import))
    except Refusal as refusal:
        raise refusal.placed(None) from None


def _serialise(obj: Any) -> Any:
    if isinstance_namedtuple(obj):
        name = obj._label.name if isinstance(obj, StandIn) else f"{type(obj).__module__}.{type(obj).__name__}"
        return {"type": _RECORD, "__class__": name, "__data__": _children(obj._asdict(), _serialise)}
    if isinstance(obj, dict | list | tuple):
        return _children(obj, _serialise)
    return serialise_jax_ndarray(serialise_ndarray(obj))


def _deserialise(obj: Any, decoder: Decoder) -> Any:
    def convert(child: Any) -> Any:
        return _deserialise(child, decoder)

    tag = _tag(obj)
    if tag in (_HOST, _DEVICE):
        return loads(json.dumps(obj))
    if tag == _RECORD:
        name, fields = obj.get("__class__"), obj.get("__data__")
        if not isinstance(name, str) or not isinstance(fields, dict):
            raise Refusal("a named tuple needs a name in `__class__` and a dict in `__data__`", "malformed")
        return decoder.instance(Node("record", {}, name), _children(fields, convert))
    if isinstance(obj, tuple):
        return tuple(_children(obj, convert))
    return _children(obj, convert) if isinstance(obj, dict | list) else obj


def _children(container: Any, convert: Any) -> Any:
    converted = {}
    for key, child in container.items() if isinstance(container, dict) else enumerate(container):
        try:
            converted[key] = convert(child)
        except (Error, Refusal) as error:
            refusal = error if isinstance(error, Refusal) else Refusal(str(error), error.kind)
            refusal.within(key)
            raise refusal from None
    return converted if isinstance(container, dict) else list(converted.values())


def save_pytree(pytree: Any, save_file: Path) -> None:
    """Saves a named tuple as jaxns's JSON, whatever the file's name. The old file survives a failure."""
    if not isinstance_namedtuple(pytree):
        raise ValueError(f"Expected NamedTuple, got {type(pytree)}")
    save(save_file, pytree, dialect="jaxns", format="json", compression="none")


def save_results(results: Any, save_file: Path) -> None:
    """Like `save_pytree`, but warns of a name that does not end in .json."""
    if not os.fsdecode(save_file).lower().endswith(".json"):
        warn(f"{os.fsdecode(save_file)} does not end with .json, but JSON is what it will hold")
    save_pytree(results, save_file)


def load_pytree(save_file: Path, *, allow_import: Sequence[str] = ()) -> Any:
    """Loads what `save_pytree` saved."""
    return load(save_file, allow_import=allow_import)


def load_results(save_file: Path, *, allow_import: Sequence[str] = ()) -> Any:
    """Loads what `save_results` saved."""
    return load_pytree(save_file, allow_import=allow_import)
