import dataclasses
import functools
import glob
import gzip

import flax
import jax
import jax.numpy as jnp
import kinds
import numpy as np
import optax
import pytest
import treepack
from exact import again, assert_round_trip, assert_same
from flax import nnx
from flax.training.train_state import TrainState
from jax.sharding import Mesh, NamedSharding, PartitionSpec


@pytest.mark.parametrize(
    "dtype", ["bool", "int4", "uint8", "bfloat16", "float8_e4m3fn", "float32", "complex64"]
)
@pytest.mark.parametrize("shape", [(), (0, 2), (300, 500)])
def test_dtypes(dtype, shape):
    assert_round_trip(jnp.asarray(np.random.default_rng(0).integers(0, 7, shape)).astype(dtype))


def test_a_weak_type_stays_weak_under_jit():
    weak, strong = again([jnp.asarray(2.0), jnp.float32(2)])
    scale = jax.jit(lambda factor: factor * jnp.ones(2, jnp.bfloat16))
    assert (scale(weak).dtype, scale(strong).dtype) == (jnp.bfloat16, jnp.float32)


@pytest.mark.parametrize("impl", ["threefry2x32", "rbg"])
def test_typed_keys(impl):
    keys = jax.random.split(jax.random.key(1, impl=impl), 3)
    assert_round_trip([keys, keys[0], jax.random.PRNGKey(0), jnp.bfloat16])
    assert_same(again(keys, like=jax.eval_shape(lambda: keys)), keys)
    with pytest.raises(treepack.Error, match="as prng:unsafe_rbg"):
        again(keys, like=jax.random.split(jax.random.key(1, impl="unsafe_rbg"), 3))


def test_64_bits_are_never_narrowed():
    with jax.enable_x64(True):
        saved = treepack.dumps({"n": jnp.array([2**40 + 5])})
        assert treepack.loads(saved)["n"][0] == 2**40 + 5
    with pytest.raises(treepack.Error, match="at /n: JAX would narrow int64 to int32"):
        treepack.loads(saved)
    assert_same(treepack.loads(saved, device="numpy"), {"n": np.array([2**40 + 5])})


def test_scan_and_multi_steps_go_on_after_a_restore():
    optimizer, params = optax.MultiSteps(optax.adam(0.1), 2), {1: (jnp.ones(2),), 2: jnp.ones(())}

    def step(state, _):
        return optimizer.update(params, state)[1], None

    state = optimizer.init(params)
    assert_same(*(jax.lax.scan(step, start, length=3)[0] for start in (again(state), state)))


def train_state(seed):
    params = {"w": jax.random.normal(jax.random.key(seed), (3,))}
    return TrainState.create(apply_fn=kinds.function, params=params, tx=optax.adam(0.1))


def test_a_train_state_gets_its_static_fields_from_like():
    state = jax.jit(lambda state: state.apply_gradients(grads=state.params))(train_state(1))
    for like in (train_state(2), jax.eval_shape(lambda: train_state(2))):
        found = again(state, like=like)
        assert found.tx is like.tx
        assert_same(found.replace(tx=state.tx), state)
    assert again(train_state(1), like=jax.eval_shape(lambda: train_state(2))).step == 0


def test_a_train_state_without_like():
    state = train_state(1)
    with pytest.warns(treepack.StandInWarning, match="pass `like=`"):
        found = again(state)
    assert_same(found.params, state.params)
    assert treepack.dumps(found) == treepack.dumps(state)
    whole = treepack.loads(treepack.dumps(state, allow_pickle=True), allow_pickle=True)
    assert_same(*(each.apply_gradients(grads=each.params).params for each in (whole, state)))


@flax.struct.dataclass
class Tagged:
    array: jax.Array
    tag: str = flax.struct.field(pytree_node=False)


def test_static_fields_that_are_data_are_saved_too():
    assert_round_trip(Tagged(jnp.ones(2), "saved"))
    with pytest.warns(UserWarning, match="/tag was saved with another value"):
        assert again(Tagged(jnp.ones(2), "saved"), like=Tagged(jnp.zeros(2), "like")).tag == "like"


def assert_same_pytree(found, saved):
    assert jax.tree.structure(found) == jax.tree.structure(saved)
    assert_same(jax.tree.leaves(found), jax.tree.leaves(saved))


def network(seed):
    rngs = nnx.Rngs(seed)
    return nnx.Sequential(
        nnx.Linear(2, 3, rngs=rngs), nnx.BatchNorm(3, rngs=rngs), nnx.Dropout(0.5, rngs=rngs)
    )


def test_nnx_state_and_frozen_dicts_need_no_like():
    for tree in (nnx.state(network(1)), flax.core.freeze({"b": {"c": jnp.ones(2)}, "a": 1})):
        assert_same_pytree(again(tree), tree)


def test_nnx_with_like():
    model = network(1)
    assert_same_pytree(
        again(nnx.state(model), like=nnx.state(nnx.eval_shape(lambda: network(2)))), nnx.state(model)
    )
    assert_same(again(model, like=network(2))(jnp.ones((4, 2))), model(jnp.ones((4, 2))))


@jax.tree_util.register_pytree_node_class
class Custom:
    def __init__(self, array, scale):
        kinds.RAN.append("custom")
        self.array, self.scale = array, scale

    def tree_flatten(self):
        return [self.array], self.scale

    @classmethod
    def tree_unflatten(cls, scale, children):
        return cls(*children, scale)


@jax.tree_util.register_pytree_node_class
@dataclasses.dataclass
class Activated:
    first: jax.Array
    second: jax.Array
    function: object

    def tree_flatten(self):
        return [(self.first, self.second)], self.function

    @classmethod
    def tree_unflatten(cls, function, children):
        return cls(*children[0], function)


def test_a_custom_node_is_rebuilt_only_with_leave():
    custom = Custom(jnp.ones(2), 3)
    saved = treepack.dumps(custom)
    kinds.RAN.clear()
    with pytest.warns(treepack.StandInWarning, match="like="):
        assert treepack.dumps(treepack.loads(saved)) == saved
    assert kinds.RAN == []
    assert_same_pytree(treepack.loads(saved, like=Custom(jnp.zeros(2), 3)), custom)
    assert_same_pytree(treepack.loads(saved, allow_pickle=True), custom)


@pytest.mark.parametrize("function", [jnp.tanh, "tanh"])
def test_a_dataclass_with_its_own_flattening(function):
    zeros, saved = jnp.zeros(2), Activated(jnp.ones(2), jnp.full(2, 2.0), function)
    assert_same(again(saved, like=Activated(zeros, zeros, function)), saved)


def test_a_partial():
    saved = jax.tree_util.Partial(jnp.add, jnp.ones(2))
    assert again(saved, like=jax.tree_util.Partial(jnp.add, jnp.zeros(2)))(1).tolist() == [2, 2]


def test_like_gives_the_sharding_and_the_framework():
    mesh = Mesh(np.array(jax.devices()).reshape(2, 2), ("x", "y"))
    on = functools.partial(NamedSharding, mesh)
    array, keys = jnp.arange(64.0).reshape(8, 8), jax.random.split(jax.random.key(0), 4)
    saved = [jax.device_put(array, on(PartitionSpec(None, "y"))), keys, np.ones(2, "f4"), array, array]
    like = [
        jax.ShapeDtypeStruct((8, 8), "float32", sharding=on(PartitionSpec("y", "x"))),
        jax.device_put(keys, on(PartitionSpec("x"))),
        jax.device_put(jnp.zeros(2), jax.devices()[3]),
        np.zeros((8, 8), "f4"),
        array,
    ]
    found = again(saved, like=like)
    assert_same(found, [array, keys, jnp.ones(2), np.asarray(array), array])
    assert all(a.sharding.is_equivalent_to(b.sharding, a.ndim) for a, b in zip(found[:3], like, strict=False))
    assert not found[4].committed


def test_device_overrides():
    found = again([jnp.ones(2), np.ones(2)], device=jax.devices()[2])
    assert (found[0].devices(), type(found[1])) == ({jax.devices()[2]}, np.ndarray)
    with pytest.raises(treepack.Error, match="at /0: JAX has no device cuda:7"):
        again([jnp.ones(2)], device="cuda:7")


def test_arrays_with_no_data_are_named():
    donated = jnp.ones(2)
    jax.jit(lambda x: x + 1, donate_argnums=0)(donated)
    with pytest.raises(treepack.Error, match="at /0: the array has been donated"):
        treepack.dumps([donated])
    with pytest.raises(treepack.Error, match="at /0: the array is being traced"):
        jax.jit(lambda x: treepack.dumps([x]))(1)


def test_saves_appear_in_the_profiler(tmp_path):
    with jax.profiler.trace(tmp_path):
        treepack.save(tmp_path / "a.json", jnp.ones(2))
    (trace,) = glob.glob(f"{tmp_path}/**/*.trace.json.gz", recursive=True)
    with gzip.open(trace) as text:
        assert b"treepack.save" in text.read()


@pytest.mark.long
def test_a_flax_run_resumes_to_the_bit(python):
    program = "import flax_run, sys; flax_run.main(sys.argv[1], int(sys.argv[2]))"
    unbroken = python(program, "whole", 12)
    python(program, "broken", 7)
    resumed = python(program, "broken", 12)
    assert (unbroken.split()[0], resumed.split()[0]) == ("0", "6")
    assert resumed.split()[1] == unbroken.split()[1]


@pytest.mark.parametrize("spec", [jax.P("all"), jax.P(None, "all"), jax.P()])
def test_a_load_sends_each_batch_on_before_it_reads_the_next(tmp_path, monkeypatch, spec):
    from treepack import _arrays
    from treepack._frameworks import jax as adapter

    sharding = jax.NamedSharding(jax.sharding.Mesh(np.array(jax.devices()), ["all"]), spec)
    hosts = [np.arange(rows << 18, dtype="i4").reshape(rows, -1) + rows for rows in (4, 4, 4, 16)]
    tree = jax.device_put(hosts, sharding)
    with treepack.CheckpointManager(tmp_path) as manager:
        manager.save(1, tree)
    events, fill, put = [], _arrays.fill, adapter._put
    for module in (_arrays, adapter):
        monkeypatch.setattr(module, "BATCH", 8 << 20)
    monkeypatch.setattr(
        _arrays,
        "fill",
        lambda arrays, *rest: events.append(sum(each.nbytes for each in arrays) >> 20) or fill(arrays, *rest),
    )
    monkeypatch.setattr(adapter, "_put", lambda *arguments: events.append("put") or put(*arguments))
    found = treepack.load(tmp_path / "step-00000001", like=tree)
    assert_same(found, tree)
    assert all(array.sharding == sharding for array in found)
    # Only rows can be read a shard at a time with no waste.
    last = [8, "put", "put", 8, "put", "put", 4, "put"] if spec == jax.P("all") else [4, "put", 16, "put"]
    assert events == [8, "put", "put", *last]
