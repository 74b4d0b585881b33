"""JAX's arrays and random keys."""

import math
from typing import Any

import jax
import numpy as np
from jax._src.lax.lax import _convert_element_type

from .. import _dtypes
from .._engine import Array
from .._errors import Refusal, Unsupported
from .._memory import Arena
from .._shard import Shard
from . import NUMPY
from .base import HELD_BY_OTHERS, Box, Device, Framework, Pending, Spread, Template, from_cuda, host_empty


class Jax(Framework):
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
        own = [shard for shard in data.addressable_shards if shard.replica_id == 0]
        offsets = [[start for start, _ in _box(shard.index, data.shape)] for shard in own]
        return Shard(data.shape, offsets, [_export_piece(shard.data).marked(True, hint) for shard in own])

    def spread(self, template: Template, saved: Array) -> Spread | None:
        sharding = _resolve(template.where, saved)
        if sharding is None or sharding.is_fully_addressable:
            return None
        wanted = {
            _box(index, saved.shape)
            for index in sharding.addressable_devices_indices_map(saved.shape).values()
        }
        boxes = _to_read(sorted(wanted), saved)

        def assemble(hosts: list[Any]) -> Any:
            def piece(index: Any) -> Any:
                box = _box(index, saved.shape)
                held, host = next(
                    pair for pair in zip(boxes, hosts, strict=True) if _bounds([pair[0], box]) == pair[0]
                )
                return host[
                    (
                        *(
                            slice(start - first, stop - first)
                            for (start, stop), (first, _) in zip(box, held, strict=True)
                        ),
                        ...,
                    )
                ]

            _check_dtype(dtype := np.dtype(_dtypes.from_engine(saved.dtype)), saved)
            return _hinted(jax.make_array_from_callback(saved.shape, sharding, piece, dtype), saved)

        return Spread([(box, template._replace(framework=NUMPY, where=None)) for box in boxes], assemble)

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

    def begin(self, saved: Array, where: Any, arena: Arena) -> Pending:
        host, place = [host_empty(saved, arena)], _resolve(where, saved)
        _check_dtype(host[0].dtype, saved)
        # Popped, so that the host's copy is freed as soon as a device has its own.
        return host[0], lambda: _hinted(_put(host.pop(), place), saved)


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


def _to_read(wanted: list[Box], saved: Array) -> list[Box]:
    """One box for all, unless that has more in it: what has one checksum would be read again for each."""
    if not wanted:
        return []
    whole, *sizes = (math.prod(stop - start for start, stop in box) for box in [_bounds(wanted), *wanted])
    return wanted if saved.is_tiled and sum(sizes) < whole else [_bounds(wanted)]


def _export_data(array: Any) -> Array:
    if array.is_fully_replicated:
        return _export_piece(array.addressable_data(0))
    if not array.is_fully_addressable:
        raise Refusal(HELD_BY_OTHERS)
    # `np.asarray` would leave its copy attached to the array.
    whole = np.empty(array.shape, array.dtype)
    for shard in array.addressable_shards:
        if shard.replica_id == 0:
            whole[shard.index] = shard.data
    return NUMPY.export(whole)


def _export_piece(array: Any) -> Array:
    dtype = _dtypes.to_engine(array.dtype)
    has_dlpack = array.device.platform == "gpu" and jax.dlpack.is_supported_dtype(array.dtype.type)
    exported = from_cuda(array, dtype, array.shape, array.nbytes) if has_dlpack else None
    return exported or NUMPY.export(np.asarray(array))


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
    if isinstance(place, jax.sharding.Sharding) and not isinstance(place, jax.sharding.SingleDeviceSharding):
        return jax.make_array_from_callback(host.shape, place, host.__getitem__)
    return jax.device_put(host, place, may_alias=True)


def _hinted(array: Any, saved: Array) -> Any:
    hint = saved.hint or ""
    if hint.startswith("prng:"):
        return jax.random.wrap_key_data(array, impl=hint.removeprefix("prng:"))
    if hint == "weak":
        # No public function gives any dtype a weak type, and a changed `aval` misleads the cache of `jit`.
        return _convert_element_type(array, array.dtype, weak_type=True)
    return array
