"""Both directions against the real jaxns 2.6.9."""

import collections
import json
import random
import struct

import jax
import jax.numpy as jnp
import jaxns_serialiser as jaxns
import ml_dtypes
import numpy as np
import pytest
from trees import Pair, State

DTYPES = (
    "? i1 i2 i4 i8 u1 u2 u4 u8 f2 f4 f8 g c8 c16 G >f4 >i8 M8[ns] >M8[D] m8[s] S3 V4 bfloat16 float8_e4m3fn"
)


def noise(dtype, shape):
    size = np.dtype(dtype).itemsize * int(np.prod(shape))
    return np.frombuffer(np.random.default_rng(size).bytes(size), dtype).reshape(shape)


TREES = {
    "dtypes": [noise(dtype, shape) for dtype in DTYPES.split() for shape in [(), (0, 2), (1,), (2, 5)]],
    "text arrays": [np.array(["é", "😀x"]), np.array(["ab"], ">U2")],
    "device arrays": [jnp.arange(6.0).reshape(2, 3), jnp.ones(3, jnp.bfloat16), jax.random.PRNGKey(1)],
    "large arrays": {
        "one": noise("u1", (5_000_001,)),
        "many": [noise("f4", (70_001 + n,)) for n in range(20)],
    },
    "records": Pair("__ndarray__", [Pair(None, {}), {"type": "adam"}, []]),
    "scalars": [True, None, -(10**100), 2**64, -0.0, 1e-5, 1e16, 'é😀\x7f\x00\n"\\/\u2028'],
    "not finite": [float("nan"), float("inf"), float("-inf")],
    "a bare array": noise("f8", (3,)),
}


def described(tree):
    """The tree in a form whose `==` sees kinds, order and bits."""
    if isinstance(tree, np.ndarray | jax.Array):
        return isinstance(tree, jax.Array), tree.dtype, tree.shape, np.asarray(tree).tobytes()
    if isinstance(tree, dict):
        return type(tree), [(key, described(value)) for key, value in tree.items()]
    if isinstance(tree, list | tuple):
        return type(tree), [described(item) for item in tree]
    return type(tree), repr(tree)


@pytest.mark.parametrize("name", TREES)
def test_a_jaxns_file_survives_a_trip_through_the_native_dialect_byte_for_byte(name, treepack, tmp_path):
    theirs, native, again = (tmp_path / f"{file}.json" for file in ["theirs", "native", "again"])
    jaxns.save(TREES[name], theirs)
    treepack("convert", theirs, native)
    treepack("convert", native, again, "--dialect", "jaxns")
    assert again.read_bytes() == theirs.read_bytes()


@pytest.mark.parametrize("name", [name for name in TREES if name != "not finite"])
def test_jaxns_loads_a_native_file(name, treepack, tmp_path):
    file = tmp_path / "tree.json"
    jaxns.save(TREES[name], file)
    treepack("convert", file, file)
    assert "__crc32__" in file.read_text("utf-8") or name in ["records", "scalars"]
    assert described(jaxns.load(file)) == described(TREES[name])


def test_a_native_file_is_strict_json_and_jaxns_gets_its_nans_as_arrays(treepack, tmp_path):
    file = tmp_path / "tree.json"
    jaxns.save(TREES["not finite"], file)
    treepack("convert", file, file)
    json.loads(file.read_text(), parse_constant=pytest.fail)
    np.testing.assert_array_equal(jaxns.load(file), TREES["not finite"])


def test_the_jaxns_dialect_simplifies_what_jaxns_does(treepack, tmp_path):
    def record(name, **members):
        return {"type": "__namedtuple__", "__class__": name, **members}

    keys = {"1": 1, "null": None, "2.5": 2.5}
    native = [
        {"type": "__tuple__", "__data__": [1]},
        record("collections.OrderedDict", __data__={"b": 1, "a": 2}),
        record("builtins.dict", __keys__=keys, __data__=dict.fromkeys(keys, 0)),
    ]
    file = tmp_path / "tree.json"
    jaxns.save([(1,), collections.OrderedDict(b=1, a=2), dict.fromkeys(keys.values(), 0)], file)
    assert treepack("convert", "-", "-", "--dialect", "jaxns", text=json.dumps(native)) == file.read_text()


def test_floats_are_spelled_as_python_spells_them(treepack):
    generator = random.Random(0)
    floats = [struct.unpack("d", generator.randbytes(8))[0] for _ in range(20_000)]
    floats += [digits * 10.0**power for power in range(-30, 30) for digits in [1, 1.5, 123456789]]
    floats += [float(np.float32(generator.random())) for _ in range(20_000)]
    floats += [2.0**power for power in range(-1074, 1024)]
    text = json.dumps(floats, indent=2)
    assert treepack("convert", "-", "-", "--dialect", "jaxns", text=text).split() == text.split()


def rust_state(moment_key):
    weights = np.arange(700 * 900, dtype=np.float32).reshape(700, 900).T
    moments = {moment_key: np.array([1, -1], ml_dtypes.bfloat16)}
    return State(2**128 - 1, 3e-5, "é😀", weights, moments, np.array([1 - 2j], np.complex64))


def test_jaxns_loads_a_rust_struct_as_its_class(exchange, tmp_path):
    exchange("write", tmp_path / "state.json")
    assert described(jaxns.load(tmp_path / "state.json")) == described(rust_state("0"))


def test_a_rust_struct_loads_what_jaxns_saved(exchange, tmp_path):
    file = tmp_path / "state.json"
    jaxns.save(rust_state(0), file)
    exchange("check", file)
    jaxns.save(rust_state(1), file)
    with pytest.raises(AssertionError, match="left == right"):
        exchange("check", file)
