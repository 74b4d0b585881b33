"""An array of more than 4 GiB, past any 32-bit offset."""

import treepack
from common import run_checks, sized, start_torch, through_dlpack

torch, device = start_torch()


def each_element_comes_back_to_its_place():
    count = sized(2**29, 2**22) + 1001
    tensor, expected = (torch.arange(count, device=device) for _ in range(2))
    with (
        treepack.CheckpointManager("run") as manager,
        through_dlpack(from_gpu=tensor.nbytes, to_gpu=tensor.nbytes),
    ):
        manager.save(1, [tensor])
        tensor.zero_()
        manager.restore(into=[tensor])
    assert torch.equal(tensor, expected)


def main():
    run_checks(each_element_comes_back_to_its_place)
