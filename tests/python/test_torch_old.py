"""torch's form from before 1.6, and tensors in a plain pickle, against torch's own reader."""

import pickle

import pytest
import treepack
from exact import assert_same
from foreign import assert_works_everywhere, upload

torch = pytest.importorskip("torch")


def state():
    matrix, weight = torch.arange(20.0).reshape(4, 5), torch.nn.Parameter(torch.ones(2))
    dtypes = [
        "bool",
        "uint8",
        "int8",
        "int16",
        "int32",
        "int64",
        "float16",
        "bfloat16",
        "float64",
        "complex64",
        "complex128",
    ]
    return {
        "matrix": matrix,
        "views": [matrix.T, matrix[1:, ::2], matrix[2, 3], matrix[0].expand(3, 5), matrix[:0]],
        "dtypes": {name: torch.arange(3).to(getattr(torch, name)) for name in dtypes},
        "norm": torch.nn.BatchNorm1d(3).state_dict(),
        "tied": (weight, weight),
        "large": torch.randn(100_000, generator=torch.Generator().manual_seed(0)),
        "epoch": 3,
    }


def save_old(tree, file, protocol=2):
    torch.save(tree, file, _use_new_zipfile_serialization=False, pickle_protocol=protocol)
    return file


@pytest.mark.parametrize("protocol", [2, 5])
def test_the_old_form_equals_what_torch_loads(tmp_path, protocol):
    file = save_old(state(), tmp_path / "old.pth", protocol)
    assert_works_everywhere(file, torch.load(file, weights_only=False), "/matrix")
    first, second = treepack.load(file)["tied"]
    assert first is second and first.requires_grad


@pytest.mark.parametrize("protocol", range(6))
def test_tensors_in_a_plain_pickle_equal_what_pickle_loads(tmp_path, protocol):
    (file := tmp_path / "a.pkl").write_bytes(pickle.dumps(state(), protocol))
    assert_same(treepack.load(file), pickle.loads(file.read_bytes()))
    if protocol == 4:
        assert_works_everywhere(file, pickle.loads(file.read_bytes()), "/matrix")


def test_embedded_storages_that_had_one_address_stay_apart():
    class Fresh:
        def __init__(self, value):
            self.value = value

        def __reduce__(self):
            return torch.full((2,), self.value).__reduce_ex__(4)

    assert [each.tolist() for each in treepack.loads(pickle.dumps([Fresh(n) for n in range(9)]))] == [
        [n, n] for n in range(9)
    ]


@pytest.mark.filterwarnings("ignore")
def test_whole_modules_and_sparse_and_quantized_tensors_open_in_both(tmp_path):
    others = [torch.eye(2).to_sparse(), torch.quantize_per_tensor(torch.ones(2), 0.1, 0, torch.qint8)]
    tree = [torch.nn.Linear(2, 3), *others]
    for data in (save_old(tree, tmp_path / "old.pth").read_bytes(), pickle.dumps(tree)):
        module, sparse, quantized = treepack.loads(data)
        assert "Linear" in repr(module) and torch.equal(module._parameters["weight"], tree[0].weight)
        assert torch.equal(sparse.to_dense(), torch.eye(2)) and torch.equal(quantized, others[1])


def test_the_old_form_opens_in_a_bucket(tmp_path, bucket, s3_port):
    url = upload(save_old(state(), tmp_path / "old.pth"), s3_port)
    assert_same(treepack.load(url), state())
    assert_same(treepack.load(url, root="/large"), state()["large"])
