"""What an object has beside its content: a tensor's class and `requires_grad`, or a state dict's `_metadata`."""

import collections
import sys
from collections.abc import Mapping
from typing import Any

from ._engine import Node

CLASS, REQUIRES_GRAD = "__class__", "requires_grad"
# Numbers the second and later parameters on one view, which share their data but not their gradients.
ALIAS = "__alias__"
# A tensor's axes from the outermost in memory. A fused optimizer takes its state to be in its parameter's order.
ORDER = "__order__"
_PARAMETER, _BYTEARRAY = "torch.nn.parameter.Parameter", "builtins.bytearray"


def is_tensor(value: Any) -> bool:
    return isinstance(value, getattr(sys.modules.get("torch"), "Tensor", ()))


def axis_order(tensor: Any) -> list[int] | None:
    """`None` for C order, and for a tensor that has gaps or is not dense."""
    if tensor.ndim < 2 or tensor.layout != sys.modules["torch"].strided or tensor.is_nested:
        return None
    strides, shape = list(tensor.stride()), tensor.shape
    if strides == sorted(strides, reverse=True) or 0 in shape:
        return None
    axes, size = sorted(range(len(shape)), key=lambda axis: (-strides[axis], -shape[axis])), 1
    for axis in reversed(axes):
        if shape[axis] != 1 and strides[axis] != size:
            return None
        size *= shape[axis]
    return axes


def of(value: Any) -> dict[str, Any]:
    if type(value) is bytearray:
        return {CLASS: _BYTEARRAY}
    if type(value) is collections.OrderedDict:
        return dict(vars(value))
    if not is_tensor(value):
        return {}
    found: dict[str, Any] = (
        {CLASS: _PARAMETER} if isinstance(value, sys.modules["torch"].nn.Parameter) else {}
    )
    if value.requires_grad:
        found[REQUIRES_GRAD] = True
    if (order := axis_order(value)) is not None:
        found[ORDER] = order
    # `_is_param` is how a DTensor is a `Parameter`.
    return found | {name: each for name, each in vars(value).items() if name != "_is_param"}


def given(value: Any, attributes: Mapping[str, Any], is_live: bool) -> Any:
    """The value with these attributes. A tensor is viewed, unless it is live. Other arrays have no place for any."""
    others = {name: each for name, each in attributes.items() if name not in (ALIAS, ORDER)}
    cls, requires_grad = others.pop(CLASS, None), others.pop(REQUIRES_GRAD, None) is True
    if type(value) is bytes:
        return bytearray(value) if type(cls) is str and cls == _BYTEARRAY else value
    # torch reads a state dict by its `_metadata`, which a plain dict has no place for.
    if type(value) is dict and "_metadata" in others and any(map(is_tensor, value.values())):
        value = collections.OrderedDict(value)
    if type(value) is collections.OrderedDict and "_metadata" in others:
        vars(value)["_metadata"] = others["_metadata"]
    elif is_live:
        vars(value).update(others)
    elif is_tensor(value):
        value = value.detach().requires_grad_(requires_grad)
        if type(cls) is str and cls == _PARAMETER:
            value = sys.modules["torch"].nn.Parameter(value, requires_grad)
        vars(value).update(others)
    return value


def unwrapped(node: Node) -> tuple[Any, dict[str, Any]] | None:
    """The tensor and the attributes, for a tensor of a `torch.save` file whose attributes are large or hold arrays."""
    if node.name not in (_PARAMETER, "torch.Tensor") or (node.kind, node.hint) != ("record", "object"):
        return None
    others = dict(node.content)
    arguments = others.pop("__args__", None)
    if type(arguments) is not Node or arguments.kind != "tuple" or len(arguments.content) != 1:
        return None
    (tensor,) = arguments.content
    return tensor, (getattr(tensor, "attributes", None) or {}) | others
