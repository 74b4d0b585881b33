"""The dicts, lists and dataclasses of a run's state. They stay the same objects, since the run has its own names for them."""

import argparse
import collections
import dataclasses
import types
from collections.abc import Iterator, MutableMapping
from typing import Any, NamedTuple

import torch

from ._parts import Part


def items_of(value: Any) -> dict[Any, Any]:
    """Empty for what is no container."""
    if isinstance(value, list | tuple | collections.deque):
        return dict(enumerate(value))
    if isinstance(value, argparse.Namespace | types.SimpleNamespace):
        return dict(vars(value))
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    return dict(value) if isinstance(value, dict) else {}


def _set(container: Any, key: Any, value: Any) -> None:
    if isinstance(container, MutableMapping | list | collections.deque):
        container[key] = value
    else:
        object.__setattr__(container, key, value)


class Container(NamedTuple):
    """One with something in it that is restored in place."""

    value: Any
    live: dict[Any, Any]
    items: dict[Any, "Container | Part"]

    def parts(self) -> Iterator[Part]:
        for item in self.items.values():
            yield from [item] if isinstance(item, Part) else item.parts()

    def holding(self, items: dict[Any, Any]) -> Any:
        if isinstance(self.value, tuple):
            return getattr(type(self.value), "_make", tuple)(items.values())
        return list(items.values()) if isinstance(self.value, list | collections.deque) else items

    def mapped(self, values: dict[Part, Any]) -> Any:
        """A like container with the value for each part."""
        return self.holding(
            {
                key: values[item] if isinstance(item, Part) else item.mapped(values)
                for key, item in self.items.items()
            }
        )

    def dump(self, values: dict[Part, Any]) -> Any:
        """Itself if that is all there is to it, so that its type is saved."""
        items = {
            key: values[item] if isinstance(item, Part) else item.dump(values)
            for key, item in self.items.items()
        }
        is_itself = isinstance(self.value, dict) and all(
            item is self.live[key] for key, item in items.items()
        )
        return self.value if is_itself else self.holding(items)

    def paired(self, tree: Any) -> Iterator[tuple[Part, Any]]:
        for key, item in self.items.items():
            yield from [(item, tree[key])] if isinstance(item, Part) else item.paired(tree[key])

    def put_back(self, values: dict[Part, Any]) -> Any:
        """Only a tuple with a plain value in it becomes another object."""
        items = {
            key: values[item] if isinstance(item, Part) else item.put_back(values)
            for key, item in self.items.items()
        }
        changed = {key: item for key, item in items.items() if item is not self.live[key]}
        if changed and isinstance(self.value, tuple):
            return self.holding(items)
        for key, item in changed.items():
            _set(self.value, key, item)
        return self.value


class Plain(Part):
    """Any other value, which gets whatever was saved. `filled` has the ids of what the restore has filled so far."""

    def __init__(self, value: Any, path: str, filled: set[int]) -> None:
        super().__init__(value, path)
        self._filled = filled
        # The keys down to each value in its dicts that is to stay as it is.
        self.kept: list[tuple[Any, ...]] = []

    def apply(self, restored: Any) -> Any:
        for *above, last in self.kept:
            live, found = self.value, restored
            for key in above:
                live, found = live[key], found[key]
            found.update({last: live[last]} if last in live else {})
        return self._merged(self.value, restored)

    def _merged(self, live: Any, restored: Any) -> Any:
        # A new run may have one list in two places, where the saved run had two.
        if type(live) is not type(restored) or live is restored or id(live) in self._filled:
            return restored
        self._filled.add(id(live))
        if isinstance(live, torch.Tensor):
            return (
                live.copy_(restored)
                if (live.shape, live.dtype) == (restored.shape, restored.dtype)
                else restored
            )
        own = items_of(live)
        items = {
            key: self._merged(own[key], item) if key in own else item
            for key, item in items_of(restored).items()
        }
        if isinstance(live, dict | list | collections.deque | set):
            live.clear()
        if isinstance(live, list | collections.deque):
            live.extend(items.values())
        elif isinstance(live, set):
            live.update(restored)
        elif isinstance(live, tuple):
            return tuple(items.values()) if type(live) is tuple else restored
        elif isinstance(live, dict) or (
            items and not getattr(getattr(live, "__dataclass_params__", None), "frozen", False)
        ):
            for key, item in items.items():
                _set(live, key, item)
        else:
            return restored
        return live
