import io

import numpy as np
import pytest
import treepack
from exact import again, assert_round_trip, assert_same

torch = pytest.importorskip("torch")

DTYPES = sorted({str(dtype) for dtype in vars(torch).values() if isinstance(dtype, torch.dtype)})


@pytest.mark.parametrize("name", [name[6:] for name in DTYPES if not name.startswith("torch.q")])
@pytest.mark.filterwarnings("ignore:ComplexHalf")
def test_dtypes(name):
    dtype = getattr(torch, name)
    data = torch.randint(0, 2 if name == "bool" else 256, (96,), dtype=torch.uint8)
    found = again(data.view(dtype))
    assert found.dtype == dtype
    assert torch.equal(found.view(torch.uint8), data)


def test_views_and_odd_shapes():
    matrix, wave = torch.arange(200_000.0).reshape(400, 500), torch.tensor([1 + 2j, 3j])
    assert_round_trip(
        [matrix, matrix.T, matrix[3:, ::7], matrix[:1, 2], matrix[1, 1], matrix[:0], matrix[0].expand(2, 500)]
    )
    assert_round_trip([wave.conj(), wave.conj().imag, matrix.shape, torch.bfloat16])


def test_a_saved_and_a_loaded_tensor_can_be_resized():
    plain = torch.ones(2)
    assert again(plain).resize_(1000).shape == plain.resize_(1000).shape


class Special(torch.Tensor):
    pass


@pytest.mark.parametrize(
    "make",
    [lambda t: torch.nested.nested_tensor([t]), lambda t: t.to("meta"), lambda t: t.as_subclass(Special)],
)
@pytest.mark.filterwarnings("ignore:.*prototype stage")
def test_what_is_not_a_dense_tensor_is_refused(make):
    with pytest.raises(treepack.Error, match="at /w: cannot save"):
        treepack.dumps({"w": make(torch.ones(2))})


def test_like_and_device():
    assert_same(again([np.ones(2, "f4")], like=[torch.empty(2, device="meta")]), [torch.ones(2)])
    assert_same(again([torch.ones(2)], device="numpy"), [np.ones(2, "f4")])
    with pytest.raises(treepack.Error, match="at /0: torch has no device cuda:7"):
        again([torch.ones(2)], device=torch.device("cuda:7"))


@pytest.mark.skipif(torch.cuda.is_available(), reason="there is a GPU")
def test_a_tensor_from_a_gpu_loads_without_one():
    assert_same(
        treepack.loads(treepack.dumps(torch.ones(2)).replace(b"__ndarray__", b"__jax_ndarray__")),
        torch.ones(2),
    )


def test_a_file_of_torch_save():
    state, stream = torch.nn.Linear(2, 3).bfloat16().state_dict(), io.BytesIO()
    torch.save(state, stream)
    assert_same(treepack.loads(stream.getvalue()), state)


@pytest.mark.long
def test_an_adamw_run_resumes_to_the_bit(python):
    program = "import torch_run, sys; torch_run.main(sys.argv[1], int(sys.argv[2]))"
    unbroken = python(program, "whole", 12)
    python(program, "broken", 7)
    assert python(program, "broken", 12).split() == ["6", unbroken.split()[1]]


def test_a_tensor_of_zeros_with_no_memory_and_a_numbered_cpu():
    assert_same(again(torch._efficientzerotensor(3), device=torch.device("cpu", 0)), torch.zeros(3))
