"""What a save or a load is given: a path or a file object."""

import contextlib
import io
import os
import sys
from collections.abc import Iterable
from typing import Any, Protocol

from ._engine import check_path

Path = str | bytes | os.PathLike[str] | os.PathLike[bytes]


class Readable(Protocol):
    def read(self, size: int, /) -> bytes | None: ...


class Writable(Protocol):
    def write(self, data: bytes, /) -> object: ...


def checked(path: Path) -> str:
    check_path(text := os.fsdecode(path))
    return text


def path_of(target: Any, method: str) -> str | None:
    """`None` for a binary file object that has the method."""
    if isinstance(target, str | bytes | os.PathLike):
        return checked(target)
    if isinstance(target, io.TextIOBase):
        raise TypeError(f'the file must be opened in binary mode, as with "{method[0]}b"')
    if not hasattr(target, method):
        raise TypeError(f"expected a path or a binary file object, not {type(target).__name__}")
    return None


def patterns(select: str | Iterable[str] | None) -> list[str] | None:
    return None if select is None else [select] if isinstance(select, str) else list(select)


def profiled(name: str) -> contextlib.AbstractContextManager[object]:
    """Shows the work in JAX's profiler."""
    profiler = getattr(sys.modules.get("jax"), "profiler", None)
    return contextlib.nullcontext() if profiler is None else profiler.TraceAnnotation(f"treepack.{name}")
