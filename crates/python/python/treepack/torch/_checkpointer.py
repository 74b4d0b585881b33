"""The one object that a training loop needs."""

import signal
from collections.abc import MutableMapping
from typing import Any, Self, SupportsIndex, Unpack

import torch

from .._checkpoint import CheckpointManager, Metrics
from .._errors import Refusal, warn
from .._files import Path
from .._load import Planned
from .._reader import PickOptions, Restored, step_number
from .._signals import signals_of
from ._state import Job, Resume, State


class Checkpointer:
    """Saves a run's objects as numbered steps, and restores them in place.

    ```python
    state = {"model": model, "optimizer": optimizer, "data": loader}
    with treepack.torch.Checkpointer("run", state, keep_last=2, every_seconds=900) as run:
        for step in range(run.resume(), steps):
            ...
            run.maybe_save(step, metrics={"loss": loss})
    ```

    Args:
        state: A dict of anything with `state_dict` and `load_state_dict`, tensors, generators, plain values and
            containers of those. Python's, NumPy's and torch's global generators are saved too.
        options: Those of `treepack.CheckpointManager`. If `torch.distributed` has several processes, each must make
            one, and make the same calls.

    Attributes:
        manager: The `CheckpointManager` of the folder.
        restored: The number and the metrics of the step that `resume` found, or `None`.
    """

    __module__ = "treepack.torch"

    def __init__(
        self, dir: Path, state: MutableMapping[str, Any], keep_last: int | None = None, **options: Any
    ) -> None:
        self._state = State(state, signal.SIGTERM in signals_of(options.get("on_signal")))
        is_job = torch.distributed.is_available() and torch.distributed.is_initialized()
        if is_job and torch.distributed.get_world_size() > 1 and options.get("distributed", "auto") == "auto":
            options["distributed"] = "torch"
        self.manager = CheckpointManager(dir, keep_last, **options)
        self.restored: Restored[None] | None = None
        rank = self.manager._rank
        self._job, self._is_prepared = Job(rank.index, rank.count) if rank else Job(0, 1), False

    def resume(self, step: SupportsIndex | None = None, **options: Unpack[PickOptions]) -> int:
        """Restores everything in place, and returns the next step to run, or 0 on a fresh start.

        It takes the newest good step, unless the options of `CheckpointManager.restore` choose another. If the state
        does not fit, the error lists every mismatch, and nothing has been changed.
        """
        resume = Resume(self._state, self._job)
        found = self.manager.restore(step, into=Planned(resume.plan), **options)
        if found is None:
            return 0
        try:
            notice = resume.apply(found.tree, found.step)
        except Refusal as refusal:
            raise refusal.placed(self.manager._folder) from refusal.__cause__
        if notice is not None:
            warn(notice)
        self.restored = Restored(found.step, None, found.metrics, found.skipped, found.healthy)
        return found.step + 1

    def maybe_save(self, step: SupportsIndex, metrics: Metrics = None) -> bool:
        """As for a manager. Call it after each step, once the optimizer and the scheduler have stepped."""
        has_saved = self.manager._maybe_save(
            step_number(step, "write `maybe_save(step)`"), self._tree, metrics
        )
        # Only now does the optimizer have its state, and pinning memory for it all would lengthen the first pause.
        if not (self._is_prepared or has_saved) and torch.cuda.is_initialized():
            self.manager.prepare(self._tree())
        self._is_prepared = True
        return has_saved

    def save(self, step: SupportsIndex, metrics: Metrics = None) -> None:
        """Saves now, in the background, unless that step has just been saved or resumed from."""
        self.manager._save_once(step_number(step, "write `save(step)`"), self._tree, metrics)

    def wait(self) -> None:
        """Returns when every save so far is durable, or raises the error of one that is not."""
        self.manager.wait()

    def close(self) -> None:
        """As for a manager."""
        for order in self._state.orders.values():
            order.stop()
        self.manager.close()

    def _tree(self) -> Any:
        return self._state.tree(self._job)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
