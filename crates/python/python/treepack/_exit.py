"""The end of a program whose managers were never closed: their saves finish, and a failed one fails it."""

import atexit
import contextlib
import os
import sys
import threading
import traceback
import weakref
from collections.abc import Callable
from typing import NoReturn, Protocol

from ._engine import fail_at_exit
from ._errors import Error


class _Manager(Protocol):
    def wait(self) -> None: ...


HAS_BEGUN = threading.Event()
_OPEN: weakref.WeakSet[_Manager] = weakref.WeakSet()
# The ids of processes, since a forked child inherits these.
_FAILED: set[int] = set()
_HOOKED_WORKERS: set[int] = set()

if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_OPEN.clear)


def watch(manager: _Manager) -> None:
    _OPEN.add(manager)
    processes = sys.modules.get("multiprocessing")
    if processes is not None and processes.parent_process() and os.getpid() not in _HOOKED_WORKERS:
        from multiprocessing.util import Finalize

        _HOOKED_WORKERS.add(os.getpid())
        # After multiprocessing's own, the last of which has -100.
        Finalize(None, _finish_worker, exitpriority=-1000)


def forget(manager: _Manager) -> None:
    _OPEN.discard(manager)


def or_fail(finish: Callable[[], None]) -> None:
    """For a finalizer or an exit hook, whose exception Python prints and then ignores."""
    try:
        finish()
    except BaseException:
        _FAILED.add(os.getpid())
        if not fail_at_exit():
            traceback.print_exc()
            _exit_now()
        raise


@atexit.register
def _finish_saves() -> None:
    """The exit would end them. The managers stay open, since a later exit hook may still save."""
    HAS_BEGUN.set()
    with contextlib.ExitStack() as each:
        for manager in list(_OPEN):
            each.callback(or_fail, manager.wait)


def _finish_worker() -> None:
    """A worker of `multiprocessing` may end by `os._exit`, which runs no exit hook."""
    try:
        _finish_saves()
    except (Error, OSError):
        traceback.print_exc()
    if os.getpid() in _FAILED:
        _exit_now()


def flush_output() -> None:
    """For a process that is about to end with no clean-up."""
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(AttributeError, OSError, ValueError):
            stream.flush()


def _exit_now() -> NoReturn:
    flush_output()
    os._exit(1)
