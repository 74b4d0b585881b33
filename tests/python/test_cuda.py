import os
import sys
from pathlib import Path

import pytest

HERE = Path(__file__).parent
BUILD = Path(os.environ.get("CARGO_TARGET_DIR", HERE.parents[1] / "target"))
START = """
import cupy, numpy as np, pytest, treepack
from exact import again, assert_same
hosts = [np.arange(10_000_000, dtype="f4").reshape(-1, 4), np.array(True), np.arange(7, dtype="i2")]
arrays = [cupy.asarray(host) for host in hosts]
"""
END = "\nassert (cupy.EXPORTED, cupy.violations()) == ({}, 0)"

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the stand-in driver is for Linux")


@pytest.fixture
def on_stand_in(python):
    driver = BUILD / "debug/deps/libtreepack_stand_in.so"
    return lambda *lines: python(
        START + "\n".join(lines) + END, path=[HERE / "stand_in"], TREEPACK_STAND_IN=str(driver)
    )


def test_arrays_go_through_dlpack_both_ways(on_stand_in):
    on_stand_in(
        "found = again(arrays)",
        "assert cupy.HOST_COPIES == []",
        "assert_same([array.get() for array in found], hosts)",
        "assert again(cupy.asarray(np.ones((0, 2)))).shape == (0, 2)",
    )


def test_the_suite_would_see_a_missing_wait(on_stand_in):
    on_stand_in(
        "export = cupy.ndarray.__dlpack__",
        "cupy.ndarray.__dlpack__ = lambda self, stream: export(self)",
        "assert again(arrays[2], device='numpy').tolist() != hosts[2].tolist()",
    )


def test_device_and_like_choose_the_gpu(on_stand_in):
    on_stand_in(
        "moved = again(arrays[2], device='cuda:1')",
        "assert moved.device.id == again(hosts[2], like=moved).device.id == 1",
        "assert_same(again([moved, arrays[1]], device='cpu'), [hosts[2], hosts[1]])",
    )


@pytest.mark.parametrize("change", ["stride = 2", "device_type = 13"])
def test_other_layouts_and_memory_go_through_the_host(on_stand_in, change):
    on_stand_in(
        f"arrays[2].{change}",
        "assert_same(again(arrays[2], device='numpy'), hosts[2])",
        "assert cupy.HOST_COPIES == [14]",
    )


def test_a_background_save_has_released_its_capsules_when_it_returns(on_stand_in):
    on_stand_in(
        "manager = treepack.CheckpointManager('run')",
        "manager.save(1, arrays)",
        "assert cupy.EXPORTED == {}",
        "arrays[0].set(0), arrays[0].get()",
        "assert_same(manager.restore(device='numpy').tree, hosts)",
    )


def test_failures_release_the_capsules(on_stand_in):
    on_stand_in(
        "pytest.raises(FileNotFoundError, treepack.save, 'no/folder.json', arrays)",
        "pytest.raises(treepack.Error, treepack.loads, treepack.dumps(arrays).replace(b'AAAA', b'AAAB', 1))",
        "import gc; gc.collect()",
    )
