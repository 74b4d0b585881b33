import collections
import io

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
import treepack
from exact import assert_same
from flax import nnx
from flax.training.train_state import TrainState
from treepack import warm_start


def full(value, *shape, dtype="float32"):
    return np.full(shape, value, dtype)


@pytest.fixture(params=["a.json", "a.npz", "a.safetensors", "a.pkl", "a.pt", "step", "sharded"])
def saved(request, tmp_path):
    tree = {
        "model": {"encoder": {"w": full(1, 2, 2), "b": full(2, 2)}, "head": full(3, 2, 9), "old": full(4, 1)},
        "step": 9,
    }
    if "." in request.param:
        treepack.save(tmp_path / request.param, tree)
        return tmp_path / request.param
    rank = treepack.Rank(0, 1, "a") if request.param == "sharded" else None
    with treepack.CheckpointManager(tmp_path, distributed=rank) as manager:
        manager.save(1, tree)
    return tmp_path / "step-00000001"


def new_model():
    return {
        "body": {"w": jnp.zeros((2, 2), jnp.bfloat16), "b": full(0, 2)},
        "head": full(0, 2, 3),
        "new": full(0, 1),
    }


LENIENT = {"allow_missing": True, "allow_unexpected": True, "allow_mismatched": True, "cast_floats": True}


def test_what_fits_is_loaded_and_the_rest_is_kept(saved):
    like = new_model()
    tree, report = warm_start(saved, like, root="/model", rename={"/encoder": "/body"}, **LENIENT)
    assert_same(tree["body"], {"w": jnp.ones((2, 2), jnp.bfloat16), "b": full(2, 2)})
    assert tree["head"] is like["head"] and tree["new"] is like["new"] and not like["body"]["b"].any()
    assert (report.restored, report.cast) == (["/body/w", "/body/b"], ["/body/w"])
    assert (report.missing, report.unexpected, report.mismatched) == (["/new"], ["/old"], ["/head"])
    assert str(report).startswith("2 restored (1 cast), 1 missing, 1 unexpected, 1 mismatched\n")
    assert "/head: expected float32[2, 3], found float32[2, 9]" in str(report)


def test_what_is_not_allowed_is_listed_at_once(saved):
    with pytest.raises(treepack.Error, match="does not fit the target in 4 places") as raised:
        warm_start(saved, new_model(), root="/model", rename={"/encoder": "/body"})
    assert {path for path, _ in raised.value.mismatches} == {"/body/w", "/head", "/new", "/old"}
    for options, words in [
        ({"rename": {"/encodr": "/body"}}, "no saved path is renamed"),
        ({"rename": {"/encoder": "/body"}, "exclude": "/haed"}, "nothing in the tree matches"),
        ({"rename": {"/old": "/head"}}, "two saved leaves"),
        ({}, "nothing of the saved tree fits"),
    ]:
        with pytest.raises(treepack.Error, match=words):
            warm_start(saved, new_model(), root="/model", **options, **LENIENT)


def test_patterns_apply_to_both_sides(saved):
    options = {"root": "/model", "rename": {"/encoder": "/body"}}
    for patterns in (
        {"select": "/body/b"},
        {"exclude": ["/head", "/new", "/old", "/*/w"]},
        {"select": "/body", "exclude": "/body/w"},
    ):
        tree, report = warm_start(saved, new_model(), **options, **patterns)
        assert (tree["body"]["b"].tolist(), report.restored) == ([2, 2], ["/body/b"])
        assert report.unselected == ["/body/w", "/head", "/new"]


def test_renames_move_leaves_between_containers_of_any_kind():
    Pair = collections.namedtuple("Pair", "left right")
    data = treepack.dumps({"module.a.0": 1, "module.a.1": 2, "x": {"y/z": 3, 7: 4}, "items": [5, {"k": 6}]})
    like = {"a": [0, 0], "pair": Pair(0, {"y/z": 0, 7: 0}), "items": (..., ...)}
    rename = {"/module.a.": "/a/", "/x": "/pair/right", "/items/0": "/pair/left"}
    tree, report = warm_start(io.BytesIO(data), like, rename=rename, allow_missing=True)
    assert tree == {"a": [1, 2], "pair": Pair(5, {"y/z": 3, 7: 4}), "items": (..., {"k": 6})}
    assert report.missing == ["/items/0"]


def test_a_cast_out_of_range_is_an_error(tmp_path):
    treepack.save(tmp_path / "a.json", [full(1e6, 2)])
    with pytest.raises(treepack.Error, match="float16"):
        warm_start(tmp_path / "a.json", [full(0, 2, dtype="float16")], cast_floats=True)


def test_jax_objects_keep_their_static_fields(tmp_path):
    def start(value):
        return TrainState.create(apply_fn=jnp.dot, params={"w": jnp.full(3, value)}, tx=optax.adam(1.0))

    treepack.save(tmp_path / "state.json", start(1.0))
    tree, report = warm_start(tmp_path / "state.json", like := start(0.0), exclude="/opt_state")
    assert (tree.params["w"].tolist(), tree.tx, report.restored) == (
        [1, 1, 1],
        like.tx,
        ["/step", "/params/w"],
    )

    def layers(seed, outputs):
        rngs = nnx.Rngs(seed)
        return nnx.Sequential(nnx.Linear(2, 2, rngs=rngs), nnx.Linear(2, outputs, rngs=rngs))

    for view in (nnx.state, lambda module: module):
        treepack.save(tmp_path / "nnx.json", view(old := layers(0, 5)))
        tree, report = warm_start(tmp_path / "nnx.json", view(new := layers(1, 3)), allow_mismatched=True)
        assert_same(jax.tree.leaves(tree), jax.tree.leaves(old)[:2] + jax.tree.leaves(new)[2:])


def test_torch_models_keep_their_ties_and_an_optimizer_takes_its_state(tmp_path):
    torch = pytest.importorskip("torch")
    old = torch.nn.DataParallel(torch.nn.Linear(2, 2))
    optimizer = torch.optim.Adam(old.parameters())
    old(torch.ones(2)).sum().backward()
    optimizer.step()
    torch.save(
        {
            "model": old.state_dict(),
            "optimizer": optimizer.state_dict(),
            "odd": torch.empty(1, device="meta"),
        },
        tmp_path / "a.pt",
    )

    new = torch.nn.Linear(2, 2, dtype=torch.bfloat16)
    like = {"head": new.weight, **dict(new.named_parameters())}
    options = {"root": "/model", "rename": {"/module.": "/"}, "cast_floats": True, "allow_missing": True}
    tree, _ = warm_start(tmp_path / "a.pt", like, **options)
    assert tree["head"] is tree["weight"] and torch.equal(tree["weight"], old.module.weight.bfloat16())

    like = {"optimizer": torch.optim.Adam(new.parameters()).state_dict()}
    tree, _ = warm_start(tmp_path / "a.pt", like, exclude=["/model", "/odd", "/optimizer/state/0"])
    assert_same(tree["optimizer"]["state"], {1: optimizer.state_dict()["state"][1]})
    with pytest.raises(treepack.Error, match="/odd: this is a meta tensor"):
        warm_start(tmp_path / "a.pt", {"odd": ...}, select="/odd")
