"""JAX's arrays and random keys."""

import contextlib
import math
from typing import Any, NamedTuple

import jax
import numpy as np

from .. import _dtypes
from .._engine import Array, note_upload
from .._errors import Refusal, Unsupported
from .._memory import Arena
from .._shard import Shard
from . import NUMPY, cuda
from .base import (
    BATCH,
    HELD_BY_OTHERS,
    Box,
    Device,
    Framework,
    Order,
    Pending,
    Spread,
    Template,
    host_empty,
    index_of,
    shape_of,
)

# With shorter runs, reading a shard alone reads much of its neighbours too.
_MIN_RUN = 1 << 20


class _Shards(NamedTuple):
    """Where a part of an array goes: for each device, its place and its box within that part."""

    places: list[tuple[Any, Box]]


class Jax(Framework):
    is_staged = True

    def export(self, array: Any) -> Array:
        if isinstance(array, jax.core.Tracer):
            raise Refusal("the array is being traced; save it outside `jit`", "invalid")
        if array.is_deleted():
            raise Refusal("the array has been donated or deleted", "invalid")
        data, hint = _data_and_hint(array)
        return _export_data(data).marked(True, hint)

    def identity(self, array: Any) -> None:
        return None

    def export_shard(self, array: Any) -> Shard | None:
        if isinstance(array, jax.core.Tracer) or array.is_deleted() or array.is_fully_addressable:
            return None
        data, hint = _data_and_hint(array)
        own = _own_pieces(data)
        return Shard(
            data.shape, [offset for offset, _ in own], [piece.marked(True, hint) for _, piece in own]
        )

    def spread(self, template: Template, saved: Array) -> Spread | None:
        sharding = _resolve(template.where, saved)
        if sharding is None or (sharding.is_fully_addressable and saved.nbytes <= BATCH):
            return None
        indices = sharding.addressable_devices_indices_map(saved.shape)
        wanted = {device: _box(index, saved.shape) for device, index in indices.items()}
        boxes = _to_read(sorted(set(wanted.values())), saved)

        def part(held: Box) -> Template:
            places = [
                (
                    jax.sharding.SingleDeviceSharding(device, memory_kind=sharding.memory_kind),
                    _within(box, held),
                )
                for device, box in wanted.items()
                if box == held or len(boxes) == 1
            ]
            return template._replace(where=_Shards(places))

        def assemble(parts: list[Any]) -> Any:
            _check_dtype(dtype := np.dtype(_dtypes.from_engine(saved.dtype)), saved)
            by_device = {shard.device: shard for shards in parts for shard in shards}
            shards = [by_device[device] for device in wanted]
            return _hinted(
                jax.make_array_from_single_device_arrays(saved.shape, sharding, shards, dtype=dtype), saved
            )

        return Spread([(box, part(box)) for box in boxes], assemble)

    def template(self, array: Any) -> Template:
        # An array that is not committed follows the others in a computation, and so should the restored one.
        sharding = array.sharding if getattr(array, "committed", True) else None
        if not _is_key(array):
            return NUMPY.template(array)._replace(framework=self, where=sharding)
        hints = []

        def data_of(key: Any) -> Any:
            hints.append(_key_hint(key))
            return jax.random.key_data(key)

        data = jax.eval_shape(data_of, jax.ShapeDtypeStruct(array.shape, array.dtype))
        return Template(self, "uint32", data.shape, sharding, hints[0])

    def begin(self, saved: Array, where: Any, arena: Arena, order: Order = None) -> Pending:
        host, place = [host_empty(saved, arena)], _resolve(where, saved)
        _check_dtype(host[0].dtype, saved)

        def finish() -> Any:
            # Popped, so that the host's copy is freed as soon as a device has its own.
            made = _put(host.pop(), place)
            first = made[0] if type(place) is _Shards else made
            if not _is_on_host(first):
                note_upload(next(iter(first.devices())).local_hardware_id or 0, saved.nbytes)
            return made if type(place) is _Shards else _hinted(made, saved)

        return host[0], finish

    def wait(self, made: Any) -> None:
        for array in made if type(made) is list else [made]:
            array.block_until_ready()


def _is_on_host(array: Any) -> bool:
    return bool(next(iter(array.devices())).platform == "cpu")


def _is_key(array: Any) -> bool:
    return bool(jax.dtypes.issubdtype(array.dtype, jax.dtypes.prng_key))


def _key_hint(key: Any) -> str:
    name = jax.random.key_impl(key)
    if not isinstance(name, str):
        raise Unsupported("the random key is of an implementation that has no name")
    return f"prng:{name}"


def _data_and_hint(array: Any) -> tuple[Any, str | None]:
    if _is_key(array):
        return jax.random.key_data(array), _key_hint(array)
    return array, "weak" if array.weak_type else None


def _box(index: tuple[slice, ...], shape: tuple[int, ...]) -> Box:
    return tuple(part.indices(length)[:2] for part, length in zip(index, shape, strict=True))


def _bounds(boxes: list[Box]) -> Box:
    return tuple(
        (min(start for start, _ in axis), max(stop for _, stop in axis)) for axis in zip(*boxes, strict=True)
    )


def _within(box: Box, outer: Box) -> Box:
    return tuple((start - first, stop - first) for (start, stop), (first, _) in zip(box, outer, strict=True))


def _to_read(wanted: list[Box], saved: Array) -> list[Box]:
    """One box for all, unless each can be read alone, and that reads less or holds much less at once."""
    if not wanted:
        return []
    bounds, item_size = _bounds(wanted), saved.nbytes // max(math.prod(saved.shape), 1)
    whole, *sizes = (math.prod(shape_of(box)) * item_size for box in [bounds, *wanted])
    shape = shape_of(wanted[0])
    last_cut = max((axis for axis, length in enumerate(shape) if length < saved.shape[axis]), default=0)
    is_cheap = saved.is_tiled or (saved.is_seekable and math.prod(shape[last_cut:]) * item_size >= _MIN_RUN)
    return wanted if is_cheap and (sum(sizes) < whole or whole > BATCH) else [bounds]


def _own_pieces(array: Any) -> list[tuple[list[int], Array]]:
    """One of each box that this process has, with the index of its first element."""
    by_box = {_box(shard.index, array.shape): shard for shard in reversed(array.addressable_shards)}
    return [([start for start, _ in box], _export_piece(by_box[box].data)) for box in sorted(by_box)]


def _export_data(array: Any) -> Array:
    if array.is_fully_replicated:
        return _export_piece(array.addressable_data(0))
    if not array.is_fully_addressable:
        raise Refusal(HELD_BY_OTHERS)
    return Array.of_pieces(array.shape, _own_pieces(array))


def _export_piece(array: Any) -> Array:
    if _is_on_host(array):
        return NUMPY.export(np.asarray(array))
    # This raises the error of a computation that failed, whose memory holds anything.
    array.block_until_ready()
    # DLPack has no TPU, and no int4.
    with contextlib.suppress(BufferError, jax.errors.JaxRuntimeError):
        if (
            exported := cuda.export(array, _dtypes.to_engine(array.dtype), array.shape, array.nbytes)
        ) is not None:
            return exported
    # JAX keeps a host copy for as long as the object that it was made from, so that is a new one.
    return NUMPY.export(
        np.asarray(jax.make_array_from_single_device_arrays(array.shape, array.sharding, [array]))
    )


def _check_dtype(dtype: _dtypes.AnyDType, saved: Array) -> None:
    advice = 'load with `device="numpy"`'
    if (
        not dtype.isnative
        or not (jax.dtypes.issubdtype(dtype, np.number) or dtype == np.bool_)
        or dtype.kind == "m"
    ):
        raise Refusal(f"JAX has no dtype {saved.dtype}; {advice}", node=saved)
    if (narrowed := jax.dtypes.canonicalize_dtype(dtype)) != dtype:
        setting = '`jax.config.update("jax_enable_x64", True)`'
        raise Refusal(f"JAX would narrow {dtype} to {narrowed}; call {setting}, or {advice}", node=saved)


def _resolve(where: Any, saved: Array) -> Any:
    """A device, a sharding or `None`."""
    if isinstance(getattr(where, "mesh", None), jax.sharding.AbstractMesh):
        mesh = jax.sharding.get_mesh()
        return None if mesh.empty else jax.NamedSharding(mesh, where.spec)
    if not isinstance(where, Device):
        return where
    try:
        return where.original or jax.local_devices(backend=where.kind)[where.ordinal or 0]
    except (IndexError, RuntimeError) as cause:
        raise Refusal(f"JAX has no device {where.kind}:{where.ordinal or 0}", "device", saved) from cause


def _put(host: Any, place: Any) -> Any:
    if type(place) is _Shards:
        return [jax.device_put(host[index_of(box)], device, may_alias=True) for device, box in place.places]
    if isinstance(place, jax.sharding.Sharding) and not isinstance(place, jax.sharding.SingleDeviceSharding):
        return jax.make_array_from_callback(host.shape, place, host.__getitem__)
    return jax.device_put(host, place, may_alias=True)


def _hinted(array: Any, saved: Array) -> Any:
    hint = saved.hint or ""
    if hint.startswith("prng:"):
        return jax.random.wrap_key_data(array, impl=hint.removeprefix("prng:"))
    if hint == "weak":
        # No public function gives any dtype a weak type, and a changed `aval` misleads the cache of `jit`.
        from jax._src.lax.lax import _convert_element_type

        return _convert_element_type(array, array.dtype, weak_type=True)
    return array
