"""JAX's arrays are saved through DLPack, shard by shard, and restored in batches."""

import numpy as np
import treepack
from common import IS_REHEARSAL, MIB, HostPeak, report, run_checks, sized, start_jax, through_dlpack

jax = start_jax()
jnp = jax.numpy
DTYPES = ["float32", "bfloat16", "float16", "float8_e4m3fn", "float8_e5m2", "complex64", "int32", "uint8"]


def noise(shape, dtype):
    """Any bits, NaNs too."""
    dtype = jnp.dtype(dtype)
    return np.frombuffer(np.random.default_rng(0).bytes(int(np.prod(shape)) * dtype.itemsize), dtype).reshape(
        shape
    )


def assert_same(found, hosts):
    for array, host in zip(found, hosts, strict=True):
        assert isinstance(array, jax.Array) and array.devices() <= set(jax.devices())
        assert (array.dtype, array.shape) == (host.dtype, host.shape)
        assert np.asarray(array).tobytes() == host.tobytes(), f"{host.dtype}{list(host.shape)}"


def every_dtype_comes_back():
    hosts = [noise((301, 77), dtype) for dtype in DTYPES]
    hosts += [hosts[-1] > 9, hosts[0][:0], noise((), "int32"), np.arange(-8, 8).astype(jnp.int4)]
    tree = [jax.device_put(host) for host in hosts]
    # DLPack has no int4.
    with through_dlpack(from_gpu=sum(host.nbytes for host in hosts[:-1])):
        text = treepack.dumps(tree)
    assert all(array._npy_value is None for array in tree), "JAX has kept a host copy"
    assert_same(treepack.loads(text), hosts)


def a_save_waits_for_the_computation_and_its_arrays_can_be_donated():
    side = sized(8192, 64)
    # Each product leaves a permutation's matrix, whatever its precision.
    shift = jnp.roll(jnp.eye(side), 1, 0)
    slow = jax.jit(lambda shift: jax.lax.fori_loop(0, 99, lambda _, power: power @ shift, shift))
    clear = jax.jit(lambda array: array * 0, donate_argnums=0)
    clear(slow(shift)).block_until_ready()
    with treepack.CheckpointManager("run") as manager:
        array = slow(shift)
        assert IS_REHEARSAL or not array.is_ready(), "the computation was too quick to test anything"
        with through_dlpack(from_gpu=array.nbytes):
            manager.save(1, array)
        address = array.unsafe_buffer_pointer()
        cleared = clear(array).block_until_ready()
        assert array.is_deleted() and cleared.unsafe_buffer_pointer() == address, (
            "the donation did not happen"
        )
        assert_same([manager.restore().tree], [np.roll(np.eye(side, dtype="f4"), 100, 0)])


def sharded_arrays_go_shard_by_shard():
    count = jax.device_count()
    if count == 1:
        report(
            "SKIPPED: JAX's arrays on several GPUs, since there is one. The suite has the copies that they use."
        )
    mesh = jax.sharding.Mesh(np.array(jax.devices()).reshape(2 - count % 2, -1), ["a", "b"])
    specs = [
        jax.P(("a", "b")),
        jax.P(None, None, ("a", "b")),
        jax.P("b", None, "a"),
        jax.P(None, "a"),
        jax.P(),
    ]
    hosts = [noise((8 * count, 70, 300 * count), dtype) for dtype in DTYPES[: len(specs)]]
    tree = [
        jax.device_put(host, jax.NamedSharding(mesh, spec)) for host, spec in zip(hosts, specs, strict=True)
    ]
    with treepack.CheckpointManager("run") as manager:
        with through_dlpack(from_gpu=sum(host.nbytes for host in hosts)):
            manager.save(1, tree)
        found = manager.restore(like=tree).tree
    assert all(shard.data._npy_value is None for array in tree for shard in array.addressable_shards)
    assert [array.sharding for array in found] == [array.sharding for array in tree]
    assert_same(found, hosts)


def a_load_holds_little_on_the_host():
    count, length = sized(64, 3), sized(64, 1) * MIB
    with treepack.CheckpointManager("run") as manager:
        manager.save(1, [jnp.full(length, index, "uint8") for index in range(count)])
    # JAX keeps buffers of its own for its copies, from the first on.
    treepack.load("run/step-00000001", select=["/0", "/1", "/2"])
    with HostPeak() as host:
        found = treepack.load("run/step-00000001")
    assert [(int(array.min()), int(array.max())) for array in found] == [
        (index, index) for index in range(count)
    ]
    report(f"Loading {count * length // MIB} MiB took {host.rise / MIB:.0f} MiB on the host.")
    assert host.rise < 1024 * MIB


def main():
    run_checks(
        every_dtype_comes_back,
        a_save_waits_for_the_computation_and_its_arrays_can_be_donated,
        sharded_arrays_go_shard_by_shard,
        a_load_holds_little_on_the_host,
    )
