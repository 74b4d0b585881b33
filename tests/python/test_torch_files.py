import argparse
import collections
import os
import subprocess
import sys
import zipfile

import jax.numpy as jnp
import numpy as np
import pytest
import treepack
from exact import assert_same

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.filterwarnings("ignore:.*(TypedStorage|Sparse|sparse|ComplexHalf|quantize)")

DTYPES = "bool uint8 int8 int16 int32 int64 uint16 uint32 uint64 float16 bfloat16 float32 float64 complex64 complex128"


def plain_tree():
    model = torch.nn.Sequential(torch.nn.Conv2d(3, 4, 2), torch.nn.BatchNorm2d(4)).to(
        memory_format=torch.channels_last
    )
    noted, parameter = torch.ones(2), torch.nn.Parameter(torch.ones(2), requires_grad=False)
    noted.note = parameter.note = "kept"
    dtypes = [getattr(torch, name) for name in [*DTYPES.split(), "float8_e4m3fn", "float8_e5m2"]]
    return {
        "model": model.state_dict(),
        "parameters": [*model.parameters(), parameter],
        "dtypes": [torch.arange(6).reshape(2, 3).to(dtype) for dtype in dtypes],
        "shapes": [
            torch.tensor(1.5),
            torch.empty(0, 3),
            torch.rand(9, 9)[::2, 1:],
            torch.rand(3, 700).T,
            noted,
        ],
        "learned": torch.ones(2, requires_grad=True),
        "values": [
            None,
            True,
            -1,
            2**70,
            1.5,
            "é" * 300,
            b"\xff\x00",
            bytearray(b"\x80"),
            b"",
            1j,
            {1, 2},
            (),
            {3: 4},
        ],
        "others": [collections.Counter([1, 1]), torch.Size([2]), torch.device("cpu"), torch.bfloat16],
        "many": [torch.tensor(n) for n in range(300)],
    }


@pytest.mark.parametrize("options", [{}, {"mmap": True}])
def test_torch_loads_plain_values_and_tensors_with_weights_only(tmp_path, options):
    treepack.save(tmp_path / "a.pt", tree := plain_tree())
    found = torch.load(tmp_path / "a.pt", weights_only=True, **options)
    assert_same(found, tree)
    assert_same(treepack.load(tmp_path / "a.pt"), tree)
    assert (
        found["model"]._metadata == tree["model"]._metadata
        and zipfile.ZipFile(tmp_path / "a.pt").testzip() is None
    )
    weight = found["parameters"][0]
    assert (
        weight.stride() == tree["parameters"][0].stride()
        and weight.data_ptr() == found["model"]["0.weight"].data_ptr()
    )
    assert (
        found["shapes"][-1].note == found["parameters"][-1].note == "kept" and found["learned"].requires_grad
    )
    assert all(tensor.data_ptr() % 64 == 0 for tensor in found["many"])


def test_sparse_and_quantized_tensors_and_other_objects_come_back(tmp_path):
    dense, scales = torch.eye(4), torch.tensor([0.1, 0.2, 0.3, 0.4])
    tensors = [
        dense.to_sparse(),
        dense.to_sparse_csr(),
        dense.to_sparse_bsc((2, 2)),
        torch.quantize_per_tensor(dense, 0.1, 3, torch.quint8),
        torch.quantize_per_channel(dense, scales, torch.arange(4), 1, torch.qint8),
    ]
    treepack.save(tmp_path / "a.pt", tensors)
    for found, tensor in zip(torch.load(tmp_path / "a.pt", weights_only=True), tensors, strict=True):
        assert (found.layout, found.dtype) == (tensor.layout, tensor.dtype)
        assert torch.equal(*(each if each.is_quantized else each.to_dense() for each in (found, tensor)))

    others = [dense, np.arange(3), np.float32(2), np.array(["a"]), frozenset([1]), argparse.Namespace(a=1)]
    treepack.save(tmp_path / "b.pth", [*others, generator := torch.Generator().manual_seed(5)])
    *found, found_generator = torch.load(tmp_path / "b.pth", weights_only=False)
    assert_same(found, others)
    assert_same(treepack.load(tmp_path / "b.pth")[:-1], others)
    assert torch.equal(found_generator.get_state(), generator.get_state())


def test_a_tree_with_no_tensor_has_its_arrays_made_tensors(tmp_path):
    treepack.save(tmp_path / "a.npz", {"numpy": np.arange(3), "jax": jnp.ones(2, jnp.bfloat16)})
    subprocess.run([sys.executable, "-m", "treepack", "convert", "a.npz", "a.pt"], cwd=tmp_path, check=True)
    expected = {"numpy": torch.arange(3), "jax": torch.ones(2, dtype=torch.bfloat16)}
    assert_same(torch.load(tmp_path / "a.pt", weights_only=True), expected)


@pytest.mark.long
def test_a_file_over_4_gib_is_mapped(tmp_path):
    if os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") < 16e9:
        pytest.skip("it needs 16 GB of memory")
    large = torch.zeros((4 << 30) + 5, dtype=torch.uint8)
    large[-1] = 7
    treepack.save(tmp_path / "a.pt", [large, torch.arange(3)], sync=False)
    found, after = torch.load(tmp_path / "a.pt", weights_only=True, mmap=True)
    (tmp_path / "a.pt").unlink()
    assert (len(found), found[-1].item(), after.tolist()) == (len(large), 7, [0, 1, 2])
