"""torch's tensors."""

import sys
from collections.abc import Hashable
from typing import Any

import torch

from .._engine import Array, DType
from .._errors import Refusal, Unsupported
from .._memory import Arena, Borrowed
from .._shard import Shard
from .base import HELD_BY_OTHERS, Device, Framework, Pending, Spread, Template, cuda_capsule, from_cuda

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
        dtype, shape, exported = DType(_dtype_name(array)), tuple(array.shape), None
        data = _bytes_of(array.detach().resolve_conj().resolve_neg().contiguous())
        if data.is_cuda:
            with torch.cuda.device(data.device):
                exported = from_cuda(data, dtype, shape, data.numel())
        exported = exported or Array.of_host(_host_bytes(data.cpu()), dtype, shape, False)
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

        if (box := dtensor.own_box(array)) is None or not dtensor.is_first_replica(array):
            return Shard(array.shape, [], [])
        return Shard(array.shape, [[start for start, _ in box]], [self.export(array.detach().to_local())])

    def template(self, array: Any) -> Template:
        where = array if _is_spread(array) else None if array.is_meta else array.device
        return Template(self, _dtype_name(array), tuple(array.shape), where)

    def spread(self, template: Template, saved: Array) -> Spread | None:
        if not _is_spread(tensor := template.where):
            return None
        from . import dtensor

        if (box := dtensor.own_box(tensor)) is None:
            return Spread([], lambda _: tensor)
        return Spread([(box, self.template(tensor.to_local()))], lambda parts: dtensor.like(tensor, *parts))

    def begin(self, saved: Array, where: Any, arena: Arena) -> Pending:
        dtype, device = vars(torch).get(saved.dtype), _resolve(where, saved)
        if not isinstance(dtype, torch.dtype) or saved.dtype.startswith("q"):
            raise Refusal(f'torch has no dtype {saved.dtype}; load with `device="numpy"`', node=saved)
        if device.type == "cuda" and saved.nbytes:
            with torch.cuda.device(device):
                tensor = torch.empty(saved.shape, dtype=dtype, device=device)
                if (capsule := cuda_capsule(_bytes_of(tensor))) is not None:
                    return capsule, lambda: tensor
        host = torch.empty(saved.shape, dtype=dtype, device="cpu")
        return _host_bytes(host), lambda: host.to(device)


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
    length = tensor.numel() * tensor.element_size()
    return Borrowed(tensor, tensor.data_ptr(), length).as_array() if length else bytearray()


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
