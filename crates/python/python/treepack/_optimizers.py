"""torch's optimizers, which make their state only at their first step."""

import re
from typing import Any


def is_state_dict(like: Any) -> bool:
    return type(like) is dict and type(like.get("state")) is dict and type(like.get("param_groups")) is list


def widened(like: dict[Any, Any], saved: Any, *, is_whole: bool) -> dict[Any, Any]:
    """`like`, with `...` for the state that it does not have yet, and the options that a scheduler adds."""
    if not is_state_dict(saved):
        return like
    state = {} if is_whole else dict(like["state"])
    for name, entry in saved["state"].items():
        # jaxns has made strings of the parameters' numbers.
        key = int(name) if type(name) is str and re.fullmatch(r"0|[1-9][0-9]{0,17}", name) else name
        key = name if name in like["state"] or _is_named(like, name) else key
        state[key] = _with_keys_of(like["state"][key], entry) if key in like["state"] else ...
    groups = list(map(_with_keys_of, like["param_groups"], saved["param_groups"]))
    return like | {"state": state, "param_groups": groups + like["param_groups"][len(groups) :]}


def _is_named(like: dict[Any, Any], name: Any) -> bool:
    """A distributed state dict has the parameters' names in place of their numbers."""
    groups = (group for group in like["param_groups"] if type(group) is dict)
    return type(name) is str and name.isdigit() and any(name in group.get("params", ()) for group in groups)


def _with_keys_of(like: Any, saved: Any) -> Any:
    return (
        like | {key: ... for key in saved if key not in like} if type(like) is type(saved) is dict else like
    )
