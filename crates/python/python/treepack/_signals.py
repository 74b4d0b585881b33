"""Holding a signal back until a step is durable."""

import os
import signal
import threading
import traceback
from collections.abc import Collection
from types import FrameType
from typing import Any

from . import _engine, _exit


def signals_of(wanted: int | Collection[int] | None) -> list[signal.Signals]:
    numbers = () if wanted is None else [wanted] if isinstance(wanted, int) else wanted
    return list(dict.fromkeys(map(signal.Signals, numbers)))


class HeldSignals:
    def __init__(self, wanted: int | Collection[int] | None) -> None:
        self._numbers = signals_of(wanted)
        if self._numbers and threading.current_thread() is not threading.main_thread():
            raise ValueError("only the main thread can take a signal; make the manager there")
        self.flag = _engine.Flag() if self._numbers else None
        self._earlier: dict[int, Any] = {}
        self._received: int | None = None
        self._is_passing = self._is_released = False
        self._process = os.getpid()

    def hold(self) -> None:
        for number in self._numbers:
            self._earlier[number] = signal.signal(number, self._handle)

    def deliver(self, error: BaseException | None = None) -> None:
        """Lets the signal take its earlier effect. A rank that was only told of it takes the first that it holds."""
        assert self.flag is not None
        number, self._received, self._is_passing = self._received or self._numbers[0], None, True
        self.flag.set(False)
        # The process may end before Python would show either.
        if isinstance(error, Exception):
            traceback.print_exception(error)
        _exit.flush_output()
        signal.raise_signal(number)

    def release(self, error: BaseException | None = None) -> None:
        """A handler that cannot be put back, as when another has come on top of ours, passes each signal on."""
        self._is_released = True
        if threading.current_thread() is threading.main_thread():
            for number, earlier in self._earlier.items():
                if signal.getsignal(number) == self._handle:
                    signal.signal(number, signal.SIG_DFL if earlier is None else earlier)
        if self._received is not None and os.getpid() == self._process:
            self.deliver(error)

    def _handle(self, number: int, frame: FrameType | None) -> None:
        assert self.flag is not None
        is_forked = os.getpid() != self._process
        # A worker must outlive a signal to the whole group, but SIGTERM is how its parent ends it.
        if self._is_passing or self._is_released or (is_forked and number == signal.SIGTERM):
            self._is_passing = False
            self._pass_on(number, frame)
        elif not is_forked:
            self._received = self._received or number
            self.flag.set(True)

    def _pass_on(self, number: int, frame: FrameType | None) -> None:
        if callable(earlier := self._earlier[number]):
            earlier(number, frame)
        elif earlier != signal.SIG_IGN:
            current = signal.signal(number, signal.SIG_DFL)
            signal.raise_signal(number)
            signal.signal(number, current)
