"""Round trips of real JAX, torch and CuPy arrays through the Python package: frameworks.py PLATFORM

PLATFORM is where the arrays have to be: gpu, or cpu for a rehearsal.
"""

import importlib
import importlib.util
import sys
import tempfile
from collections.abc import Callable
from typing import Any

import numpy as np
import treepack

HOST = np.random.default_rng(0).random((3000, 5000), np.float32)


def check(
    tree: list[Any],
    to_host: Callable[[Any], Any],
    place: Callable[[Any], object],
    spoil: Callable[[], object],
) -> None:
    """The arrays may still be being computed, and `spoil` overwrites or frees the first."""
    kinds = [(type(array), array.dtype, place(array)) for array in tree]
    with tempfile.TemporaryDirectory() as folder, treepack.CheckpointManager(folder) as manager:
        found = treepack.loads(treepack.dumps(tree))
        expected = [np.array(to_host(array)) for array in tree]
        manager.save(1, tree)
        spoil()
        restored = manager.restore()
    for arrays in (found, restored.tree if restored else []):
        if [(type(array), array.dtype, place(array)) for array in arrays] != kinds:
            sys.exit("an array came back as another kind, or somewhere else")
        for array, values in zip(arrays, expected, strict=True):
            np.testing.assert_array_equal(to_host(array), values, strict=True)


def with_jax(jax: Any, platform: str) -> None:
    if jax.default_backend() != platform:
        sys.exit(f"JAX is not on the {platform}")
    big = jax.numpy.asarray(HOST) @ HOST.T
    tree = [
        big,
        big.T.astype("bfloat16"),
        big[0] > 1250,
        big[:9, :9].astype("int4"),
        big[:0],
        jax.numpy.asarray(1.5),
    ]
    check(
        tree,
        np.asarray,
        lambda array: array.devices(),
        lambda: jax.jit(lambda x: x * 0, donate_argnums=0)(big),
    )


def with_torch(torch: Any, platform: str) -> None:
    side = torch.cuda.Stream() if platform == "gpu" else None
    with torch.cuda.stream(side):
        start = torch.from_numpy(HOST).to("cuda" if platform == "gpu" else "cpu")
        big = start @ start.T
        tree = [big, big.T.bfloat16(), big[0] > 1250, big[:0], big[1, 1].clone()]
        check(tree, lambda tensor: tensor.float().cpu().numpy(), lambda tensor: tensor.device, big.zero_)


def with_cupy(cupy: Any, platform: str) -> None:
    with cupy.cuda.Stream(non_blocking=True):
        big = cupy.asarray(HOST) * 2
        tree = [big, big.T.astype("float16"), big[0] > 1, big[:0], big[1, 1].copy()]
        check(tree, lambda array: array.get(), lambda array: array.device.id, lambda: big.fill(0))


def main(platform: str) -> None:
    for name, run in {"jax": with_jax, "torch": with_torch, "cupy": with_cupy}.items():
        if importlib.util.find_spec(name) is None:
            print(f"SKIPPED: {name}, which is not installed.")
        else:
            run(importlib.import_module(name), platform)
            print(f"{name} on the {platform} got back its arrays.")


if __name__ == "__main__":
    main(*sys.argv[1:])
