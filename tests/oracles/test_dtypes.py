"""The dtype model against NumPy and ml_dtypes."""

import base64
import json
import warnings

import ml_dtypes
import numpy as np
import pytest

ML_DTYPES = [
    name
    for name, member in vars(ml_dtypes).items()
    if isinstance(member, type) and issubclass(member, np.generic)
]

STRUCTURED = [
    np.dtype([("a", "u1"), ("b", ">f8", (2, 3)), ('it\'s "é"\n', "U2")]),
    np.dtype([("a", "u1"), ("b", [("c", "u1"), ("d", "i4")])], align=True),
    np.dtype([(("Title", "a"), "M8[s]"), ("b", [("c", "S2")], (2,))]),
    np.dtype({"names": ["late", "early"], "formats": ["i2", "u1"], "offsets": [6, 1], "itemsize": 12}),
    np.dtype([("half", ml_dtypes.bfloat16), ("flag", "?")]),
    np.dtype((np.record, [("a", "f4")])),
    np.dtype("i4, (2,)f8, 3u1"),
]


def node(dtype, shape, data):
    encoded = base64.b64encode(data).decode()
    return {"type": "__ndarray__", "__dtype__": dtype, "__data__": encoded, "__shape__": shape}


def converted(treepack, nodes):
    return json.loads(treepack("convert", "-", "-", text=json.dumps(nodes)))


def numpy_spellings():
    codes = [*np.typecodes["All"], *(f"{kind}{size}" for kind in "biufcSUV" for size in [1, 2, 4, 8, 16, 32])]
    units = ["Y", "M", "W", "D", "h", "m", "s", "ms", "us", "ns", "ps", "fs", "as", "25s", "s/4", "1D"]
    codes += [f"{name}[{unit}]" for name in ["M8", "m8", "datetime64", "timedelta64"] for unit in units]
    for spelling in [order + code for order in ["", "<", ">", "=", "|"] for code in codes] + [*np.sctypeDict]:
        try:
            with warnings.catch_warnings(action="ignore"):
                dtype = np.dtype(spelling)
        except TypeError:
            continue
        if not dtype.hasobject:
            yield spelling, dtype


def test_every_spelling_comes_to_numpys_own_name_and_size(treepack):
    cases = dict(numpy_spellings())
    assert len(cases) > 500
    nodes = {spelling: node(spelling, [1], bytes(dtype.itemsize)) for spelling, dtype in cases.items()}
    names = {spelling: array["__dtype__"] for spelling, array in converted(treepack, nodes).items()}
    assert names == {spelling: str(dtype) for spelling, dtype in cases.items()}


def layout(dtype):
    if dtype.subdtype:
        return layout(dtype.base), dtype.shape
    if dtype.names is None:
        return str(dtype)
    return dtype.itemsize, [
        (name, layout(dtype.fields[name][0]), *dtype.fields[name][1:]) for name in dtype.names
    ]


def from_description(description):
    if isinstance(description, str):
        return np.dtype(description)
    if "base" in description:
        return np.dtype((from_description(description["base"]), tuple(description["shape"])))
    return np.dtype({**description, "formats": [from_description(item) for item in description["formats"]]})


@pytest.mark.parametrize("dtype", STRUCTURED, ids=range(len(STRUCTURED)))
def test_a_structured_dtype_keeps_its_layout_and_its_padding(dtype, treepack):
    given = node(str(dtype), [2], bytes(range(2 * dtype.itemsize)))
    written = converted(treepack, given)
    assert layout(from_description(written["__dtype__"])) == layout(dtype)
    assert written["__data__"] == given["__data__"]


def every_value(name):
    dtype = np.dtype(name)
    if "int" in name:
        limits = ml_dtypes.iinfo(dtype)
        return np.arange(limits.min, limits.max + 1).astype(dtype)
    bits = ml_dtypes.finfo(dtype).bits
    if "complex" in name:
        return np.frombuffer(np.random.default_rng(0).bytes(2000 * dtype.itemsize), dtype)
    return np.arange(0, 2**bits, 1 if bits <= 8 else 7).astype(f"u{dtype.itemsize}").view(dtype)


@pytest.mark.filterwarnings("ignore:invalid value")
@pytest.mark.parametrize("name", [*ML_DTYPES, "float16"])
def test_each_code_is_read_as_the_number_that_it_is(name, treepack):
    values = every_value(name)
    nodes = [node(name, [], values[index : index + 1].tobytes()) for index in range(len(values))]
    rows = json.loads(treepack("inspect", "-", "--json", "--stats", text=json.dumps(nodes)))["nodes"][1:]
    found = [
        np.nan if row["stats"]["nan"] else np.inf if row["stats"]["inf"] else row["stats"]["min"]
        for row in rows
    ]
    if "complex" in name:
        wide = values.astype(np.complex128)
        np.testing.assert_allclose(found, np.where(np.isnan(wide), np.nan, np.abs(wide)), rtol=1e-14)
    else:
        wide = values.astype(np.float64)
        np.testing.assert_array_equal(found, np.where(np.isinf(wide), np.inf, wide))


@pytest.mark.filterwarnings("ignore:invalid value")
@pytest.mark.parametrize("name", [name for name in [*ML_DTYPES, "float16"] if "complex" not in name])
def test_a_listed_number_gets_its_code(name, treepack):
    values = every_value(name)
    values = values[~np.isnan(values.astype(np.float64))]
    listed = values.astype(np.int64 if "int" in name else np.float64).tolist()
    written = converted(treepack, {"type": "__ndarray__", "__dtype__": name, "__data__": listed})
    assert base64.b64decode(written["__data__"]) == values.tobytes()
