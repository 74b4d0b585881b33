"""The exchange that `tests/gpu-check` makes on a GPU, here between the stand-in driver and JAX's CPU."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from conftest import BUILD

ORACLES = Path(__file__).parent


@pytest.mark.skipif(sys.platform != "linux", reason="the stand-in driver is for Linux")
def test_jax_gets_its_arrays_back_from_device_memory(tmp_path):
    (tmp_path / "libcuda.so").symlink_to(BUILD / "deps/libtreepack_stand_in.so")
    settings = {"LD_LIBRARY_PATH": str(tmp_path), "PYTHONPATH": str(ORACLES), "JAX_PLATFORMS": "cpu"}
    command = [sys.executable, ORACLES.parent / "cuda/exchange.py", BUILD / "examples/gpu_exchange", "cpu"]
    done = subprocess.run(command, env=os.environ | settings, capture_output=True, text=True, check=False)
    assert (done.returncode, "got back its 4 arrays" in done.stdout) == (0, True), done.stderr
