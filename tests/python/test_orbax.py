"""Checkpoints that Orbax writes, against what Orbax reads."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import optax
import orbax.checkpoint as ocp
import pytest
import s3_server
import tensorstore as ts
import treepack
from exact import assert_same
from flax import nnx
from flax.training import checkpoints, train_state
from foreign import command, upload
from test_requests import takes_at_most

FIXTURES = Path(__file__).parents[1] / "fixtures/orbax"
LAYOUTS = {
    "ocdbt-2": {},
    "ocdbt-3": {"use_zarr3": True},
    "files-2": {"use_ocdbt": False},
    "files-3": {"use_ocdbt": False, "use_zarr3": True},
    "raw-ocdbt-3": {"use_zarr3": True, "use_compression": False},
    "raw-files-2": {"use_ocdbt": False, "use_compression": False},
}
DTYPES = "bool int2 int4 uint8 int64 float16 bfloat16 float8_e4m3fn float8_e8m0fnu float4_e2m1fn complex64"
NOISE = np.random.default_rng(0).normal(size=(600, 500)).astype("f4")


def sharded(array, *axes):
    mesh = jax.sharding.Mesh(np.reshape(jax.devices()[:4], (2, 2)), ("x", "y"))
    return jax.device_put(array, jax.NamedSharding(mesh, jax.P(*axes)))


def everything():
    return {
        "arrays": {"noise": NOISE, "chunked": NOISE[:60, :50], "zeros": np.zeros((3, 2)), "0-d": np.array(7)},
        "dtypes": {name: np.array([1, -1, 2]).astype(name) for name in DTYPES.split()},
        "jax": [sharded(NOISE[:40, :60], "x", "y"), sharded(NOISE[:8], None, "y"), jnp.array(2, "bfloat16")],
        "keys": (jax.random.key(1), jax.random.split(jax.random.key(2, impl="rbg"), 3)),
        "scalars": [-(2**62), float("nan"), True, np.complex64(1 - 2j), np.float32(0.1), "é", "", *range(4)],
        "empty": [None, {}, [], (), optax.EmptyState()],
        "mlp/~/linear.0": {10: np.ones(2), 2: 0.5},
        "a/b": {"c": "a string"},
        "adam": optax.adam(0.1).init({"w": jnp.ones(2)}),
    }


def save(folder, tree, layout="ocdbt-2"):
    def arguments(path, _):
        return ocp.SaveArgs(chunk_byte_size=1000 if "chunked" in jax.tree_util.keystr(path) else None)

    checkpointer = ocp.Checkpointer(ocp.PyTreeCheckpointHandler(**LAYOUTS[layout]))
    checkpointer.save(folder, ocp.args.PyTreeSave(tree, jax.tree.map_with_path(arguments, tree)))
    return folder


def assert_same_tree(found, expected):
    """But for the order of keys, which Orbax sorts."""
    assert_same(*(jax.tree.map(lambda leaf: leaf, tree) for tree in (found, expected)))


def assert_as_orbax(folder):
    assert_same_tree(treepack.load(folder), ocp.PyTreeCheckpointer().restore(folder))


def restore_on_one_device(folder):
    """An older JAX gave its devices other names."""
    checkpointer, device = ocp.PyTreeCheckpointer(), jax.sharding.SingleDeviceSharding(jax.devices()[0])

    def arguments(leaf):
        return ocp.ArrayRestoreArgs(sharding=device) if getattr(leaf, "sharding", None) else ocp.RestoreArgs()

    return checkpointer.restore(
        folder, restore_args=jax.tree.map(arguments, checkpointer.metadata(folder).item_metadata.tree)
    )


def edit_json(file, **changes):
    file.write_text(json.dumps(json.loads(file.read_text()) | changes))


def database(folder, **config):
    return ts.KvStore.open({"driver": "ocdbt", "base": f"file://{folder}/", "config": config}).result()


def largest_file(folder):
    return max((file for file in folder.rglob("*") if file.is_file()), key=lambda file: file.stat().st_size)


@pytest.fixture(scope="module", params=LAYOUTS)
def saved(request, tmp_path_factory):
    return save(tmp_path_factory.mktemp("orbax") / "saved", everything(), request.param)


def test_every_kind_of_leaf_loads_as_orbax_loads_it(saved):
    assert_as_orbax(saved)
    assert_same(treepack.load(saved / "_METADATA", select="/arrays/noise"), {"arrays": {"noise": NOISE}})


def test_slices_are_read_in_any_order(saved):
    tree = treepack.open(saved)
    for rows in (slice(500, 600), slice(3, 40), slice(40, 41), slice(0, 600)):
        assert_same(tree["arrays"]["noise"][rows, 7:300].read(), NOISE[rows, 7:300])
    assert_same(tree["arrays"]["chunked"][11:47, 9:33].read(), NOISE[11:47, 9:33])
    assert_same(np.asarray(tree["jax"][0][15:25, 20:].read()), NOISE[15:25, 20:60])


@pytest.mark.parametrize("name", ["ocdbt", "files"])
def test_an_older_releases_checkpoints(name):
    assert_same_tree(*(read(FIXTURES / "0.5.20" / name) for read in (treepack.load, restore_on_one_device)))


@pytest.mark.parametrize("saved", ["ocdbt-3", "files-2"], indirect=True)
def test_a_bucket_gives_the_same(saved, bucket, s3_port):
    assert_same(treepack.load(upload(saved, s3_port)), treepack.load(saved))


@pytest.mark.long
@pytest.mark.parametrize("layout", ["ocdbt-2", "ocdbt-3", "files-3"])
def test_a_bucket_takes_few_round_trips_and_no_needless_bytes(tmp_path, bucket, s3_port, proxy, layout):
    tree = {f"layer{n}": NOISE + n for n in range(60)}
    url = upload(save(tmp_path / "saved", tree, layout), s3_port)
    assert takes_at_most(16, proxy, lambda: treepack.load(url)["layer7"], tree["layer7"])
    assert proxy.received() < 60 * NOISE.nbytes
    assert takes_at_most(16, proxy, lambda: treepack.load(url, select="/layer7")["layer7"], tree["layer7"])
    assert proxy.received() < 1.1 * NOISE.nbytes


def test_the_commands_and_a_warm_start_take_a_checkpoint(tmp_path):
    folder = save(tmp_path / "saved", {"large": NOISE, "small": np.ones(3)})
    assert "float32" in command("inspect", folder)[1]
    assert command("convert", folder, tmp_path / "copy.safetensors")[0] == 0
    assert command("diff", folder, tmp_path / "copy.safetensors")[0] == 0
    # The small one is inside a node of the database, which has a checksum.
    status, text = command("verify", folder)
    assert status == 0 and "no checksum to check for 1 array" in text, text
    started, _ = treepack.warm_start(folder, {"w": np.zeros(3)}, rename={"/small": "/w"}, select="/w")
    assert_same(started, {"w": np.ones(3)})


def test_a_warm_start_takes_an_empty_state(tmp_path):
    state = optax.adam(0.1).init({"w": jnp.ones(2)})
    save(tmp_path / "a", {"state": state})
    started, report = treepack.warm_start(tmp_path / "a", {"state": state})
    assert_same(started, {"state": state})
    assert len(report.restored) == 3


def test_a_managers_step_is_its_one_item_or_a_dict_of_them(tmp_path):
    state, key, legacy = {"w": jnp.arange(3.0)}, jax.random.key(3), np.random.RandomState(1).get_state()
    options = ocp.CheckpointManagerOptions(best_fn=lambda metrics: metrics["loss"])
    with ocp.CheckpointManager(tmp_path / "one", options=options) as manager:
        manager.save(
            1, args=ocp.args.StandardSave(state), metrics={"loss": 1}, custom_metadata={"loss": float("nan")}
        )
    assert "of which the newest is 1" in command("ls", tmp_path / "one")[1]
    with pytest.raises(treepack.Error, match="of which the newest is 1"):
        treepack.load(tmp_path / "one/@latest")
    assert_same(treepack.load(tmp_path / "one/1"), state)
    assert_same(treepack.load(tmp_path / "one/1/default"), state)

    config = {"z": [float("inf"), 2**70], "a": None}
    items = {
        "array": (ocp.args.ArraySave, NOISE[0]),
        "checkpoint": (ocp.args.StandardSave, state),
        "config": (ocp.args.JsonSave, config),
        "key": (ocp.args.JaxRandomKeySave, key),
        "numpy_key": (ocp.args.NumpyRandomKeySave, legacy),
    }
    with ocp.CheckpointManager(tmp_path / "many", options=options) as manager:
        arguments = ocp.args.Composite(**{name: wrap(item) for name, (wrap, item) in items.items()})
        manager.save(1, args=arguments, metrics={"loss": 0.5})
    step, expected = tmp_path / "many/1", {name: item for name, (_, item) in items.items()}
    assert_same_tree(treepack.load(step), expected | {"metrics": {"loss": 0.5}})

    shutil.rmtree(step / "config")
    with pytest.raises(treepack.Error, match='the item "config" is missing'):
        treepack.load(step)
    assert_same(
        treepack.load(step, select=["/checkpoint/w", "/array"]), {"array": NOISE[0], "checkpoint": state}
    )


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_the_v1_api(tmp_path):
    tree = {"w": sharded(NOISE[:4], "x"), "list": [1, 2.5, "text", np.ones(2)], "key": jax.random.key(0)}
    for name, item in {"tree": tree, "leaf": NOISE[0]}.items():
        ocp.v1.save_pytree(tmp_path / name, item)
        assert_same_tree(treepack.load(tmp_path / name), ocp.v1.load_pytree(tmp_path / name))
    ocp.v1.save_checkpointables(tmp_path / "several", {"model": tree, "config": {"layers": 2}})
    assert_same_tree(treepack.load(tmp_path / "several"), ocp.v1.load_checkpointables(tmp_path / "several"))
    with ocp.v1.training.Checkpointer(tmp_path / "run") as checkpointer:
        checkpointer.save_pytree(1, tree, metrics={"loss": 0.5})
    assert_same_tree(treepack.load(tmp_path / "run/1"), tree)


def test_like_gives_back_the_classes_that_orbax_drops(tmp_path):
    def state(seed):
        model = nnx.Sequential(nnx.Linear(2, 3, rngs=nnx.Rngs(seed)), nnx.Dropout(0.5, rngs=nnx.Rngs(seed)))
        moments = optax.scale_by_adam().init({"w": jnp.ones(2)})._replace(count=jnp.array(seed, "int32"))
        params = {"w": jnp.full(2, seed / 2, "f4"), "frozen": jnp.ones(1)}
        training = train_state.TrainState.create(apply_fn=print, params=params, tx=optimizer)
        unnamed = Unnamed([jnp.array(seed, "int32")])
        return {"model": nnx.state(model), "pair": (moments, {3: seed}), "train": training, "node": unnamed}

    class Unnamed(list):
        pass

    jax.tree_util.register_pytree_node(
        Unnamed, lambda node: (list(node), None), lambda _, items: Unnamed(items)
    )
    optimizer = optax.masked(optax.adamw(0.1), {"w": True, "frozen": False})

    with ocp.StandardCheckpointer() as checkpointer:
        checkpointer.save(tmp_path / "saved", state(1))
    (found, structure), expected = (
        jax.tree.flatten(treepack.load(tmp_path / "saved", like=state(2))),
        state(1),
    )
    assert structure == jax.tree.structure(expected)
    assert_same(found, jax.tree.leaves(expected))


def test_what_flax_saves(tmp_path):
    state = train_state.TrainState.create(apply_fn=None, params={"w": jnp.ones(2)}, tx=optax.adam(0.1))
    folder = checkpoints.save_checkpoint(tmp_path, state.apply_gradients(grads=state.params), step=1)
    assert_as_orbax(folder)


@pytest.mark.parametrize("compression", [None, {"id": "zstd"}])
def test_a_deep_tree_of_many_versions(tmp_path, compression):
    source = save(tmp_path / "saved", {"layers": [{"w": NOISE[n, : 1 + 3 * n]} for n in range(20)]})
    (deep := tmp_path / "deep").mkdir()
    shutil.copy(source / "_METADATA", deep)
    limits = {"max_decoded_node_bytes": 300, "max_inline_value_bytes": 60, "version_tree_arity_log2": 1}
    old, new = database(source), database(deep, compression=compression, **limits)
    new["layers.0.w/0"] = b"an earlier version"
    for key in old.list().result():
        new[key] = old[key]
    assert ts.ocdbt.dump(new.base).result()["versions"][-1]["root_height"] > 1
    assert_as_orbax(deep)


def test_chunks_that_reach_past_the_edge_and_shards_of_several_chunks(tmp_path):
    folder, array = save(tmp_path / "saved", {"w": np.ones(1)}, "files-3"), NOISE[:21, :10].copy()
    array[:8] = array[12:16, 3:6] = 0
    spec = {"driver": "zarr3", "kvstore": f"file://{folder}/w"}
    layout = ts.ChunkLayout(write_chunk_shape=[8, 6], read_chunk_shape=[4, 3])
    options = {"create": True, "delete_existing": True, "dtype": "float32", "chunk_layout": layout}
    ts.open(spec, shape=array.shape, **options).result().write(array).result()
    with pytest.raises(treepack.Error, match='"w/c/0/0" is missing'):
        treepack.load(folder)
    # Older releases left out the chunks that are all zeros, and did not have this entry.
    edit_json(folder / "_METADATA", store_array_data_equal_to_fill_value=False)
    assert_same(treepack.load(folder), {"w": array})
    assert_same(treepack.open(folder)["w"][5:, 4:].read(), array[5:, 4:])


@pytest.mark.parametrize("layout", ["ocdbt-2", "files-2", "files-3"])
def test_a_lost_or_cut_file_is_named_and_the_rest_can_be_selected(tmp_path, layout):
    folder = save(tmp_path / "saved", {"large": NOISE, "name": "kept"}, layout)
    file = largest_file(folder)
    file.write_bytes(file.read_bytes()[:-5000])
    with pytest.raises(treepack.Error, match=str(file.relative_to(folder))):
        treepack.load(folder)
    file.unlink()
    with pytest.raises(treepack.Error, match=f"{file.relative_to(folder)}.* is missing") as raised:
        treepack.load(folder)
    assert raised.value.path == "/large"
    assert treepack.load(folder, select="/name") == {"name": "kept"}


def test_an_unfinished_save_is_refused(tmp_path):
    folder = save(tmp_path / "1", {"w": 1})
    with pytest.raises(treepack.Error, match="not finished"):
        treepack.load(shutil.copytree(folder, tmp_path / "2.orbax-checkpoint-tmp-0"))
    edit_json(folder / "_CHECKPOINT_METADATA", commit_timestamp_nsecs=None)
    (folder / "commit_success.txt").unlink(missing_ok=True)
    with pytest.raises(treepack.Error, match="not finished.*add a file commit_success.txt"):
        treepack.load(folder)
    (folder / "commit_success.txt").touch()
    assert treepack.load(folder) == {"w": 1}


def test_leaves_that_orbax_stored_over_each_other_are_refused(tmp_path):
    folder = save(tmp_path / "saved", {"a.b": np.ones(2), "a": {"b": np.zeros(2)}})
    with pytest.raises(treepack.Error, match='several leaves under the name "a.b"'):
        treepack.load(folder)


def test_more_files_than_descriptors(tmp_path, python):
    array = NOISE[:100].ravel()
    folder = save(tmp_path / "saved", {"chunked": array}, "files-2")
    assert len(os.listdir(folder / "chunked")) > 150
    program = """
        import resource, sys, treepack
        resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64))
        print(treepack.load(sys.argv[1])["chunked"].tobytes().hex())
    """
    assert python(program, folder, path=sys.path) == array.tobytes().hex()


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
@pytest.mark.parametrize("axes", [None, (None, ("x", "y")), ("x",)])
def test_large_chunks_are_streamed(tmp_path, python, axes):
    array = np.resize(NOISE[0], (6002, 4004))
    folder = save(tmp_path / "saved", {"w": sharded(array, *axes) if axes else array})
    program = """
        import re, sys, treepack
        peak = lambda: int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]) << 10
        tree = treepack.open(sys.argv[1])
        before = peak()
        treepack.save("copy.safetensors", tree)
        print(peak() - before)
    """
    assert int(python(program, folder, path=sys.path)) < array.nbytes / 3
    for path in (folder, tmp_path / "copy.safetensors"):
        assert np.array_equal(treepack.load(path)["w"], array)
    lazy = treepack.open(folder)["w"]
    for window in (np.s_[2900:3100, 999:3001], np.s_[:, 1000:1002], np.s_[:3001], np.s_[6001:, 4003:]):
        assert np.array_equal(lazy[window].read(), array[window])


@pytest.mark.long
@pytest.mark.parametrize("layout", ["ocdbt-2", "ocdbt-3"])
def test_a_save_by_two_processes(tmp_path, layout):
    program = """if True:
        import sys, jax, numpy as np, orbax.checkpoint as ocp
        jax.distributed.initialize(sys.argv[1], 2, int(sys.argv[2]), coordinator_bind_address=sys.argv[1])
        sharding = jax.NamedSharding(jax.sharding.Mesh(jax.devices(), "x"), jax.P("x"))
        array = np.random.default_rng(0).normal(size=(600, 500)).astype("f4")
        tree = {"w": jax.make_array_from_callback(array.shape, sharding, array.__getitem__), "step": 3}
        ocp.Checkpointer(ocp.PyTreeCheckpointHandler(use_zarr3="3" in sys.argv[4])).save(sys.argv[3], tree)
    """
    address, folder = f"127.0.0.1:{s3_server.free_ports(1)[0]}", tmp_path / "saved"
    ranks = [
        subprocess.Popen([sys.executable, "-c", program, address, rank, folder, layout]) for rank in "01"
    ]
    try:
        assert [rank.wait(200) for rank in ranks] == [0, 0]
    finally:
        for rank in ranks:
            rank.kill()
    assert_same(treepack.load(folder), {"step": 3, "w": jnp.asarray(NOISE)})
    shutil.rmtree(folder / "ocdbt.process_1")
    with pytest.raises(treepack.Error, match="ocdbt.process_1/d/.* is missing"):
        treepack.load(folder)
