""".npy and .npz against NumPy, and safetensors against its Python package, in both directions."""

import base64
import gzip
import io
import json
import zipfile

import ml_dtypes
import numpy as np
import pytest
import safetensors.numpy
from test_dtypes import ML_DTYPES, from_description, layout

pytestmark = pytest.mark.filterwarnings("ignore:Stored array in format")

CODES = [*"?bBhHiIlLefdgFDG", "M8[ns]", "M8[3D]", "m8[s]", "m8", "S1", "S7", "U1", "U5", "V1", "V6"]
NAMES = ["a", "b c", "it's", 'a "b"', "'\"", "\\", "\n\t\x00\x7f"]
NAMES += ["é\xa0\xad", "温度", "😀", "e\u0301", "\u200b\ue000"]


def random_dtype(rng, depth=0):
    if depth == 3 or rng.random() < 0.6:
        return np.dtype(rng.choice(CODES)).newbyteorder(rng.choice(["<", ">"]))
    names = [NAMES[index] for index in rng.permutation(len(NAMES))[: rng.integers(1, 5)]]
    formats = [random_dtype(rng, depth + 1) for _ in names]
    for _ in range(2):
        formats = [np.dtype((base, (2, 1))) if rng.random() < 0.2 else base for base in formats]
    ends = np.cumsum([base.itemsize + rng.choice([0, 0, 3]) for base in formats]).tolist()
    offsets = [end - base.itemsize for end, base in zip(ends, formats, strict=True)]
    titles = [f"title {name}" if rng.random() < 0.2 else None for name in names]
    size = ends[-1] + int(rng.choice([0, 5]))
    return np.dtype(
        {"names": names, "formats": formats, "offsets": offsets, "titles": titles, "itemsize": size}
    )


def random_array(rng):
    dtype = random_dtype(rng)
    shape = tuple(rng.choice([0, 1, 2, 3, 11], rng.integers(5), p=[0.05, 0.2, 0.35, 0.3, 0.1]).tolist())
    data = bytearray(rng.bytes(int(np.prod(shape)) * dtype.itemsize))
    return np.ndarray(shape, dtype, data, order=rng.choice(["C", "F"]))


def c_bytes(array):
    """With the padding between fields, which NumPy's own copies leave out."""
    return np.asarray(array).view(f"V{array.itemsize}").tobytes()


def in_c_order(array):
    return np.ndarray(array.shape, array.dtype, c_bytes(array))


def described(array):
    return layout(array.dtype), array.shape, c_bytes(array)


def from_node(node):
    dtype, data = from_description(node["__dtype__"]), base64.b64decode(node["__data__"])
    return np.ndarray(node["__shape__"], dtype, data)


def saved(array, version=None):
    """The bytes of np.save, which keeps the padding only when it writes to a real file."""
    stream = io.BytesIO()
    np.lib.format.write_array(stream, array, version)
    stored = array.T if np.isfortran(array) else array
    return stream.getvalue()[: stream.tell() - array.nbytes] + c_bytes(stored)


@pytest.fixture
def load(treepack):
    return lambda *arguments: json.loads(treepack("convert", arguments[0], "-", *arguments[1:]))


@pytest.mark.parametrize("seed", range(200))
def test_a_npy_is_read_and_written_as_numpy_does(seed, treepack, load, tmp_path):
    array = random_array(np.random.default_rng(seed))
    theirs, document, ours = tmp_path / "a.npy", tmp_path / "a.json", tmp_path / "b.npy"
    theirs.write_bytes(saved(array, (3, 0) if seed % 4 == 0 else None))
    assert described(from_node(load(theirs))) == described(array)

    treepack("convert", theirs, document, "--no-sync")
    treepack("convert", document, ours, "--no-sync")
    assert ours.read_bytes() == saved(in_c_order(array))


def test_the_header_is_padded_as_numpy_does_at_every_length(treepack, tmp_path):
    widths = [*range(1, 70), *range(65_420, 65_460, 3)]
    arrays = {f"{width}": np.zeros(10 ** (width % 3), [("n" * width, "u1")]) for width in widths}
    np.savez(tmp_path / "a.npz", **arrays)
    treepack("convert", tmp_path / "a.npz", tmp_path / "b.npz")
    with zipfile.ZipFile(tmp_path / "b.npz") as archive:
        assert [archive.read(f"{key}.npy") for key in arrays] == [saved(array) for array in arrays.values()]


def test_ndarrays_are_saved_as_numpy_saves_them_in_every_layout(numpy_layouts, tmp_path):
    numpy_layouts(tmp_path)
    cube = np.arange(24, dtype="f4").reshape(2, 3, 4)
    arrays = [
        cube,
        cube.T,
        cube.transpose(1, 0, 2),
        cube[:, ::-1, 1:3],
        cube[:1, :1].T,
        cube[:0].T,
        cube[1].T,
    ]
    expected = io.BytesIO()
    for array in arrays:
        np.save(expected, array)
    assert (tmp_path / "stream.npy").read_bytes() == expected.getvalue()
    assert (tmp_path / "appended.npy").read_bytes() == saved(np.concatenate([cube] * 6))


@pytest.mark.parametrize("name", ML_DTYPES)
def test_the_dtypes_that_numpy_lacks_are_saved_as_it_saves_them(name, treepack, load, tmp_path):
    array = np.ones(3, name)
    np.save(tmp_path / "a.npy", array)
    assert described(from_node(load(tmp_path / "a.npy", "--void-dtype", name))) == described(array)
    for output in ["b.npy", "b.npz"]:
        treepack("convert", tmp_path / "a.npy", tmp_path / output, "--void-dtype", name)
    assert (tmp_path / "b.npy").read_bytes() == (tmp_path / "a.npy").read_bytes()
    assert np.load(tmp_path / "b.npz")["data"].tobytes() == array.tobytes()


@pytest.mark.parametrize("deflate", [False, True])
def test_an_npz_is_read_and_written_with_the_same_members(deflate, treepack, load, tmp_path):
    rng = np.random.default_rng(int(deflate))
    arrays = {f"{NAMES[index % 4]}/é{index}": random_array(rng) for index in range(100)}
    arrays["large"] = np.asfortranarray(rng.integers(9, size=(1100, 1000)))
    theirs, ours = tmp_path / "a.npz", tmp_path / "b.npz"
    (np.savez_compressed if deflate else np.savez)(theirs, **arrays)
    with zipfile.ZipFile(theirs) as archive:
        stored = {name[:-4]: archive.read(name) for name in archive.namelist()}
    for key, array in arrays.items():
        data = stored[key][len(stored[key]) - array.nbytes :]
        arrays[key] = np.ndarray(array.shape, array.dtype, data, order="F" if np.isfortran(array) else "C")
    found = [(key, described(from_node(node))) for key, node in load(theirs).items()]
    assert found == [(key, described(array)) for key, array in arrays.items()]

    treepack("convert", theirs, ours, *["--deflate"] * deflate)
    with zipfile.ZipFile(ours) as archive:
        assert {member.compress_type for member in archive.infolist()} == {8 * deflate}
        members = [(name, archive.read(name)) for name in archive.namelist()]
    assert members == [(f"{key}.npy", saved(in_c_order(array))) for key, array in arrays.items()]
    assert np.array_equal(np.load(ours)["large"], arrays["large"])


def test_more_than_65535_members_go_both_ways(treepack, tmp_path):
    with zipfile.ZipFile(tmp_path / "a.npz", "w") as archive:
        member = saved(np.array(7))
        for index in range(65_600):
            archive.writestr(f"{index}.npy", member)
    treepack("convert", tmp_path / "a.npz", tmp_path / "b.npz")
    with np.load(tmp_path / "b.npz") as found:
        assert (len(found), found["65599"]) == (65_600, 7)


def test_python_reads_our_gzip(treepack, tmp_path):
    np.save(tmp_path / "a.npy", np.arange(1_200_000))
    treepack("convert", tmp_path / "a.npy", tmp_path / "a.npy.gz")
    assert gzip.decompress((tmp_path / "a.npy.gz").read_bytes()) == (tmp_path / "a.npy").read_bytes()


def test_other_programs_open_a_tree_with_a_structure(treepack, exchange, tmp_path):
    exchange("write", tmp_path / "a.npz")
    treepack("convert", tmp_path / "a.npz", tmp_path / "a.safetensors")
    exchange("check", tmp_path / "a.safetensors")
    with np.load(tmp_path / "a.npz") as archive:
        assert list(archive) == ["weights", "moments/0", "phases", "__treepack__.json"]
        assert json.loads(archive["__treepack__.json"])["__class__"] == "trees.State"
        tensors = safetensors.numpy.load_file(tmp_path / "a.safetensors")
        assert archive["weights"][2, 1] == tensors["weights"][2, 1] == 902
        assert (
            archive["moments/0"].view(ml_dtypes.bfloat16).tolist() == tensors["moments.0"].tolist() == [1, -1]
        )


def header_and_data(file):
    content = file.read_bytes()
    end = 8 + int.from_bytes(content[:8], "little")
    return json.loads(content[8:end]), content[end:]


def test_safetensors_are_read_and_written_as_the_package_does(treepack, load, tmp_path):
    codes = [*"?bBhHiIlLefdF", "bfloat16"]
    shapes = [(), (0, 2), (3,), (2, 5)]
    arrays = {f"{code}{shape}": np.ones(shape, code) for code in codes for shape in shapes}
    theirs, ours = tmp_path / "a.safetensors", tmp_path / "b.safetensors"
    safetensors.numpy.save_file(arrays, theirs, {"format": "np"})
    found = {key: described(from_node(node)) for key, node in load(theirs).items()}
    assert found == {key: described(array) for key, array in arrays.items()}
    treepack("convert", theirs, ours)
    (our_header, our_data), (their_header, their_data) = map(header_and_data, (ours, theirs))
    assert len(our_header["__metadata__"].pop("__treepack_crc32__").split()) == len(arrays) + 1
    assert (json.dumps(our_header), our_data) == (json.dumps(their_header), their_data)
