"""Loaders, and anything else that holds a place in the data."""

import contextlib
import os
import signal
import threading
from collections.abc import Callable, Iterator
from multiprocessing import parent_process
from typing import Any

import torch
from torch.utils import data

from . import _generators
from ._parts import Part, Stateful, is_stateful

_RANDOM_SAMPLERS = (data.RandomSampler, data.SubsetRandomSampler, data.WeightedRandomSampler)


class Data(Stateful):
    """A sampler, a dataset, or any other object with a state that can be iterated."""

    @staticmethod
    def takes(value: Any) -> bool:
        is_iterable = hasattr(type(value), "__iter__") or hasattr(type(value), "__next__")
        return isinstance(value, data.Sampler | data.Dataset) or (is_iterable and is_stateful(value))

    def __init__(self, value: Any, path: str) -> None:
        super().__init__(value, path)
        if not is_stateful(value):
            advice = "give it `state_dict` and `load_state_dict`, or save a `StatefulDataLoader` of torchdata that uses it"
            raise TypeError(f"the {type(value).__name__} at {path} has no state to save; {advice}")


class Loader(Part):
    """With the generators that its own state leaves out. `generators` are the run's."""

    def __init__(self, value: Any, path: str, generators: list[Any]) -> None:
        super().__init__(value, path)
        self._generators = generators
        if not is_stateful(value):
            advice = "use torchdata's `StatefulDataLoader` in its place"
            raise TypeError(f"the {type(value).__name__} at {path} has no state to save; {advice}")

    def adopt(self, holds_sigterm: bool) -> None:
        """Makes what it draws repeatable, and keeps its workers alive until the last step is saved."""
        loader, batches = self.value, self.value.batch_sampler
        if isinstance(
            sampler := getattr(batches, "sampler", loader.sampler), _RANDOM_SAMPLERS
        ) and not is_stateful(sampler):
            if not type(batches).__module__.startswith("torchdata."):
                advice = "give it as `sampler` with a `batch_size`, or in torchdata's `BatchSampler`"
                raise TypeError(
                    f"the order of the {type(sampler).__name__} at {self.path} cannot be saved; {advice}"
                )
            batches.sampler = _Repeatable(sampler)
        if holds_sigterm and loader.num_workers and type(loader.worker_init_fn) is not _Sheltered:
            loader.worker_init_fn = _Sheltered(loader.worker_init_fn)

    def dump(self) -> Any:
        state, generator = self.value.state_dict(), self.value.generator
        return {"state": state, "generator": generator and generator.get_state()}

    def apply(self, restored: Any) -> Any:
        loader = self.value
        loader.load_state_dict(restored["state"])
        if loader.generator is not None and restored["generator"] is not None:
            loader.generator.set_state(restored["generator"])

        # Its first iterator takes up the saved one, and draws seeds that the unbroken run drew before the save. It
        # cannot be made now, since the loop has yet to call its sampler's `set_epoch`.
        def first_iterator() -> Any:
            del loader._get_iterator
            with _generators.unchanged([*self._generators, *filter(None, [loader.generator])]):
                return loader._get_iterator()

        loader._get_iterator = first_iterator
        return loader


class _Repeatable:
    """One of torch's random samplers, whose iterators then have a state."""

    def __init__(self, sampler: Any) -> None:
        self._sampler = sampler

    def __len__(self) -> int:
        return len(self._sampler)

    def __iter__(self) -> Iterator[Any]:
        return _Order(self._sampler)


class _Order:
    """Its state is that of the generator that the order was drawn from, and how far it has got."""

    def __init__(self, sampler: Any) -> None:
        self._sampler, self._generator = sampler, sampler.generator or torch.default_generator
        self._draw(self._generator.get_state(), 0)

    def _draw(self, start: Any, done: int) -> None:
        self._generator.set_state(start)
        self._start, self._done, self._indices = start, 0, iter(self._sampler)
        # One ahead, since the sampler draws nothing until it is asked.
        self._next = next(self._indices, None)
        for _ in range(done):
            next(self)

    def __iter__(self) -> Iterator[Any]:
        return self

    def __next__(self) -> Any:
        if (index := self._next) is None:
            raise StopIteration
        self._next, self._done = next(self._indices, None), self._done + 1
        return index

    def state_dict(self) -> dict[str, Any]:
        return {"start": self._start, "done": self._done}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._draw(state["start"], state["done"])


class _Sheltered:
    """A `worker_init_fn` after which only its parent's SIGTERM ends a worker. torchrun and schedulers signal them all,
    and torch would then raise an error in the middle of the step that is to be saved."""

    def __init__(self, own: Callable[[int], object] | None) -> None:
        self._own = own

    def __call__(self, worker: int) -> None:
        with contextlib.suppress(AttributeError):  # Not every system has these.
            os.setpgid(0, 0)
            wait = signal.sigwaitinfo
            signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
            threading.Thread(target=_end_when_told, args=[wait], daemon=True).start()
        if self._own is not None:
            self._own(worker)


def _end_when_told(wait: Callable[[list[int]], Any]) -> None:
    while wait([signal.SIGTERM]).si_pid != getattr(parent_process(), "pid", None):
        pass
    os._exit(0)
