import os
import sys
import threading
from pathlib import Path

import numpy as np
import pytest
import treepack

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="it needs Linux")


@on_linux
@pytest.mark.parametrize(
    "work",
    [
        "save('a.json', endless)",
        "save('a.json', endless, compression='gzip')",
        "save('a.json', endless, format='npz')",
    ],
)
def test_ctrl_c_stops_a_long_save_and_leaves_the_old_file(python, tmp_path, work):
    treepack.save(tmp_path / "a.json", "old")
    program = f"""
        import os, signal, threading, numpy
        from treepack import *
        endless = [numpy.zeros(1 << 27, "u1")] * 40
        # The timer's thread runs only if the save has released the GIL.
        threading.Timer(0.2, os.kill, [os.getpid(), signal.SIGINT]).start()
        try:
            {work}
        except KeyboardInterrupt:
            print("stopped")
    """
    assert python(program) == "stopped"
    assert os.listdir(tmp_path) == ["a.json"]
    assert (tmp_path / "a.json").stat().st_size == len('"old"\n')


@on_linux
def test_the_gil_is_released_during_a_load(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe.json")
    writer = threading.Thread(target=treepack.save, args=[pipe, np.ones(1_000_000)])
    writer.start()
    assert treepack.load(pipe).sum() == 1_000_000
    writer.join()


def test_a_file_is_sound_even_if_a_thread_changes_the_array(tmp_path):
    array, done = np.zeros(4_000_000), threading.Event()

    def change():
        while not done.is_set():
            np.add(array, 1, out=array)

    thread = threading.Thread(target=change)
    thread.start()
    try:
        for _ in range(5):
            treepack.save(tmp_path / "a.json", array, sync=False)
            assert treepack.load(tmp_path / "a.json").shape == array.shape
    finally:
        done.set()
        thread.join()


@on_linux
def test_a_forked_child_works_and_leaves_its_parents_manager_alone(python):
    program = """
        import os, sys, numpy, pytest, treepack
        big = numpy.ones(5_000_000)
        treepack.save("parent.json", big)
        manager = treepack.CheckpointManager("run")
        manager.save(1, big)
        if os.fork() == 0:
            treepack.save("child.json", treepack.load("parent.json") + 1)
            with pytest.raises(treepack.Error, match="forked"):
                manager.save(2, big)
            sys.exit(0)
        assert os.wait()[1] == 0
        with pytest.raises(BlockingIOError):
            treepack.CheckpointManager("run")
        print(manager.restore().step, treepack.load("child.json")[-1])
    """
    assert python(program) == "1 2.0"


@on_linux
@pytest.mark.parametrize("library", ["numpy", "jax.numpy", "torch"])
def test_no_array_is_copied(python, library):
    pytest.importorskip(library)
    program = f"""
        import pathlib, re, treepack, {library} as library
        def peak_rise(work):
            pathlib.Path("/proc/self/clear_refs").write_text("5")
            read = lambda name: int(re.search(name + r":\\s*(\\d+)", pathlib.Path("/proc/self/status").read_text())[1])
            before, result = read("VmRSS"), work()
            return (read("VmHWM") - before) >> 10, result, read("VmRSS") >> 10
        treepack.loads(treepack.dumps(library.ones(1)))
        tree = [library.ones(50 << 20, dtype=library.float32), library.ones(25 << 20, dtype=library.float32)]
        tree[0][0].item(), tree[1][0].item()
        saving = peak_rise(lambda: treepack.save("a.json", tree, sync=False))[0]
        loading, found, resident = peak_rise(lambda: treepack.load("a.json"))
        print(saving, loading - 300, resident - peak_rise(lambda: (found.pop(0) is None, library.ones(1)))[2])
    """
    saving, loading, freed = map(int, python(program).split())
    assert saving < 32
    assert loading < 32
    assert freed > 190


BLOCKED = "import sys; sys.modules.update(dict.fromkeys(['jax', 'torch', 'cupy', 'cloudpickle']))\n"


def marked(hint):
    text = treepack.dumps(np.ones(2, "u4")).replace(b"__ndarray__", b"__jax_ndarray__")
    return text.replace(b'"__data__"', f'"__as__": "{hint}", "__data__"'.encode()) if hint else text


def test_without_their_frameworks_arrays_load_as_numpy(python, tmp_path):
    (tmp_path / "a.json").write_bytes(
        b"[%s]" % b",".join(map(marked, [None, "weak", "prng:rbg", "torch", "cupy"]))
    )
    assert (
        python(BLOCKED + "import treepack; print({type(a).__module__ for a in treepack.load('a.json')})")
        == "{'numpy'}"
    )


def test_a_framework_is_imported_only_when_a_tree_needs_it(python, tmp_path):
    (tmp_path / "a.json").write_bytes(marked(None))
    program = """
        import sys, numpy, treepack, treepack.jaxns
        imported = lambda: [name for name in ("jax", "torch", "cupy", "cloudpickle", "ray", "ml_dtypes") if name in sys.modules]
        treepack.loads(treepack.dumps([numpy.ones(2), (1, b"")]))
        print(imported(), treepack.load("a.json").sum(), imported()[0])
    """
    assert python(program) == "[] 2 jax"


def test_numpy_1(python):
    if not (old := Path(sys.prefix, "numpy1")).exists():
        pytest.skip("NumPy 1 is not installed")
    program = """
        import numpy as np, exact
        exact.assert_round_trip([np.ones(99999), np.ones((9, 9))[::2], np.float32(1), np.ma.array([1]), np.array([None])])
        print(np.__version__)
    """
    assert python(program, path=[old]) == "1.26.4"
