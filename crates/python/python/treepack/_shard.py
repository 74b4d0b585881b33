"""A process's part of an array."""

import dataclasses
import operator
from collections.abc import Sequence
from typing import Any


@dataclasses.dataclass
class Shard:
    """The pieces that this process has of an array of `shape`, each with the index of its first element.

    A distributed `CheckpointManager` saves it in the array's place. Together, the processes must give each
    element, and two pieces may overlap only by being the same box. In `like`, it says which pieces to restore.
    """

    __module__ = "treepack"

    shape: Sequence[int]
    offsets: Sequence[Sequence[int]]
    pieces: Sequence[Any]

    def __post_init__(self) -> None:
        self.shape, self.pieces = _indices(self.shape), list(self.pieces)
        self.offsets = [_indices(offset) for offset in self.offsets]
        if len(self.offsets) != len(self.pieces) or any(
            len(offset) != len(self.shape) for offset in self.offsets
        ):
            raise ValueError("each piece needs an offset, with a number for each axis")


def _indices(numbers: Sequence[int]) -> tuple[int, ...]:
    indices = tuple(map(operator.index, numbers))
    if min(indices, default=0) < 0:
        raise ValueError(f"a shape or an offset cannot be negative, as in {indices}")
    return indices
