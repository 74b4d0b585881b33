"""Finding and restoring the steps in a folder of checkpoints."""

import dataclasses
import operator
from typing import Any, Generic, SupportsIndex, TypeVar, Unpack, overload

from . import _engine
from ._errors import Error, warn
from ._files import Path, checked, profiled
from ._load import Loading, RestoreOptions

T = TypeVar("T")


class PickOptions(RestoreOptions, total=False):
    lowest: str | None
    highest: str | None
    healthy: bool


@dataclasses.dataclass(frozen=True)
class Skipped:
    """A damaged step, and where its folder is now."""

    step: int
    cause: Exception
    path: str


@dataclasses.dataclass(frozen=True)
class Restored(Generic[T]):
    """A tree, its step, and the steps that would have come first but are damaged.

    A step is not `healthy` if it has NaNs in an array that had none in the last healthy step.
    """

    step: int
    tree: T = dataclasses.field(repr=False)
    metrics: dict[str, float]
    skipped: list[Skipped]
    healthy: bool = True


class CheckpointReader:
    """Reads a folder of checkpoints, also while its manager writes. It takes no lock and changes nothing."""

    def __init__(self, dir: Path) -> None:
        self._folder = _engine.absolute(checked(dir))
        self._reader = _engine.Reader(self._folder)
        self._opener: _engine.Reader | _engine.Manager = self._reader
        self._allows_pickle = False

    def steps(self) -> list[int]:
        """The saved steps, in order. Saves in flight are not among them."""
        return list(self.metrics())

    def metrics(self) -> dict[int, dict[str, float]]:
        """The metrics of each step."""
        return {step: metrics for step, metrics, _ in self._reader.steps()}

    @overload
    def restore(
        self,
        step: SupportsIndex | None = None,
        like: None = None,
        *,
        into: None = None,
        **options: Unpack[PickOptions],
    ) -> Restored[Any] | None: ...
    @overload
    def restore(
        self, step: SupportsIndex | None, like: T, **options: Unpack[PickOptions]
    ) -> Restored[T] | None: ...
    @overload
    def restore(self, *, like: T, **options: Unpack[PickOptions]) -> Restored[T] | None: ...
    @overload
    def restore(
        self, step: SupportsIndex | None = None, *, into: T, **options: Unpack[PickOptions]
    ) -> Restored[T] | None: ...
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
    ) -> Restored[Any] | None:
        """Checks and loads this step, the best by a metric, or else the newest good one.

        With `healthy`, that is the newest from before the run's arrays got new NaNs.

        With `into`, it fills that tree's arrays as `treepack.restore_into` does. If a step turns out to be damaged,
        the one before it overwrites them all, or else that is an error.

        It gives `None` only if the folder has no checkpoint at all, ours or another tool's. The options are those of
        `treepack.load`.

        A manager first waits for its saves, and sets the damaged steps that it skips aside. In a job, each rank gets its
        own values back if the step was saved by as many. Before the first save, a restore of anything but a given number
        waits for the same call in every rank, and all get the same step.
        """
        choices: list[int | tuple[str, bool]] = (
            [] if step is None else [step_number(step, "to restore into a tree, write `restore(like=state)`")]
        )
        choices += [
            (metric, is_highest) for metric, is_highest in [(lowest, False), (highest, True)] if metric
        ]
        if len(choices) + bool(healthy) > 1:
            raise ValueError("give only one of step, lowest, highest and healthy")
        options.setdefault("allow_pickle", self._allows_pickle)
        loading = Loading({**options, "like": like}, is_lazy=False, into=into)
        with profiled("restore"), loading.running():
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


def step_number(step: SupportsIndex, advice: str) -> int:
    try:
        number = operator.index(step)
    except TypeError:
        raise TypeError(f"a step is an integer, not a {type(step).__name__}; {advice}") from None
    if not 0 <= number < 2**64:
        raise ValueError(f"a step is a number from 0 to 2**64 - 1, not {number}")
    return number
