"""torch's tensors."""

import functools
import sys
from collections.abc import Hashable
from typing import Any

import torch

from .. import _attributes
from .._engine import Array, DType, note_upload
from .._errors import Refusal, Unsupported
from .._memory import Arena, Borrowed
from .._shard import Shard
from . import cuda
from .base import (
    HELD_BY_OTHERS,
    Box,
    Device,
    Framework,
    Order,
    Pending,
    Spread,
    Storage,
    Template,
    index_of,
    shape_of,
)

_SPARSE = (torch.sparse_coo, torch.sparse_csr, torch.sparse_csc, torch.sparse_bsr, torch.sparse_bsc)


class Torch(Framework):
    def export(self, array: Any) -> Array:
        if _is_spread(array):
            raise Refusal(HELD_BY_OTHERS)
        if not _is_plain(array):
            raise Unsupported("it would come back as a plain tensor")
        if array.layout != torch.strided or array.is_nested or array.is_meta:
            raise Unsupported("it is not a dense, a sparse or a quantized tensor with data")
        if any(getattr(array, "names", ())):
            raise Unsupported("a file has no place for the names of its dimensions")
        if array._is_zerotensor():
            array = torch.zeros(array.shape, dtype=array.dtype, device=array.device)
        tensor = array.detach()
        exported = _export_from_gpu(tensor) if _is_on_gpu(tensor) else None
        if exported is None:
            _synchronize(tensor)
            data = _host_bytes(_in_c_order(tensor.cpu()))
            exported = Array.of_host(data, DType(_dtype_name(tensor)), tuple(tensor.shape), False)
        return exported.marked(not array.is_cpu, "torch")

    def identity(self, array: Any) -> Hashable:
        if _is_spread(array):
            return self.identity(array._local_tensor), array.shape, array.placements
        if not _is_plain(array) or array.layout != torch.strided or array.is_nested or array.is_quantized:
            return id(array)
        view = array.storage_offset(), array.shape, array.stride(), array.dtype
        return array.untyped_storage()._cdata, *view, array.is_conj(), array.is_neg()

    def is_in_parts(self, array: Any) -> bool:
        return _is_plain(array) and (array.is_quantized or array.layout in _SPARSE)

    def export_shard(self, array: Any) -> Shard | None:
        if not _is_spread(array):
            return None
        from . import dtensor

        if (box := dtensor.own_box(array)) is None:
            return Shard(array.shape, [], [])
        return Shard(array.shape, [[start for start, _ in box]], [self.export(array.detach().to_local())])

    def template(self, array: Any) -> Template:
        where = array if _is_spread(array) else None if array.is_meta else array.device
        order = tuple(_attributes.axis_order(array) or range(array.ndim))
        return Template(self, _dtype_name(array), tuple(array.shape), where, order=order)

    def spread(self, template: Template, saved: Array) -> Spread | None:
        if not _is_spread(tensor := template.where):
            return None
        from . import dtensor

        if (box := dtensor.own_box(tensor)) is None:
            return Spread([], lambda _: tensor)
        return Spread([(box, self.template(tensor.to_local()))], lambda parts: dtensor.like(tensor, *parts))

    def begin(self, saved: Array, where: Any, arena: Arena, order: Order = None) -> Pending:
        dtype, device = vars(torch).get(saved.dtype), _resolve(where, saved)
        if not isinstance(dtype, torch.dtype) or saved.dtype.startswith("q"):
            raise Refusal(f'torch has no dtype {saved.dtype}; load with `device="numpy"`', node=saved)
        shape, options = saved.shape, {"dtype": dtype, "device": device}
        if order is None and len(shape) > 1:
            order = (saved.attributes or {}).get(_attributes.ORDER)
        if order is None or order == tuple(range(len(shape))):
            return _begin_in(torch.empty(shape, **options))
        return _begin_in(torch.empty_permuted(shape, order, **options))

    def storage(self, array: Any) -> Storage | None:
        box = None
        if _is_spread(array):
            from . import dtensor

            if (box := dtensor.own_box(array)) is None:
                return None
            array = array.detach().to_local()
        if not _is_plain(array) or array.is_meta or array.layout != torch.strided or array.is_quantized:
            return None
        local, size = array.detach(), array.element_size()
        try:
            local.as_strided(local.shape, local.stride())
        except RuntimeError:
            raise Refusal("its storage has been freed") from None
        return Storage(local, local.data_ptr(), tuple(stride * size for stride in local.stride()), size, box)

    def begin_in(self, local: Any) -> Pending:
        # As after any change in place, autograd must refuse a graph that has saved the old values.
        if not local.is_inference():
            torch.autograd.graph.increment_version(local)
        return _begin_in(local)

    def copy(self, made: Any, live: Any) -> None:
        if isinstance(live, torch.Generator):
            live.set_state(made.get_state())
            return
        _synchronize(live)
        try:
            with torch.inference_mode(live.is_inference()), torch.no_grad():
                # A compressed tensor takes only one with as many elements stored.
                (live.resize_as_sparse_(made) if live.layout in _SPARSE[1:] else live).copy_(made)
        except RuntimeError as cause:
            raise Refusal(f"torch cannot copy to the tensor in place: {cause}") from cause
        _synchronize(live)


def _synchronize(tensor: Any) -> None:
    """torch's own kernels and copies come after the work on only the current stream."""
    if tensor.is_cuda:
        torch.cuda.synchronize(tensor.device)


def _is_on_gpu(tensor: Any) -> bool:
    return bool(tensor.is_cuda)


def _is_in_c_order(tensor: Any) -> bool:
    return tensor.is_contiguous() and not tensor.is_conj() and not tensor.is_neg()


def _in_c_order(tensor: Any) -> Any:
    return tensor.resolve_conj().resolve_neg().contiguous()


def _export_from_gpu(tensor: Any) -> Array | None:
    if _is_in_c_order(tensor) or not tensor.numel():
        return _export_box(tensor, ())
    with torch.cuda.device_of(tensor):
        return cuda.export_in_slabs(
            tensor.new_empty(1, dtype=torch.uint8),
            DType(_dtype_name(tensor)),
            tuple(tensor.shape),
            tensor.element_size(),
            functools.partial(_export_box, tensor),
        )


def _export_box(tensor: Any, box: Box) -> Array | None:
    with torch.cuda.device_of(tensor):
        part = _in_c_order(tensor[index_of(box)] if box else tensor)
        return cuda.export(_bytes_of(part), DType(_dtype_name(part)), tuple(part.shape), part.nbytes)


def _begin_in(tensor: Any) -> Pending:
    if not tensor.numel():
        return bytearray(), lambda: tensor
    if _is_in_c_order(tensor) and _is_on_gpu(tensor):
        with torch.cuda.device_of(tensor):
            if (capsule := cuda.capsule_of(_bytes_of(tensor))) is not None:
                return capsule, lambda: tensor
    elif _is_in_c_order(tensor) and tensor.is_cpu:
        return _host_bytes(tensor), lambda: tensor
    _synchronize(tensor)

    def write(box: Box, data: bytearray) -> None:
        with torch.inference_mode(tensor.is_inference()):
            slab = torch.frombuffer(data, dtype=torch.uint8).view(tensor.dtype).view(shape_of(box))
            tensor[index_of(box)].copy_(slab)

    def finish() -> object:
        _synchronize(tensor)
        if _is_on_gpu(tensor):
            note_upload(tensor.device.index or 0, tensor.nbytes)
        return tensor

    return write, finish


def _is_plain(tensor: Any) -> bool:
    return type(tensor) in (torch.Tensor, torch.nn.Parameter)


def _is_spread(tensor: Any) -> bool:
    return isinstance(tensor, getattr(sys.modules.get("torch.distributed.tensor"), "DTensor", ()))


def _dtype_name(tensor: Any) -> str:
    return str(tensor.dtype).removeprefix("torch.")


def _bytes_of(tensor: Any) -> Any:
    """A contiguous tensor may still have any stride along an axis of one element, which `view` refuses."""
    return tensor.as_strided((tensor.numel(),), (1,)).view(torch.uint8)


def _host_bytes(tensor: Any) -> object:
    """`.numpy()` would stop the tensor's storage from ever being resized."""
    data = _bytes_of(tensor)
    return Borrowed(data, data.data_ptr(), data.numel()).as_array() if data.numel() else bytearray()


def _resolve(where: Any, saved: Array) -> Any:
    if where is None:
        return torch.device("cuda" if saved.is_on_device and torch.cuda.is_available() else "cpu")
    if not isinstance(where, Device):
        return where
    if where.kind == "cpu":
        return torch.device("cpu")
    if where.kind != "cuda" or (where.ordinal or 0) >= torch.cuda.device_count():
        raise Refusal(f"torch has no device {where.kind}:{where.ordinal or 0}", "device", saved)
    return torch.device("cuda", where.ordinal)
