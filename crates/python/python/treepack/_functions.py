"""Functions among the children of a JAX node, which a file has only by name."""

import functools
from typing import Any


def name_of(value: Any) -> str | None:
    """`None` if it is not a function, a wrapper of one such as `jit` makes, or a class."""
    while isinstance(value, functools.partial):
        value = value.func
    name = (
        getattr(value, "__qualname__", None) or getattr(value, "__name__", None) if callable(value) else None
    )
    if not isinstance(name, str):
        return None
    return f"{getattr(value, '__module__', None) or type(value).__module__}.{name}"


def arguments_of(value: Any) -> dict[str, Any] | None:
    """What a `functools.partial` has bound, if anything."""
    args, keywords = list[Any](), dict[str, Any]()
    while isinstance(value, functools.partial):
        value, args, keywords = value.func, [*value.args, *args], value.keywords | keywords
    return {"args": args, "keywords": keywords} if args or keywords else None
