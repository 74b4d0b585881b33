"""CuPy's arrays go through DLPack both ways, after the work on any stream."""

import cupy
import numpy as np
import treepack
from common import IS_REHEARSAL, run_checks, through_dlpack

HOST = np.random.default_rng(0).random((3000, 2000), np.float32)


def arrays_come_back_as_new_ones_and_in_place():
    hosts = [HOST, HOST[0] > 0.5, HOST[:0], np.array(1.5, "f2"), HOST[:70, :90].T]
    tree = [*map(cupy.asarray, hosts[:-1]), cupy.asarray(HOST[:70, :90].copy()).transpose()]
    nbytes = sum(host.nbytes for host in hosts)
    with treepack.CheckpointManager("run") as manager:
        with through_dlpack(from_gpu=nbytes, to_gpu=nbytes):
            manager.save(1, tree)
            loaded = manager.restore().tree
        for array in tree:
            array[...] = cupy.asarray(np.zeros(array.shape, array.dtype))
        manager.restore(into=tree)
    for array, host in zip(loaded + tree, hosts * 2, strict=True):
        np.testing.assert_array_equal(array.get(), host, strict=True)


def a_save_waits_for_a_side_stream():
    def saved(**options):
        array = cupy.asarray(np.zeros(1 << 20, "u1"))
        array.device.synchronize()
        with side:
            for _ in range(250):
                scratch.fill(1)
            array.fill(7)
        found = treepack.save("a.npy", array, **options) or set(
            treepack.load("a.npy", device="numpy").tobytes()
        )
        array.device.synchronize()
        return found

    side, scratch = cupy.cuda.Stream(non_blocking=True), cupy.empty((1 if IS_REHEARSAL else 1 << 32,), "u1")
    # The first round compiles kernels and pins, either of which may wait for the whole GPU.
    assert saved() == saved() == {7}
    assert saved(wait_for_gpu=False) == {0}, "the control with no wait did not fail"


def main():
    run_checks(arrays_come_back_as_new_ones_and_in_place, a_save_waits_for_a_side_stream)
