"""A sampler that has no state of its own, whose order is drawn again from the same generators."""

import contextlib
from collections.abc import Iterator
from typing import Any

from torch.utils import data

from .._errors import warn
from . import _generators
from ._parts import is_stateful

_KEY = "treepack_origin"
_DETERMINISTIC = (data.SequentialSampler, data.DistributedSampler)


def _place(loader: Any) -> tuple[dict[str, Any], str]:
    """Where the sampler that gives the order is kept. A loader refuses to have its own set."""
    if type(batches := loader.batch_sampler).__module__.startswith("torchdata."):
        return vars(batches), "sampler"
    return vars(loader), "sampler" if batches is None else "batch_sampler"


def make_repeatable(loader: Any, path: str) -> bool:
    """Whether that has changed the loader."""
    owner, name = _place(loader)
    if (
        isinstance(loader.dataset, data.IterableDataset)
        or type(sampler := owner[name]) in (*_DETERMINISTIC, _Repeatable)
        or type(sampler).__module__.startswith("torchdata.")
        or is_stateful(sampler)
    ):
        return False
    owner[name] = _Repeatable(sampler, path)
    return True


@contextlib.contextmanager
def as_when_saved(loader: Any, state: Any) -> Iterator[None]:
    """An epoch that began before its sampler was made repeatable is left to torchdata, which skips what was done."""
    owner, name = _place(loader)
    if type(sampler := owner[name]) is _Repeatable and not _has_origin(state):
        owner[name] = sampler._sampler
    try:
        yield
    finally:
        owner[name] = sampler


def _has_origin(state: Any) -> bool:
    return type(state) is dict and (_KEY in state or any(map(_has_origin, state.values())))


class _Repeatable:
    def __init__(self, sampler: Any, path: str) -> None:
        vars(self).update(_sampler=sampler, _path=path)

    def __getattr__(self, name: str) -> Any:
        """Such as `set_epoch`."""
        return getattr(vars(self).get("_sampler"), name)

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(self._sampler, name, value)

    def __len__(self) -> int:
        return len(self._sampler)

    def __iter__(self) -> Iterator[Any]:
        order = _Order(self._sampler, self._path)
        return order.indices if is_stateful(order.indices) else order


def _generators_in(sampler: Any, depth: int = 2) -> list[Any]:
    """Its own, and those of the samplers that it has."""
    found = []
    for value in getattr(sampler, "__dict__", {}).values():
        if isinstance(value, _generators.CLASSES):
            found.append(value)
        elif depth and isinstance(value, data.Sampler):
            found += _generators_in(value, depth - 1)
    return found


class _Order:
    """Its state is that of the generators when it began, and how far it has got."""

    def __init__(self, sampler: Any, path: str) -> None:
        self._sampler, self._path, self._done = sampler, path, 0
        self._generators = [*_generators.GLOBAL.values(), *_generators_in(sampler)]
        # A loader with workers takes its first snapshot before the first index, so this is filled in later.
        self._origin: dict[str, Any] = {}
        self._begin()

    def _begin(self) -> None:
        """Some samplers draw at once, and some at their first index."""
        self._origin["at_iter"] = list(map(_generators.state_of, self._generators))
        self.indices = iter(self._sampler)

    def _rewind(self, states: list[Any]) -> None:
        for generator, state in zip(self._generators, states, strict=False):
            _generators.set_state(generator, state)

    def __iter__(self) -> Iterator[Any]:
        return self

    def __next__(self) -> Any:
        if self._done == 0:
            self._origin["at_first"] = list(map(_generators.state_of, self._generators))
        index = next(self.indices)
        if self._done == 0 and self._origin.setdefault("first", first := _spelled(index)) != first:
            warn(
                f"the {type(self._sampler).__name__} at {self._path} now gives another order than was saved, so this epoch "
                "may repeat or skip samples; give it `state_dict` and `load_state_dict`"
            )
        self._done += 1
        return index

    def state_dict(self) -> dict[str, Any]:
        return {_KEY: self._origin, "done": self._done}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._origin, self._done = dict(state[_KEY]), 0
        self._rewind(self._origin["at_iter"])
        self._begin()
        self._rewind(self._origin.get("at_first", []))
        for _ in range(state["done"]):
            next(self, None)


def _spelled(index: Any) -> str:
    """Empty for an object whose `repr` may have its address."""
    return "" if " at 0x" in (text := repr(index)) else text
