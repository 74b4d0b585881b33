"""Filling the arrays of a live tree where they are."""

import math
import sys
from collections.abc import Hashable
from typing import Any, NamedTuple

import numpy as np

from . import _attributes, _dtypes, _frameworks
from ._engine import Array, fill
from ._errors import Refusal
from ._frameworks import NUMPY
from ._frameworks.base import Framework, Storage, index_of, shape_of


class _Target(NamedTuple):
    path: str
    framework: Framework
    storage: Storage
    saved: Array

    def span(self) -> tuple[int, int]:
        """From its first byte to after its last."""
        reaches = [
            (length - 1) * stride
            for length, stride in zip(self.saved.shape, self.storage.strides, strict=True)
        ]
        start = self.storage.address + sum(reach for reach in reaches if reach < 0)
        return start, start + sum(map(abs, reaches)) + self.storage.item_size

    def may_overlap_itself(self) -> bool:
        extent = self.storage.item_size
        for stride, length in sorted(zip(map(abs, self.storage.strides), self.saved.shape, strict=True)):
            if length > 1 and stride < extent:
                return True
            extent += (length - 1) * stride
        return False

    def without_repeats(self) -> tuple[Any, Array]:
        """Only the first index of each broadcast axis, since torch refuses to write to more."""
        shape = self.saved.shape
        box = [
            (0, length if stride else 1) for length, stride in zip(shape, self.storage.strides, strict=True)
        ]
        if shape_of(box) == shape:
            return self.storage.local, self.saved
        return self.storage.local[index_of(box)], self.saved.slice(box)


class InPlace:
    """One restore into a live tree. It may try several steps."""

    def __init__(self) -> None:
        self._targets: dict[Hashable, _Target] = {}
        # The path of each array that any try has written to, and those that the latest one has.
        self._written: dict[Hashable, str] = {}
        self._rewritten: set[Hashable] = set()

    @property
    def has_written(self) -> bool:
        return bool(self._written)

    def start(self) -> None:
        self._targets, self._rewritten = {}, set()

    def add(self, path: str, framework: Framework, storage: Storage, saved: Array) -> str | None:
        """Gives the path of an earlier array that is the same view, if that was saved with other values."""
        # Even a slice of all of it is worth making: a transposed array is then read with no second copy.
        target = _Target(path, framework, storage, saved.slice(storage.box or []))
        if not target.saved.nbytes:
            return None
        is_lazy = _attributes.is_tensor(storage.local) and (storage.local.is_conj(), storage.local.is_neg())
        view = storage.address, storage.strides, target.saved.shape, saved.dtype, is_lazy
        first = self._targets.setdefault(view, target)
        return None if first is target or first.saved.has_data_of(target.saved) else first.path

    def fill(self) -> None:
        """Arrays that may share memory are filled one after another, and then compared with the file."""
        rounds, shared = _in_rounds(list(self._targets.values()))
        pairs = [[(target.framework, *target.without_repeats()) for target in targets] for targets in rounds]
        begun = [[(saved, *framework.begin_in(local)) for framework, local, saved in each] for each in pairs]
        for view, target in self._targets.items():
            self._note(view, target.path)
        for each in begun:
            fill([saved for saved, _, _ in each], [place for _, place, _ in each], False)
            for _, _, finish in each:
                finish()
        for target in shared:
            if not target.framework.export(target.storage.local).has_data_of(target.saved):
                raise Refusal(
                    f"{target.path or '/'} shares memory with other elements of the tree, and those were saved with "
                    "other values; give it memory of its own",
                    "mismatch",
                )

    def settle(self, path: str, live: Any, made: Any) -> Any:
        """The live array. If it could not be filled directly, as a sparse tensor cannot, `made` is copied to it."""
        if made is not live:
            self._note(id(live), path)
            (NUMPY if isinstance(live, np.ndarray) else _frameworks.named("torch")).copy(made, live)
        return live

    def check_is_whole(self) -> None:
        if stale := [path for view, path in self._written.items() if view not in self._rewritten]:
            raise Refusal(
                f"a damaged step was read into {stale[0]}, and this earlier one has nothing for it",
                "mismatch",
            )

    def _note(self, view: Hashable, path: str) -> None:
        self._written[view] = path
        self._rewritten.add(view)


def is_live(value: Any) -> bool:
    """Whether it is an array, or a generator, that has to hold the saved values itself."""
    if isinstance(value, np.ndarray):
        return value.flags.writeable and not value.dtype.hasobject
    if isinstance(value, getattr(sys.modules.get("torch"), "Generator", ())):
        return True
    framework = _frameworks.owner(value)
    return framework is not None and not framework.is_staged and not getattr(value, "is_meta", False)


def as_array(number: bool | float, dtype: str) -> Array | None:
    """`None` unless the dtype holds the number exactly."""
    try:
        with np.errstate(over="ignore"):
            array = np.asarray(number, _dtypes.from_engine(dtype))
    except OverflowError:
        return None
    is_exact = array.item() == number or (type(number) is float and math.isnan(number))
    return NUMPY.export(array) if is_exact else None


def _in_rounds(targets: list[_Target]) -> tuple[list[list[_Target]], list[_Target]]:
    """Groups in which no two overlap, each in the tree's order; and the targets that may overlap anything."""
    spans, ends = [target.span() for target in targets], list[tuple[int, int]]()
    numbers, shared = {}, {index for index, target in enumerate(targets) if target.may_overlap_itself()}
    for index in sorted(range(len(targets)), key=spans.__getitem__):
        start, stop = spans[index]
        if others := [other for end, other in ends if end > start]:
            shared.update([index, *others])
        numbers[index] = next((number for number, (end, _) in enumerate(ends) if end <= start), len(ends))
        ends[numbers[index] : numbers[index] + 1] = [(stop, index)]
    rounds: list[list[_Target]] = [[] for _ in ends]
    for index, target in enumerate(targets):
        rounds[numbers[index]].append(target)
    return rounds, [targets[index] for index in sorted(shared)]
