import os
import sys
from pathlib import Path

import pytest

HERE = Path(__file__).parent
BUILD = Path(os.environ.get("CARGO_TARGET_DIR", HERE.parents[1] / "target"))
STAND_IN = BUILD / "debug/deps/libtreepack_stand_in.so"
START = """
import cupy, driver, numpy as np, pytest, treepack
from exact import again, assert_same
hosts = [np.arange(10_000_000, dtype="f4").reshape(-1, 4), np.array(True), np.arange(7, dtype="i2")]
arrays = [cupy.asarray(host) for host in hosts]
"""
END = "\nassert (len(cupy.EXPORTED), driver.counts()['violations']) == (0, 0)"

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the stand-in driver is for Linux")


@pytest.fixture
def on_stand_in(python):
    return lambda *lines: python(
        START + "\n".join(lines) + END, path=[HERE / "stand_in"], TREEPACK_STAND_IN=str(STAND_IN)
    )


@pytest.mark.parametrize(
    "step", ["torch_arrays", "torch_ordering", "jax_arrays", "cupy_arrays", "stub_driver"]
)
@pytest.mark.long
def test_a_step_of_the_gpu_check_passes_in_rehearsal(python, step):
    pytest.importorskip("torch")
    path = [HERE / "stand_in", HERE.parent / "cuda/check"]
    python(
        f"import {step}; {step}.main()",
        path=path,
        TREEPACK_STAND_IN=str(STAND_IN),
        TREEPACK_TEST_REHEARSAL="1",
    )


def test_device_and_like_choose_the_gpu(on_stand_in):
    on_stand_in(
        "moved = again(arrays[2], device='cuda:1')",
        "assert moved.device.id == again(hosts[2], like=moved).device.id == 1",
        "assert_same(again([moved, arrays[1]], device='cpu'), [hosts[2], hosts[1]])",
        "before = driver.counts()['device_waits']",
        "treepack.dumps([*arrays, moved, moved[::2]])",
        "assert driver.counts()['device_waits'] - before == 2",
    )


def test_memory_that_is_not_a_gpus_own_goes_through_the_host(on_stand_in):
    on_stand_in(
        "cupy.ndarray.device_type = 13",
        "assert_same(again(arrays[2]).get(), hosts[2])",
        "assert cupy.HOST_COPIES == [14, 14]",
    )


def test_arrays_that_are_not_contiguous_take_little_room_on_the_gpu(on_stand_in):
    on_stand_in(
        "views = [arrays[0].transpose(), arrays[0][::-1], arrays[0][:, 1:]]",
        "before = cupy.MEMORY['now']",
        "with treepack.CheckpointManager('run') as manager: manager.save(1, views)",
        "expected = [view.get() for view in views]",
        "arrays[0].view('u1').fill(0)",
        "treepack.restore_into('run/step-00000001', views)",
        "assert_same([view.get() for view in views], expected)",
        "assert cupy.MEMORY['peak'] - before < 17 << 20",
    )


def test_no_signal_handler_runs_inside_a_snapshot_and_the_frameworks_error_comes_through(on_stand_in):
    on_stand_in(
        "import os, signal",
        "manager, copy = treepack.CheckpointManager('run'), cupy.ascontiguousarray",
        "signal.signal(signal.SIGUSR1, lambda *_: manager.save(2, hosts[2]))",
        "cupy.ascontiguousarray = lambda array: os.kill(os.getpid(), signal.SIGUSR1) or copy(array)",
        "manager.save(1, arrays[2][::2]), manager.wait()",
        "assert manager.steps() == [1, 2]",
        "cupy.ascontiguousarray = lambda array: 1 / 0",
        "pytest.raises(ZeroDivisionError, manager.save, 3, arrays[2][::2])",
        "manager.close(); import gc; gc.collect()",
    )


def test_where_pinning_fails_a_run_goes_on(on_stand_in):
    on_stand_in(
        "driver.turn_on('refuses_pinning')",
        "manager = treepack.CheckpointManager('run')",
        "manager.save(1, arrays)",
        "assert len(cupy.EXPORTED) == 0",
        "assert_same([array.get() for array in manager.restore().tree], hosts)",
        "assert treepack._engine.gpu_usage()['pinned'] == 0 < treepack._engine.gpu_usage()['pageable']",
    )


def test_failures_release_the_capsules(on_stand_in):
    on_stand_in(
        "pytest.raises(FileNotFoundError, treepack.save, 'no/folder.json', arrays)",
        "pytest.raises(treepack.Error, treepack.loads, treepack.dumps(arrays).replace(b'AAAA', b'AAAB', 1))",
        "import gc; gc.collect()",
    )
