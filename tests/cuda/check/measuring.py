"""Timing each contender's saves and restores of one state."""

import gc
import os
import shutil
import statistics
import time
from pathlib import Path

import treepack
from common import report, sized

# Those of a transformer's layer, in float32: 32 of them make 10.1 GB.
WIDTH, LAYERS = sized(2560, 64), sized(32, 2)
SHAPES = {
    f"layers.{layer}.{name}": shape
    for layer in range(LAYERS)
    for name, shape in {
        "attention.in": (3 * WIDTH, WIDTH),
        "attention.out": (WIDTH, WIDTH),
        "up": (4 * WIDTH, WIDTH),
        "down": (WIDTH, 4 * WIDTH),
        "bias": (4 * WIDTH,),
        "norm": (WIDTH,),
    }.items()
}


def seconds(work):
    gc.collect()
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def flush(folder, evict=False):
    """Makes the files durable, which not every contender does itself."""
    for path in [Path(folder), *Path(folder).rglob("*")]:
        descriptor = os.open(path, os.O_RDONLY)
        os.fsync(descriptor)
        if evict:
            os.posix_fadvise(descriptor, 0, 0, os.POSIX_FADV_DONTNEED)
        os.close(descriptor)


def measure(name, save, restore, check):
    """`save(folder)` returns when training could go on, and gives what waits for the rest.

    `restore(folder)` returns when the arrays are on the GPU. `check` runs it, and fails unless they are right.
    """
    os.mkdir(folder := os.path.abspath("contender"))
    start = time.perf_counter()
    finish = save(folder)
    pause = time.perf_counter() - start
    finish()
    flush(folder)
    durable = time.perf_counter() - start
    flush(folder, evict=True)
    cold = check(lambda: restore(folder))
    # A direct read has left nothing in the cache.
    for path in filter(Path.is_file, Path(folder).rglob("*")):
        with path.open("rb", buffering=0) as file, open(os.devnull, "wb") as nowhere:
            shutil.copyfileobj(file, nowhere, 1 << 24)
    warm = check(lambda: restore(folder))
    shutil.rmtree(folder)
    report(
        f"{name}: pause {pause:.2f} s, durable {durable:.2f} s, restore {cold:.2f} s cold and {warm:.2f} s warm"
    )
    return durable, cold, warm


def compare(ours, peers):
    ratios = [min(peer[index] for peer in peers) / own for index, own in enumerate(ours)]
    report(
        "Against the fastest peer: save {:.2f}x; restore {:.2f}x cold and {:.2f}x warm (the aim is 2x)".format(
            *ratios
        )
    )


def pauses(state, change, pinned_copy, wait_until_prepared):
    """The first pause, without and with `prepare`, and the later ones. `change` changes every array."""
    with treepack.CheckpointManager("prepared") as manager:
        manager.prepare(state())
        wait_until_prepared()
        prepared = seconds(lambda: manager.save(0, state()))
    shutil.rmtree("prepared")
    with treepack.CheckpointManager("run", keep_last=1) as manager:
        times = []
        for step in range(3):
            change()
            times.append(seconds(lambda step=step: manager.save(step, state())))
            manager.wait()
    shutil.rmtree("run")
    first, later = times[0], statistics.median(times[1:])
    report(
        f"Pauses against a pinned copy of {pinned_copy:.3f} s: first {first / pinned_copy:.2f}x, first after "
        f"`prepare` {prepared / pinned_copy:.2f}x, later {later / pinned_copy:.2f}x (the aim is 1.15x)"
    )


def save_with_treepack(state):
    def save(folder):
        manager = treepack.CheckpointManager(folder)
        manager.save(1, state)
        return manager.close

    return save
