"""Time the Ray source beside Ray's own: ray_peers.py FOLDER

Prints Markdown.
"""

import logging
import statistics
import sys
import tempfile
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import local_ray
import numpy as np
from timing import seconds

ROUNDS = 7
FILES, SHAPE = 16, (256, 256, 256)


def sources() -> dict[str, tuple[Any, Any]]:
    """Each function, and the source behind it."""
    import ray.data
    import treepack.ray
    from ray.data._internal.datasource.numpy_datasource import NumpyDatasource

    return {
        "`ray.data.read_numpy`": (ray.data.read_numpy, NumpyDatasource),
        "`treepack.ray.read_numpy`": (treepack.ray.read_numpy, treepack.ray.NumpyDatasource),
    }


def resident(name: str) -> int:
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(name)) >> 10


def peak_of_a_task(run: Callable[[], Iterable[object]]) -> int:
    """In MiB. The first run pays for the imports."""
    list(run())
    Path("/proc/self/clear_refs").write_text("5")
    before = resident("VmRSS")
    list(run())
    return resident("VmHWM") - before


def main(parent: str) -> None:
    import ray

    logging.disable(logging.WARNING)
    with tempfile.TemporaryDirectory(dir=Path(parent).resolve()) as folder, local_ray.running():
        for number in range(FILES):
            np.save(f"{folder}/{number}.npy", np.random.default_rng(number).random(SHAPE, np.float32))
        times: dict[str, list[float]] = {name: [] for name in sources()}
        for _ in range(ROUNDS + 1):
            for name, (read, _) in sources().items():
                times[name].append(seconds(read(folder, override_num_blocks=FILES).materialize))
        medians = {name: statistics.median(samples[1:]) for name, samples in times.items()}
        print(f"\n### Ray Data: {FILES} files of 64 MiB\n")
        print("| | Time | Ratio | A task's peak memory |\n|---|---|---|---|")
        for name, (_, source) in sources().items():
            task = source(folder).get_read_tasks(FILES)[0]
            peak = ray.get(ray.remote(max_calls=1)(peak_of_a_task).remote(task.read_fn))
            print(
                f"| {name} | {medians[name]:.2f} s | {next(iter(medians.values())) / medians[name]:.2f}x | {peak} MiB |"
            )


if __name__ == "__main__":
    main(*sys.argv[1:])
