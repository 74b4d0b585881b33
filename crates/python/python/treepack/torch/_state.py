"""A run's dict of objects: as a tree to save, and back."""

import collections
from collections.abc import Iterator, MutableMapping
from typing import Any, NamedTuple

import torch

from .._engine import Node
from .._errors import Refusal, listed, step
from .._plain import UNREADABLE, children
from . import _generators
from ._parts import Loader, Module, Optimizer, Part, Stateful, Tensor, child_of, is_stateful

# The key of what the run has not named.
OWN_KEY = "__treepack__"


class Job(NamedTuple):
    rank: int
    processes: int


class _Container(NamedTuple):
    """A dict, a list or a tuple with something in it that is restored in place."""

    value: Any
    items: dict[Any, Any]

    def holding(self, items: dict[Any, Any]) -> Any:
        if isinstance(self.value, tuple):
            return getattr(type(self.value), "_make", tuple)(items.values())
        return list(items.values()) if isinstance(self.value, list) else items


class _Plain(Part):
    """Any other value, which is restored as it was saved. A list or a dict stays the same object."""

    def apply(self, restored: Any) -> Any:
        if type(self.value) is not type(restored) or not isinstance(
            restored, list | dict | set | collections.deque
        ):
            return restored
        self.value.clear()
        (self.value.update if isinstance(restored, dict | set) else self.value.extend)(restored)
        return self.value


class State:
    def __init__(self, state: MutableMapping[str, Any]) -> None:
        if not isinstance(state, MutableMapping):
            raise TypeError('the state is a dict of the run\'s objects; write `{"model": model, ...}`')
        if OWN_KEY in state:
            raise ValueError(f"the key {OWN_KEY} is treepack's own")
        self._state = state
        self._survey()

    def tree(self, job: Job) -> Any:
        root = self._survey()
        saved = {id(part): part.dump() for part in _in_order(root)}
        own = {"processes": job.processes, "generators": _generators.dump_global()}
        return {**_mapped(root, saved), OWN_KEY: own}

    def resume(self, job: Job) -> "Resume":
        return Resume(self._survey(), job)

    def _survey(self) -> _Container:
        """Each time, since the run may have put other things in its dict."""
        modules: list[Module] = []

        def visit(value: Any, path: str) -> _Container | Part:
            if isinstance(value, torch.nn.Module):
                modules.append(Module(value, path))
                return modules[-1]
            if isinstance(value, torch.optim.Optimizer):
                return Optimizer(value, path, modules)
            if isinstance(
                value, torch.utils.data.DataLoader | torch.utils.data.Sampler | torch.utils.data.Dataset
            ):
                return Loader(value, path)
            if is_stateful(value):
                return Stateful(value, path)
            if isinstance(value, _generators.CLASSES):
                return _generators.Generator(value, path)
            if Tensor.takes(value):
                return Tensor(value, path)
            pairs = (
                value.items()
                if isinstance(value, dict) or not path
                else enumerate(value)
                if isinstance(value, list | tuple)
                else ()
            )
            items = {key: visit(child, path + step(key)) for key, child in pairs}
            is_plain = bool(path) and all(type(item) is _Plain for item in items.values())
            return _Plain(value, path) if is_plain else _Container(value, items)

        root = visit(self._state, "")
        assert type(root) is _Container
        return root


def _parts(node: _Container | Part) -> Iterator[Part]:
    if isinstance(node, Part):
        yield node
    else:
        for item in node.items.values():
            yield from _parts(item)


def _in_order(root: _Container) -> list[Part]:
    """A loader draws from the generators as it starts, so they come last."""
    return sorted(_parts(root), key=lambda part: type(part) is _generators.Generator)


def _mapped(node: _Container | Part, values: dict[int, Any]) -> Any:
    if isinstance(node, Part):
        return values[id(node)]
    items = {key: _mapped(item, values) for key, item in node.items.items()}
    return node.value if all(item is node.value[key] for key, item in items.items()) else node.holding(items)


def _has_unreadable(saved: Any) -> bool:
    return (type(saved) is Node and saved.kind == UNREADABLE) or any(
        _has_unreadable(child) for _, child in children(saved)
    )


class Resume:
    """One restore, which may try several steps."""

    def __init__(self, root: _Container, job: Job) -> None:
        self._root, self._job, self._saved_count = root, job, job.processes
        # On another count of processes: what is not restored, and what differed between the ranks.
        self._left: list[Part] = []
        self._differing: list[Part] = []

    def plan(self, saved: Any, differing: list[str]) -> Any:
        """The live tree to fill. It takes what is not to be restored out of `saved`."""
        own = saved.get(OWN_KEY) if type(saved) is dict else None
        if type(own) is not dict or type(count := own.get("processes")) is not int:
            advice = "restore it with a `CheckpointManager` or `warm_start`, and `save` the next step before you resume"
            raise Refusal(f"this step was not saved by a Checkpointer; {advice}", "mismatch")
        self._saved_count, self._left, self._differing = count, [], []
        above = {
            path[:end] for path in differing for end, character in enumerate(path + "/") if character == "/"
        }

        def like(node: _Container | Part, parent: Any, key: Any) -> Any:
            found = child_of(parent, key)
            if not isinstance(node, Part):
                return node.holding({key: like(item, found, key) for key, item in node.items.items()})
            if count != self._job.processes:
                differs = node.path in above or _has_unreadable(found)
                if type(node) is Loader or (differs and not node.is_shared):
                    self._left.append(node)
                    if found is not None:
                        getattr(parent, "content", parent)[key] = None
                    return None
                self._differing += [node] * differs
            return node.like(found)

        return {**like(self._root, [saved], 0), OWN_KEY: ...}

    def apply(self, tree: Any, step: int) -> str | None:
        """Gives what the user must be told."""
        restored = dict(_paired(self._root, tree))
        is_resized, values = self._saved_count != self._job.processes, {}
        for part in _in_order(self._root):
            try:
                values[id(part)] = part.value if part in self._left else part.apply(restored[id(part)])
            except Exception as cause:
                advice = "the state now holds a mix of old and new values"
                refusal = Refusal(f"the object refuses its saved state ({cause!r}); {advice}", "mismatch")
                refusal.path = part.path
                raise refusal from cause
        _put_back(self._root, values)
        if not is_resized:
            _generators.load_global(tree[OWN_KEY]["generators"])
            return None
        return self._resize(tree[OWN_KEY]["generators"], step)

    def _resize(self, saved: Any, step: int) -> str:
        _generators.seed_global(saved, step, self._job.rank)
        generators = [part for part in _parts(self._root) if isinstance(part, _generators.Generator)]
        for generator in generators:
            if generator in self._differing:
                generator.reseed(self._job.rank)
            elif self._saved_count == 1:
                generator.reseed(generator.first_state)
        left = [part.path for part in self._left]
        shared = [part.path for part in self._differing if part not in generators]
        notes = ["each has a new seed of its own"]
        if left:
            notes.append(
                f"no rank's place in the data is copied to another, so these are as they were: {', '.join(left)}"
            )
        if shared:
            notes.append(f"what differed between the ranks in {listed(shared)} is rank 0's")
        counts = (
            f"step {step} was saved by {self._saved_count} processes, and there are now {self._job.processes}"
        )
        return f"{counts}: {'; '.join(notes)}"


def _paired(node: _Container | Part, tree: Any) -> Iterator[tuple[int, Any]]:
    if isinstance(node, Part):
        yield id(node), tree
    else:
        for key, item in node.items.items():
            yield from _paired(item, tree[key])


def _put_back(node: _Container | Part, values: dict[int, Any]) -> Any:
    """Only a tuple with a plain value in it becomes another object."""
    if isinstance(node, Part):
        return values[id(node)]
    items = {key: _put_back(item, values) for key, item in node.items.items()}
    changed = {key: item for key, item in items.items() if item is not node.value[key]}
    if changed and isinstance(node.value, tuple):
        return node.holding(items)
    for key, item in changed.items():
        node.value[key] = item
    return node.value
