import json
import pickle

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
import treepack
from exact import again, assert_same
from flax import nnx
from formats import FILES, STEPS, everywhere, through


@pytest.mark.parametrize("way", [*FILES, *STEPS, "pkl"])
def test_what_changes_in_place_stays_one_object(way, tmp_path):
    array, large, masked, text = np.arange(3), np.ones(100_000), np.ma.array([1, 2]), bytearray(b"a")
    tree = [array, {"again": array}, array.copy(), large, large[:], masked, masked, text, text]
    found = through(way, tmp_path, tree)
    assert_same(found, tree)
    assert found[0] is found[1]["again"] and found[0] is not found[2]
    assert found[3] is found[4] and found[5] is found[6] and found[7] is found[8]


def test_pythons_own_pickles_have_the_same_ties():
    array = np.arange(3)
    for found in [
        treepack.loads(pickle.dumps([array, array, array.copy()])),
        pickle.loads(treepack.dumps([array, array, array.copy()], format="pickle")),
    ]:
        assert found[0] is found[1] and found[0] is not found[2]


def test_what_cannot_change_and_plain_containers_are_never_tied():
    fixed, items = jnp.zeros(2), [{}]
    tree = [fixed, fixed, np.asarray(fixed), np.asarray(fixed), items, items]
    assert b"__tie__" not in treepack.dumps(tree)
    for found in [again(tree), again(tree, like=tree), treepack.loads(pickle.dumps(tree[:2] * 2 + tree[4:]))]:
        assert all(found[n] is not found[n + 1] for n in (0, 2, 4))


def test_other_views_of_one_memory_are_not_confused():
    square = np.arange(4).reshape(2, 2)
    tree = [square, square.T, square[0], square[:, 0], square[1], square.view("u8"), square[::-1]]
    assert b"__tie__" not in treepack.dumps(tree)
    assert_same(again(tree), tree)


def test_each_copy_has_its_data_for_readers_that_know_no_ties():
    array = np.arange(3)
    first, second = json.loads(treepack.dumps([array, array]))
    assert first == second and first.pop("__tie__") == 0
    assert first == json.loads(treepack.dumps(array))
    assert b"__tie__" not in treepack.dumps([array, array], dialect="jaxns")


def test_copies_that_were_edited_apart_keep_their_values():
    array = np.zeros(2)
    nodes = json.loads(treepack.dumps([array, array]))
    nodes[1] = json.loads(treepack.dumps(np.ones(2))) | {"__tie__": 0}
    for like in [None, [array, array]]:
        with pytest.warns(UserWarning, match="/0 and /1 were tied, but now differ"):
            assert_same(treepack.loads(json.dumps(nodes), like=like), [np.zeros(2), np.ones(2)])


@everywhere
def test_with_like_plain_arrays_are_tied_only_if_both_sides_tie_them(way, tmp_path):
    one, other = np.ones(2), np.zeros(2)
    for saved, like, is_tied in [
        ([one, one], [other, other], True),
        ([one, one], [other, other.copy()], False),
        ([one, one.copy()], [other, other], False),
        ([one, one], ..., True),
    ]:
        found = through(way, tmp_path, saved, like=like)
        assert_same(found, saved)
        assert (found[0] is found[1]) == is_tied


def test_a_selection_and_an_opened_tree_keep_their_ties(tmp_path):
    array = np.arange(3)
    treepack.save(tmp_path / "a.json", {"a": array, "b": array, "c": array})
    assert_same(treepack.load(tmp_path / "a.json", select="/b"), {"b": array})
    treepack.save(tmp_path / "b.npz", treepack.open(tmp_path / "a.json", select=["/b", "/c"]))
    found = treepack.load(tmp_path / "b.npz")
    assert found["b"] is found["c"]


def test_an_opened_tree_saves_with_its_variables_and_values_tied(tmp_path):
    values = [nnx.Param(jnp.ones(2)), bytearray(b"a"), np.ma.array([1, 2])]
    treepack.save(tmp_path / "a.json", [[value, value] for value in values])
    assert [one is other for one, other in again(treepack.open(tmp_path / "a.json"))] == [True] * 3


class Model(nnx.Module):
    def __init__(self, seed, is_tied=True):
        rngs = nnx.Rngs(seed)
        self.embed, self.head = nnx.Embed(5, 3, rngs=rngs), nnx.Embed(5, 3, rngs=rngs)
        self.first, self.second = nnx.Dropout(0.5), nnx.Dropout(0.5)
        self.rngs, self.same_rngs = rngs, rngs if is_tied else nnx.Rngs(seed)
        if is_tied:
            self.head.embedding = self.embed.embedding

    def __call__(self):
        hidden = self.first(self.embed(jnp.arange(5)), rngs=self.rngs)
        return self.head.attend(self.second(hidden, rngs=self.same_rngs))


def start(seed):
    model = Model(seed)
    return model, nnx.Optimizer(model, optax.adam(0.1), wrt=nnx.Param)


@nnx.jit
def train(model, optimizer):
    loss, grads = nnx.value_and_grad(lambda model: jnp.mean((model() - 1) ** 2))(model)
    optimizer.update(model, grads)
    return loss


@everywhere
def test_an_nnx_model_with_tied_weights_and_one_rngs_resumes_to_the_bit(way, tmp_path):
    state = start(0)
    train(*state)
    resumed = through(way, tmp_path, state, like=start(1))
    assert resumed[0].head.embedding is resumed[0].embed.embedding and resumed[0].rngs is resumed[0].same_rngs
    assert [float(train(*resumed)) for _ in range(3)] == [float(train(*state)) for _ in range(3)]


def test_variables_are_tied_as_the_file_says_or_else_as_like_does():
    variable = nnx.Param(jnp.ones(2))
    found = again([variable, variable, nnx.Param(jnp.ones(2))])
    assert found[0] is found[1] and found[0] is not found[2]
    apart = again(Model(0), like=Model(1, is_tied=False))
    assert apart.head.embedding is not apart.embed.embedding and apart.rngs is not apart.same_rngs
    # As the file of an earlier release has them.
    found = again([variable, nnx.Param(jnp.ones(2))], like=[variable, variable])
    assert found[0] is found[1] and found[0] is not variable


def test_an_abstract_model_has_its_ties_too():
    found = again(Model(0), like=nnx.eval_shape(lambda: Model(1)))
    assert found.head.embedding is found.embed.embedding
    assert_same(jax.tree.leaves(found), jax.tree.leaves(Model(0)))


def test_variables_that_like_ties_must_be_equal_in_the_file():
    with pytest.raises(
        treepack.Error, match="/head/embedding: expected the same as at /embed/embedding"
    ) as caught:
        again(Model(0, is_tied=False), like=Model(1))
    assert caught.value.kind == "mismatch"


@pytest.mark.parametrize("select", ["/embed", "/head"])
def test_a_selection_of_one_copy_restores_both(select):
    found = again(Model(0), like=Model(1), select=select)
    assert found.head.embedding is found.embed.embedding
    assert_same(found.head.embedding[...], Model(0).embed.embedding[...])


class Count(nnx.Variable):
    pass


def test_pythons_own_pickle_of_an_nnx_state_is_rebuilt(recwarn):
    def state(seed):
        layer = nnx.Linear(2, 2, rngs=nnx.Rngs(seed))
        return nnx.State({"layer": nnx.state(layer), "same": layer.kernel, "more": nnx.Param(1.0, tag="a")})

    for like in [None, state(1)]:
        found = treepack.loads(pickle.dumps(state(0)), like=like)
        assert jax.tree.structure(found) == jax.tree.structure(state(0))
        assert_same(jax.tree.leaves(found), jax.tree.leaves(state(0)))
    variable = Count(jnp.ones(2))
    one, other = treepack.loads(pickle.dumps([variable, variable]))
    assert one is other and not recwarn


def test_a_selection_may_take_other_variables_from_each_copy_of_a_module(recwarn):
    saved, fresh = (nnx.Linear(1, 1, bias_init=nnx.initializers.normal(), rngs=nnx.Rngs(n)) for n in (0, 1))
    found = again([saved, saved], like=[fresh, fresh], select=["/0/kernel", "/1/bias"])
    assert found[0] is found[1] and not recwarn
    assert_same(jax.tree.leaves(found[0]), jax.tree.leaves(saved))
