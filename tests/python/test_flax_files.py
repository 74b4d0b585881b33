"""flax's msgpack files and equinox's files, against their own readers."""

import gzip
import io
import json

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
import treepack
from exact import assert_same
from flax import linen, serialization
from flax.training.train_state import TrainState
from foreign import assert_works_everywhere, command, upload

TREE = {
    "params": {"w": jnp.arange(20.0).reshape(4, 5), "b": jnp.ones(2, jnp.bfloat16), "none": np.zeros((0, 2))},
    "dtypes": [
        np.ones(3, name) for name in ("?", "u1", "i8", "f2", "c8", "M8[s]", jnp.float8_e4m3fn, jnp.int4)
    ],
    "values": (None, True, -(1 << 63), (1 << 64) - 1, -3, 0.1, "é" * 9000, b"\0", 1 - 2j, np.float32(3), ()),
    "many": {f"k{n}": n for n in range(20)},
}


def test_a_msgpack_file_equals_what_flax_restores(tmp_path):
    (file := tmp_path / "checkpoint_1").write_bytes(data := serialization.to_bytes(TREE))
    assert_works_everywhere(file, serialization.msgpack_restore(data), "/params/w")
    for tree in (
        {1: [np.ones(2), {"a": 1}], 2: None},
        [np.ones(2)],
        np.arange(300),
        np.arange(2),
        TREE["many"],
    ):
        data = serialization.msgpack_serialize(tree)
        assert_same(treepack.loads(gzip.compress(data)), serialization.msgpack_restore(data))


def test_chunked_arrays_are_joined(tmp_path, monkeypatch):
    monkeypatch.setattr(serialization, "MAX_CHUNK_SIZE", 28)
    tree = {"w": np.arange(100, dtype="f4").reshape(10, 10)}
    (file := tmp_path / "a.msgpack").write_bytes(data := serialization.to_bytes(tree))
    assert b"__msgpack_chunked_array__" in data
    assert_works_everywhere(file, tree, "/w")


def test_like_gives_a_train_state_that_goes_on_training(tmp_path, bucket, s3_port):
    model, optimizer, x = linen.Dense(3), optax.adamw(0.1), jnp.ones(2)
    fresh = TrainState.create(apply_fn=model.apply, params=model.init(jax.random.key(0), x), tx=optimizer)

    def step(state):
        return state.apply_gradients(
            grads=jax.grad(lambda params: model.apply(params, x).sum())(state.params)
        )

    (file := tmp_path / "checkpoint_1").write_bytes(serialization.to_bytes(step(fresh)))
    for found in (treepack.load(upload(file, s3_port), like=fresh), treepack.warm_start(file, fresh)[0]):
        assert_same(*(jax.tree.leaves(step(state)) for state in (found, step(fresh))))


def test_a_sharded_flax_model_is_nested(tmp_path):
    parts = {"a/x": {"a": {"x": np.ones(2)}}, "a/y": {"a": {"y": np.zeros(3)}}}
    for name, part in parts.items():
        (tmp_path / f"{name[-1]}.msgpack").write_bytes(serialization.to_bytes(part))
    index = {"weight_map": {name: f"{name[-1]}.msgpack" for name in parts}}
    (tmp_path / "flax_model.msgpack.index.json").write_text(json.dumps(index))
    assert_same(treepack.load(tmp_path), {"a": {"x": np.ones(2), "y": np.zeros(3)}})


def equinox_state(seed):
    key = jax.random.key(seed)
    model = eqx.nn.Sequential(
        [
            eqx.nn.MLP(2, 3, 4, 1, key=key),
            eqx.nn.Dropout(seed / 10),
            eqx.nn.Linear(3, 2, key=key, dtype=jnp.bfloat16),
        ]
    )
    moments = optax.adam(0.1).init(eqx.filter(model, eqx.is_array))
    return {
        "model": model,
        "z": [seed, np.full((2, 3), seed).T, "name", None, np.int8(seed), 1j * seed],
        "moments": moments,
    }


def assert_same_leaves(found, wanted):
    assert jax.tree.structure(found) == jax.tree.structure(wanted)
    assert_same(jax.tree.leaves(found), jax.tree.leaves(wanted))


def test_an_equinox_file_with_like_equals_what_equinox_loads(tmp_path, bucket, s3_port):
    saved, like, file = equinox_state(1), equinox_state(2), tmp_path / "model.eqx"
    eqx.tree_serialise_leaves(file, saved)
    assert_same_leaves(wanted := eqx.tree_deserialise_leaves(file, like), saved)
    abstract = jax.tree.map(
        lambda leaf: jax.ShapeDtypeStruct(leaf.shape, leaf.dtype) if isinstance(leaf, jax.Array) else leaf,
        like,
    )
    assert_same_leaves(treepack.load(file, like=abstract), wanted)
    assert_same_leaves(treepack.load(upload(file, s3_port), like=like), wanted)
    assert_same_leaves(treepack.warm_start(file, like)[0], wanted)
    assert_same_leaves(treepack.load(file, like=like, select="/model"), like | {"model": saved["model"]})
    # As equinox's own example has it, after a line of settings.
    stream = io.BytesIO(b"{}\n" + file.read_bytes())
    stream.readline()
    assert_same_leaves(treepack.load(stream, like=like), wanted)

    with pytest.raises(treepack.Error, match="arrays with no names, and `like` has"):
        treepack.load(file, like=like["model"])
    with pytest.raises(treepack.Error, match=r"/z/1: expected float64\[1\]"):
        treepack.load(file, like=like | {"z": [0, np.ones(1), *like["z"][2:]]})


def test_an_equinox_file_is_a_list_without_like(tmp_path):
    layers = [eqx.nn.Linear(4, 3, use_bias=bias, key=jax.random.key(0)) for bias in (True, False)]
    for layer in layers:
        eqx.tree_serialise_leaves(file := tmp_path / "a.eqx", layer)
        assert_works_everywhere(file, list(map(np.asarray, jax.tree.leaves(layer))), "/0")
        assert_same_leaves(treepack.load(file, like=layer), layer)
    eqx.tree_serialise_leaves(tmp_path / "b.eqx", layers)
    assert command("diff", file, tmp_path / "b.eqx")[0] == 1


def test_a_npy_file_of_several_arrays_still_gives_its_first_to_an_array():
    stream = io.BytesIO()
    np.save(stream, np.ones(2))
    np.save(stream, np.zeros(2))
    with pytest.warns(UserWarning, match="goes on after its first"):
        assert_same(treepack.loads(stream.getvalue(), like=np.zeros(2)), np.ones(2))
