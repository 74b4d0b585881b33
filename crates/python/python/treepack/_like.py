"""Restoring a saved tree in the structure of another."""

import collections
import dataclasses
import functools
import json
import math
import sys
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np

from . import (
    _attributes,
    _classes,
    _dtypes,
    _frameworks,
    _functions,
    _in_place,
    _observers,
    _optimizers,
    _registry,
    _standard,
    _static,
    _ties,
)
from ._decode import Decoder, built
from ._engine import Array, Node, arrays_of_twin, is_selected
from ._errors import Error, Refusal, listed, printable, step
from ._fitting import (
    ABSENT,
    VALUES,
    content_for,
    describe_like,
    examine,
    is_data,
    is_same_class,
    is_value,
    python_type,
    template_of,
)
from ._frameworks import NUMPY
from ._frameworks.base import Template, box_at
from ._in_place import InPlace
from ._lazy import LazyArray
from ._partial_keys import PartialKeys
from ._parts import Parts
from ._plain import PICKLED_CLASS, arrays_in, describe
from ._pytrees import STATIC
from ._shard import Shard
from ._stand_in import StandIn
from ._standard import tensors

# Makes a part of the result, once the arrays have been read.
Maker = Callable[[], Any]

# In the place of a leaf that the format leaves to `like`, such as a function.
UNSAVED = object()
_MOST_SHOWN = 200


def restore(
    like: Any,
    saved: Any,
    decoder: Decoder,
    select: Sequence[str] | None,
    file: str | None,
    in_place: InPlace | None,
    partial: PartialKeys,
) -> Any:
    """Reads no array unless everything fits. With `in_place`, it fills the arrays of `like`."""
    matcher = Matcher(decoder, select, in_place, partial)
    matcher.takes_twins = select is None and in_place is None and not partial and not decoder.has_framework
    if in_place is not None:
        in_place.start()
    make = matcher.match_all(like, saved)
    if select is not None:
        wanted = is_selected(select, [path for path, _ in matcher.absent])
        matcher.mismatches += [
            mismatch for mismatch, is_wanted in zip(matcher.absent, wanted, strict=True) if is_wanted
        ]
    if mismatches := matcher.mismatches:
        lines = [printable(f"{path or '/'}: {text}") for path, text in mismatches[:_MOST_SHOWN]]
        lines += [f"and {len(mismatches) - _MOST_SHOWN} more, in `mismatches`"] * (
            len(mismatches) > _MOST_SHOWN
        )
        heading = f"the saved tree differs from {'the live one' if in_place else '`like`'} in {len(mismatches)} place{'s' * (len(mismatches) > 1)}:"
        message = "\n  ".join([heading if file is None else f"{file}: {heading}", *lines])
        if matcher.has_unexpected:
            message += "\nTo load only what fits, use `warm_start`."
        raise Error(message, kind="mismatch", file=file, mismatches=mismatches)
    matcher.read()
    if in_place is None:
        return make()
    in_place.fill()
    tree = make()
    in_place.check_is_whole()
    return tree


@dataclasses.dataclass
class _Shared:
    """What `like` has in several places, and the first of them that was found in the file."""

    like: Any
    saved: Any
    path: str
    make: Maker

    @functools.cached_property
    def value(self) -> Any:
        return self.make()


class Matcher:
    def __init__(
        self, decoder: Decoder, select: Sequence[str] | None, in_place: InPlace | None, partial: PartialKeys
    ) -> None:
        self._decoder, self._select, self._in_place, self._partial = decoder, select, in_place, partial
        self.arrays: list[Array] = []
        self.templates: dict[Array, Template] = {}
        self.orders = _optimizers.Orders()
        self.mismatches: list[tuple[str, str]] = []
        # The leaves that were not found, which is right for those that a selection has left out.
        self.absent: list[tuple[str, str]] = []
        self.other_statics: list[str] = []
        self.other_autograd: list[str] = []
        self.left_to_others: list[str] = []
        self.has_unexpected = False
        # Whether a subtree of NumPy arrays that is just like the saved one may skip the matching of each leaf.
        self.takes_twins = False
        self._not_twins: set[int] = set()
        self._learned: dict[int, _Shared] = {}
        self._tied: dict[Hashable, _Shared] = {}

    def match_all(self, like: Any, saved: Any) -> Maker:
        try:
            return self.match(like, saved, "")
        except RecursionError:
            raise Refusal("`like` is too deep, or contains itself", "limit") from None

    def read(self) -> None:
        """For when everything fits."""
        for path in self.other_statics:
            self._decoder.warn(
                f"{path} was saved with another value; it is static, so that of `like` is used", UserWarning
            )
        if paths := self.other_autograd:
            self._decoder.warn(
                f"{listed(paths)} had another `requires_grad` when saved; that of `like` is used", UserWarning
            )
        if paths := self.left_to_others:
            self._decoder.warn(f"this rank saved {listed(paths)}, for which `like` has no place", UserWarning)
        self.orders.apply(self.templates)
        self._decoder.read(self.arrays, self.templates)

    def match(self, like: Any, saved: Any, path: str) -> Maker:
        if saved is UNSAVED:
            return lambda: like
        if (
            self.takes_twins
            and type(saved) in (dict, list)
            and id(saved) not in self._not_twins
            and (arrays := arrays_of_twin(like, saved, _dtypes.from_engine, self._not_twins)) is not None
        ):
            self.arrays += arrays
            return lambda: self._decoder.value(saved)
        if like is ... or not _ties.is_learned(like):
            return self._with_attributes(like, saved, path)
        shared = self._learned.get(id(like))
        if shared is None:
            shared = self._learned[id(like)] = _Shared(
                like, saved, path, self._with_attributes(like, saved, path)
            )
        elif shared.saved is ABSENT and saved is not ABSENT:
            shared.saved, shared.path, shared.make = saved, path, self._with_attributes(like, saved, path)
        elif saved is ABSENT or (self._select is not None and _ties.is_module(like)):
            # A selection may have other variables of a module in each place.
            self._with_attributes(like, saved, path)
        elif not _ties.are_equal(shared.saved, saved):
            self._misfit(path, f"the same as at {shared.path}, since they are tied", "other values")
        return lambda: shared.value

    def _with_attributes(self, like: Any, saved: Any, path: str) -> Maker:
        """`like` says what a tensor is to autograd, and the file has the last word on other attributes."""
        attributes = None
        if _attributes.is_tensor(like) and sys.modules["torch"].nn.parameter.is_lazy(like):
            return self._misfit(
                path, "a parameter that gets its shape from the first batch; run one", describe(saved)
            )
        if type(saved) is Node and like is not ...:
            saved, attributes = _attributes.unwrapped(saved) or (_standard.in_our_form(saved), None)
        is_live = self._in_place is not None and saved is not ABSENT and _in_place.is_live(like)
        make = (self._live if is_live else self._with_ties)(like, saved, path)
        is_tensor = _attributes.is_tensor(like)
        is_mapping = type(like) is collections.OrderedDict or (type(like) is dict and type(saved) is Node)
        if not (is_tensor and saved is not ABSENT) and not is_mapping:
            return make
        found, given = dict(attributes or getattr(saved, "attributes", None) or {}), _attributes.of(like)
        if is_tensor:
            cls, requires_grad = (
                found.pop(_attributes.CLASS, None),
                found.pop(_attributes.REQUIRES_GRAD, False),
            )
            if (cls or requires_grad) and requires_grad != like.requires_grad:
                self.other_autograd.append(path or "/")
        self.arrays.extend(arrays_in(found))
        if is_live:
            return lambda: self._decoder.with_attributes(make(), found, saved, given, is_live=True)
        return (
            (lambda: self._decoder.with_attributes(make(), found, saved, given)) if found or given else make
        )

    def _live(self, like: Any, saved: Any, path: str) -> Maker:
        """An array that is filled where it is."""
        assert self._in_place is not None
        in_place, template = self._in_place, template_of(like)
        try:
            storage = template and template.framework.storage(like)
        except Refusal as refusal:
            self.mismatches.append((path, f"the tensor cannot be filled: {refusal}"))
            return lambda: None
        if template is None or storage is None:
            make = self._match(like, saved, path)
            return make if type(like) in _registry.BY_CLASS else lambda: in_place.settle(path, like, make())
        if (
            template.shape == ()
            and isinstance(saved, int | float)
            and python_type(template.dtype) is type(saved)
        ):
            saved = _in_place.as_array(saved, template.dtype) or saved
        if self._fits(like, template, saved, path) and (
            first := in_place.add(path, template.framework, storage, saved)
        ):
            self._misfit(path, f"the same as at {first}, since they are one array", "other values")
        return lambda: like

    def _with_ties(self, like: Any, saved: Any, path: str) -> Maker:
        """Plain arrays are tied only if both sides tie them."""
        if (
            type(saved) not in (Array, Node)
            or saved.tie is None
            # `match` ties a module, whose copies a selection may have made differ.
            or _ties.is_module(like)
            or (identity := _ties.identity(like)) is None
        ):
            return self._match(like, saved, path)
        if (first := self._tied.get((identity, saved.tie))) is None:
            first = self._tied[identity, saved.tie] = _Shared(
                like, saved, path, self._match(like, saved, path)
            )
        elif not _ties.are_equal(first.saved, saved):
            self._decoder.copies.edited = self._decoder.copies.edited or (first.saved, saved)
            return self._match(like, saved, path)
        return lambda: first.value

    def _match(self, like: Any, saved: Any, path: str) -> Maker:
        if type(like) is dict and _optimizers.is_state_dict(like):
            _optimizers.drop_other_stages(like, saved, path, self._partial)
            like = _optimizers.widened(like, saved, is_whole=self._select is None)
            self.orders.note_state(like, saved)
        if saved is ABSENT and self._select is None:
            return self._misfit(path, describe_like(like), "nothing")
        if type(saved) is Array and saved.hint == "pickle":
            return self._as_saved(saved)
        if type(like) is Shard and saved is not ABSENT:
            return self._shard(like, saved, path)
        template, parts = examine(like, saved)
        if parts is not None and parts.build is not None:
            return self._container(like, parts, saved, path)
        if saved is ABSENT:
            self.absent.append((path, f"expected {describe_like(like)}, found nothing"))
            return lambda: like
        if template is not None:
            return self._array(like, template, saved, path)
        self._partial.drop_foreign(saved, path)
        if like is ...:
            self.arrays.extend(self._decoder.copies.arrays_to_read(saved))
            return lambda: self._decoder.value(saved)
        if type(like) in VALUES and is_value(saved, like):
            return self._as_saved(saved)
        return self._leaf(like, parts, saved, path)

    def _misfit(self, path: str, expected: str, found: str) -> Maker:
        self.mismatches.append((path, f"expected {expected}, found {found}"))
        return lambda: None

    def _as_saved(self, saved: Any) -> Maker:
        self.arrays.extend(arrays_in(saved))
        return lambda: self._decoder.value(saved)

    def _array(self, like: Any, template: Template, saved: Any, path: str) -> Maker:
        # `jit` and `eval_shape` make an array of a Python number, such as a step.
        if template.shape == () and python_type(template.dtype) is type(saved):
            return lambda: saved
        if not self._fits(like, template, saved, path):
            return lambda: None
        if (
            self._decoder.device is None
            and (spread := template.framework.spread(template, saved)) is not None
        ):
            parts = [self._read(saved.slice(box), part) for box, part in spread.parts]
            return lambda: spread.assemble([make() for make in parts])
        return self._as_saved(saved) if type(like) is LazyArray else self._read(saved, template)

    def _fits(self, like: Any, template: Template, saved: Any, path: str) -> bool:
        """Notes the mismatch if it does not."""
        advice = ""
        if type(saved) is Array and saved.hint not in ("bytes", "complex", "pickle"):
            key = saved.hint if (saved.hint or "").startswith("prng:") else None
            if (saved.dtype, saved.shape, key) == (template.dtype, template.shape, template.key):
                self.orders.note_tensor(saved, template)
                return True
            if 0 in template.shape and saved.dtype == template.dtype:
                advice = " (put `...` in its place to take any shape)"
        self._misfit(path, describe_like(like), describe(saved) + advice)
        return False

    def _read(self, saved: Array, template: Template) -> Maker:
        self.templates[saved] = template
        self.arrays.append(saved)
        return lambda: self._decoder.bare(saved)

    def _shard(self, like: Shard, saved: Any, path: str) -> Maker:
        if type(saved) is not Array or tuple(like.shape) != saved.shape:
            return self._misfit(path, f"the shape {list(like.shape)} of a whole array", describe(saved))
        pieces = []
        for offset, piece in zip(like.offsets, like.pieces, strict=True):
            template = template_of(piece)
            box = box_at(offset, template.shape) if template and len(template.shape) == len(offset) else None
            if box is None or any(stop > length for (_, stop), length in zip(box, saved.shape, strict=True)):
                return self._misfit(
                    path, f"room for {describe_like(piece)} at {list(offset)}", describe(saved)
                )
            pieces.append(self.match(piece, saved.slice(box), path))
        return lambda: Shard(like.shape, like.offsets, [make() for make in pieces])

    def _leaf(self, like: Any, parts: Parts | None, saved: Any, path: str) -> Maker:
        """What `like` gives only the type of."""
        if type(saved) is not Node:
            return self._misfit(path, describe_like(like), describe(saved))
        if parts is None:
            if saved.kind == "callable" and is_same_class(saved.name, _functions.name_of(like) or ""):
                if _static.differs(_functions.arguments_of(like), saved.content):
                    self.other_statics.append(path)
                return lambda: like
            return self._misfit(
                path, describe_like(like), f"{describe(saved)} (put `...` in its place to take that)"
            )
        if self._select is not None and not is_selected(self._select, [path])[0]:
            return self._misfit(path, f"all of the {describe_like(like)}", "a part, which `select` has made")
        label = parts.label
        if label.kind == "callable" == saved.kind:
            return self._as_saved(saved)
        if not _standard.is_form_of(saved, label) and (
            saved.kind != label.kind or not is_same_class(saved.name, label.name)
        ):
            return self._misfit(path, describe_like(like), describe(saved))
        if label.name in (tensors.TENSOR, tensors.GENERATOR) and not isinstance(like, StandIn):
            return self._of_tensors(like, saved, path)
        if label.name is None and (saved.hint, tuple(saved.shape)) != (label.hint, label.shape):
            return self._misfit(path, describe_like(like), describe(saved))
        if isinstance(like, np.ndarray) and not like.dtype.hasobject:
            data, wanted = next(arrays_in(saved), None), NUMPY.template(like)
            if data is None or (data.dtype, data.shape) != (wanted.dtype, wanted.shape):
                return self._misfit(path, describe_like(np.asarray(like)), describe(data))
        if not hasattr(type(like), "_member_map_"):
            return self._as_saved(saved)
        try:
            member = _classes.rebuild_by_position(type(like), saved.hint, saved.content)
        except _classes.CannotRebuild as reason:
            return self._misfit(path, describe_like(like), f"another: {reason}")
        return lambda: member

    def _of_tensors(self, like: Any, saved: Node, path: str) -> Maker:
        """A generator, or a sparse or a quantized tensor, on the device of `like`."""
        if not _attributes.is_tensor(like):
            return self._as_saved(
                Node("record", saved.content | {"device": str(like.device)}, saved.name, saved.hint)
            )
        if tensors.describe(like) != tensors.describe(saved):
            return self._misfit(path, tensors.describe(like), tensors.describe(saved))
        for part in arrays_in(saved):
            self.templates[part] = Template(
                _frameworks.named("torch"), part.dtype, part.shape, None if like.is_meta else like.device
            )
        return self._as_saved(saved)

    def _container(self, like: Any, parts: Parts, saved: Any, path: str) -> Maker:
        is_left_out = saved is ABSENT
        content = type(parts.content)() if is_left_out else content_for(saved, parts)
        if content is None:
            return self._misfit(path, describe_like(like), describe(saved))
        if type(content) is list:
            count = len(parts.content)
            if len(content) != count and not is_left_out:
                self._misfit(path, f"{count} items", str(len(content)))
            found = [ABSENT] * count if is_left_out else self._without_holes(content, path)
            items = [
                self.match(*pair, f"{path}/{n}")
                for n, pair in enumerate(zip(parts.content, found, strict=False))
            ]
            return lambda: built(parts.build, [make() for make in items], saved)
        if parts.label.hint == "pytree" and getattr(saved, "hint", None) == "pytree" and self._select is None:
            parts, content = parts._replace(content=_with_static(parts.content)), _with_static(content)
        if type(like) in (dict, collections.OrderedDict):
            parts = parts._replace(content=_observers.resized(parts.content, content))
            resized = [
                key
                for key, each in parts.content.items()
                if type(each) is Template and _attributes.is_tensor(like.get(key))
            ]
            if resized and self._in_place is not None:
                advice = "so it is only in the result; give that to `load_state_dict`"
                self._decoder.warn(
                    f"{path}{step(resized[0])} has no room for its saved length, {advice}", UserWarning
                )
        fields = self._fields(type(like), parts, content, path)
        return lambda: built(parts.build, {key: make() for key, make in fields.items()}, saved)

    def _without_holes(self, items: list[Any], path: str) -> list[Any]:
        """A selection leaves `None` for the items that it has not kept."""
        if self._select is None or None not in items:
            return items
        kept = is_selected(self._select, [f"{path}/{n}" for n in range(len(items))])
        return [
            ABSENT if item is None and not is_kept else item
            for item, is_kept in zip(items, kept, strict=True)
        ]

    def _fields(self, cls: type, parts: Parts, content: dict[Any, Any], path: str) -> dict[Any, Maker]:
        left = {
            findable(self._decoder.key(key) if type(key) in (Array, Node) else key): child
            for key, child in content.items()
            if key != PICKLED_CLASS or cls is dict
        }
        positions = {key: n for n, key in enumerate(left)}
        makers, order = {}, {}
        for key, like in parts.content.items():
            name = findable(key)
            # jaxns has made strings of such keys.
            if name not in left and type(key) in (type(None), bool, int, float):
                name = name if json.dumps(key) in parts.content else json.dumps(key)
            saved, order[key] = left.pop(name, ABSENT), positions.get(name, len(positions))
            if saved is ABSENT and _classes.is_cache(cls, key):
                continue
            makers[key] = (
                self.match(like, saved, path + step(key))
                if is_data(cls, parts, key, saved)
                else self._given(parts, key, saved, path)
            )
        for key, saved in left.items():
            if _classes.is_cache(cls, key):
                makers[key] = self._as_saved(saved)
            elif key not in parts.static:
                self._unexpected(path + step(key), saved, is_in_empty=not parts.content)
        return {key: makers[key] for key in sorted(makers, key=order.__getitem__)} if cls is dict else makers

    def _unexpected(self, path: str, saved: Any, is_in_empty: bool) -> None:
        """An empty dict is no new split of a pipeline. It is one that the run fills, and it must not lose its keys."""
        if path not in self._partial or (is_in_empty and path in self._partial.own):
            self.has_unexpected = True
            self._misfit(path, "nothing", describe(saved))
        elif path in self._partial.own:
            self.left_to_others.append(path)

    def _given(self, parts: Parts, key: Any, saved: Any, path: str) -> Maker:
        """A static field."""
        like = parts.content[key]
        if saved is not ABSENT and _static.differs(like, saved):
            # Only the static data says what children with no names are.
            if key == STATIC and any(type(child) is int for child in parts.content):
                return self._misfit(path + step(key), repr(like)[:_MOST_SHOWN], "other static data")
            self.other_statics.append(path + step(key))
        return lambda: like


def _with_static(fields: dict[Any, Any]) -> dict[Any, Any]:
    """A node whose static data is just its keys is saved without it. Names need no comparing."""
    is_by_position = list(fields) == list(range(len(fields)))
    return fields | {STATIC: list(fields)} if is_by_position else fields


def findable(key: Any) -> Any:
    """A NaN is found only by its identity."""
    return math.nan if type(key) is float and math.isnan(key) else key
