"""torch's per-channel observers, whose buffers get their length from the first batch."""

import sys
from typing import Any

from . import _attributes, _frameworks
from ._engine import Array

_IN_FAKE_QUANTIZE = "activation_post_process.min_val"


def resized(like: dict[Any, Any], saved: dict[Any, Any]) -> dict[Any, Any]:
    """`like`, with the saved lengths for the buffers of observers that have seen nothing, as torch allows."""
    if "torch" not in sys.modules:
        return like
    names = []
    for key, value in like.items():
        if type(key) is str and key.endswith("min_val") and _has_shape(value, (0,)):
            names += [(key, (0,)), (key.removesuffix("min_val") + "max_val", (0,))]
            if (prefix := key.removesuffix(_IN_FAKE_QUANTIZE)) != key:
                names += [(prefix + "scale", (1,)), (prefix + "zero_point", (1,))]
    return like | {
        name: _frameworks.named("torch").template(like[name])._replace(shape=found.shape)
        for name, fresh in names
        if _has_shape(like.get(name), fresh)
        and type(found := saved.get(name)) is Array
        and len(found.shape) == 1
    }


def _has_shape(value: Any, shape: tuple[int, ...]) -> bool:
    return _attributes.is_tensor(value) and not value.requires_grad and value.shape == shape
