"""Reading saved arrays into their frameworks, all in one call of the engine."""

from collections.abc import Mapping, Sequence

from . import _dtypes, _frameworks
from ._engine import Array, fill
from ._errors import Refusal
from ._frameworks import NUMPY
from ._frameworks.base import Device, Framework, Pending, Template
from ._memory import Arena
from ._plain import VALUE_HINTS


def read(
    arrays: Sequence[Array],
    templates: Mapping[Array, Template],
    device: Device | None,
    checks_memory: bool = False,
) -> list[object]:
    arena = Arena(sum(array.nbytes for array in arrays))
    pending = [_begin(array, templates.get(array), device, arena) for array in arrays]
    fill(arrays, [place for place, _ in pending], checks_memory)
    finishers = [finish for _, finish in pending]
    del pending
    results = []
    try:
        for finish in finishers:
            results.append(finish())
    except (OverflowError, RuntimeError, TypeError, ValueError) as cause:
        raise _refused(arrays[len(results)], cause) from cause
    return results


def _begin(array: Array, template: Template | None, device: Device | None, arena: Arena) -> Pending:
    if device is not None and device.kind == "numpy":
        framework: Framework = NUMPY
    else:
        framework = _saved_by(array) if template is None else template.framework
    try:
        return framework.begin(array, device or (template and template.where), arena)
    except (OverflowError, RuntimeError, TypeError, ValueError) as cause:
        raise _refused(array, cause) from cause


def _refused(array: Array, cause: Exception) -> Refusal:
    return Refusal(f"cannot make the array {array!r}: {cause}", node=array)


def _saved_by(array: Array) -> Framework:
    hint = array.hint
    if hint in (None, "sequence"):
        return _frameworks.named("jax") if array.is_on_device else NUMPY
    if hint in VALUE_HINTS:
        return NUMPY
    return _frameworks.named(hint if hint in ("torch", "cupy") else "jax")


def what_is_unknown(array: Array) -> str | None:
    """What keeps an array from being any framework's."""
    hint = array.hint
    if (
        hint is not None
        and hint not in (*VALUE_HINTS, "cupy", "sequence", "torch", "weak")
        and not hint.startswith("prng:")
    ):
        return f"the hint {hint}"
    # torch has dtypes of its own.
    if _dtypes.from_engine(array.dtype) is None and (hint != "torch" or _frameworks.named(hint) is NUMPY):
        return f"the dtype {array.dtype}"
    return None
