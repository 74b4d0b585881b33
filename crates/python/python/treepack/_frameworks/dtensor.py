"""torch's tensors that are spread over the processes of a mesh."""

from typing import Any

import torch
from torch.distributed.tensor import DTensor, Replicate
from torch.distributed.tensor import Shard as Split

from .._errors import Refusal
from .base import Box


def own_box(tensor: Any) -> Box | None:
    """`None` in a process that is not in the mesh. Each split is like that of `torch.chunk`."""
    if any(type(placement) not in (Replicate, Split) for placement in tensor.placements):
        raise Refusal(
            f"only Shard and Replicate can be kept, and not {tensor.placements}; redistribute the tensor"
        )
    if (coordinate := tensor.device_mesh.get_coordinate()) is None:
        return None
    box = [(0, length) for length in tensor.shape]
    for placement, position, count in zip(
        tensor.placements, coordinate, tensor.device_mesh.shape, strict=True
    ):
        if type(placement) is Split:
            start, stop = box[placement.dim]
            chunk = -((start - stop) // count)
            box[placement.dim] = (
                min(start + position * chunk, stop),
                min(start + (position + 1) * chunk, stop),
            )
    if tuple(stop - start for start, stop in box) != tuple(tensor.to_local().shape):
        raise Refusal("the tensor is not split as `torch.chunk` would split it")
    return tuple(box)


def is_first_replica(tensor: Any) -> bool:
    places = zip(tensor.placements, tensor.device_mesh.get_coordinate(), strict=True)
    return all(position == 0 for placement, position in places if type(placement) is Replicate)


def like(tensor: Any, local: Any) -> Any:
    stride = torch.empty(tensor.shape, device="meta").stride()
    return DTensor.from_local(local, tensor.device_mesh, tensor.placements, shape=tensor.shape, stride=stride)
