"""What JAX takes for static data."""

import dataclasses
import functools
from typing import Any

import jax
import jax.numpy as jnp
import kinds
import numpy as np
import pytest
import treepack
from exact import again
from flax import nnx, struct


@jax.tree_util.register_pytree_node_class
class Table:
    """Only its static data says which child is which."""

    def __init__(self, **columns):
        self.columns = columns

    def tree_flatten(self):
        return list(self.columns.values()), tuple(self.columns)

    @classmethod
    def tree_unflatten(cls, names, values):
        return cls(**dict(zip(names, values, strict=True)))


@struct.dataclass
class Run:
    weights: Any
    settings: Any = struct.field(pytree_node=False)


@jax.tree_util.register_dataclass
@dataclasses.dataclass
class Doubled:
    weights: Any

    def __post_init__(self):
        self.weights = self.weights * 2
        self.calls = 0


def test_children_with_no_names_do_not_change_places():
    assert again(Table(a=1, b=2), like=Table(a=0, b=0)).columns == {"a": 1, "b": 2}
    with pytest.raises(treepack.Error, match=r"/__static__: expected \('b', 'a'\), found other static data"):
        again(Table(a=1, b=2), like=Table(b=0, a=0))


@pytest.mark.parametrize("other", [{"epoch": 0}, {"set": {"a", "c"}}, {"array": np.zeros(2)}])
def test_a_static_field_that_differs_is_warned_of(other, recwarn):
    settings = {"epoch": 3, "set": {"a", "b"}, "array": np.ones(2), "nan": float("nan"), "act": jnp.tanh}
    assert again(Run(1, settings), like=Run(0, settings | {"act": jnp.sin})).settings["act"] is jnp.sin
    assert not recwarn
    with pytest.warns(UserWarning, match="/settings was saved with another value"):
        again(Run(1, settings), like=Run(0, settings | other))


def test_the_arguments_of_a_static_partial_are_compared(recwarn):
    def run(top):
        settings = {}
        settings["clip"] = functools.partial(jnp.clip, np.ones(2), settings, max=top)
        return Run(1, settings)

    again(run(1), like=run(1))
    assert not recwarn and b"__ndarray__" not in treepack.dumps(run(1))
    with pytest.warns(UserWarning, match="/settings was saved with another value"):
        again(run(1), like=run(2))


def test_only_the_items_that_cannot_be_saved_are_left_out():
    with pytest.warns(treepack.StandInWarning, match="static fields could not be saved"):
        assert again(Run(1, {"epoch": 3, "act": jnp.tanh})).settings["epoch"] == 3


def test_like_runs_no_post_init_and_restores_other_attributes():
    saved = Doubled(np.ones(1))
    saved.calls = 7
    assert vars(again(saved, like=Doubled(np.zeros(1)))) == {"weights": [2], "calls": 7}


def test_a_file_cannot_give_a_variable_a_hook():
    saved = treepack.dumps(nnx.Param(1.0, tag=kinds.Eager())).replace(b'"tag"', b'"on_get_value"')
    with pytest.warns(treepack.StandInWarning, match="would run its code"):
        treepack.loads(saved)


def test_an_array_inside_a_pickle_is_not_narrowed():
    with jax.enable_x64():
        saved = treepack.dumps(kinds.Opaque(jnp.int64(2**40 + 5)), allow_pickle=True)
        assert treepack.loads(saved, allow_pickle=True).value == 2**40 + 5
    with pytest.raises(treepack.Error, match="would narrow"):
        treepack.loads(saved, allow_pickle=True)


def test_a_random_key_has_no_form_for_jaxns():
    with pytest.raises(treepack.Error, match="at /first: .* as a plain array"):
        treepack.dumps(kinds.Pair(jax.random.key(0)), dialect="jaxns")
