"""torch's values other than dense tensors. A sparse or a quantized tensor is a record of dense ones."""

import functools
import math
import sys
from collections.abc import Callable
from typing import Any

from .._classes import CannotRebuild
from .._engine import Node
from .._errors import Refusal, Unsupported
from .._stand_in import Label
from .base import Standard, by_items, each_exactly, exactly, library

TENSOR = "torch.Tensor"
GENERATOR = "torch._C.Generator"

_COMPRESSED = ("sparse_csr", "sparse_csc", "sparse_bsr", "sparse_bsc")
# The dtype of each one's data, and how many elements each of those holds.
_QUANTIZED = {
    "qint8": ("int8", 1),
    "quint8": ("uint8", 1),
    "qint32": ("int32", 1),
    "quint4x2": ("uint8", 2),
    "quint2x4": ("uint8", 4),
}


def _name(named: Any) -> str:
    return str(named).removeprefix("torch.")


def _dense(part: Any) -> Any:
    if type(part) is not library("torch").Tensor or part.is_quantized or _name(part.layout) != "strided":
        raise CannotRebuild("its parts were not loaded as torch's tensors")
    return part


def _checked(what: str, build: Callable[[dict[str, Any]], Any]) -> Callable[[dict[str, Any]], Any]:
    """torch trusts indices and lengths, so wrong ones are an error, and never get as far as a tensor."""

    def checked(fields: dict[str, Any]) -> Any:
        try:
            return build(fields)
        except (IndexError, KeyError, RuntimeError, TypeError, ValueError) as cause:
            reason = str(cause).partition("\n")[0]
            raise Refusal(f"the parts of the {what} tensor do not fit: {reason}", "malformed") from cause

    return checked


def _settled(tensor: Any) -> Any:
    """Taking it apart runs kernels, which must come after the work on every stream."""
    if tensor.is_cuda:
        library("torch").cuda.synchronize(tensor.device)
    return tensor.detach()


def _split_sparse(layout: str, tensor: Any) -> dict[str, Any]:
    tensor = _settled(tensor)
    if layout == "sparse_coo":
        fields = {"indices": tensor._indices(), "values": tensor._values(), "shape": list(tensor.shape)}
        fields["is_coalesced"] = tensor.is_coalesced()
    else:
        by_rows = layout.endswith("r")
        fields = {
            "compressed_indices": tensor.crow_indices() if by_rows else tensor.ccol_indices(),
            "plain_indices": tensor.col_indices() if by_rows else tensor.row_indices(),
            "values": tensor.values(),
            "shape": list(tensor.shape),
        }
    try:
        _build_sparse(layout, fields)
    except RuntimeError as cause:
        reason = str(cause).partition("\n")[0]
        advice = "mend them, or if they are only unsorted, save `tensor.to_sparse_coo()`"
        raise Refusal(
            f"a load would refuse the sparse tensor's indices ({reason}); {advice}", "invalid"
        ) from None
    return fields


def _build_sparse(layout: str, fields: dict[str, Any]) -> Any:
    torch, values, shape = library("torch"), _dense(fields["values"]), each_exactly(int, fields["shape"])
    options = {"device": values.device, "check_invariants": True}
    if layout == "sparse_coo":
        is_coalesced = exactly(bool, fields.get("is_coalesced", False))
        return torch.sparse_coo_tensor(
            _indices(fields["indices"]), values, shape, is_coalesced=is_coalesced, **options
        )
    indices = _indices(fields["compressed_indices"]), _indices(fields["plain_indices"])
    return torch.sparse_compressed_tensor(*indices, values, shape, layout=getattr(torch, layout), **options)


def _indices(part: Any) -> Any:
    if _name(_dense(part).dtype) not in ("int32", "int64"):
        raise TypeError(f"its indices are {_name(part.dtype)}")
    return part.contiguous()


def _bytes_of(quantized: Any) -> Any:
    torch = library("torch")
    return torch.empty(0, dtype=torch.uint8, device=quantized.device).set_(quantized.untyped_storage())


def _split_quantized(tensor: Any) -> dict[str, Any]:
    tensor, dtype = _settled(tensor), _name(tensor.dtype)
    if _QUANTIZED[dtype][1] == 1:
        data = tensor.int_repr()
    elif tensor.is_contiguous() and tensor.storage_offset() == 0:
        data = _bytes_of(tensor)
    else:
        raise Unsupported(f"it is a view of a {dtype} tensor")
    fields = {"dtype": dtype, "shape": list(tensor.shape), "data": data}
    if _name(tensor.qscheme()) == "per_tensor_affine":
        return fields | {"scale": tensor.q_scale(), "zero_point": tensor.q_zero_point()}
    return fields | {
        "scale": tensor.q_per_channel_scales(),
        "zero_point": tensor.q_per_channel_zero_points(),
        "axis": tensor.q_per_channel_axis(),
    }


def _build_quantized(fields: dict[str, Any]) -> Any:
    torch, data, shape = library("torch"), _dense(fields["data"]), each_exactly(int, fields["shape"])
    data_dtype, packing = _QUANTIZED[exactly(str, fields["dtype"])]
    has_room = list(data.shape) == shape if packing == 1 else data.numel() * packing >= math.prod(shape)
    if _name(data.dtype) != data_dtype or not has_room:
        raise ValueError(f"{_name(data.dtype)}{list(data.shape)} is not the data of {fields['dtype']}{shape}")
    options = {"dtype": getattr(torch, fields["dtype"]), "device": data.device}
    if "axis" in fields:
        axis = range(len(shape))[exactly(int, fields["axis"])]
        scales, zero_points = (_per_channel(fields[name], data.device) for name in ("scale", "zero_point"))
        if not scales.shape == zero_points.shape == (shape[axis],):
            raise ValueError(f"the {shape[axis]} channels need a scale and a zero point each")
        made = torch._empty_per_channel_affine_quantized(
            shape, scales=scales, zero_points=zero_points, axis=axis, **options
        )
    else:
        scale, zero_point = exactly(float, fields["scale"]), exactly(int, fields["zero_point"])
        made = torch._empty_affine_quantized(shape, scale=scale, zero_point=zero_point, **options)
    room = _bytes_of(made)
    room.copy_(data.flatten().contiguous().view(torch.uint8)[: room.numel()])
    return made


def _per_channel(part: Any, device: Any) -> Any:
    """Early versions of torch saved lists."""
    if type(part) is list:
        torch, numbers = library("torch"), each_exactly((int, float), part)
        part = torch.tensor(numbers, dtype=torch.float64 if float in map(type, numbers) else torch.int64)
    return _dense(part).to(device)


def _build_generator(fields: dict[str, Any]) -> Any:
    torch, device, state = library("torch"), fields["device"], _dense(fields["state"])
    return torch.Generator(exactly((str, torch.device), device)).set_state(state.cpu())


def _translate_generator(pickled: Node) -> Node:
    """The state has the seed and the offset in it."""
    (device,), (_, _, state) = (pickled.content[name].content for name in ("__args__", "__state__"))
    return Node("record", {"device": device, "state": state}, GENERATOR)


def _build_size(items: list[Any]) -> Any:
    return getattr(sys.modules.get("torch"), "Size", tuple)(each_exactly(int, exactly(tuple, *items)))


BY_NAME = [
    Standard(by_items("torch.Size"), lambda value: [tuple(value)], _build_size),
    Standard(
        by_items("torch.device"),
        lambda device: list(device.__reduce__()[1]),
        lambda items: library("torch").device(*each_exactly((str, int), items)),
    ),
    Standard(
        by_items("torch.torch_version.TorchVersion"),
        lambda version: [str.__str__(version)],
        lambda items: library("torch.torch_version").TorchVersion(exactly(str, *items)),
    ),
    Standard(
        Label("record", GENERATOR),
        lambda generator: {"device": str(generator.device), "state": generator.get_state()},
        _build_generator,
    ),
]

_BY_HINT = {
    layout: Standard(
        Label("record", TENSOR, layout),
        functools.partial(_split_sparse, layout),
        _checked("sparse", functools.partial(_build_sparse, layout)),
    )
    for layout in ("sparse_coo", *_COMPRESSED)
} | {
    "quantized": Standard(
        Label("record", TENSOR, "quantized"), _split_quantized, _checked("quantized", _build_quantized)
    )
}

OTHERS = list(_BY_HINT.values())

TRANSLATIONS: dict[str, Callable[[Node], Node]] = {GENERATOR: _translate_generator}


def of_tensor(value: Any) -> Standard | None:
    """For a sparse or a quantized tensor."""
    torch = sys.modules.get("torch")
    if torch is None or type(value) not in (torch.Tensor, torch.nn.Parameter):
        return None
    return _BY_HINT.get("quantized" if value.is_quantized else _name(value.layout))


def describe(tensor: Any) -> str:
    """A sparse or a quantized tensor, or the node of one, as far as it has to fit the other."""
    if type(tensor) is not Node:
        kind = "quantized" if tensor.is_quantized else _name(tensor.layout)
        return f"{kind} {_name(tensor.dtype)}{list(tensor.shape)}"
    fields = tensor.content
    return f"{tensor.hint} {fields.get('dtype') or getattr(fields.get('values'), 'dtype', '')}{fields.get('shape')}"
