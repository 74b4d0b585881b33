import argparse
import collections
import json
import pathlib
import types

import kinds
import ml_dtypes
import numpy as np
import pytest
import treepack
from exact import again, assert_round_trip, assert_same
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

SPECIAL = [
    getattr(ml_dtypes, name) for name in dir(ml_dtypes) if name.startswith(("bf", "float", "int", "uint"))
]


@st.composite
def any_array(draw):
    dtype = draw(
        arrays.nested_dtypes(max_leaves=3)
        | arrays.scalar_dtypes()
        | st.sampled_from(SPECIAL).map(np.dtype)
        | arrays.byte_string_dtypes()
        | arrays.unicode_string_dtypes()
    )
    shape = draw(arrays.array_shapes(min_dims=0, max_dims=3, min_side=0, max_side=4))
    size = int(np.prod(shape)) * dtype.itemsize
    array = np.ndarray(shape, dtype, bytearray(np.random.default_rng(draw(st.integers(0, 9))).bytes(size)))
    return draw(st.sampled_from([array, array.T, array[..., ::-2] if shape else array]))


texts = st.text(max_size=4) | st.sampled_from(
    ["type", "__ndarray__", "__data__", "1", "key", "a.b", "a/b", "~0"]
)
simple = (
    st.none()
    | st.booleans()
    | st.integers()
    | texts
    | st.binary(max_size=4)
    | st.sampled_from([kinds.Colour.RED])
)
keys = st.recursive(
    simple | st.floats(allow_nan=False),
    lambda inner: st.tuples(inner, inner) | st.frozensets(inner, max_size=2),
    max_leaves=3,
)
scalars = arrays.scalar_dtypes().flatmap(
    lambda dtype: arrays.from_dtype(dtype).map(lambda value: np.array(value, dtype)[()])
)
trees = st.recursive(
    simple | st.floats() | st.complex_numbers() | any_array() | scalars | st.sets(keys, max_size=3),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.lists(inner, max_size=3).map(tuple)
        | st.dictionaries(keys, inner, max_size=3)
        | st.dictionaries(keys, inner, max_size=3).map(collections.OrderedDict)
        | st.builds(kinds.Pair, inner, inner)
        | st.builds(kinds.Config, inner, inner)
    ),
    max_leaves=8,
)


@given(trees, st.sampled_from(["json", "npz", "safetensors"]))
def test_any_tree_comes_back_and_saves_to_the_same_bytes(tree, format):
    saved = treepack.dumps(tree, format=format)
    found = treepack.loads(saved)
    assert_same(found, tree)
    assert treepack.dumps(found) == treepack.dumps(treepack.loads(treepack.dumps(found)))


@given(trees)
def test_any_tree_comes_back_like_itself(tree):
    assert_same(again([tree], like=[tree]), [tree])


@pytest.mark.parametrize(
    "tree",
    [
        (1, (2,), [3]),
        {1: "int", "1": "str", None: 0, 1.5: 0, (1, "a"): 0, b"k": 0},
        {"a.b": 1, "a": {"b": 2}},
        [np.float32(1), np.str_("é"), np.datetime64("2026-01-01"), np.bool_(True), 1 + 2j, b"", b"\xff"],
        [2**200, -0.0, float("nan"), float("inf")],
        [np.zeros((0, 3)), np.array(5), np.zeros(2, "V0")],
        np.asfortranarray(np.arange(3_000_000).reshape(1000, 3, 1000)),
        np.arange(6, dtype=">i4").reshape(2, 3),
        np.broadcast_to(np.arange(3), (4, 3)),
        np.array([[1, "a"], [None, (2, np.ones(2))]], object),
        np.array(["a", "longer"], "T"),
        np.ma.array([1.0, 2.0], mask=[0, 1], fill_value=7, hard_mask=True),
        np.ma.array([1, 2]),
        np.rec.array([(1, 2.0)], dtype=[("a", "i1"), (("title", "b"), "f4")]),
        [kinds.Frozen(1), kinds.Outer.Inner("__ndarray__"), {kinds.Frozen(2): 3}],
        [kinds.Colour.PLANET, kinds.Level.HIGH, kinds.Access(0), kinds.Access(3), kinds.Access(9)],
        [collections.Counter("aab"), collections.deque([1], 3), range(1, 9, 2), slice(None, 2)],
        [types.SimpleNamespace(a=1), argparse.Namespace(path=pathlib.Path("/a/b"))],
        [np.dtype(">f4"), np.dtype("i4,(2,)f8"), np.float32, ml_dtypes.bfloat16, int],
    ],
    ids=lambda tree: type(tree).__name__,
)
def test_what_other_tools_lose(tree):
    assert_round_trip(tree)


def test_a_default_dict_keeps_its_factory():
    found = again(collections.defaultdict(list, a=[1]))
    assert (found["a"], found["new"]) == ([1], [])


@pytest.mark.parametrize("name", ["PCG64", "MT19937", "Philox", "SFC64"])
def test_a_generator_goes_on_from_its_state(name):
    generator, other = (np.random.Generator(getattr(np.random, name)(seed)) for seed in (1, 2))
    other.bit_generator.state = again(generator.bit_generator.state)
    assert other.random() == generator.random()


@pytest.mark.parametrize("length", [3, 1_000_000])
def test_arrays_are_writable_and_apart(length):
    first, second = again([np.ones(length), np.ones(length)])
    first += 1
    assert (first.sum(), second.sum()) == (2 * length, length)


def test_a_view_keeps_its_data_when_the_rest_is_freed():
    tree = again([np.full(100_000, n) for n in range(3)])
    view = tree[1].reshape(100, 1000).T[::2]
    del tree
    assert (view == 1).all()


def test_the_file_is_strict_json_and_a_set_has_one_order():
    text = treepack.dumps({"set": {"b", "a", 10}, "nan": float("nan")})
    assert json.loads(text, parse_constant=pytest.fail)["set"]["__data__"] == ["a", "b", 10]


class Sub(np.ndarray):
    pass


class Listed(list):
    pass


def with_attribute():
    ordered = collections.OrderedDict()
    ordered.note = 1
    return ordered


@pytest.mark.parametrize(
    ("leaf", "cause"),
    [
        (kinds.Opaque(), "kinds.Opaque"),
        (kinds.function, "allow_pickle"),
        (np.ones(2).view(Sub), "base class"),
        (Listed(), "base class"),
        (with_attribute(), "attributes"),
        (np.zeros(1, [("a", object)]), "dtype"),
        (np.zeros(1, np.dtype("i4", metadata={"unit": "m"})), "metadata"),
        (np.str_("a\0"), "zeros"),
        ("\ud800", "surrogate"),
        (collections.defaultdict(lambda: 0), "function"),
        pytest.param(10**5000, "digits", id="huge"),
    ],
)
def test_what_would_change_is_refused_by_its_path(leaf, cause):
    with pytest.raises(treepack.Error, match=cause) as caught:
        treepack.dumps({"a/b": [0, kinds.Pair(leaf)]})
    assert caught.value.path.startswith("/a~1b/1/first")


def test_cycles_and_deep_trees_are_errors():
    cycle, deep = [], []
    cycle.append({"again": cycle})
    with pytest.raises(treepack.Error, match="at /0/again: the tree contains itself"):
        treepack.dumps(cycle)
    for _ in range(255):
        deep = [deep]
    assert again(deep) == deep
    with pytest.raises(treepack.Error, match="256"):
        treepack.dumps([deep])


@pytest.mark.parametrize("second", ["1.0", "true", "[]"])
def test_keys_that_python_cannot_keep_apart_are_an_error(second):
    keys = f'"__keys__": {{"a": 1, "b": {second}}}, "__data__": {{"a": 1, "b": 2}}'
    with pytest.raises(treepack.Error, match="at /x: Python"):
        treepack.loads(f'{{"x": {{"type": "__namedtuple__", "__class__": "builtins.dict", {keys}}}}}')


@pytest.mark.parametrize(
    "change", [(b'"uint8"', b'"float3"'), (b'"__data__"', b'"__as__": "later", "__data__"')]
)
def test_an_unknown_dtype_or_hint_saves_back_unchanged(change):
    saved = treepack.dumps([np.arange(3, dtype="u1")]).replace(*change)
    with pytest.warns(treepack.StandInWarning, match="is not known"):
        found = treepack.loads(saved)
    assert treepack.dumps(found) == saved


def test_a_rust_sequence_of_halves_is_a_numpy_array():
    halves = np.array([1.5, 2], dtype="f2")
    saved = treepack.dumps([halves]).replace(b'"__data__"', b'"__as__": "sequence", "__data__"')
    assert_same(treepack.loads(saved), [halves])
