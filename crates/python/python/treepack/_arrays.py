"""Reading saved arrays into their frameworks, in as few calls of the engine as memory allows."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from . import _dtypes, _frameworks
from ._engine import Array, fill
from ._errors import Refusal
from ._frameworks import NUMPY
from ._frameworks.base import BATCH, Device, Framework, Order, Pending, Template
from ._memory import Arena
from ._plain import VALUE_HINTS

_REFUSALS = (OverflowError, RuntimeError, TypeError, ValueError)


class _Wanted(NamedTuple):
    array: Array
    framework: Framework
    where: Any
    order: Order


def read(
    arrays: Sequence[Array],
    templates: Mapping[Array, Template],
    device: Device | None,
    checks_memory: bool = False,
) -> dict[Array, object]:
    """The host holds two batches of the staged arrays: one that is being read, and one on its way to a device."""
    values: dict[Array, object] = {}
    sent: list[_Wanted] = []
    for batch in _batches([_wanted(array, templates.get(array), device) for array in dict.fromkeys(arrays)]):
        arena = Arena(sum(each.array.nbytes for each in batch))
        pending = [_begin(each, arena) for each in batch]
        fill([each.array for each in batch], [place for place, _ in pending], checks_memory)
        finishers = [finish for _, finish in pending]
        del pending
        _wait(sent, values)
        for each, finish in zip(batch, finishers, strict=True):
            try:
                values[each.array] = finish()
            except _REFUSALS as cause:
                raise _refused(each.array, cause) from cause
        sent = [each for each in batch if each.framework.is_staged]
    _wait(sent, values)
    return values


def _wanted(array: Array, template: Template | None, device: Device | None) -> _Wanted:
    if device is not None and device.kind == "numpy":
        framework: Framework = NUMPY
    else:
        framework = _saved_by(array) if template is None else template.framework
    return _Wanted(
        array, framework, device or (template and template.where), template.order if template else None
    )


def _batches(wanted: list[_Wanted]) -> Iterator[list[_Wanted]]:
    batch, staged_bytes = [each for each in wanted if not each.framework.is_staged], 0
    for each in wanted:
        if each.framework.is_staged:
            if staged_bytes and staged_bytes + each.array.nbytes > BATCH:
                yield batch
                batch, staged_bytes = [], 0
            batch.append(each)
            staged_bytes += each.array.nbytes
    yield batch


def _begin(wanted: _Wanted, arena: Arena) -> Pending:
    try:
        return wanted.framework.begin(wanted.array, wanted.where, arena, wanted.order)
    except _REFUSALS as cause:
        raise _refused(wanted.array, cause) from cause


def _wait(sent: list[_Wanted], values: Mapping[Array, object]) -> None:
    for each in sent:
        try:
            each.framework.wait(values[each.array])
        except _REFUSALS as cause:
            raise _refused(each.array, cause) from cause


def _refused(array: Array, cause: Exception) -> Refusal:
    return Refusal(f"cannot make the array {array!r}: {cause}", node=array)


def _saved_by(array: Array) -> Framework:
    hint = array.hint
    if hint in (None, "sequence"):
        return _frameworks.named("jax") if array.is_on_device else NUMPY
    if hint in VALUE_HINTS:
        return NUMPY
    return _frameworks.named(hint if hint in ("torch", "cupy") else "jax")


def moved_to(framework: Framework | None, arrays: Iterable[Array]) -> dict[Array, Template]:
    """Templates for the arrays that `framework=` changes. Python's values and JAX's random keys are not among them."""
    if framework is None:
        return {}
    return {
        array: Template(framework, array.dtype, array.shape)
        for array in arrays
        if array.hint in (None, "cupy", "sequence", "torch", "weak")
        and (framework is not NUMPY or array.hint is not None or array.is_on_device)
    }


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
