"""Loaders, and anything else that holds a place in the data."""

import functools
from typing import Any

from torch.utils import data

from .._errors import warn
from . import _generators
from ._parts import Part, Stateful, is_stateful
from ._samplers import as_when_saved, make_repeatable
from ._workers import WorkerInit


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
        loader = self.value
        is_changed = make_repeatable(loader, self.path)
        if loader.num_workers:
            if type(loader.worker_init_fn) is not WorkerInit:
                loader.worker_init_fn, is_changed = WorkerInit(loader.worker_init_fn), True
            loader.worker_init_fn.holds_sigterm |= holds_sigterm
        elif isinstance(loader.dataset, data.IterableDataset) and "_get_iterator" not in vars(loader):
            loader._get_iterator = functools.partial(_iterator_from, loader, None)
        if is_changed and (begun := getattr(loader, "_iterator", None)) is not None:
            begun.treepack_is_early = True

    def dump(self) -> Any:
        if getattr(getattr(self.value, "_iterator", None), "treepack_is_early", False):
            warn(
                f"the loader at {self.path} was started before the Checkpointer was made, so a resume would not repeat its "
                "random numbers; make the Checkpointer first"
            )
        state, generator = self.value.state_dict(), self.value.generator
        origin = getattr(getattr(self.value, "_iterator", None), "treepack_origin", None)
        return {"state": state, "generator": generator and generator.get_state(), "origin": origin}

    def apply(self, restored: Any) -> Any:
        loader = self.value
        loader.load_state_dict(restored["state"])
        if loader.generator is not None and restored["generator"] is not None:
            loader.generator.set_state(restored["generator"])

        # Its first iterator takes up the saved one, and draws seeds that the unbroken run drew before the save. It
        # cannot be made now, since the loop has yet to call its sampler's `set_epoch`.
        def first_iterator() -> Any:
            loader._get_iterator = later_iterator
            own = filter(None, [loader.generator])
            with _generators.unchanged([*self._generators, *own]), as_when_saved(loader, restored["state"]):
                origin = restored.get("origin")
                iterator = _iterator_from(loader, origin) if origin else later_iterator()
            _correct_count(iterator, restored["state"])
            return iterator

        later_iterator, loader._get_iterator = loader._get_iterator, first_iterator
        return loader


def _iterator_from(loader: Any, origin: dict[str, Any] | None) -> Any:
    """An iterable dataset with no state is run again up to its place, and must draw what it drew the first time."""
    if origin:
        _generators.unpack_global(origin)
    origin = _generators.pack_global()
    iterator = type(loader)._get_iterator(loader)
    iterator.treepack_origin = origin
    return iterator


def _correct_count(iterator: Any, saved: dict[str, Any]) -> None:
    """torchdata counts twice the batches that it skips of an iterable dataset, so a second resume would skip too many."""
    if "_snapshot" in saved:
        done = saved["_snapshot"]["_snapshot_step"] + saved["_steps_since_snapshot"]
        iterator._snapshot["_snapshot_step"] -= iterator._num_yielded - done
        iterator._num_yielded = done
    elif "_num_yielded" in saved:
        iterator._num_yielded = saved["_num_yielded"]
