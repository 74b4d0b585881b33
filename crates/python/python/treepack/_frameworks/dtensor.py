"""torch's tensors that are spread over the processes of a mesh."""

from typing import Any

import torch
from torch.distributed.tensor import DTensor, Replicate

from .._errors import Refusal
from .base import Box

# By name, since the second is private.
_SPLITS = ("Shard", "_StridedShard")


def own_box(tensor: Any) -> Box | None:
    """`None` in a process that is not in the mesh. Each split is like that of `torch.chunk`."""
    order = _order_of_splits(tensor)
    if (coordinate := tensor.device_mesh.get_coordinate()) is None:
        return None
    box = [(0, length) for length in tensor.shape]
    for mesh_axis in order:
        axis, position = tensor.placements[mesh_axis].dim, coordinate[mesh_axis]
        start, stop = box[axis]
        chunk = -((start - stop) // tensor.device_mesh.shape[mesh_axis])
        box[axis] = (min(start + position * chunk, stop), min(start + (position + 1) * chunk, stop))
    if tuple(stop - start for start, stop in box) != tuple(tensor.to_local().shape):
        raise Refusal("the tensor is not split as `torch.chunk` would split it")
    return tuple(box)


def _order_of_splits(tensor: Any) -> list[int]:
    """The mesh's axes, in the order in which they split the tensor.

    That is from left to right, but FSDP2 splits what tensor parallelism has split already. Its placement then has a
    `split_factor`: into how many parts the axes to its right have split that dimension before it.
    """
    placements, order = tensor.placements, list[int]()
    left = [axis for axis, placement in enumerate(placements) if type(placement) is not Replicate]

    def is_next(axis: int) -> bool:
        placement, factor = placements[axis], 1
        if type(placement).__name__ not in _SPLITS:
            return False
        for earlier in order:
            if earlier > axis and placements[earlier].dim == placement.dim:
                factor *= tensor.device_mesh.shape[earlier]
        return bool(getattr(placement, "split_factor", 1) == factor)

    while (axis := next(filter(is_next, left), None)) is not None:
        left.remove(axis)
        order.append(axis)
    own_orders = [list(entry.mesh_dims) for entry in getattr(tensor._spec, "shard_order", None) or ()]
    if left or any(axes != [axis for axis in order if axis in axes] for axes in own_orders):
        raise Refusal(
            f"a tensor that is placed as {placements} is not one box in each process; redistribute it to Shard and "
            "Replicate"
        )
    return order


def like(tensor: Any, local: Any) -> Any:
    stride = torch.empty(tensor.shape, device="meta").stride()
    return DTensor.from_local(local, tensor.device_mesh, tensor.placements, shape=tensor.shape, stride=stride)
