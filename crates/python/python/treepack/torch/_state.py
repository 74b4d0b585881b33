"""A run's dict of objects: as a tree to save, and back."""

from collections.abc import MutableMapping
from typing import Any, NamedTuple

import torch

from .. import _ties
from .._engine import Node
from .._errors import Refusal, above, listed, step
from .._plain import SCALARS, UNREADABLE, children
from . import _generators
from ._containers import Container, Plain, items_of
from ._data import Data, Loader
from ._ddp import GradientOrder
from ._generators import Generator
from ._modules import Metrics, Module
from ._optimizers import Optimizer
from ._parts import Part, Stateful, Tensor, child_of, is_stateful

# The key of what the run has not named.
OWN_KEY = "__treepack__"


class Job(NamedTuple):
    rank: int
    processes: int


class State:
    def __init__(self, state: MutableMapping[str, Any], holds_sigterm: bool) -> None:
        if not isinstance(state, MutableMapping):
            raise TypeError('the state is a dict of the run\'s objects; write `{"model": model, ...}`')
        if OWN_KEY in state:
            raise ValueError(f"the key {OWN_KEY} is treepack's own")
        self._state, self.orders = state, dict[str, GradientOrder]()
        for part in self.survey().parts():
            if isinstance(part, Loader):
                part.adopt(holds_sigterm)
            elif isinstance(part, Module):
                self.orders |= {
                    f"{part.path} {n}": order for n, order in enumerate(GradientOrder.watch(part.value))
                }

    def tree(self, job: Job) -> Any:
        root = self.survey()
        saved = {part: part.dump() for part in _in_order(root)}
        objects = [part.path for part in saved if not isinstance(part, Plain | Tensor)]
        own = {"processes": job.processes, "objects": objects, "generators": _generators.dump_global()}
        orders = {name: order.dump() for name, order in self.orders.items()}
        return {**root.dump(saved), OWN_KEY: own | {"gradient_orders": orders}}

    def survey(self) -> Container:
        """Each time, since the run may have put other things in its dict."""
        modules, generators, filled = list[Module](), list[Any](), set[int]()

        def visit(value: Any, path: str) -> Container | Part:
            # A long history of numbers is not worth a visit each.
            if type(value) is list and SCALARS.issuperset(map(type, value)):
                return Plain(value, path, filled)
            if Metrics.takes(value):
                return Metrics(value, path)
            if isinstance(value, torch.nn.Module):
                modules.append(Module(value, path))
                return modules[-1]
            if isinstance(value, torch.optim.Optimizer):
                return Optimizer(value, path, modules)
            if isinstance(value, torch.utils.data.DataLoader):
                return Loader(value, path, generators)
            if Data.takes(value):
                return Data(value, path)
            if is_stateful(value):
                return Stateful(value, path)
            if isinstance(value, _generators.CLASSES):
                generators.append(value)
                return Generator(value, path)
            if Tensor.takes(value):
                return Tensor(value, path)
            found = container(value, items_of(value), path)
            parts = list(found.parts())
            # A list of a few numbers as tensors may be a history that grows.
            is_history = isinstance(value, list) and all(
                type(part) is Plain or _is_a_number(part) for part in parts
            )
            return (
                Plain(value, path, filled)
                if is_history or all(type(part) is Plain for part in parts)
                else found
            )

        def container(value: Any, live: dict[Any, Any], path: str) -> Container:
            return Container(
                value, live, {key: visit(child, path + step(key)) for key, child in live.items()}
            )

        return container(self._state, dict(self._state), "")


def _is_a_number(part: Part) -> bool:
    return type(part.value) is torch.Tensor and part.value.ndim == 0 and not part.value.requires_grad


def _in_order(root: Container) -> list[Part]:
    """A lazy module gets its shapes before its optimizer needs them, and a loader may draw from the generators."""
    return sorted(root.parts(), key=lambda part: {Module: 0, Generator: 2}.get(type(part), 1))


def _has_unreadable(saved: Any) -> bool:
    return (type(saved) is Node and saved.kind == UNREADABLE) or any(
        _has_unreadable(child) for _, child in children(saved)
    )


def _places(node: Container, saved: Any) -> dict[Part, tuple[Any, Any]]:
    """Each part's parent in the saved tree, and its key there."""
    places: dict[Part, tuple[Any, Any]] = {}
    for key, item in node.items.items():
        places |= {item: (saved, key)} if isinstance(item, Part) else _places(item, child_of(saved, key))
    return places


class Resume:
    """One restore, which may try several steps."""

    def __init__(self, state: State, job: Job) -> None:
        self._root, self._orders, self._job, self._saved_count = (
            state.survey(),
            state.orders,
            job,
            job.processes,
        )
        # On another count of processes: the paths of what is not restored, and what differed between the ranks.
        self._left: list[str] = []
        self._differing: list[Part] = []
        # If the program has seeded its ranks alike, a new seed that is made of one of these is alike too.
        self._first_states = {part: part.dump() for part in self._root.parts() if isinstance(part, Generator)}

    def plan(self, saved: Any, differing: list[str], partial: list[str]) -> Any:
        """The live tree to fill. It takes what is not to be restored out of `saved`."""
        own = child_of(saved, OWN_KEY)
        if type(own) is not dict or type(count := own.get("processes")) is not int:
            advice = "restore it with a `CheckpointManager` or `warm_start`, and `save` the next step before you resume"
            raise Refusal(f"this step was not saved by a Checkpointer; {advice}", "mismatch")
        self._check_objects(own.get("objects", []))
        self._saved_count, self._left, self._differing = count, [], []
        # A dict whose keys differ between the ranks is a place in the data too, unless it is a module's.
        changed = above(differing) | set(differing)
        uneven, places, of_modules = above(partial), _places(self._root, saved), set[Any]()
        likes: dict[Part, Any] = {}
        for part in _in_order(self._root):
            (parent, key), part.of_modules = places[part], of_modules
            found = child_of(parent, key)
            differs = part.path in changed or _has_unreadable(found)
            is_own = not part.is_shared and (differs or part.path in uneven)
            if isinstance(part, Plain):
                part.kept = []
            if count != self._job.processes and (is_own or isinstance(part, Loader | Data)):
                if isinstance(part, Plain) and type(part.value) is type(found) is dict:
                    self._keep_own(part, (), found, changed | set(partial), uneven)
                else:
                    self._left.append(part.path)
                    likes[part] = None
                    if found is not None:
                        getattr(parent, "content", parent)[key] = None
                    continue
            elif count != self._job.processes and differs:
                self._differing.append(part)
            likes[part] = part.like(found)
            if type(part) is Module:
                of_modules.update(map(_ties.identity, filter(torch.is_tensor, likes[part].values())))
        return {**self._root.mapped(likes), OWN_KEY: ...}

    def _check_objects(self, saved: list[str]) -> None:
        plain = {part.path for part in self._root.parts() if type(part) is Plain}
        if absent := [path for path in saved if plain & {path, *above([path])}]:
            advice = "make it before you resume, or it would come back as a plain dict"
            raise Refusal(
                f"the run had an object at {listed(absent)}, and has none now; {advice}", "mismatch"
            )

    def _keep_own(
        self, part: Plain, keys: tuple[Any, ...], saved: Any, changed: set[str], uneven: set[str]
    ) -> None:
        """Of a plain dict, only the entries that differed between the ranks stay as they are."""
        live = part.value
        for key in keys:
            live = live[key]
        for key, child in list(saved.items()):
            path = part.path + "".join(map(step, (*keys, key)))
            if path not in changed and path not in uneven and not _has_unreadable(child):
                continue
            if type(child) is type(live.get(key)) is dict:
                self._keep_own(part, (*keys, key), child, changed, uneven)
            else:
                del saved[key]
                part.kept.append((*keys, key))
                self._left.append(path)

    def apply(self, tree: Any, step: int) -> str | None:
        """Gives what the user must be told."""
        restored, values = dict(self._root.paired(tree)), {}
        for part in _in_order(self._root):
            try:
                values[part] = part.value if part.path in self._left else part.apply(restored[part])
            except Exception as cause:
                advice = "the state now holds a mix of old and new values"
                refusal = Refusal(f"the object refuses its saved state ({cause!r}); {advice}", "mismatch")
                refusal.path = part.path
                raise refusal from cause
        self._root.put_back(values)
        if self._saved_count != self._job.processes:
            return self._resize(tree[OWN_KEY]["generators"], step)
        for name, order in self._orders.items():
            order.replay(tree[OWN_KEY].get("gradient_orders", {}).get(name, []))
        _generators.load_global(tree[OWN_KEY]["generators"])
        return None

    def _resize(self, saved: Any, step: int) -> str:
        _generators.seed_global(saved, step, self._job.rank)
        for part in self._root.parts():
            if isinstance(part, Generator) and part in self._differing:
                part.reseed(self._job.rank)
            elif isinstance(part, Generator) and self._saved_count == 1:
                part.reseed(self._first_states[part])
        notes = ["each has a new seed of its own"]
        if self._left:
            notes.append(
                f"no rank's place in the data is copied to another, so these are as they were: {', '.join(self._left)}"
            )
        if shared := [part.path for part in self._differing if type(part) is not Generator]:
            notes.append(f"what differed between the ranks in {listed(shared)} is rank 0's")
        # One process cannot show which of its values would have differed.
        unknown = [
            part.path
            for part in self._root.parts()
            if type(part) is Stateful and not type(part.value).__module__.startswith("torch.")
        ]
        if unknown and self._saved_count == 1:
            notes.append(f"every rank has the one saved state of {', '.join(unknown)}")
        counts = (
            f"step {step} was saved by {self._saved_count} processes, and there are now {self._job.processes}"
        )
        return f"{counts}: {'; '.join(notes)}"
