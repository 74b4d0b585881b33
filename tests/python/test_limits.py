"""The memory that a load may take, the folder's lock, and memory that another thread writes to."""

import gzip
import io
import sys
import threading
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pytest
import treepack

Python = Callable[..., str]

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="it needs Linux")

LOAD_WITHIN = """
    import pathlib, resource, sys, treepack
    treepack.loads(treepack.dumps(b"warm"))
    used = int(pathlib.Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (used + (int(sys.argv[1]) << 20), resource.RLIM_INFINITY))
    try:
        print(len(treepack.load("a.json")))
    except treepack.Error as error:
        print(error.kind, error)
"""


@on_linux
@pytest.mark.parametrize(
    ("item", "count"),
    [
        ('{"a": "text"}', 150_000),
        pytest.param("[0]", 400_000, marks=pytest.mark.long),
        pytest.param("0.5", 1_000_000, marks=pytest.mark.long),
        pytest.param("[]", 600_000, marks=pytest.mark.long),
    ],
)
def test_a_tree_loads_or_is_refused_under_any_limit(
    python: Python, tmp_path: Path, item: str, count: int
) -> None:
    (tmp_path / "a.json").write_text(f"[{','.join([item] * count)}]")
    # Too little for the engine's tree; enough for that, but not for Python's objects; enough for both.
    outcomes = [python(LOAD_WITHIN, mib) for mib in (16, 85, 260)]
    for refused in outcomes[:2]:
        assert refused.startswith("limit a.json: ")
        assert "`ulimit -v`" in refused
    assert outcomes[2] == str(count)


@on_linux
def test_arrays_load_if_they_fit_what_is_left(python: Python, tmp_path: Path) -> None:
    treepack.save(tmp_path / "a.json", np.zeros(100 << 20, np.uint8), compression="zstd", sync=False)
    assert python(LOAD_WITHIN, 90).startswith("limit ")
    assert python(LOAD_WITHIN, 150) == str(100 << 20)


@pytest.mark.parametrize("start", [b"<html>", b"Sample,loss\n", bytes(9)])
def test_compressed_junk_is_refused_by_its_start(tmp_path: Path, start: bytes) -> None:
    # Cut off, so a reader that went on to the end would say that instead.
    (file := tmp_path / "a.json.gz").write_bytes(gzip.compress(start + b"1" * (8 << 20))[:-1])
    with pytest.raises(treepack.Error, match=r"HTML page|known format|zero bytes") as refusal:
        treepack.load(file)
    assert (refusal.value.kind, refusal.value.file) == ("malformed", str(file))


@on_linux
def test_the_workers_of_a_killed_trainer_do_not_hold_the_lock(python: Python) -> None:
    program = """
        import os, pytest, treepack
        (is_ready, ready), (is_over, over) = os.pipe(), os.pipe()
        if not (trainer := os.fork()):
            os.close(over)
            manager = treepack.CheckpointManager("run")
            manager.save(1, {"a": 1})
            manager.wait()
            if not os.fork():
                os.write(ready, b"!")
            os.read(is_over, 1)
            os._exit(0)
        os.close(ready)
        assert os.read(is_ready, 1)
        with pytest.raises(BlockingIOError, match="another manager"):
            treepack.CheckpointManager("run")
        os.kill(trainer, 9)
        os.waitpid(trainer, 0)
        with treepack.CheckpointManager("run") as manager:
            print(manager.restore().step)
    """
    assert python(program) == "1"


@pytest.mark.parametrize("dtype", ["u1", "u2", "u4", "u8", "c16", "S3", "S12"])
@pytest.mark.parametrize("misalignment", [0, 1, 2, 4])
def test_a_fortran_array_is_read_in_place_at_any_alignment(dtype: str, misalignment: int) -> None:
    data = np.random.default_rng(0).bytes(misalignment + 70 * 50 * 3 * np.dtype(dtype).itemsize)
    array = np.frombuffer(data, dtype, offset=misalignment).reshape((70, 50, 3), order="F")
    assert treepack.loads(treepack.dumps(array)).tobytes() == array.tobytes()


@pytest.mark.parametrize("order", ["C", "F"])
def test_an_array_that_changes_during_its_save_gives_a_sound_file(order: str) -> None:
    array, stop = np.zeros((1000, 1000), np.uint8).copy(order), threading.Event()

    def scribble() -> None:
        while not stop.is_set():
            np.bitwise_xor(array, 1, out=array)

    (thread := threading.Thread(target=scribble)).start()
    try:
        saved = treepack.dumps(array)
    finally:
        stop.set()
        thread.join()
    assert treepack.loads(saved).max() <= 1


@pytest.mark.parametrize("order", ["C", "F"])
def test_a_slice_of_numpys_own_archive_is_right(order: str) -> None:
    array, file = np.arange(600 * 500.0).reshape(600, 500).copy(order), io.BytesIO()
    np.savez_compressed(file, a=array)
    lazy = treepack.open(io.BytesIO(file.getvalue()))["a"]
    assert np.array_equal(lazy[100:590, 3:400][5:, :9].read(), array[105:590, 3:12])
