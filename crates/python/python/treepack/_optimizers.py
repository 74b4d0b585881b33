"""torch's optimizers, which make their state only at their first step."""

import re
import sys
from typing import Any

from . import _frameworks
from ._engine import Array, Node
from ._frameworks.base import Template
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


def follow_parameters(
    state: list[Array], orders: dict[tuple[int, ...], set[tuple[int, ...]]], templates: dict[Array, Template]
) -> None:
    """Gives new state the memory order of the tensors of its shape in `like`, if they agree on one.

    A fused optimizer computes wrong values otherwise, and not every file has the order.
    """
    for array in state:
        template = templates.get(array)
        if template is None and array.hint == "torch" and array.shape in orders:
            template = Template(_frameworks.named("torch"), array.dtype, array.shape)
        if template is not None and template.order is None and len(orders.get(array.shape, ())) == 1:
            templates[array] = template._replace(order=min(orders[array.shape]))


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
