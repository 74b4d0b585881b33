"""One process of a job: distributed_run.py JOB RANK COUNT PORT FOLDER."""

import os
import signal
import sys
import time

import numpy as np
import treepack

job, (rank, count, port), folder = sys.argv[1], map(int, sys.argv[2:5]), sys.argv[5]


def matrix(step):
    return np.arange(2048 * 1024, dtype=np.float32).reshape(2048, 1024) + step


def jax_state(step, by_rows):
    import jax
    import jax.numpy as jnp
    from jax.sharding import Mesh, NamedSharding, PartitionSpec

    mesh = Mesh(np.array(jax.devices()), ["all"])
    split, copied = PartitionSpec(*["all", None][:: 1 if by_rows else -1]), PartitionSpec()
    specs = {"weights": split, "bias": copied, "keys": PartitionSpec("all"), "rate": copied}

    def make(weights):
        keys = jax.random.split(jax.random.key(step), 8)
        return {
            "weights": weights,
            "bias": jnp.full(5, step, jnp.bfloat16),
            "keys": keys,
            "rate": jnp.asarray(0.5),
        }

    shardings = {name: NamedSharding(mesh, spec) for name, spec in specs.items()}
    return jax.jit(make, out_shardings=shardings)(matrix(step)) | {"step": step, "host": np.arange(3)}


def start_jax():
    import jax

    address = f"127.0.0.1:{port}"
    jax.distributed.initialize(
        address, count, rank, coordinator_bind_address=address, cluster_detection_method="deactivate"
    )


def jax_saves():
    start_jax()
    with treepack.CheckpointManager(folder, keep_last=2) as manager:
        for step in (1, 2, 3):
            manager.save(step, jax_state(step, by_rows=True))


def jax_restores():
    import jax
    from exact import assert_same

    start_jax()
    for by_rows in (True, False):
        expected = jax_state(3, by_rows)
        found = treepack.CheckpointReader(folder).restore(like=jax_state(0, by_rows)).tree
        assert_same([found.pop("step"), found.pop("host")], [3, np.arange(3)])
        for name, array in found.items():
            assert (array.sharding, jax.typeof(array)) == (
                expected[name].sharding,
                jax.typeof(expected[name]),
            )
            for shard, same in zip(array.addressable_shards, expected[name].addressable_shards, strict=True):
                assert_same(shard.data, same.data, name)


def jax_loses_a_rank():
    start_jax()
    manager = treepack.CheckpointManager(folder, rank_timeout=3)
    manager.save(1, jax_state(1, by_rows=True))
    manager.wait()
    state = jax_state(2, by_rows=True)
    if rank == 1:
        manager.save(2, state)
        os.mkdir("dying")
        os.kill(os.getpid(), signal.SIGKILL)
    # Rank 1's save cannot get anywhere until this one starts.
    while not os.path.exists("dying"):
        time.sleep(0.05)
    manager.save(2, state)
    try:
        manager.wait()
    except TimeoutError as error:
        print(error, flush=True)
    # JAX would wait for the other process.
    os._exit(0)


def torch_saves_and_restores():
    import torch
    from torch.distributed.tensor import Replicate, Shard, distribute_tensor, init_device_mesh

    store = torch.distributed.FileStore(f"{port}.store", count)
    torch.distributed.init_process_group("gloo", store=store, rank=rank, world_size=count)
    mesh, whole = init_device_mesh("cpu", [count]), torch.arange(35.0).reshape(7, 5)

    def state(tensor, placement):
        spread = {"split": placement, "copied": Replicate()}
        seed = treepack.Shard([count], [[rank]], [tensor[rank, :1]])
        return {name: distribute_tensor(tensor, mesh, [how]) for name, how in spread.items()} | {"seed": seed}

    with treepack.CheckpointManager(folder, distributed="torch") as manager:
        manager.save(1, state(whole, Shard(0)))
        found = manager.restore(like=state(whole * 0, Shard(1))).tree
        live = state(whole * 0, Shard(1))
        assert manager.restore(into=live).tree["split"] is live["split"]
    assert torch.equal(live["split"].full_tensor(), whole) and torch.equal(live["copied"].to_local(), whole)
    assert live["seed"].pieces[0].tolist() == [5 * rank]
    assert found["split"].placements == (Shard(1),)
    assert torch.equal(found["split"].full_tensor(), whole) and torch.equal(found["copied"].to_local(), whole)
    assert found["seed"].pieces[0].tolist() == [5 * rank]
    torch.distributed.destroy_process_group()
    # gloo's threads now and then abort a process whose interpreter is shutting down.
    os._exit(0)


globals()[job]()
