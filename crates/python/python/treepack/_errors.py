"""Exceptions and warnings."""

import errno
import json
import os
import sys
import warnings
from collections.abc import Iterable, Sequence
from types import FrameType


class Error(Exception):
    """A bad file or a bad tree. A failure of the operating system is an `OSError` instead.

    `kind` is one of truncated, malformed, checksum, unsupported, limit, mismatch, invalid and device. `path`
    is the place in the tree, and `mismatches` has the path and the text of each misfit with `like`.
    """

    __module__ = "treepack"

    def __init__(
        self,
        message: str,
        *,
        kind: str = "invalid",
        file: str | None = None,
        path: str | None = None,
        line: int | None = None,
        column: int | None = None,
        mismatches: Sequence[tuple[str, str]] = (),
    ) -> None:
        super().__init__(message)
        self.kind, self.file, self.path, self.line, self.column = kind, file, path, line, column
        self.mismatches = list(mismatches)


class StandInWarning(UserWarning):
    """A load could not rebuild an object, and has put a stand-in in its place."""

    __module__ = "treepack"


class Unsupported(Exception):
    """An object has no exact form in a tree, but a pickle may hold it."""


class Refusal(Exception):
    """An `Error` that does not know its whole place yet."""

    def __init__(self, cause: str, kind: str = "unsupported", node: object = None) -> None:
        super().__init__(cause)
        self.kind, self.node, self.path = kind, node, ""

    def within(self, key: object) -> None:
        self.path = step(key) + self.path

    def placed(self, file: str | None) -> Error:
        places = [file] * (file is not None) + [f"at {printable(self.path)}"] * bool(self.path)
        error = Error(": ".join([*map(str, places), str(self)]), kind=self.kind, file=file, path=self.path)
        error.__cause__ = self.__cause__
        return error


def step(key: object) -> str:
    """A key or an index as a part of a path."""
    name = json.dumps(key) if key is None or type(key) in (bool, int, float) else key
    return (
        "/" + name.replace("~", "~0").replace("/", "~1").replace("*", "~2")
        if isinstance(name, str)
        else "/key"
    )


def above(paths: Iterable[str]) -> set[str]:
    """The paths of all that contains any of these."""
    return {path[:end] for path in paths for end, character in enumerate(path) if character == "/"}


def listed(paths: Sequence[str]) -> str:
    return paths[0] + (f" and {len(paths) - 1} more" if len(paths) > 1 else "")


def printable(text: str) -> str:
    """A file's text must not drive the terminal."""
    return "".join(character if character.isprintable() else ascii(character)[1:-1] for character in text)


_NUMBERS = {
    "AlreadyExists": errno.EEXIST,
    "IsADirectory": errno.EISDIR,
    "NotFound": errno.ENOENT,
    "PermissionDenied": errno.EACCES,
    "TimedOut": errno.ETIMEDOUT,
    "WouldBlock": errno.EWOULDBLOCK,
}


def os_error(text: str, number: int | None, kind: str, file: str | None) -> OSError:
    """For the engine. `OSError` picks its subclass by the number."""
    number = _NUMBERS.get(kind, number or errno.EIO)
    text = text.removesuffix(f" (os error {number})")
    return OSError(number, text) if file is None else OSError(number, text.removeprefix(f"{file}: "), file)


def warn(message: str, category: type[Warning] = UserWarning) -> None:
    """Blames the first caller outside the package."""
    frame: FrameType | None = sys._getframe()
    level = 1
    while frame is not None and frame.f_code.co_filename.startswith(os.path.dirname(__file__) + os.sep):
        frame, level = frame.f_back, level + 1
    warnings.warn(printable(message), category, stacklevel=level)
