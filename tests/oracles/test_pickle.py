"""Pickles against Python, in both directions: what goes through JSON and back must be the same object."""

import collections
import dataclasses
import datetime
import decimal
import enum
import functools
import json
import os
import pickle
import subprocess
import sys
import types
from pathlib import Path

import cloudpickle
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import trees
from test_dtypes import ML_DTYPES, STRUCTURED
from test_numpy import described, from_node, random_array

PROTOCOLS = range(6)
NUMPY_1 = Path(sys.prefix) / "numpy1"


def shape_of(value):
    """All that there is to compare of a value, with its types."""
    if isinstance(value, jax.Array):
        if jnp.issubdtype(value.dtype, jax.dtypes.prng_key):
            return str(value.dtype), shape_of(jax.random.key_data(value))
        return "jax", value.weak_type, shape_of(np.asarray(value))
    if isinstance(value, np.ma.MaskedArray):
        return "masked", shape_of([value.data, np.ma.getmaskarray(value), value.fill_value])
    if isinstance(value, np.ndarray) and value.dtype.hasobject:
        return "objects", value.shape, shape_of(list(value.flat))
    if isinstance(value, np.ndarray | np.generic):
        return type(value), described(value)
    if dataclasses.is_dataclass(type(value)):
        return type(value), shape_of([getattr(value, field.name) for field in dataclasses.fields(value)])
    attributes = {} if isinstance(value, type | enum.Enum) else getattr(value, "__dict__", {})
    if isinstance(value, dict):
        content = [(shape_of(key), shape_of(item)) for key, item in value.items()]
    elif isinstance(value, list | tuple | collections.deque):
        content = [shape_of(item) for item in value]
    elif isinstance(value, set | frozenset):
        content = sorted(map(repr, value))
    else:
        content = None if attributes else repr(value)
    return type(value), content, {name: shape_of(item) for name, item in attributes.items()}


@pytest.fixture
def read(treepack, tmp_path):
    def run(data):
        (tmp_path / "in").write_bytes(data)
        return json.loads(treepack("convert", tmp_path / "in", "-"))

    return run


@pytest.fixture
def write(treepack, tmp_path):
    def run(document):
        treepack("convert", "-", tmp_path / "out.pkl", "--no-sync", text=json.dumps(document))
        return (tmp_path / "out.pkl").read_bytes()

    return run


@pytest.fixture
def assert_survives(read, write):
    def run(value, protocol):
        theirs = pickle.dumps(value, protocol)
        ours = write(document := read(theirs))
        assert shape_of(pickle.loads(ours)) == shape_of(pickle.loads(theirs))
        assert read(ours) == document

    return run


BUILTINS = [
    *[None, True, False, 0, 255, 256, -1, 65536, 2**31, -(2**31) - 1, 2**64, -(7**3000)],
    *[-0.0, 1e-320, 0.1, float("inf"), float("nan"), 1 - 2j],
    *["", "a.", "é\\u0041\\\n\r\0\x1a温😀", "é温" * 40_000, b"", b"\0\xff\n'\"\\", bytes(range(256)) * 400],
    *[(), (1,), (1, 2, 3, 4), [], list(range(2500)), {}, set(), {3, "a", (1, 2)}, frozenset([b"x"])],
    {1: "int", "1": "str", (1, None): 2, b"k": 3, frozenset([1]): 4, 1.5: 5, "type": "__ndarray__"},
    collections.OrderedDict([("b", 1), (2, collections.OrderedDict())]),
]


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_builtins_survive_alone_and_together(protocol, assert_survives):
    for value in [*BUILTINS, BUILTINS, [BUILTINS[-1]] * 3]:
        assert_survives(value, protocol)


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_a_bytearray_is_bytes_with_its_class(protocol, read):
    values, mark = [b"", b"a\xff"], {"__attrs__": {"__class__": "builtins.bytearray"}}
    expected = [node | mark for node in read(pickle.dumps(values))]
    assert read(pickle.dumps([bytearray(value) for value in values], protocol)) == expected


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_arrays_of_any_dtype_and_layout_are_read(protocol, read, assert_survives):
    rng = np.random.default_rng(protocol)
    # Without the padding between fields, which NumPy's own copies leave out.
    arrays = [random_array(rng) for _ in range(300)]
    arrays = [array for array in arrays if "offsets" not in str(array.dtype)]
    cube = np.arange(120, dtype=">i2").reshape(4, 5, 6)
    arrays += [cube.transpose(1, 2, 0), cube.transpose(2, 0, 1), cube[::2, 1:], rng.random((300, 200)).T]
    assert len(arrays) > 150
    nodes = read(pickle.dumps(arrays, protocol))
    assert [described(from_node(node)) for node in nodes] == [described(array) for array in arrays]
    little = [array for array in arrays if ">" not in str(array.dtype.descr)]
    assert_survives([*little, *(np.zeros(2, dtype) for dtype in STRUCTURED[1:5])], protocol)


@pytest.mark.filterwarnings("ignore:the matrix subclass")
@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_scalars_ml_dtypes_and_subclasses_survive(protocol, assert_survives):
    objects = np.array([[1, "a", None], [{"k": np.ones(2)}, (), 2.5]], dtype=object, order="F")
    scalars = [
        np.float32(1),
        np.bool_(True),
        np.str_("é"),
        np.str_(""),
        np.datetime64("2026-01"),
        np.complex64(1j),
    ]
    masked = np.ma.array([[1, 2], [3, 4]], mask=[[0, 1], [0, 0]], fill_value=9).T
    assert_survives(
        [objects, *scalars, masked, np.eye(2).view(np.matrix), *(np.ones(3, name) for name in ML_DTYPES)],
        protocol,
    )


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_jax_arrays_and_keys_survive(protocol, assert_survives):
    keys = [jax.random.key(3), jax.random.split(jax.random.key(1, impl="rbg"))]
    assert_survives(
        [jnp.arange(6.0).reshape(2, 3), jnp.ones(2, jnp.bfloat16), jnp.asarray(0.5), *keys], protocol
    )


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_instances_survive(protocol, assert_survives):
    labelled, keyed = trees.Labelled([1, np.ones(2)]), trees.Keyed(a=1)
    labelled.label = "x"
    values = [trees.Pair(1, np.ones(2)), trees.Outer.Inner(2), trees.Config(0.1, [1]), trees.Frozen(0.1, [1])]
    values += [labelled, keyed, trees.Colour.RED, trees.Config, os.path.join]
    values += [collections.deque([1], 5), collections.Counter("aab"), types.SimpleNamespace(a=1), range(3)]
    values += [datetime.datetime(2026, 1, 2, tzinfo=datetime.UTC), decimal.Decimal("1.5"), np.dtype("M8[s]")]
    values += [
        trees.WithState([1, 2]),
        trees.WithState(({"w": 1}, {"w": 2})),
        trees.Called(),
        trees.Forwarding(),
    ]
    values += [np.ones(2, [("a", "u1")]).view(np.recarray)]
    if protocol > 1:
        values += [
            trees.WithNewArguments(1),
            trees.SlottedChild(0.1, [1]),
            trees.FrozenSlottedChild(0.1, [1]),
        ]
        values += [trees.Slotted(0.1, [1]), trees.FrozenSlotted(0.1, [1]), trees.ByKeyword(3, unit="m")]
    for value in values:
        assert_survives(value, protocol)


def test_objects_with_behaviour_still_have_it(read, write):
    generator = np.random.default_rng(5)
    values = [collections.defaultdict(list, a=[1]), functools.partial(pow, exp=2), generator]
    groups, square, copy = pickle.loads(write(read(pickle.dumps(values))))
    assert (groups["a"], groups["new"], square(3), copy.random()) == ([1], [], 9, generator.random())


@pytest.mark.parametrize("kind", [kind for kind in vars(trees).values() if dataclasses.is_dataclass(kind)])
@pytest.mark.parametrize("hint", [{}, {"__as__": "object"}])
def test_a_record_becomes_any_kind_of_dataclass(kind, hint, read, write):
    record = {"type": "__namedtuple__", "__class__": f"trees.{kind.__name__}", **hint}
    record["__data__"] = {"rate": 0.5, "layers": [1]}
    assert pickle.loads(write(record)) == kind(0.5, [1])
    assert read(write(record)) == record


def test_a_rust_struct_becomes_its_named_tuple(exchange, tmp_path):
    exchange("write", tmp_path / "a.pkl")
    state = pickle.loads((tmp_path / "a.pkl").read_bytes())
    assert (type(state), state.step, state.weights[2, 1], state.moments[0][1]) == (
        trees.State,
        2**128 - 1,
        902,
        -1,
    )
    assert state.weights.flags.writeable
    (tmp_path / "b.pkl").write_bytes(pickle.dumps(state))
    exchange("check", tmp_path / "b.pkl")


@pytest.mark.parametrize("protocol", [2, 5])
def test_cloudpickle_gives_names_and_fields_and_no_code(protocol, read):
    @dataclasses.dataclass(frozen=True, slots=True)
    class Local:
        rate: float

    def recursive(n):
        return recursive(n - 1)

    point, side = collections.namedtuple("Point", "x y"), enum.Enum("Side", "LEFT")
    local, point, side, function, module = read(
        cloudpickle.dumps([Local(0.5), point(1, 2), side.LEFT, recursive, json], protocol)
    )
    assert (local["__class__"], local["__as__"], local["__data__"]) == (
        "test_pickle.Local",
        "object",
        {"rate": 0.5},
    )
    assert (point["__class__"], point["__data__"]) == ("test_pickle.Point", {"x": 1, "y": 2})
    assert "test_pickle.Side" in side.get("__class__", side.get("__name__"))
    assert function["__name__"].endswith(".<locals>.recursive") and function["__data__"] is None
    assert module["__name__"] == "json"


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_a_pickled_call_leaves_no_trace(protocol, treepack, read, tmp_path):
    trace = tmp_path / "trace"

    class Call:
        def __reduce__(self):
            return os.mkdir, (str(trace),)

    data = pickle.dumps({"call": Call(), "beside": np.ones(1)}, protocol)
    tree = read(data)
    treepack("verify", tmp_path / "in")
    treepack("convert", tmp_path / "in", tmp_path / "out.safetensors")
    assert tree["call"] == {"type": "__tuple__", "__class__": "posix.mkdir", "__data__": [str(trace)]}
    assert from_node(tree["beside"]) == [1] and not trace.exists()
    pickle.loads(data)
    assert trace.exists()


@pytest.mark.skipif(not (NUMPY_1 / "numpy").exists(), reason="NumPy 1.26 has no build for this Python")
def test_numpy_1_reads_ours_and_we_read_its(read, write):
    values = [np.arange(6).reshape(2, 3), np.float32(2), np.ones(2, "bfloat16"), np.array([None, "a"])]
    values += [np.zeros(1, [(("title", "a"), "M8[s]"), ("b", "U2", (2,))])]
    document = read(pickle.dumps(values))
    script = "import numpy, pickle, sys; assert numpy.__version__ < '2'; "
    script += "pickle.dump(pickle.load(sys.stdin.buffer), sys.stdout.buffer, int(sys.argv[1]))"
    for protocol in "245":
        command, environment = (
            [sys.executable, "-W", "error", "-c", script, protocol],
            {"PYTHONPATH": str(NUMPY_1)},
        )
        done = subprocess.run(
            command, input=write(document), stdout=subprocess.PIPE, env=environment, check=True
        )
        assert read(done.stdout) == document


@pytest.mark.filterwarnings("error")
def test_object_arrays_go_through_npy_both_ways(treepack, tmp_path):
    objects = np.array([[np.arange(3), "two"], [None, {"k": 1.5}]], dtype=object, order="F")
    np.save(tmp_path / "a.npy", objects)
    treepack("convert", tmp_path / "a.npy", tmp_path / "b.npy")
    assert shape_of(np.load(tmp_path / "b.npy", allow_pickle=True)) == shape_of(objects)


@pytest.mark.filterwarnings("ignore:Custom dtypes are saved")
@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_the_objects_in_an_npz_are_read(save, treepack, tmp_path):
    fields = np.array([(1, "a")], [("n", "u1"), ("what", "O")])
    save(tmp_path / "a.npz", samples={"x": np.arange(3.0)}, fields=fields, text=np.array(["é"], "T"))
    tree = json.loads(treepack("convert", tmp_path / "a.npz", "-"))
    assert from_node(tree["samples"]["__data__"][0]["x"]).tolist() == [0, 1, 2]
    assert (tree["fields"]["__data__"], tree["text"]["__data__"]) == ([{"n": 1, "what": "a"}], ["é"])
