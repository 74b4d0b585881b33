"""treepack against Orbax, on default settings."""

import treepack
from common import run_checks, start_jax
from measuring import SHAPES, compare, measure, save_with_treepack, seconds

jax = start_jax()


def saves_and_restores():
    import orbax.checkpoint as ocp

    keys = jax.random.split(jax.random.key(0), len(SHAPES))
    state = {
        name: jax.random.normal(key, shape) for key, (name, shape) in zip(keys, SHAPES.items(), strict=True)
    }
    state, checkpointer = jax.block_until_ready(state), ocp.StandardCheckpointer()
    like = {
        name: jax.ShapeDtypeStruct(array.shape, array.dtype, sharding=array.sharding)
        for name, array in state.items()
    }

    def check(restore):
        found = {}
        taken = seconds(lambda: found.update(jax.block_until_ready(restore())))
        assert all((found[name] == array).all() for name, array in state.items())
        return taken

    def save_with_orbax(folder):
        checkpointer.save(f"{folder}/step", state)
        return checkpointer.wait_until_finished

    ours = measure(
        "treepack",
        save_with_treepack(state),
        lambda folder: treepack.CheckpointReader(folder).restore(like=like).tree,
        check,
    )
    compare(
        ours,
        [
            measure(
                "Orbax", save_with_orbax, lambda folder: checkpointer.restore(f"{folder}/step", like), check
            )
        ],
    )


def main():
    run_checks(saves_and_restores)
