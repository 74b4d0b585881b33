"""What a known type has to say of itself, and the checks that its content goes through."""

import importlib
from collections.abc import Callable
from typing import Any, NamedTuple

from .._classes import CannotRebuild
from .._stand_in import Label


class Standard(NamedTuple):
    label: Label
    split: Callable[[Any], Any]
    build: Callable[[Any], Any]
    # Whether `like` says what is inside it. If not, only its type has to fit.
    has_structure: bool = False


def by_items(name: str | None, hint: str | None = None) -> Label:
    return Label("tuple", name, hint)


def by_attributes(name: str) -> Label:
    return Label("record", name, "object")


def exactly(classes: type | tuple[type, ...], value: Any) -> Any:
    """Another class in its place would have its methods called, and a range could take for ever to copy."""
    if type(value) not in (classes if isinstance(classes, tuple) else (classes,)):
        raise TypeError(f"{type(value).__name__} is out of place")
    return value


def each_exactly(classes: type | tuple[type, ...], values: Any) -> list[Any]:
    return [exactly(classes, value) for value in values]


def library(name: str) -> Any:
    """Imports the library of a known type. The name is ours, and never a file's."""
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as missing:
        raise CannotRebuild(f"{missing.name} is not installed") from None
