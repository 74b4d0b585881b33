"""The types that the program has said how to save."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, TypeVar

from ._classes import name_of

T = TypeVar("T")


class Registered(NamedTuple):
    cls: type
    name: str
    to_fields: Callable[[Any], Mapping[str, Any]]
    from_fields: Callable[[dict[str, Any]], Any]


BY_CLASS: dict[type, Registered] = {}
BY_NAME: dict[str, Registered] = {}


def register(
    cls: type[T],
    to_fields: Callable[[T], Mapping[str, Any]],
    from_fields: Callable[[dict[str, Any]], T],
    *,
    name: str | None = None,
) -> None:
    """Saves objects of exactly this class as the dict that `to_fields` gives, which `from_fields` gets back.

    `name` is what files call the class, by default its module and name. To go on reading an old name,
    register that first: the last one is written.
    """
    if not isinstance(cls, type) or not callable(to_fields) or not callable(from_fields):
        raise TypeError("register takes a class and two functions")
    if cls in (type(None), bool, int, float, str, list, tuple, dict) or name_of(cls) == "numpy.ndarray":
        raise ValueError(f"{cls.__name__} has a form of its own in a file, and cannot be registered")
    entry = Registered(cls, name or name_of(cls), to_fields, from_fields)
    BY_CLASS[cls] = BY_NAME[entry.name] = entry
