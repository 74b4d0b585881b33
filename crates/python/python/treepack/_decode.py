"""From the engine's plain tree to Python objects."""

import enum
import importlib
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from . import _arrays, _attributes, _classes, _dtypes, _frameworks, _pickling, _pytrees, _registry, _standard
from ._classes import CannotRebuild
from ._engine import Array, Loader, Node, is_same, read_small
from ._errors import Refusal, StandInWarning, warn
from ._frameworks.base import Device, Template
from ._lazy import LazyArray
from ._memory import SMALL
from ._plain import (
    LEFT_OUT,
    PARENT,
    PICKLED_CLASS,
    UNREADABLE,
    VALUE_HINTS,
    arrays_in,
    children,
    has_left_out,
)
from ._stand_in import Label, stand_in
from ._ties import Copies

# How many sets of attributes the copies of one array are compared with. A file must not make that quadratic.
_MAX_VARIANTS = 8


class Decoder:
    """An array that has not been `read` stays in its file, unless a value is made of it."""

    def __init__(
        self,
        file: str | None,
        *,
        device: Any = None,
        framework: _frameworks.Name | None = None,
        allow_pickle: bool = False,
        allow_import: Sequence[str] = (),
        max_bytes: int | None = None,
    ) -> None:
        self._file, self._allows_pickle, self._max_bytes = file, allow_pickle, max_bytes
        self.device = None if device is None else Device.parse(device)
        self._framework = _frameworks.chosen(framework)
        self._parts_of_values: set[Array] = set()
        self._importable = [allow_import] if isinstance(allow_import, str) else list(allow_import)
        self._values: dict[Array, Any] = {}
        self.copies = Copies()
        # What has been made of tied nodes. One tensor may be a `Parameter` in one place and plain in another.
        self._objects: dict[Node, Any] = {}
        self._variants: dict[tuple[Array, int], list[tuple[dict[str, Any], Any]]] = {}
        self._found: dict[str, type | None] = {}
        self._warned: set[str] = set()
        self._is_in_key = self._has_left_out = False

    def note_parts_of_values(self, node: Any) -> None:
        """Finds the arrays that keep their framework: those of a key, a generator, a sparse tensor and the like."""
        if self._framework is None:
            return
        if type(node) is Node and _is_made_of_data(_standard.in_our_form(node)):
            self._parts_of_values.update(arrays_in(node))
            return
        for key, child in children(node):
            self._parts_of_values.update(arrays_in(key))
            self.note_parts_of_values(child)

    @property
    def has_framework(self) -> bool:
        return self._framework is not None

    def read(self, arrays: Iterable[Array], templates: Mapping[Array, Template] | None = None) -> None:
        skipped = self.copies.originals
        unread, wanted = [array for array in arrays if array not in self._values and array not in skipped], []
        Loader.check_bytes(unread, self._max_bytes)
        checks_memory = self._max_bytes is None
        if self._framework is not None:
            moved = (array for array in unread if array not in self._parts_of_values)
            templates = {**_arrays.moved_to(self._framework, moved), **(templates or {})}
        given = [array for array in unread if array in templates] if templates else []
        if len(given) < len(unread):
            plain = [array for array in unread if array not in templates] if templates else unread
            unread = given + read_small(plain, SMALL, _dtypes.from_engine, self._values, checks_memory)
        for array in unread:
            if array.hint == "pickle" and not self._allows_pickle:
                advice = "pass `allow_pickle=True` if you trust the file, or leave it out with `select=`"
                raise Refusal(f"this is a pickle, which can run any code; {advice}", node=array)
            if (unknown := _arrays.what_is_unknown(array)) is None or array in (templates or ()):
                wanted.append(array)
            else:
                self.warn(f"{unknown} is not known, so its arrays load as LazyArray", StandInWarning)
                self._values[array] = LazyArray(array.loaded(), self._file)
        self._values.update(_arrays.read(wanted, templates or {}, self.device, checks_memory))

    def read_values(self, arrays: Iterable[Array]) -> None:
        """Reads only those that stand for Python values."""
        hints = [hint for hint in VALUE_HINTS if hint != "pickle" or self._allows_pickle]
        self.read(array for array in arrays if array.hint in hints)

    def value(self, node: Any) -> Any:
        cls = type(node)
        if cls is Array:
            return self._array(node)
        if cls is dict:
            return self._dict(node)
        if cls is list:
            return list(map(self.value, node))
        if cls is not Node:
            return node
        if node.tie is None:
            return self._object(node)
        original = self.copies.originals.get(node, node)
        if original not in self._objects:
            self._objects[original] = self._object(original)
        return self._objects[original]

    def bare(self, array: Array) -> Any:
        """With no tie and no attributes."""
        if array not in self._values:
            return LazyArray(array, self._file, self._framework)
        return _pickling.loads(self._values[array], array) if array.hint == "pickle" else self._values[array]

    def _array(self, array: Array) -> Any:
        original = self.copies.originals.get(array, array)
        if (attributes := array.attributes) is None:
            return self.bare(original)
        alias = attributes.get(_attributes.ALIAS)
        variants = self._variants.setdefault((original, alias if type(alias) is int else 0), [])
        for others, made in variants[:_MAX_VARIANTS]:
            if is_same(others, attributes):
                return made
        variants.append((attributes, self.with_attributes(self.bare(original), attributes, array)))
        return variants[-1][1]

    def with_attributes(
        self,
        value: Any,
        saved: Mapping[str, Any],
        node: Any,
        given: Mapping[str, Any] | None = None,
        is_live: bool = False,
    ) -> Any:
        """`given` are those of `like`, which stand in for the ones that the file lacks."""
        if type(value) in (LazyArray, np.ndarray):
            return value
        attributes = dict(given or {})
        for name, attribute in saved.items():
            if not has_left_out(attribute):
                attributes[name] = self.value(attribute)
            elif name not in attributes:
                self.warn(f"the attribute {name} could not be saved; pass `like=` to give it", UserWarning)
        try:
            return _attributes.given(value, attributes, is_live)
        except RuntimeError as cause:
            raise Refusal(f"torch refuses the tensor's attributes: {cause}", "malformed", node) from cause

    def _object(self, node: Node) -> Any:
        if (unwrapped := _attributes.unwrapped(node)) is not None:
            tensor, attributes = unwrapped
            if type(value := self.value(tensor)) is not LazyArray:
                return self.with_attributes(value, attributes, node)
        ours = _standard.in_our_form(node)
        if ours.name in _registry.BY_NAME or _is_made_of_data(ours):
            self.read(arrays_in(ours))
        is_set = ours.hint in ("set", "frozenset")
        try:
            value = self.instance(ours, (self._hashed if is_set else self.value)(ours.content))
        except Refusal as refusal:
            refusal.node = node if refusal.node is None or refusal.node is ours else refusal.node
            raise
        return value if node.attributes is None else self.with_attributes(value, node.attributes, node)

    def _hashed(self, node: Any) -> Any:
        was_in_key, self._is_in_key = self._is_in_key, True
        try:
            return self.value(node)
        finally:
            self._is_in_key = was_in_key

    def key(self, node: Any) -> Any:
        self.read(arrays_in(node))
        try:
            hash(key := self._hashed(node))
        except TypeError as cause:
            raise Refusal(f"Python cannot have this as a key: {cause}", "mismatch", node) from None
        return key

    def _dict(self, node: dict[Any, Any]) -> dict[Any, Any]:
        made = {}
        for key, child in node.items():
            made[self.key(key) if type(key) in (Array, Node) else key] = self.value(child)
        if len(made) != len(node):
            raise Refusal("Python would merge two of the dict's keys", "mismatch", node)
        return made

    def instance(self, node: Node, content: Any) -> Any:
        """What the node stands for, given its content as Python objects."""
        label = Label(node.kind, node.name, node.hint, tuple(node.shape))
        try:
            return self._rebuild(label, content, node)
        except CannotRebuild as reason:
            if label.hint == LEFT_OUT:
                self._has_left_out = True
            elif label.hint == PARENT:
                self.warn(
                    f"a reference back to a {label.name} that holds it loads as a stand-in", StandInWarning
                )
            else:
                self.warn(f"{label.name or label.hint} loads as a stand-in: {reason}", StandInWarning)
            return stand_in(label, content)

    def _rebuild(self, label: Label, content: Any, node: Node) -> Any:
        if label.kind == UNREADABLE:
            raise Refusal(label.name or "", node=node)
        if label.kind == "record" and (registered := _registry.BY_NAME.get(label.name or "")) is not None:
            return built(registered.from_fields, content, node)
        if (standard := _standard.BY_LABEL.get(label)) is not None:
            return _build_standard(standard, content)
        if label.kind == "objects":
            return _objects(label, content)
        if label.name is None:
            raise CannotRebuild("this version does not know the hint")
        if label.kind == "callable":
            if (
                label.hint is None
                and content is None
                and _standard.is_inert(found := _classes.find(label.name))
            ):
                return found
            raise CannotRebuild("a function or a class is never looked up; pass `like=`")
        if (
            label.kind == "record"
            and isinstance(cls := content.get(PICKLED_CLASS), type)
            and self._allows_pickle
        ):
            return self._record(
                cls, label, {key: content[key] for key in content if key != PICKLED_CLASS}, node
            )
        if (cls := self._class(label.name)) is None:
            raise CannotRebuild(_classes.why_not_found(label.name))
        is_hashed = self._is_in_key and not self._allows_pickle and not issubclass(cls, enum.Enum)
        if is_hashed and _classes.compares_by_its_own_code(cls):
            raise CannotRebuild("hashing one would run its code; register the class")
        if label.kind == "tuple":
            return _classes.rebuild_by_position(cls, label.hint, content)
        return self._record(cls, label, content, node)

    def _record(self, cls: type, label: Label, fields: dict[Any, Any], node: Node) -> Any:
        if self._has_left_out and has_left_out(node.content):
            raise CannotRebuild("its static fields could not be saved; pass `like=` to give them")
        if label.hint == "pytree":
            if not self._allows_pickle and not _pytrees.is_plain_flax_container(cls, fields):
                raise CannotRebuild("making one would run its code; pass `like=`, or register the class")
            return built(lambda values: _pytrees.rebuild(cls, values), fields, node)
        if label.hint not in (None, "object"):
            raise CannotRebuild(f"this version does not know the hint {label.hint}")
        made, defaulted = _classes.rebuild(cls, fields)
        if defaulted:
            self.warn(
                f"{label.name} was saved without {', '.join(defaulted)}, so the defaults are used",
                UserWarning,
            )
        return made

    def _class(self, name: str) -> type | None:
        if name not in self._found:
            # Only the listed modules themselves: a file must not choose among their submodules.
            for module in self._importable:
                if name.startswith(f"{module}."):
                    importlib.import_module(module)
            self._found[name] = _classes.find_class(name)
        return self._found[name]

    def warn(self, message: str, category: type[Warning]) -> None:
        if message not in self._warned:
            self._warned.add(message)
            warn(message if self._file is None else f"{self._file}: {message}", category)


def _is_made_of_data(node: Node) -> bool:
    """Whether it cannot hold a `LazyArray`."""
    name = node.name or ""
    return name.startswith("numpy.") or (
        name.startswith("torch.") and Label(node.kind, name, node.hint) in _standard.BY_LABEL
    )


def built(build: Any, content: Any, node: Any) -> Any:
    """Runs the program's own code, whose failure gets the node's place."""
    try:
        return build(content)
    except CannotRebuild:
        raise
    except Exception as cause:
        raise Refusal(f"cannot rebuild the object: {cause!r}", "mismatch", node) from cause


def _build_standard(standard: _standard.Standard, content: Any) -> Any:
    try:
        made = standard.build(content)
    except (CannotRebuild, Refusal):
        raise
    except Exception as cause:
        raise CannotRebuild(f"its content does not suit it ({cause})") from cause
    if isinstance(made, set | frozenset) and len(made) != len(content):
        raise CannotRebuild("Python would merge two of its items")
    return made


def _objects(label: Label, items: list[Any]) -> Any:
    if label.hint not in (None, "strings"):
        raise CannotRebuild("this version does not know the hint")
    if label.hint == "strings" and not all(type(item) is str for item in items):
        raise CannotRebuild("not all of its items are strings")
    try:
        flat = np.fromiter(items, object, len(items))
        return (flat if label.hint is None else flat.astype("T")).reshape(label.shape)
    except (TypeError, ValueError) as cause:
        raise CannotRebuild(f"this NumPy cannot make it ({cause})") from None
