"""torch's optimizers, which make their state only at their first step."""

import re
import sys
from typing import Any

from . import _attributes, _frameworks
from ._engine import Array, Node
from ._errors import Refusal, step
from ._frameworks.base import Template
from ._partial_keys import PartialKeys
from ._plain import arrays_in


def is_state_dict(like: Any) -> bool:
    return type(like) is dict and type(like.get("state")) is dict and type(like.get("param_groups")) is list


def widened(like: dict[Any, Any], saved: Any, *, is_whole: bool) -> dict[Any, Any]:
    """`like`, with room for the state that it does not have yet, and the options that a scheduler adds."""
    if not is_whole and type(saved) is dict:
        saved = {"state": {}, "param_groups": []} | saved
    if not is_state_dict(saved):
        return like
    state = {} if is_whole else dict(like["state"])
    for name, entry in saved["state"].items():
        # jaxns has made strings of the parameters' numbers.
        key = int(name) if type(name) is str and re.fullmatch(r"0|[1-9][0-9]{0,17}", name) else name
        key = name if name in like["state"] or _is_named(like, name) else key
        state[key] = _with_keys_of(like["state"][key], entry) if key in like["state"] else _room_for(entry)
    groups = list(map(_with_keys_of, like["param_groups"], saved["param_groups"]))
    return like | {"state": state, "param_groups": groups + like["param_groups"][len(groups) :]}


def without_room(made: dict[Any, Any]) -> dict[Any, Any]:
    """Takes out the room of `widened` that a warm start has not filled."""

    def filled(node: Any) -> Any:
        if type(node) is not dict:
            return node
        return {
            key: filled(child)
            for key, child in node.items()
            if child is not ... and type(child) is not Template
        }

    state = {key: entry for key, entry in filled(made["state"]).items() if type(entry) is not dict or entry}
    return made | {"state": state, "param_groups": list(map(filled, made["param_groups"]))}


def drop_other_stages(like: dict[Any, Any], saved: Any, path: str, partial: PartialKeys) -> None:
    """Takes out of `saved` the state of a pipeline's other stages, for which `widened` would make room."""
    if not is_state_dict(saved):
        return
    groups = (group for group in like["param_groups"] if type(group) is dict)
    own = {step(name) for group in groups for name in group.get("params", ())}
    for name, entry in list(saved["state"].items()):
        entry_path = f"{path}/state{step(name)}"
        # Each stage numbers its own parameters from 0.
        is_of_another = type(name) is int and entry_path in partial.foreign
        if is_of_another or (entry_path in partial and step(name) not in own):
            del saved["state"][name]
        else:
            partial.drop_foreign(entry, entry_path)
    partial.drop_foreign(saved["param_groups"], f"{path}/param_groups")


class Orders:
    """The memory order for an optimizer's new state. A fused one computes wrong values unless it is its parameter's.

    Nothing links the two in a state dict, and not every file has the order. So state takes the order that `like` has
    for the tensors that were saved with the same shape and order as it was.
    """

    def __init__(self) -> None:
        self._pairs: list[tuple[Array, tuple[int, ...]]] = []
        self._state: list[tuple[Array, bool]] = []

    def note_tensor(self, saved: Array, template: Template) -> None:
        if template.order is not None and len(template.order) > 1:
            self._pairs.append((saved, template.order))

    def note_state(self, like: dict[Any, Any], saved: Any) -> None:
        self._state += [(array, is_fused(like)) for array in arrays_in(saved)]

    def apply(self, templates: dict[Array, Template]) -> None:
        wanted: dict[Any, set[tuple[int, ...]]] = {}
        for saved, order in self._pairs if self._state else ():
            wanted.setdefault(_layout(saved), set()).add(order)
        known = {saved for saved, _ in self._pairs}
        for array, is_strict in self._state:
            orders, template = wanted.get(_layout(array), set()), templates.get(array)
            if array in known or (template is None and array.hint != "torch"):
                continue
            if len(orders) == 1:
                template = template or Template(_frameworks.named("torch"), array.dtype, array.shape)
                templates[array] = template._replace(order=min(orders))
            elif orders and is_strict:
                raise Refusal(
                    "a fused optimizer needs this in its parameter's memory order, and the tensors of its shape have "
                    "several; make one step with the optimizer before you restore, so that its own state gives the order",
                    "mismatch",
                    array,
                )


def _layout(saved: Array) -> tuple[tuple[int, ...], str]:
    return saved.shape, str((saved.attributes or {}).get(_attributes.ORDER))


def is_fused(state_dict: dict[Any, Any]) -> bool:
    return any(type(group) is dict and group.get("fused") is True for group in state_dict["param_groups"])


def needs_its_order(value: Any) -> bool:
    """Whether it is the state dict of a fused optimizer whose state is not all in C order."""
    if not is_state_dict(value) or not is_fused(value):
        return False
    state = (each for own in value["state"].values() if type(own) is dict for each in own.values())
    return any(_attributes.is_tensor(each) and not each.is_contiguous() for each in state)


def _is_named(like: dict[Any, Any], name: Any) -> bool:
    """A distributed state dict has the parameters' names in place of their numbers."""
    groups = (group for group in like["param_groups"] if type(group) is dict)
    return type(name) is str and name.isdigit() and any(name in group.get("params", ()) for group in groups)


def _with_keys_of(like: Any, saved: Any) -> Any:
    return (
        like | {key: _room_for(saved[key]) for key in saved if key not in like}
        if type(like) is type(saved) is dict
        else like
    )


def _room_for(saved: Any) -> Any:
    """`...`, but with tensors for NumPy's arrays, which a .pkl has and `load_state_dict` cannot take."""
    if "torch" not in sys.modules or all(array.hint is not None for array in arrays_in(saved)):
        return None if saved is None else ...
    if type(saved) is Array:
        return Template(_frameworks.named("torch"), saved.dtype, saved.shape)
    if type(saved) is dict and not any(type(key) in (Array, Node) for key in saved):
        return {key: _room_for(child) for key, child in saved.items()}
    return list(map(_room_for, saved)) if type(saved) is list else ...
