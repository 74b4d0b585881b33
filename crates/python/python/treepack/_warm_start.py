"""Starting from a saved tree that need not be just like the new one."""

import collections
import dataclasses
from collections.abc import Iterable, Mapping
from typing import Any, TypeVar, Unpack, cast

from . import _classes, _observers, _optimizers, _ties
from ._decode import Decoder, built
from ._engine import Array, DType, Node, PartialRestore
from ._errors import Refusal, printable, step
from ._files import Path, Readable, patterns
from ._fitting import ABSENT, content_for, examine, is_data
from ._leeway import Leeway
from ._like import UNSAVED, Maker, Matcher
from ._load import Loading, LoadOptions, SourceOptions, from_path
from ._partial_keys import PartialKeys
from ._parts import Parts
from ._plain import PICKLED_CLASS, SCALARS, children, describe
from ._progress import Progress
from ._pytrees import STATIC
from ._shard import Shard

T = TypeVar("T")


class WarmStartOptions(SourceOptions, total=False):
    device: Any
    progress: Progress


@dataclasses.dataclass(frozen=True)
class Report:
    """What `warm_start` did with each leaf, by its path in `like`. Print it for the counts and the reasons.

    The leaves that are `unselected`, `missing` or `mismatched` have the values of `like`. Those that are `unexpected`
    were saved, and are left out. Those that are `cast` are among the `restored`.
    """

    __module__ = "treepack"

    restored: list[str]
    cast: list[str]
    unselected: list[str]
    missing: list[str]
    unexpected: list[str]
    mismatched: list[str]
    _text: str

    def __repr__(self) -> str:
        return self._text


def warm_start(
    path: Path | Readable,
    like: T,
    *,
    rename: Mapping[str, str] | None = None,
    select: str | Iterable[str] | None = None,
    exclude: str | Iterable[str] | None = None,
    allow_missing: bool = False,
    allow_unexpected: bool = False,
    allow_mismatched: bool = False,
    cast_floats: bool = False,
    **options: Unpack[WarmStartOptions],
) -> tuple[T, Report]:
    """Loads what fits of a file or a step into a tree like `like`, whose other leaves keep their values.

    Leaves are matched by their paths alone. Whatever differs and is not allowed to is listed in one error, before any
    array is read. A rename or a pattern that fits nothing is an error too.

    Args:
        rename: New prefixes for saved paths, as in `{"/module.": "/"}`. A prefix ends at a `/` or a `.`.
        select: Looks only at these paths or patterns, as `like` names them.
        exclude: Does not look at these.
        allow_missing: Whether `like` may have leaves that were not saved.
        allow_unexpected: Whether leaves may have been saved that `like` has no place for.
        allow_mismatched: Whether a leaf may differ in its kind, dtype or shape, as a new head does.
        cast_floats: Whether to round floats to the dtype in `like`. A value out of its range is an error.
        options: Those of `load`. The renames and the patterns are relative to `root`.
    """
    if like is None:
        raise TypeError("there is no tree to start from the file; to load a new one, call `load`")
    rules = PartialRestore(
        {
            "rename": list((rename or {}).items()),
            "select": patterns(select),
            "exclude": patterns(exclude) or [],
            "allow_missing": allow_missing,
            "allow_unexpected": allow_unexpected,
            "allow_mismatched": allow_mismatched,
            "cast_floats": cast_floats,
        }
    )
    return cast(
        tuple[T, Report], from_path(path, _WarmLoading({**options, "like": like, "select": None}, rules))
    )


class _WarmLoading(Loading):
    def __init__(self, options: LoadOptions, rules: PartialRestore) -> None:
        super().__init__(options, is_lazy=False, is_lenient=True)
        self._rules = rules

    def _match(self, like: Any, saved: Any, decoder: Decoder, file: str | None) -> Any:
        matcher = _WarmMatcher(decoder, self._rules, PartialKeys(self.loader.take_partial_keys()))
        leeway = Leeway(self.loader, saved)
        # Renames give a list of leaves their names.
        saved = saved if self._rules.splits("") else leeway.named(like, saved, None, decoder)
        saved = _renamed(saved, self._rules, file)
        leeway.complete(like, saved)
        make = matcher.match_all(like, saved)
        (restored, converted, unselected, missing, unexpected, mismatched), text = self._rules.report(
            matcher.leaves, file
        )
        matcher.read()
        return make(), Report(restored, converted, unselected, missing, unexpected, mismatched, text)


def _branches(saved: Any) -> dict[Any, Any] | None:
    """The children of a container of any kind, each by its part of a path if that tells it from the others."""
    is_container = type(saved) in (dict, list) or (
        type(saved) is Node and saved.kind in ("record", "tuple") and saved.hint not in ("set", "frozenset")
    )
    return {_name(key): child for key, child in children(saved)} if is_container else None


def _name(key: Any) -> Any:
    return step(key) if type(key) in SCALARS else key


def _key(name: Any) -> Any:
    return name[1:].replace("~2", "*").replace("~1", "/").replace("~0", "~") if type(name) is str else name


def _renamed(saved: Any, rules: PartialRestore, file: str | None) -> Any:
    """Only the containers that a rename takes apart become plain dicts."""
    subtrees: list[tuple[str, Any]] = []

    def split(node: Any, path: str) -> None:
        if not rules.splits(path) or not (branches := _branches(node)):
            return subtrees.append((path, node))
        for name, child in branches.items():
            if type(name) is not str:
                raise Refusal(
                    "a rename cannot reach into a dict whose keys are not names or numbers", node=node
                )
            split(child, path + name)

    split(saved, "")
    top: dict[str, Any] = {}
    made = set[int]()
    paths = rules.renamed([path for path, _ in subtrees], file)

    def place(parent: dict[Any, Any], key: Any, node: Any, path: str) -> None:
        if key not in parent:
            parent[key] = node
        elif (branches := _branches(node)) is None:
            raise Refusal(f'the renames give two saved leaves the path "{printable(path)}"', "invalid")
        else:
            for name, child in branches.items():
                place(opened(parent, key, path), _key(name), child, path + step(_key(name)))

    def opened(parent: dict[Any, Any], key: Any, path: str) -> Any:
        if id(parent.setdefault(key, {})) not in made:
            if (branches := _branches(parent[key])) is None:
                raise Refusal(
                    f'the renames put other leaves at or below the leaf "{printable(path)}"', "invalid"
                )
            parent[key] = {_key(name): child for name, child in branches.items()}
            made.add(id(parent[key]))
        return parent[key]

    for path, (_, node) in zip(paths, subtrees, strict=True):
        parent, key, above = top, "", ""
        for segment in path.split("/")[1:]:
            parent, key, above = opened(parent, key, above), _key(f"/{segment}"), f"{above}/{segment}"
        place(parent, key, node, path)
    return top[""]


class _Misfit(Exception):
    pass


class _WarmMatcher(Matcher):
    """Notes what becomes of each leaf, for the rules to judge."""

    def __init__(self, decoder: Decoder, rules: PartialRestore, partial: PartialKeys) -> None:
        # With a selection, what is absent is no mismatch. This one selects all.
        super().__init__(decoder, [""], None, partial)
        self._rules, self._is_in_leaf = rules, False
        self.leaves: list[tuple[str, str, str]] = []

    def match(self, like: Any, saved: Any, path: str) -> Maker:
        if self._is_in_leaf or saved is UNSAVED:
            return super().match(like, saved, path)
        template, parts = examine(like, saved)
        if parts is not None and parts.build is not None and type(like) is not Shard:
            return self._branch(like, saved, path)
        if saved is not ABSENT and self._rules.includes(path):
            converted = (
                self._rules.cast(saved, DType(template.dtype)) if template and type(saved) is Array else None
            )
            self._is_in_leaf = True
            try:
                make = super().match(like, converted or saved, path)
            except _Misfit as misfit:
                self.leaves.append((path, "mismatched", str(misfit)))
            else:
                self.leaves.append((path, "cast" if converted else "restored", ""))
                return make
            finally:
                self._is_in_leaf = False
        else:
            self.leaves.append((path, "missing", ""))
        # A parameter stays tied to the places that have been restored.
        return lambda: self._learned[id(like)].value if id(like) in self._learned else like

    def _branch(self, like: Any, saved: Any, path: str) -> Maker:
        try:
            make = super().match(like, saved, path)
        except _Misfit as misfit:
            self.leaves.append((path, "mismatched", str(misfit)))
            return lambda: self._learned[id(like)].value if _ties.is_learned(like) else like
        return (lambda: _optimizers.without_room(make())) if _optimizers.is_state_dict(like) else make

    def _misfit(self, path: str, expected: str, found: str) -> Maker:
        raise _Misfit(f"expected {expected}, found {found}")

    def _container(self, like: Any, parts: Parts, saved: Any, path: str) -> Maker:
        if self._is_in_leaf:
            return super()._container(like, parts, saved, path)
        # Orbax stores an object with no children as `None`.
        if (branches := _branches(saved)) is None and saved is not ABSENT and content_for(saved, parts) != {}:
            self._leave_out(saved, path)
        left = {
            self._decoder.key(name) if type(name) in (Array, Node) else name: child
            for name, child in (branches or {}).items()
        }
        wanted = parts.content if type(parts.content) is dict else dict(enumerate(parts.content))
        # A pickle has a named tuple without its names.
        if (
            isinstance(like, tuple)
            and type(getattr(saved, "content", None)) is list
            and len(left) == len(wanted)
        ):
            left = dict(zip(map(_name, wanted), left.values(), strict=True))
        if type(like) in (dict, collections.OrderedDict):
            found = {key: left.get(_name(key)) for key in wanted if self._rules.includes(path + step(key))}
            wanted = _observers.resized(wanted, found)
        makers = {}
        for key, child in wanted.items():
            own = left.pop(_name(key), ABSENT)
            takes = is_data(type(like), parts, key, own) and not (
                own is ABSENT and _classes.is_cache(type(like), key)
            )
            makers[key] = (
                self.match(child, own, path + step(key)) if takes else self._given(parts, key, ABSENT, path)
            )
        for name, child in left.items():
            if _key(name) not in (STATIC, PICKLED_CLASS) and not _classes.is_cache(type(like), _key(name)):
                self._leave_out(child, path + step(_key(name)))
        if type(parts.content) is list:
            return lambda: built(parts.build, [make() for make in makers.values()], saved)
        return lambda: built(parts.build, {key: make() for key, make in makers.items()}, saved)

    def _leave_out(self, saved: Any, path: str) -> None:
        if (branches := _branches(saved)) is None:
            self.leaves.append((path, "unexpected", describe(saved)))
        for name, child in (branches or {}).items():
            self._leave_out(child, path + step(_key(name)))
