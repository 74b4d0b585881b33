"""Numbered checkpoints in a folder."""

import dataclasses
import math
import operator
import weakref
from collections.abc import Mapping
from typing import Any, Literal, Self, SupportsFloat, SupportsIndex, Unpack

from . import _engine, _exit
from ._encode import Encoder
from ._errors import Error, warn
from ._files import Path, checked, profiled
from ._job import Distributed, rank_of
from ._load import Loading, RestoreOptions


@dataclasses.dataclass(frozen=True)
class Skipped:
    """A damaged step, and where its folder is now."""

    step: int
    cause: Exception
    path: str


@dataclasses.dataclass(frozen=True)
class Restored:
    """A tree, its step, and the steps that would have come first but are damaged.

    A step is not `healthy` if it has NaNs in an array that had none in the last healthy step.
    """

    step: int
    tree: Any = dataclasses.field(repr=False)
    metrics: dict[str, float]
    skipped: list[Skipped]
    healthy: bool = True


class CheckpointReader:
    """Reads a folder of checkpoints, also while its manager writes. It takes no lock and changes nothing."""

    def __init__(self, dir: Path) -> None:
        self._folder = _engine.absolute(checked(dir))
        self._reader = _engine.Reader(self._folder)
        self._opener: _engine.Reader | _engine.Manager = self._reader

    def steps(self) -> list[int]:
        """The saved steps, in order. Saves in flight are not among them."""
        return list(self.metrics())

    def metrics(self) -> dict[int, dict[str, float]]:
        """The metrics of each step."""
        return {step: metrics for step, metrics, _ in self._reader.steps()}

    def restore(
        self,
        step: SupportsIndex | None = None,
        like: Any = None,
        *,
        into: Any = None,
        lowest: str | None = None,
        highest: str | None = None,
        healthy: bool = False,
        **options: Unpack[RestoreOptions],
    ) -> Restored | None:
        """Checks and loads this step, the best by a metric, or else the newest good one.

        With `healthy`, that is the newest from before the run's arrays got new NaNs.

        With `into`, it fills that tree's arrays as `treepack.restore_into` does. If a step turns out to be damaged,
        the one before it overwrites them all, or else that is an error.

        It gives `None` only if the folder has no step at all. The options are those of `treepack.load`.
        """
        choices: list[int | tuple[str, bool]] = (
            []
            if step is None
            else [_step_number(step, "to restore into a tree, write `restore(like=state)`")]
        )
        choices += [
            (metric, is_highest) for metric, is_highest in [(lowest, False), (highest, True)] if metric
        ]
        if len(choices) + bool(healthy) > 1:
            raise ValueError("give only one of step, lowest, highest and healthy")
        loading = Loading({**options, "like": like}, is_lazy=False, into=into)
        with profiled("restore"), loading.noting_writes():
            found = self._opener.restore(
                choices[0] if choices else bool(healthy), loading.loader, loading.finish
            )
            if found is None and loading.has_written:
                raise Error(f"{self._folder}: every step was removed during the restore", file=self._folder)
        if found is None:
            return None
        (number, metrics, is_healthy), tree, skipped = found
        for damaged, cause, _ in skipped:
            warn(f"step {damaged} is damaged, and was skipped: {cause}")
        return Restored(number, tree, metrics, [Skipped(*each) for each in skipped], is_healthy)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self._folder!r})"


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
        saves_in_flight: How many snapshots may wait to be written. With 0, `save` writes before it returns.
        format: Puts each step's whole tree in one file of this format. jaxns opens "json".
        compress: Compresses the large arrays, with no loss. It cannot go with a `format`.
        wait_for_gpu: As for `treepack.save`.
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
        saves_in_flight: int = 1,
        format: Literal["json", "npz", "safetensors"] | None = None,
        compress: bool = False,
        allow_pickle: bool = False,
        wait_for_gpu: bool = True,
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
        counts = {"keep_last": keep_last, "keep_every": keep_every, "saves_in_flight": saves_in_flight}
        if any(count is not None and count < 0 for count in [*counts.values(), *(n for *_, n in best)]):
            raise ValueError("a number of steps cannot be negative")
        if not rank_timeout > 0:
            raise ValueError("rank_timeout must be above 0")
        rank = rank_of(distributed)
        rules = {
            **counts,
            "keep_best": best,
            "compress": compress,
            "lock": lock,
            "rank": rank and dataclasses.astuple(rank),
            "rank_timeout": rank_timeout,
        }
        self._format, self._allows_pickle, self._is_sharded = format, allow_pickle, rank is not None
        saver = _engine.Saver(format=format, wait_for_gpu=wait_for_gpu)
        self._manager = self._opener = _engine.Manager(self._folder, saver, rules)
        weakref.finalize(self, _exit.or_fail, self._manager.close).atexit = False
        _exit.watch(self)

    def prepare(self, tree: Any) -> None:
        """Starts to get the memory for the first snapshot of a tree like this one, in the background.

        Otherwise the first `save` pauses for that too, and pinning memory for a GPU takes longer than the copy. A
        `restore` to a GPU does this by itself.
        """
        self._manager.prepare(self._encode(tree))

    def save(
        self, step: SupportsIndex, tree: Any, metrics: Mapping[str, SupportsFloat] | None = None
    ) -> None:
        """Takes a snapshot and returns. The arrays may then be changed or donated.

        The step must be higher than every good one. An error may be that of an earlier save, which it names.
        """

        def encode() -> tuple[object, dict[str, float]]:
            numbers = _numbers(metrics)
            return self._encode(tree), numbers

        with profiled("save"):
            self._manager.save(_step_number(step, "write `save(step, tree)`"), encode)
        if _exit.HAS_BEGUN.is_set():
            _exit.or_fail(self.wait)

    def restore(
        self,
        step: SupportsIndex | None = None,
        like: Any = None,
        *,
        into: Any = None,
        lowest: str | None = None,
        highest: str | None = None,
        healthy: bool = False,
        **options: Unpack[RestoreOptions],
    ) -> Restored | None:
        """As for a reader, after the saves in flight. The damaged steps that it skips are set aside.

        In a job, each rank gets its own values back if the step was saved by as many. Before the first save, a restore
        of anything but a given number waits for the same call in every rank, and all get the same step.
        """
        options.setdefault("allow_pickle", self._allows_pickle)
        return super().restore(
            step, like, into=into, lowest=lowest, highest=highest, healthy=healthy, **options
        )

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
        self._manager.remove(_step_number(step, "`steps()` lists them"))

    def close(self) -> None:
        """Waits for the saves in flight, and frees the folder."""
        _exit.forget(self)
        self._manager.close()

    def _encode(self, tree: Any) -> object:
        encoder = Encoder(
            allow_pickle=self._allows_pickle,
            dialect="native",
            format=self._format,
            is_sharded=self._is_sharded,
        )
        return encoder.tree(tree, self._folder)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def _step_number(step: SupportsIndex, advice: str) -> int:
    try:
        number = operator.index(step)
    except TypeError:
        raise TypeError(f"a step is an integer, not a {type(step).__name__}; {advice}") from None
    if not 0 <= number < 2**64:
        raise ValueError(f"a step is a number from 0 to 2**64 - 1, not {number}")
    return number


def _numbers(metrics: Mapping[str, SupportsFloat] | None) -> dict[str, float]:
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
