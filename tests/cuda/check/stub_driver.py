"""With a stub in the place of our driver, as from a toolkit on the library path, torch makes the copies."""

import warnings

import treepack
from common import run_checks, start_torch, through_dlpack

torch, device = start_torch()


def a_run_still_saves_and_resumes():
    tree = [torch.rand(3001, 777, device=device), torch.rand(50, 60, device=device).T]
    expected = [tensor.clone() for tensor in tree]
    # Once it is loaded, the stand-in is what the name libcuda.so finds.
    import driver

    driver.turn_on("is_stub")
    with warnings.catch_warnings(record=True) as caught, through_dlpack(from_gpu=0, to_gpu=0):
        warnings.simplefilter("always")
        with treepack.CheckpointManager("run") as manager:
            manager.save(1, tree)
            for tensor in tree:
                tensor.zero_()
            loaded = manager.restore().tree
            manager.restore(into=tree)
    assert all(map(torch.equal, tree + loaded, expected * 2))
    assert sum("own copies" in str(warning.message) for warning in caught) == 1


def main():
    run_checks(a_run_still_saves_and_resumes)
