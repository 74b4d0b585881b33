"""What the steps share. In a rehearsal the frameworks' CPU arrays pass for a GPU's, on the stand-in driver."""

import contextlib
import os
import resource
import tempfile
import threading
import time
import traceback
from pathlib import Path

from treepack._engine import gpu_usage

IS_REHEARSAL = "TREEPACK_TEST_REHEARSAL" in os.environ
MIB = 1 << 20


def sized(on_gpu, in_rehearsal):
    return in_rehearsal if IS_REHEARSAL else on_gpu


def report(text):
    """The summary repeats these lines."""
    print("= " + text, flush=True)


def run_checks(*checks):
    """Each runs in a new folder. A failure does not stop the rest, since time on a GPU is scarce."""
    failed = []
    for check in checks:
        print(f"-- {check.__name__}", flush=True)
        with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
            try:
                check()
            except Exception:  # noqa: BLE001
                traceback.print_exc()
                failed.append(check.__name__)
    if failed:
        raise SystemExit(f"FAILED: {', '.join(failed)}")


def start_torch():
    """Gives torch, and the device to use."""
    import torch

    if IS_REHEARSAL:
        import disguise

        disguise.torch()
    assert IS_REHEARSAL or torch.cuda.is_available(), "torch sees no GPU"
    return torch, torch.device(sized("cuda:0", "cpu"))


def start_jax():
    os.environ["XLA_FLAGS"] = "--xla_force_host_platform_device_count=4"
    import jax

    if IS_REHEARSAL:
        import disguise

        disguise.jax()
    assert jax.default_backend() == sized("gpu", "cpu"), f"JAX is on the {jax.default_backend()}"
    return jax


@contextlib.contextmanager
def through_dlpack(**expected):
    """Fails unless the engine itself copies exactly these numbers of bytes, `from_gpu` and `to_gpu`."""
    before = gpu_usage()
    yield
    copied = {way: gpu_usage()[way] - before[way] for way in expected}
    assert copied == expected, f"DLPack carried {copied}, not {expected}"


def wait_until_pinned(nbytes):
    deadline = time.monotonic() + 60
    while gpu_usage()["pinned"] < nbytes:
        assert time.monotonic() < deadline, f"{nbytes} bytes were not pinned in the background: {gpu_usage()}"
        time.sleep(0.01)


def resident():
    return int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize()


class HostPeak:
    """How far resident memory rises inside a `with`. It samples, since not every sandbox can reset the peak."""

    def __enter__(self):
        self._start, self._stop, self.rise = resident(), threading.Event(), 0
        self._thread = threading.Thread(target=self._watch)
        self._thread.start()
        return self

    def _watch(self):
        while not self._stop.wait(0.002):
            self.rise = max(self.rise, resident() - self._start)

    def __exit__(self, *_):
        self._stop.set()
        self._thread.join()


class GpuPeak:
    """The same for what torch has allocated on its GPU. In a rehearsal it stays 0."""

    def __init__(self, torch):
        self._cuda = torch.cuda

    def __enter__(self):
        if not IS_REHEARSAL:
            self._cuda.reset_peak_memory_stats()
        self._start = self._cuda.memory_allocated()
        return self

    def __exit__(self, *_):
        self.rise = self._cuda.max_memory_allocated() - self._start
