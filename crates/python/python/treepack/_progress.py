"""Telling the caller how far a save or a load has got."""

import contextlib
import sys
import threading
from collections.abc import Callable, Iterator

from . import _engine

Progress = bool | Callable[[int, int], object] | None

_INTERVAL = 0.1
_WIDTH = 30


class Watcher:
    """Calls the caller's function from a thread of its own, so that a slow one does not hold up the work."""

    def __init__(self, progress: Progress, label: str) -> None:
        if not (progress is None or type(progress) is bool or callable(progress)):
            raise TypeError("progress is True for a bar, or a function of the bytes done and the total")
        self._report = _Bar(label) if progress is True else progress or None
        self.meter = None if self._report is None else _engine.Progress()
        self._running: tuple[threading.Event, threading.Thread] | None = None
        self._done = self._total = 0
        self._failure: BaseException | None = None

    def start(self) -> None:
        if self.meter is not None:
            stopping = threading.Event()
            thread = threading.Thread(target=self._watch, args=[stopping], daemon=True)
            thread.start()
            self._running = stopping, thread

    def stop(self) -> None:
        """Raises what the caller's function has raised, which has not stopped the work."""
        if self._running is not None:
            (stopping, thread), self._running = self._running, None
            stopping.set()
            thread.join()
        failure, self._failure = self._failure, None
        if failure is not None:
            raise failure

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        self.start()
        try:
            yield
        finally:
            self.stop()
        # A load may have had no need of some of the bytes.
        if self._report is not None and self._done < self._total:
            self._report(self._total, self._total)

    def _watch(self, stopping: threading.Event) -> None:
        assert self.meter is not None and self._report is not None
        is_last = False
        while not is_last:
            is_last = stopping.wait(_INTERVAL)
            if (latest := self.meter.take()) is not None:
                self._done, self._total = latest
                try:
                    self._report(*latest)
                except BaseException as failure:  # noqa: BLE001
                    self._failure = failure
                    return


class _Bar:
    """On standard error. A log gets only the finished line."""

    def __init__(self, label: str) -> None:
        self._label = label

    def __call__(self, done: int, total: int) -> None:
        is_live = sys.stderr.isatty() or "ipykernel" in sys.modules
        if is_live or done == total:
            bar = "#" * (_WIDTH * done // total if total else _WIDTH)
            line = f"{self._label} [{bar:{_WIDTH}}] {done / 1e6:,.1f} of {total / 1e6:,.1f} MB"
            print("\r" * is_live + line, end="\n" * (done == total), file=sys.stderr, flush=True)
