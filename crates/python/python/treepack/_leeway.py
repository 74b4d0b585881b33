"""Putting back, from `like`, what another tool's file has not stored: names, ties and empty dicts."""

import collections
import sys
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from . import _attributes, _pytrees, _ties
from ._decode import Decoder
from ._engine import Array, Loader, Node, is_selected
from ._errors import Refusal, step
from ._fitting import examine, template_of
from ._lazy import LazyArray
from ._like import UNSAVED


class Leeway:
    """That of the file which the loader has just opened."""

    def __init__(self, loader: Loader, saved: Any) -> None:
        tied, self._lacks_empty_dicts, self._is_leaves = loader.take_leeway()
        self._stores_ties_once = tied is not None
        paths = set(tied or ())
        self._aliases = (
            {saved[key] for key in saved if step(key) in paths} if type(saved) is dict and paths else set()
        )

    def named(self, like: Any, saved: Any, select: Sequence[str] | None, decoder: Decoder) -> Any:
        """A list of leaves as a tree. equinox saves those of `like` that are arrays or numbers, in JAX's order."""
        if not self._is_leaves:
            return saved
        if template_of(like) is not None:
            if len(saved) > 1:
                decoder.warn("the file goes on after its first array, and only that is read", UserWarning)
            return saved[0]
        if like is ... or (jax := sys.modules.get("jax")) is None:
            return saved
        pairs, structure = jax.tree_util.tree_flatten_with_path(like)
        wanted = [n for n, (_, leaf) in enumerate(pairs) if _is_array_like(leaf)]
        if len(wanted) != len(saved):
            raise Refusal(
                f"the file has {len(saved)} arrays with no names, and `like` has {len(wanted)} arrays and numbers; "
                "give a tree like the one that was saved",
                "mismatch",
            )
        paths = ["".join(step(_pytrees.name_of(key)) for key in pairs[n][0]) for n in wanted]
        for pattern in select or ():
            if not any(is_selected([pattern], paths)):
                raise Refusal(f'nothing in the tree matches "{pattern}"', "mismatch")
        leaves = [UNSAVED] * len(pairs)
        for n, array, is_wanted in zip(
            wanted, saved, is_selected([""] if select is None else select, paths), strict=True
        ):
            leaves[n] = _as_type_of(pairs[n][1], array) if is_wanted else UNSAVED
        return _plain(structure.unflatten(leaves))

    def complete(self, like: Any, saved: Any) -> None:
        """Changes `saved` in place."""
        if not (self._stores_ties_once or self._lacks_empty_dicts):
            return
        content, (_, parts) = saved.content if type(saved) is Node else saved, examine(like, saved)
        if parts is None or parts.build is None or type(content) is not type(parts.content):
            return
        if type(content) is list:
            if self._lacks_empty_dicts:
                _add_empty_items(parts.content, content)
            pairs: dict[Any, Any] = dict(enumerate(parts.content[: len(content)]))
        else:
            # These formats make a string of each key.
            wanted = {
                key if key in content else str(key): child
                for key, child in parts.content.items()
                if key not in parts.static
            }
            if self._stores_ties_once:
                self._match_ties(wanted, content)
            else:
                content |= {
                    key: made
                    for key in wanted
                    if key not in content and (made := _hollow(wanted[key])) is not None
                }
            pairs = {key: child for key, child in wanted.items() if key in content}
        for key, child in pairs.items():
            if type(content[key]) is not Array:
                if self._lacks_empty_dicts and type(content[key]) is dict:
                    content[key] = self._as_mapping(child, content[key])
                else:
                    self.complete(child, content[key])

    def _as_mapping(self, like: Any, saved: dict[Any, Any]) -> Any:
        """DCP makes a dict of any mapping, and a string of each key."""
        if not isinstance(like, dict):
            self.complete(like, saved)
            return saved
        self.complete(dict(like), saved)
        keys = {str(key): key for key in like}
        is_known, saved = (
            saved.keys() <= keys.keys(),
            {keys.get(name, name): own for name, own in saved.items()},
        )
        if type(like) is collections.Counter and is_known:
            return Node("tuple", [saved], "collections.Counter")
        if type(like) is collections.defaultdict:
            return Node(
                "record", {"__args__": UNSAVED, "__items__": saved}, "collections.defaultdict", "object"
            )
        return saved

    def _match_ties(self, wanted: dict[Any, Any], content: dict[Any, Any]) -> None:
        """transformers stores a tied weight once with no word of it, so the ties of `like` count too."""
        tensors = {key: like for key, like in wanted.items() if _attributes.is_tensor(like)}
        if lacking := [key for key in tensors if key not in content]:
            stored = {
                _ties.identity(like): key for key, like in tensors.items() if type(content.get(key)) is Array
            }
            stored.pop(None, None)
            for key in lacking:
                other = stored.get(_ties.identity(like := tensors[key]))
                # A state dict has a view for each name. One plain tensor in two places may be there by chance.
                if other is not None and (tensors[other] is not like or _ties.is_learned(like)):
                    content[key] = content[other]
        for key in [
            key
            for key, own in content.items()
            if key not in wanted and type(own) is Array and own in self._aliases
        ]:
            del content[key]


def _is_array_like(leaf: Any) -> bool:
    return leaf is ... or isinstance(leaf, int | float | complex) or template_of(leaf) is not None


def _as_type_of(leaf: Any, array: Array) -> Any:
    if isinstance(leaf, np.generic) and array.shape == ():
        return array.marked(False, "scalar")
    if type(leaf) not in (bool, int, float, complex) or array.shape != ():
        return array
    number = np.asarray(LazyArray(array, None)).item()
    return array.marked(False, "complex") if type(number) is complex else number


def _plain(tree: Any) -> Any:
    if tree is None or tree is UNSAVED or type(tree) in (Array, bool, int, float):
        return tree
    _, parts = examine(tree, None)
    if parts is None or parts.build is None:
        raise Refusal(f"`like` has a {type(tree).__name__}, which cannot be taken apart")
    if type(parts.content) is list:
        return list(map(_plain, parts.content))
    return {key: _plain(child) for key, child in parts.content.items() if key not in parts.static}


def _hollow(like: Any) -> Any:
    """A copy, if it has nothing but empty dicts."""
    if isinstance(like, Mapping):
        made = {key: _hollow(child) for key, child in like.items()}
        return None if None in made.values() else made
    items = list(map(_hollow, like)) if type(like) is list else []
    return items if items and None not in items else None


def _add_empty_items(wanted: list[Any], items: list[Any]) -> None:
    for n, child in enumerate(wanted):
        if (n == len(items) or (n < len(items) and items[n] is None)) and (
            made := _hollow(child)
        ) is not None:
            items[n : n + 1] = [made]
