"""Each way to store a tree."""

import pytest
import treepack

FILES = ["json", "npz", "safetensors"]
STEPS = ["step", "step-json", "step-npz", "step-safetensors", "sharded-step"]
everywhere = pytest.mark.parametrize("way", FILES + STEPS)


def through(way, folder, tree, **options):
    if way in STEPS:
        rank = treepack.Rank(0, 1, "only") if way == "sharded-step" else None
        format = way.removeprefix("step-") if way.startswith("step-") else None
        with treepack.CheckpointManager(folder / "run", format=format, distributed=rank) as manager:
            manager.save(len(manager.steps()), tree)
            return manager.restore(**options).tree
    file = folder / f"tree.{way}"
    if way == "pt":
        pytest.importorskip("torch").save(tree, file)
    else:
        treepack.save(file, tree, sync=False)
    return treepack.load(file, **options)
