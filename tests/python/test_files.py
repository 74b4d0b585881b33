import gzip
import io
import os
import pickle

import kinds
import ml_dtypes
import numpy as np
import pytest
import safetensors.numpy
import treepack
from exact import assert_same

TREE = {
    "weights": np.arange(500_000, dtype="f4"),
    "state": kinds.Pair((1, 2), {3: np.ones(2, ml_dtypes.bfloat16)}),
}


@pytest.mark.parametrize("name", ["a.json", "a.npz", "a.safetensors", "a.pkl", "a.json.gz", "é a.npz.zst"])
def test_every_format(tmp_path, name):
    treepack.save(tmp_path / name, TREE)
    assert_same(treepack.load(tmp_path / name), TREE)
    assert_same(treepack.loads((tmp_path / name).read_bytes()), TREE)


def test_other_programs_read_and_write_ours(tmp_path):
    flat = {"w": np.ones((2, 3))}
    treepack.save(tmp_path / "a.npy", flat["w"])
    treepack.save(tmp_path / "a.npz", flat, deflate=True)
    assert_same([np.load(tmp_path / "a.npy"), dict(np.load(tmp_path / "a.npz"))], [flat["w"], flat])
    assert_same(
        safetensors.numpy.load(treepack.dumps(flat, format="safetensors", metadata={"format": "np"})), flat
    )
    np.save(tmp_path / "b.npy", halves := np.ones(2, ml_dtypes.bfloat16))
    assert_same(treepack.load(os.fsencode(tmp_path / "b.npy"), void_dtype="bfloat16"), halves)


def test_a_selection_keeps_only_its_part():
    with pytest.warns(treepack.StandInWarning, match="first"):
        found = treepack.loads(treepack.dumps(TREE), select=["**/3"])
    assert_same(found["state"].second, TREE["state"].second)
    assert list(found) == ["state"]


def test_open_reads_arrays_when_asked_and_keeps_its_version(tmp_path):
    treepack.save(tmp_path / "a.json", TREE | {"rate": np.float32(2)})
    tree = treepack.open(tmp_path / "a.json")
    treepack.save(tmp_path / "a.json", None)
    lazy = tree["weights"]
    assert (lazy.shape, lazy.dtype, lazy.nbytes, tree["rate"]) == ((500_000,), np.float32, 2_000_000, 2)
    assert_same([lazy.read(), np.asarray(lazy)], [TREE["weights"]] * 2)
    assert treepack.dumps(tree) == treepack.dumps(TREE | {"rate": np.float32(2)})


class Trickle(io.RawIOBase):
    def __init__(self):
        self.data = bytearray()

    def write(self, data):
        self.data += data[:9999]
        return min(len(data), 9999)

    def read(self, size):
        taken, self.data = self.data[: min(size, 9999)], self.data[min(size, 9999) :]
        return bytes(taken)


def test_file_objects(tmp_path):
    treepack.save(stream := Trickle(), TREE)
    assert_same(treepack.load(stream), TREE)
    with gzip.open(tmp_path / "a.npz.gz", "wb") as file:
        treepack.save(file, TREE)
    assert gzip.decompress((tmp_path / "a.npz.gz").read_bytes()).startswith(b"PK")
    with pytest.raises(TypeError, match="binary mode"):
        treepack.save(io.StringIO(), 1)


def test_a_file_objects_own_exception_comes_through():
    class Broken:
        def write(self, _):
            raise ZeroDivisionError

        read = write

    for call in (lambda: treepack.save(Broken(), TREE), lambda: treepack.load(Broken())):
        with pytest.raises(ZeroDivisionError):
            call()
    assert treepack.loads(b"1") == 1


def test_errors_are_ordinary_exceptions(tmp_path):
    with pytest.raises(FileNotFoundError) as missing:
        treepack.load(tmp_path / "none.json")
    assert missing.value.filename == str(tmp_path / "none.json")
    with pytest.raises(FileNotFoundError):
        treepack.save(tmp_path / "no/folder.json", 1)
    with pytest.raises(IsADirectoryError):
        treepack.load(tmp_path)
    with pytest.raises(treepack.Error, match="extension"):
        treepack.save(tmp_path / "a.dat", 1)
    with pytest.raises(ValueError, match="dialect must be"):
        treepack.dumps(1, dialect="other")
    with pytest.raises(TypeError, match="'liek'"):
        treepack.loads(b"1", liek=1)
    with pytest.raises(treepack.Error, match="over the limit"):
        treepack.loads(treepack.dumps(TREE), max_bytes=1_000_000)


def test_damage_has_its_place_and_can_be_salvaged(tmp_path):
    damaged = bytearray(treepack.dumps(TREE))
    damaged[9000] = ord("B" if damaged[9000] == ord("A") else "A")
    (tmp_path / "a.json").write_bytes(damaged)
    with pytest.raises(treepack.Error) as caught:
        treepack.load(tmp_path / "a.json")
    error = pickle.loads(pickle.dumps(caught.value))
    assert (error.kind, error.file, error.path, error.line) == (
        "checksum",
        str(tmp_path / "a.json"),
        "/weights",
        2,
    )
    assert (treepack.load(tmp_path / "a.json", checksums=False)["weights"] != TREE["weights"]).sum() == 1


def test_a_failed_save_leaves_the_old_file(tmp_path):
    treepack.save(tmp_path / "a.json", "old")
    with pytest.raises(treepack.Error):
        treepack.save(tmp_path / "a.json", [TREE, object()])
    assert (treepack.load(tmp_path / "a.json"), os.listdir(tmp_path)) == ("old", ["a.json"])


def test_a_second_array_in_a_file_is_warned_of():
    stream = io.BytesIO()
    np.save(stream, 1)
    np.save(stream, 2)
    with pytest.warns(UserWarning, match="goes on"):
        assert treepack.loads(stream.getvalue()) == 1


def test_a_dataset(tmp_path):
    for n in range(3):
        (tmp_path / f"year={n}").mkdir()
        np.savez(tmp_path / f"year={n}/a.npz", x=np.full((4, 2), n, ">i4"), y=np.array([{"n": n}] * 4))
    dataset = pickle.loads(pickle.dumps(treepack.Dataset(tmp_path, batch_size=5, hive_partitions=True)))
    blocks = list(dataset)
    assert [len(block["x"]) for block in blocks] == [len(block["x"]) for block in dataset] == [5, 5, 2]
    assert_same(
        blocks[2],
        {"x": np.full((2, 2), 2, ">i4"), "y": np.array([{"n": 2}] * 2), "year": np.array(["2", "2"])},
    )
    blocks[0]["x"] += 1
    assert treepack.Dataset(tmp_path, shard=(1, 3)).files() == [str(tmp_path / "year=1/a.npz")]
    (tmp_path / "year=1/a.npz").write_bytes(b"broken")
    with pytest.raises(treepack.Error, match="year=1"):
        list(dataset)
    with pytest.warns(UserWarning, match="year=1"):
        assert [list(block) for block in treepack.Dataset(tmp_path, select="x", skip_bad_files=True)] == [
            ["x"]
        ] * 2


@pytest.mark.parametrize("name", ["a.json", "a.npz", "a.safetensors", "a.pkl"])
def test_a_root_is_loaded_as_the_whole_tree(tmp_path, name):
    model = {"w": np.ones(2), "b": np.zeros(1)}
    treepack.save(file := tmp_path / name, {"model": model, "step": 1})
    assert_same(treepack.load(file, root="/model", like=model), model)
    assert_same(treepack.open(file, root="/model", select="/b")["b"].read(), model["b"])
    with pytest.raises(treepack.Error, match="/modle"):
        treepack.load(file, root="/modle")


def test_a_step_has_roots_too(tmp_path):
    with treepack.CheckpointManager(tmp_path) as manager:
        manager.save(1, {"model": {"w": np.ones(2)}, "step": 1})
        assert_same(manager.restore(root="/model").tree, {"w": np.ones(2)})
        with pytest.raises(treepack.Error, match="/modle"):
            manager.restore(root="/modle")
        assert manager.steps() == [1]


@pytest.mark.parametrize("format", ["npy", "pickle"])
@pytest.mark.parametrize("read", [treepack.load, treepack.open])
@pytest.mark.parametrize("packing", ["", ".gz"])
@pytest.mark.parametrize("count", [2, 1_000_000])
def test_further_arrays_or_pickles_are_told_of(tmp_path, format, read, packing, count):
    both = treepack.dumps(np.ones(count), format=format) * 2
    (file := tmp_path / f"two{packing}").write_bytes(gzip.compress(both, 1) if packing else both)
    for source in [file, io.BytesIO(file.read_bytes())]:
        with pytest.warns(
            UserWarning, match="(two|two.gz|the file) goes on after its first array or pickle"
        ) as said:
            assert read(source).shape == (count,)
        assert said[0].filename == __file__
