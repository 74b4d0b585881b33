"""Saving numbered checkpoints in a folder."""

import dataclasses
import functools
import math
import sys
import weakref
from collections.abc import Callable, Collection, Mapping
from typing import Any, Literal, Self, SupportsFloat, SupportsIndex

from . import _engine, _exit
from ._encode import Encoder
from ._files import Path, profiled
from ._job import Distributed, rank_of
from ._progress import Progress, Watcher
from ._reader import CheckpointReader, step_number
from ._signals import HeldSignals

Metrics = Mapping[str, SupportsFloat] | None


class CheckpointManager(CheckpointReader):
    """Saves a run's state as numbered steps, in the background, and finds the one to resume from.

    With no `keep_` rule every step is kept. Otherwise a step stays if any rule keeps it, and the newest always
    stays, as does the newest healthy one. A folder has one manager at a time. Use it in a `with`, or `close` it, to
    get the last save's error.

    Args:
        keep_last: How many of the newest steps to keep.
        keep_every: Keeps the steps whose numbers are multiples of this.
        keep_lowest: How many to keep by each metric, as in `{"loss": 2}`. A save may lack the metric.
        keep_highest: The same, for metrics such as an accuracy.
        every_steps: Makes `maybe_save` save at the multiples of this. With no rule, it saves every step.
        every_seconds: Makes it save once this long has passed since the last save.
        on_signal: A signal, or several, to hold back until `maybe_save` has saved, in every rank of a job.
        saves_in_flight: How many snapshots may wait to be written. With 0, `save` writes before it returns.
        format: Puts each step's whole tree in one file of this format. jaxns opens "json".
        compress: Compresses the large arrays, with no loss. It cannot go with a `format`.
        wait_for_gpu: As for `treepack.save`.
        progress: As for `treepack.save`, for each save.
        lock: Whether to keep a second manager from writing to the folder.
        distributed: Makes it one of a job's managers, each of which saves its own shards. Every process must
            then make one, and save the same steps. "auto" is "jax" if `jax.distributed` has several processes.
        rank_timeout: How many seconds later than the others a process may start or end its part of a step.
    """

    def __init__(
        self,
        dir: Path,
        keep_last: int | None = None,
        *,
        keep_every: int | None = None,
        keep_lowest: Mapping[str, int] | None = None,
        keep_highest: Mapping[str, int] | None = None,
        every_steps: int | None = None,
        every_seconds: float | None = None,
        on_signal: int | Collection[int] | None = None,
        saves_in_flight: int = 1,
        format: Literal["json", "npz", "safetensors"] | None = None,
        compress: bool = False,
        allow_pickle: bool = False,
        wait_for_gpu: bool = True,
        progress: Progress = None,
        lock: bool = True,
        distributed: Distributed = "auto",
        rank_timeout: float = 600,
    ) -> None:
        super().__init__(dir)
        for name, rule in [("keep_lowest", keep_lowest), ("keep_highest", keep_highest)]:
            if rule is not None and not isinstance(rule, Mapping):
                metric, count = (
                    (rule, 1) if isinstance(rule, str) else ("loss", rule if type(rule) is int else 1)
                )
                raise TypeError(
                    f'{name} says how many steps to keep by each metric; write `{name}={{"{metric}": {count}}}`'
                )
        rankings = [(False, keep_lowest or {}), (True, keep_highest or {})]
        best = [
            (metric, is_highest, count) for is_highest, counts in rankings for metric, count in counts.items()
        ]
        counts = {
            "keep_last": keep_last,
            "keep_every": keep_every,
            "every_steps": every_steps,
            "saves_in_flight": saves_in_flight,
        }
        if any(count is not None and count < 0 for count in [*counts.values(), *(n for *_, n in best)]):
            raise ValueError("a number of steps cannot be negative")
        if not rank_timeout > 0:
            raise ValueError("rank_timeout must be above 0")
        self._signals, self._watcher = HeldSignals(on_signal), Watcher(progress, "Saving")
        rank = rank_of(distributed)
        rules = {
            **counts,
            "keep_best": best,
            "every_seconds": every_seconds,
            "on_signal": self._signals.flag,
            "compress": compress,
            "lock": lock,
            "rank": rank and dataclasses.astuple(rank),
            "rank_timeout": rank_timeout,
        }
        self._format, self._allows_pickle, self._rank = format, allow_pickle, rank
        saver = _engine.Saver(format=format, wait_for_gpu=wait_for_gpu, progress=self._watcher.meter)
        self._manager = self._opener = _engine.Manager(self._folder, saver, rules)
        self._close = functools.partial(_close, self._manager, self._watcher, self._signals)
        weakref.finalize(self, _exit.or_fail, self._close).atexit = False
        _exit.watch(self)
        self._watcher.start()
        self._signals.hold()

    def prepare(self, tree: Any) -> None:
        """Starts to get the memory for the first snapshot of a tree like this one, in the background.

        Otherwise the first `save` pauses for that too, and pinning memory for a GPU takes longer than the copy. A
        `restore` to a GPU does this by itself.
        """
        self._manager.prepare(self._encode(tree))

    def save(self, step: SupportsIndex, tree: Any, metrics: Metrics = None) -> None:
        """Takes a snapshot and returns. The arrays may then be changed or donated.

        The step must be higher than every good one. An error may be that of an earlier save, which it names.
        """
        self._save(step_number(step, "write `save(step, tree)`"), lambda: tree, metrics)

    def maybe_save(self, step: SupportsIndex, tree: Any, metrics: Metrics = None) -> bool:
        """Saves if that is due, and says whether it did. Call it after each step, in every rank.

        Otherwise it looks at neither the tree nor the metrics. It does not save the step that it has just saved, or
        resumed from. After a signal of `on_signal` it waits until the step is durable, and then passes the signal on.
        """
        return self._maybe_save(step_number(step, "write `maybe_save(step, tree)`"), lambda: tree, metrics)

    def _maybe_save(self, step: int, make_tree: Callable[[], Any], metrics: Metrics) -> bool:
        is_due, is_stop = self._manager.due(step)
        if not is_stop:
            return is_due and self._save_once(step, make_tree, metrics)
        try:
            try:
                return self._save_once(step, make_tree, metrics)
            finally:
                self.wait()
        finally:
            self._signals.deliver(sys.exception())

    def _save_once(self, step: int, make_tree: Callable[[], Any], metrics: Metrics) -> bool:
        if is_new := self._manager.last_saved() != step:
            self._save(step, make_tree, metrics)
        return is_new

    def _save(self, step: int, make_tree: Callable[[], Any], metrics: Metrics) -> None:
        def encode() -> tuple[object, dict[str, float]]:
            numbers = _numbers(metrics)
            return self._encode(make_tree()), numbers

        with profiled("save"):
            self._manager.save(step, encode)
        if _exit.HAS_BEGUN.is_set():
            _exit.or_fail(self.wait)

    def wait(self) -> None:
        """Returns when every save so far is durable, or raises the error of one that is not."""
        with profiled("wait"):
            self._manager.wait()

    @property
    def last_durable(self) -> int | None:
        """The last step that this manager has made durable."""
        return self._manager.last_durable()

    def remove(self, step: SupportsIndex) -> None:
        """Removes a step for good, as when a run goes back to an earlier one. It refuses the last good step."""
        self._manager.remove(step_number(step, "`steps()` lists them"))

    def close(self) -> None:
        """Waits for the saves in flight, and frees the folder. A signal that is still held then takes effect."""
        _exit.forget(self)
        self._close()

    def _encode(self, tree: Any) -> object:
        encoder = Encoder(
            allow_pickle=self._allows_pickle,
            dialect="native",
            format=self._format,
            is_sharded=self._rank is not None,
        )
        return encoder.tree(tree, self._folder)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def _close(manager: _engine.Manager, watcher: Watcher, signals: HeldSignals) -> None:
    try:
        manager.close()
    finally:
        signals.release(sys.exception())
        watcher.stop()


def _numbers(metrics: Metrics) -> dict[str, float]:
    if metrics is None:
        return {}
    if not isinstance(metrics, Mapping) or not all(isinstance(name, str) for name in metrics):
        raise TypeError('metrics are numbers by name; write `metrics={"loss": loss}`')
    return {name: _number(name, value) for name, value in metrics.items()}


def _number(name: str, value: Any) -> float:
    shape = tuple(getattr(value, "shape", ()))
    if math.prod(shape) != 1:
        raise TypeError(
            f"the metric {name!r} has the shape {list(shape)}; give one number, such as its `.mean()`"
        )
    try:
        # torch warns of `float` on a tensor that requires grad, and NumPy refuses it on an array with an axis.
        number = value.item() if hasattr(value, "item") else value
        if not isinstance(number, str | bytes):
            return float(number)
    except TypeError:
        pass
    raise TypeError(f"the metric {name!r} is a {type(value).__name__}; give a number, or put it in the tree")
