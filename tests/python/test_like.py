import collections
from typing import Any, NamedTuple

import kinds
import numpy as np
import pytest
import treepack
from exact import again, assert_same


def test_every_mismatch_is_listed_at_once():
    saved = {
        "shape": np.ones(2),
        "dtype": np.ones(2),
        "extra": 1,
        "items": [1, 2],
        "kind": [1],
        "class": kinds.Config(1),
        "none": np.ones(1),
    }
    like = {
        "shape": np.ones(3),
        "dtype": np.ones(2, "f4"),
        "new": 1,
        "items": [1],
        "kind": {},
        "class": kinds.Frozen(1),
        "none": None,
    }
    with pytest.raises(treepack.Error, match="in 8 places") as caught:
        again(saved, like=like)
    assert caught.value.kind == "mismatch"
    assert dict(caught.value.mismatches) == {
        "/shape": "expected float64[3], found float64[2]",
        "/dtype": "expected float32[2], found float64[2]",
        "/new": "expected int, found nothing",
        "/items": "expected 1 items, found 2",
        "/kind": "expected dict, found list",
        "/class": "expected kinds.Frozen, found kinds.Config",
        "/none": "expected None, found float64[1]",
        "/extra": "expected nothing, found int",
    }


def test_like_gives_local_classes_and_is_left_alone():
    class Local(NamedTuple):
        weights: Any
        history: Any

    like = Local(np.zeros(2), ...)
    assert_same(again(Local(np.ones(2), [1, np.ones(1)]), like=like), Local(np.ones(2), [1, np.ones(1)]))
    assert like.weights.sum() == 0


def test_like_mends_what_jaxns_has_lost():
    tree = kinds.Pair((1, (np.ones(2),)), collections.OrderedDict({1: 2, None: 3}))
    assert_same(treepack.loads(treepack.dumps(tree, dialect="jaxns"), like=tree), tree)


@pytest.mark.parametrize(
    "other",
    [np.ones(2, "f4"), np.ones(2, ">f8"), np.ones((2, 1)), [1.0, 1.0], 1.0, None, {"a": np.ones(2)}],
    ids=repr,
)
def test_one_difference_in_a_tree_of_plain_arrays_is_found(other):
    def tree(leaf, step):
        return {"a": [np.arange(3) + step, {"b": leaf, "c": step}], "d": [np.ones(1)] * 2}

    text = treepack.dumps(tree(np.ones(2), 1))
    assert_same(treepack.loads(text, like=tree(np.zeros(2), 0)), tree(np.ones(2), 1))
    with pytest.raises(treepack.Error) as refusal:
        treepack.loads(text, like=tree(other, 0))
    assert [path for path, _ in refusal.value.mismatches] == ["/a/1/b"]


def test_a_plain_dict_fills_a_class():
    assert again({"layers": 3, "rate": 0.5}, like=kinds.Config(0.0)) == kinds.Config(0.5, 3)


def test_what_is_not_selected_keeps_its_value():
    saved = {"params": [np.ones(2), np.ones(3)], "optimizer": {"old": 1}, "step": 9}
    like = {"params": [np.zeros(2), np.zeros(7)], "optimizer": {"new": np.zeros(1)}, "step": 0}
    assert_same(again(saved, like=like, select="/params/0"), like | {"params": [np.ones(2), np.zeros(7)]})
    with pytest.raises(treepack.Error) as caught:
        again(saved, like=like, select="/optimizer")
    assert [path for path, _ in caught.value.mismatches] == ["/optimizer/old", "/optimizer/new"]


def test_a_cache_may_be_on_either_side():
    read, unread = kinds.Cached(np.zeros(2)), kinds.Cached(np.ones(2))
    assert read.total == 0
    assert again(unread, like=read).total == 2
    assert again(read, like=unread).total == 0


def test_odd_leaves_and_keys_fit_themselves():
    tree = {float("nan"): np.str_(""), "bytes": np.bytes_(b"")}
    assert_same(again(tree, like=tree), tree)


def test_a_masked_array_has_to_fit():
    with pytest.raises(treepack.Error, match=r"expected float64\[3\], found float64\[2\]"):
        again(np.ma.ones(2), like=np.ma.ones(3))


def test_a_selection_cannot_cut_what_is_restored_whole():
    tree = {"queue": collections.deque([1, 2])}
    assert again(tree, like={"queue": collections.deque()}, select="/queue") == tree
    with pytest.raises(treepack.Error, match="/queue: expected all of the collections.deque"):
        again(tree, like=tree, select="/queue/__items__/0")
