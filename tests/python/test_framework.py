import sys

import jax
import ml_dtypes
import numpy as np
import pytest
import treepack
from exact import assert_same

torch = pytest.importorskip("torch")
CLASSES = {"numpy": np.ndarray, "torch": torch.Tensor, "jax": jax.Array}


@pytest.mark.parametrize("framework", CLASSES)
def test_every_load_follows_it_whatever_the_file_says(tmp_path, framework):
    plain = {"small": np.arange(3, dtype="f4"), "half": np.ones((300, 300), ml_dtypes.bfloat16)}
    mixed = plain | {"torch": torch.nn.Parameter(torch.ones(2)), "jax": jax.numpy.asarray(2.0)}
    for name, tree in {"a.safetensors": plain, "a.json": mixed}.items():
        treepack.save(path := tmp_path / name, tree)
        with treepack.CheckpointManager(tmp_path / f"run-{name}") as manager:
            manager.save(1, tree)
            restored = manager.restore(framework=framework).tree
        opened = treepack.open(path, framework=framework)
        for found in [
            treepack.load(path, framework=framework, device="cpu"),
            treepack.loads(path.read_bytes(), framework=framework),
            {key: lazy.read() for key, lazy in opened.items()},
            {key: lazy.read(framework=framework) for key, lazy in treepack.open(path).items()},
            restored,
        ]:
            assert found.keys() == tree.keys()
            assert all(isinstance(array, CLASSES[framework]) for array in found.values())
            assert found["small"].tolist() == [0, 1, 2] and "bfloat16" in str(found["half"].dtype)
        assert isinstance(opened["small"][1:].read(), CLASSES[framework])
        assert_same(np.asarray(opened["small"]), plain["small"])


def test_like_and_the_device_numpy_come_first():
    data = treepack.dumps({"a": np.ones(2, "f4"), "b": np.ones(2, "f4")})
    found = treepack.loads(data, like={"a": np.zeros(2, "f4"), "b": ...}, framework="torch")
    assert_same(found, {"a": np.ones(2, "f4"), "b": torch.ones(2)})
    assert type(treepack.loads(data, framework="torch", device="numpy")["a"]) is np.ndarray


@pytest.mark.parametrize("framework", CLASSES)
def test_values_that_are_stored_as_arrays_stay_what_they_were(framework):
    tree = [
        b"bytes",
        1j,
        np.float64(3),
        jax.random.key(1),
        np.ma.array([1, 2], mask=[0, 1]),
        torch.eye(2).to_sparse(),
    ]
    tree += [torch.Generator()]
    found = treepack.loads(treepack.dumps(tree), framework=framework)
    assert treepack.dumps(found) == treepack.dumps(tree)


def test_nothing_is_cast_or_replaced_in_silence(monkeypatch):
    with pytest.raises(treepack.Error, match="at /w: JAX would narrow float64"), jax.enable_x64(False):
        treepack.loads(treepack.dumps({"w": np.ones(2)}), framework="jax")
    for array in (np.array(["text"]), np.ones(2, ">f4")):
        with pytest.raises(treepack.Error, match="torch has no dtype"):
            treepack.loads(treepack.dumps(array), framework="torch")
    with pytest.raises(ValueError, match="framework must be"):
        treepack.loads("1", framework="pt")
    with pytest.raises(ValueError, match="no arrays on a GPU"):
        treepack.loads("1", framework="numpy", device="cuda")
    monkeypatch.setitem(sys.modules, "torch", None)
    with pytest.raises(ImportError):
        treepack.loads("1", framework="torch")
