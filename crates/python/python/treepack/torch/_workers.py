"""A loader's worker processes: keeping their generators, and keeping them alive until the last step is saved."""

import contextlib
import os
import signal
import sys
import threading
from collections.abc import Callable
from multiprocessing import parent_process
from typing import Any

from . import _generators

# In the place of a worker's dataset state, which it holds too.
_KEY = "treepack_generators"


class WorkerInit:
    """Runs before the loader's own `worker_init_fn`."""

    def __init__(self, own: Callable[[int], object] | None) -> None:
        self._own, self.holds_sigterm = own, False

    def __call__(self, worker: int) -> None:
        if self.holds_sigterm:
            _hold_sigterm()
        if (loop := sys.modules.get("torchdata.stateful_dataloader.worker")) is not None:
            _keep_generators(loop)
        if self._own is not None:
            self._own(worker)


def _keep_generators(loop: Any) -> None:
    """torchdata seeds a resumed worker anew, so its random augmentations would be those of the epoch's start."""
    make_state, deserialize, saved = loop._make_state_dict, loop.try_to_deserialize, []

    def load(target: Any, state: Any) -> Any:
        if type(state) is not dict or _KEY not in state:
            return deserialize(target, state)
        saved.append(state[_KEY])
        return target if state["own"] is None else deserialize(target, state["own"])

    def dump(*arguments: Any) -> Any:
        # Its first call comes when all else has been restored.
        if saved:
            _generators.unpack_global(saved.pop())
        state = make_state(*arguments)
        own, fetcher = state["dataset_state"], state["fetcher_state"]
        # An iterable dataset with no state is run again from its start, with the same seed.
        if fetcher is None or own is not None or fetcher["dataset_iter_state"] is not None:
            state["dataset_state"] = {_KEY: _generators.pack_global(), "own": own}
        return state

    loop._make_state_dict, loop.try_to_deserialize = dump, load


def _hold_sigterm() -> None:
    """Then only its parent's SIGTERM ends a worker. torchrun and schedulers signal them all, and torch would raise an
    error in the middle of the step that is to be saved."""
    with contextlib.suppress(AttributeError):  # Not every system has these.
        os.setpgid(0, 0)
        wait = signal.sigwaitinfo
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
        threading.Thread(target=_end_when_told, args=[wait], daemon=True).start()


def _end_when_told(wait: Callable[[list[int]], Any]) -> None:
    while wait([signal.SIGTERM]).si_pid != getattr(parent_process(), "pid", None):
        pass
    os._exit(0)
