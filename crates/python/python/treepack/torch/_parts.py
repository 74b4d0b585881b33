"""An object in a run's state, and how it is saved and restored."""

import collections
from collections.abc import Collection, Hashable
from typing import Any

import numpy as np
import torch

from .. import _ties
from .._engine import Array, Node

_SMALL = 1 << 20


def is_stateful(value: Any) -> bool:
    return not isinstance(value, type) and all(
        callable(getattr(value, name, None)) for name in ("state_dict", "load_state_dict")
    )


def child_of(saved: Any, key: Any) -> Any:
    """In a plain tree. `None` if there is none."""
    content = saved.content if type(saved) is Node else saved
    if type(content) is list:
        return content[key] if type(key) is int and key < len(content) else None
    return content.get(key) if type(content) is dict else None


class Part:
    """One object. By default it is saved as it is, and replaced by what was saved."""

    # Whether every rank needs it on another count of processes, even if the ranks had different ones.
    is_shared = False
    # What tells the tensors of the run's modules, once a restore knows.
    of_modules: Collection[Hashable] = ()

    def __init__(self, value: Any, path: str) -> None:
        self.value, self.path = value, path

    def dump(self) -> Any:
        return self.value

    def like(self, saved: Any) -> Any:
        """What to restore into, given the saved plain tree."""
        return ...

    def apply(self, restored: Any) -> Any:
        """Gives what then stands in the object's place."""
        return restored


class Tensor(Part):
    @staticmethod
    def takes(value: Any) -> bool:
        return isinstance(value, torch.Tensor) or (type(value) is np.ndarray and not value.dtype.hasobject)

    @property
    def is_shared(self) -> bool:  # type: ignore[override]
        return bool(getattr(self.value, "requires_grad", False))

    def like(self, saved: Any) -> Any:
        # An empty one is the start of a history.
        is_growing = 0 in self.value.shape and getattr(saved, "shape", None) != tuple(self.value.shape)
        return ... if is_growing or _has_become_a_copy(self.value, saved, self.of_modules) else self.value


def _has_become_a_copy(live: Any, saved: Any, of_modules: Collection[Hashable]) -> bool:
    """As `best = model.state_dict()` does, when the run has later put a copy in its place."""
    is_apart = type(saved) is Array and saved.tie is None and not getattr(live, "requires_grad", False)
    return is_apart and _ties.identity(live) in of_modules


class Stateful(Part):
    """A new object's state need not have the shape of the saved one, so it takes whatever was saved."""

    def dump(self) -> Any:
        return self.value.state_dict()

    def like(self, saved: Any) -> Any:
        return with_live_tensors(self.value.state_dict(), saved, self.of_modules)

    def apply(self, restored: Any) -> Any:
        self.value.load_state_dict(restored)
        return self.value


def with_live_tensors(live: Any, saved: Any, of_modules: Collection[Hashable] = ()) -> Any:
    """`...`, but for the live tensors that fit and are worth filling in place, as an average of the weights is."""
    if isinstance(live, torch.Tensor):
        is_worth_it = (
            not live.is_cpu or live.nbytes > _SMALL or type(live) not in (torch.Tensor, torch.nn.Parameter)
        )
        dtype = str(live.dtype).removeprefix("torch.")
        fits = type(saved) is Array and (saved.dtype, saved.shape) == (dtype, tuple(live.shape))
        return live if fits and is_worth_it and not _has_become_a_copy(live, saved, of_modules) else ...
    content = saved.content if type(saved) is Node else saved
    if type(live) in (dict, collections.OrderedDict) and type(content) is dict:
        if any(type(key) in (Array, Node) for key in content):
            return ...
        like: Any = type(live)(
            (key, with_live_tensors(live.get(key), child, of_modules)) for key, child in content.items()
        )
        return like if any(child is not ... for child in like.values()) else ...
    if type(live) in (list, tuple) and type(content) is list and len(live) == len(content):
        like = type(live)(
            with_live_tensors(own, child, of_modules) for own, child in zip(live, content, strict=True)
        )
        return like if any(child is not ... for child in like) else ...
    return ...
