"""What torch's state has besides dense tensors' data."""

import argparse
import json
import warnings

import numpy as np
import pytest
import treepack
from exact import again, assert_same
from formats import FILES, STEPS, through

torch = pytest.importorskip("torch")
nn = torch.nn

everywhere = pytest.mark.parametrize("way", [*FILES, *STEPS, "pt"])
pytestmark = pytest.mark.filterwarnings("ignore:.*(beta state|deprecated|reduce_range)")


@everywhere
def test_parameters_and_requires_grad_are_kept(way, tmp_path):
    noted = nn.Parameter(torch.ones(2))
    noted.options = {"lr": 0.5, "betas": (0.9, 0.99)}
    tree = [noted, nn.Parameter(torch.ones(2), False), torch.ones(2, requires_grad=True), torch.ones(2)]
    for like in [None, tree]:
        found = through(way, tmp_path, tree, like=like)
        assert [(type(t), t.requires_grad, t.is_leaf, vars(t)) for t in found] == [
            (type(t), t.requires_grad, True, vars(t)) for t in tree
        ]
    assert_same(through(way, tmp_path, tree, device="numpy"), [np.ones(2, "f4")] * 4)


def test_a_tensor_with_attributes_is_exported_under_its_own_name(tmp_path):
    tree = {"weight": nn.Parameter(torch.ones(2)), "buffer": nn.Buffer(torch.zeros(2))}
    tree["weight"]._is_hf_initialized = True
    torch.save({"model": tree}, tmp_path / "a.pt")
    treepack.save(tmp_path / "a.safetensors", treepack.open(tmp_path / "a.pt", root="/model"))
    assert treepack.load(tmp_path / "a.safetensors", flat=True).keys() == tree.keys()
    for name, found in treepack.load(tmp_path / "a.safetensors").items():
        assert_same(found, tree[name])
        assert vars(found) == vars(tree[name])


@pytest.mark.parametrize("attribute", [torch.zeros(2), list(range(1000))])
def test_a_torch_file_keeps_an_attribute_that_is_a_tensor_or_large(attribute, tmp_path):
    parameter = nn.Parameter(torch.ones(2))
    parameter.extra = attribute
    for like in [None, nn.Parameter(torch.zeros(2))]:
        found = through("pt", tmp_path, parameter, like=like)
        assert_same([found, found.extra], [parameter, attribute])


def test_an_opened_parameter_is_read_as_one(tmp_path):
    treepack.save(tmp_path / "a.json", nn.Parameter(torch.ones(2)))
    assert type(treepack.open(tmp_path / "a.json").read()) is nn.Parameter


def test_like_says_what_is_learned_and_a_difference_is_told():
    found = again([torch.ones(2)], like=[nn.Parameter(torch.empty(2, device="meta"))])[0]
    assert type(found) is nn.Parameter and found.requires_grad and found.tolist() == [1, 1]
    with pytest.warns(UserWarning, match="/0 had another `requires_grad`"):
        assert again([nn.Parameter(torch.ones(2), False)], like=[found])[0].requires_grad


def test_an_attribute_that_holds_a_tensor_comes_only_from_like():
    parameter = nn.Parameter(torch.ones(2))
    parameter.main_grad, parameter.itself = torch.zeros(2), [parameter]
    with pytest.warns(UserWarning, match="the attribute (main_grad|itself) could not be saved"):
        assert not vars(again(parameter))
    with warnings.catch_warnings(action="error"):
        assert again(parameter, like=parameter).main_grad is parameter.main_grad


@everywhere
def test_the_same_view_of_one_storage_is_tied_and_no_other(way, tmp_path):
    weight = nn.Parameter(torch.arange(4.0).reshape(2, 2))
    data = weight.detach()
    tree = [weight, weight, data, weight.detach(), data.T, data[0], data.clone()]
    for like in [None, tree]:
        found = through(way, tmp_path, tree, like=like)
        assert [(type(t), t.tolist()) for t in found] == [(type(t), t.tolist()) for t in tree]
        assert found[0] is found[1]
        assert [t.data_ptr() == found[0].data_ptr() for t in found] == [True] * 4 + [False] * 3


@pytest.mark.parametrize("way", ["json", "pt"])
def test_an_opened_tree_saves_with_its_generators_and_sparse_tensors_tied(way, tmp_path):
    through(way, tmp_path, [[value, value] for value in (torch.Generator(), sparse()[1])])
    assert [one is other for one, other in again(treepack.open(tmp_path / f"tree.{way}"))] == [True] * 2


@everywhere
def test_two_parameters_on_one_storage_stay_two(way, tmp_path):
    data = torch.ones(2)
    objects = [nn.Parameter(data) for _ in range(10)] + [data.detach().requires_grad_() for _ in range(2)]
    for like in [None, objects * 2]:
        found = through(way, tmp_path, objects * 2, like=like)
        assert len(set(map(id, found))) == 12 and list(map(id, found[:12])) == list(map(id, found[12:]))
        assert len({each.data_ptr() for each in found}) == 1 and not any(map(vars, found))


def test_parameters_that_like_ties_must_be_equal_in_the_file():
    weight = nn.Parameter(torch.zeros(2))
    found = again([torch.ones(2), torch.ones(2)], like=[weight, weight])
    assert found[0] is found[1] and found[0].tolist() == [1, 1]
    with pytest.raises(treepack.Error, match="/1: expected the same as at /0, since they are tied"):
        again([torch.ones(2), torch.zeros(2)], like=[weight, weight])


@everywhere
def test_a_state_dict_keeps_its_metadata(way, tmp_path):
    state = nn.Sequential(nn.BatchNorm1d(2)).state_dict()
    like = nn.Sequential(nn.BatchNorm1d(2)).state_dict()
    state._metadata["0"]["version"] = 1
    for options in [{}, {"like": like}, {"like": dict(like)}]:
        assert_same(through(way, tmp_path, state, **options)._metadata, state._metadata)
    assert type(again(state, like={name: tensor.numpy() for name, tensor in like.items()})) is dict
    assert again(dict(state), like=like)._metadata == like._metadata


@everywhere
@pytest.mark.parametrize("dtype", [torch.qint8, torch.float16])
def test_a_quantized_model_resumes(way, tmp_path, dtype):
    def make():
        return torch.ao.quantization.quantize_dynamic(nn.Sequential(nn.Linear(4, 2)), dtype=dtype)

    model = make()
    for like in [None, make().state_dict()]:
        resumed = make()
        resumed.load_state_dict(through(way, tmp_path, model.state_dict(), like=like))
        assert torch.equal(resumed(torch.ones(1, 4)), model(torch.ones(1, 4)))


@pytest.mark.parametrize("way", ["json", "pt"])
def test_fresh_observers_take_the_saved_lengths(way, tmp_path):
    def make():
        tools = torch.ao.quantization
        return nn.Sequential(tools.PerChannelMinMaxObserver(), tools.get_default_qat_qconfig("x86").weight())

    model, resumed = make(), make()
    model(torch.arange(6.0).reshape(3, 2))
    resumed.load_state_dict(through(way, tmp_path, model.state_dict(), like=resumed.state_dict()))
    assert_same(resumed.state_dict(), model.state_dict())


def test_no_other_tensor_takes_another_length():
    saved = {"cache": torch.ones(3), "scale": torch.ones(3), "min_val": torch.ones(3)}
    like = {"cache": torch.ones(0), "scale": torch.ones(1), "min_val": torch.ones(2)}
    with pytest.raises(treepack.Error, match=r"in 3 places:\n  /cache: .*put `...` in its place"):
        again(saved, like=like)
    assert_same(again(saved, like=dict.fromkeys(like, ...)), saved)


def quantized():
    x = torch.linspace(-1, 2, 15).reshape(3, 5)
    scales = torch.tensor([0.1, 0.2, 0.3])
    dtypes = [torch.qint8, torch.quint8, torch.qint32, torch.quint4x2, torch.quint2x4]
    return [
        *(torch.quantize_per_tensor(x, 0.3, 2, dtype) for dtype in dtypes),
        torch.quantize_per_tensor(x, 0.3, 2, torch.qint8).t()[1:],
        torch.quantize_per_tensor(x[0, 0], 0.3, 2, torch.qint32),
        torch.quantize_per_tensor(x[:0], 0.3, 2, torch.qint8),
        torch.quantize_per_channel(x.T, scales.double(), torch.tensor([1, 2, 3]), 1, torch.qint8),
        torch.quantize_per_channel(x, scales, torch.tensor([0.5, 0, 1]), 0, torch.quint8),
    ]


@everywhere
def test_quantized_tensors(way, tmp_path):
    tree = quantized()
    for found, saved in zip(through(way, tmp_path, tree), tree, strict=True):
        assert (found.dtype, found.shape, found.qscheme()) == (saved.dtype, saved.shape, saved.qscheme())
        assert torch.equal(found.int_repr(), saved.int_repr())
        assert saved.dtype in (torch.quint4x2, torch.quint2x4) or torch.equal(
            found.dequantize(), saved.dequantize()
        )


def sparse():
    x = torch.eye(4) * torch.arange(4.0)
    repeated = torch.sparse_coo_tensor([[2, 0, 2]], torch.ones(3, 2), (3, 2), check_invariants=True)
    blocks = [x.to_sparse_bsr((2, 2)), x.to_sparse_bsc((2, 1))]
    return [repeated, x.to_sparse(), (x * 0).to_sparse(), x.to_sparse_csr(), x.to_sparse_csc(), *blocks]


@everywhere
def test_sparse_tensors(way, tmp_path):
    tree = [*sparse(), nn.Parameter(sparse()[1])]
    for like in [None, tree]:
        found = through(way, tmp_path, tree, like=like)
        assert repr(found) == repr(tree)
        assert [found[0].is_coalesced(), found[1].is_coalesced()] == [False, True]


def test_like_checks_the_layout_and_the_shape_of_a_sparse_tensor():
    with pytest.raises(
        treepack.Error, match=r"expected sparse_coo float32\[3, 2\], found sparse_coo float32\[4, 4\]"
    ):
        again(sparse()[1], like=sparse()[0])
    with pytest.raises(treepack.Error, match="expected sparse_csr .* found sparse_csc"):
        again(sparse()[4], like=sparse()[3])


@pytest.mark.parametrize(
    ("make", "field", "value"),
    [
        (lambda: sparse()[0], "indices", torch.tensor([[2, 0, 3]])),
        (lambda: sparse()[0], "indices", torch.tensor([[2, 0, -1]])),
        (lambda: sparse()[0], "indices", torch.tensor([[2, 0, 0.5]])),
        (lambda: sparse()[0], "is_coalesced", True),
        (lambda: sparse()[3], "plain_indices", torch.tensor([1, 2, 4])),
        (lambda: sparse()[3], "compressed_indices", torch.tensor([0, 9, 1, 2, 3])),
        (lambda: quantized()[0], "shape", [30, 5]),
        (lambda: quantized()[3], "shape", [30, 5]),
        (lambda: quantized()[-1], "axis", 1),
        (lambda: quantized()[-1], "axis", 2),
    ],
)
def test_parts_that_do_not_fit_are_an_error(make, field, value):
    nodes = json.loads(treepack.dumps([make()]))
    nodes[0]["__data__"][field] = json.loads(treepack.dumps(value))
    with pytest.raises(treepack.Error, match="at /0: the parts of the .* tensor do not fit") as caught:
        treepack.loads(json.dumps(nodes))
    assert caught.value.kind == "malformed"


def test_a_sparse_tensor_that_would_not_load_is_not_saved():
    wrong = torch.sparse_coo_tensor([[7]], [1.0], (3,), check_invariants=False)
    with pytest.raises(treepack.Error, match="at /0: a load would refuse the sparse tensor's indices"):
        treepack.dumps([wrong])


@everywhere
def test_devices_versions_and_generators(way, tmp_path):
    generator = torch.Generator().manual_seed(3)
    torch.rand(5, generator=generator)
    values = [argparse.Namespace(device=torch.device("cpu")), torch.device("cuda:1"), torch.__version__]
    for like in [None, [values, torch.Generator()]]:
        found, resumed = through(way, tmp_path, [values, generator], like=like)
        assert_same(found, values)
        assert resumed.initial_seed() == 3
        assert torch.equal(*(torch.rand(3, generator=each) for each in (resumed, generator)))


@everywhere
def test_a_generator_that_both_sides_tie_is_one(way, tmp_path):
    saved, fresh = torch.Generator().manual_seed(3), torch.Generator()
    found = through(way, tmp_path, [saved] * 3, like=[fresh, fresh, torch.Generator()])
    assert found[0] is found[1] and found[0] is not found[2] and found[0].initial_seed() == 3


def start():
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(2, 2), nn.Linear(2, 1))
    return model, torch.optim.AdamW(model.parameters())


def train(model, optimizer):
    optimizer.zero_grad()
    model(torch.ones(2)).backward()
    optimizer.step()
    return model.state_dict(), optimizer.state_dict()


def test_a_fresh_optimizer_takes_a_selection_of_the_saved_state():
    saved, like = train(*start())[1], start()[1].state_dict()
    like["param_groups"][0]["lr"] = 0.5
    assert_same(again(saved, like=like, select="/state"), like | {"state": saved["state"]})
    assert again(saved, like=like, select="/param_groups") == saved | {"state": {}}


@pytest.mark.parametrize("way", [*FILES, *STEPS, "pt", "pkl"])
def test_a_fresh_optimizer_takes_the_saved_state(way, tmp_path):
    run, fresh = start(), start()
    torch.optim.lr_scheduler.StepLR(run[1], 5)
    saved = train(*run)
    found = through(way, tmp_path, saved, like=tuple(each.state_dict() for each in fresh))
    assert_same(found, saved)
    for each, state in zip(fresh, found, strict=True):
        each.load_state_dict(state)
    assert_same(train(*fresh), train(*run))


def test_a_fresh_optimizer_finds_its_state_in_the_dialect_of_jaxns():
    saved = train(*start())[1]
    found = treepack.loads(
        treepack.dumps({**saved, "state": {0: {"step": 1}}}, dialect="jaxns"), like=start()[1].state_dict()
    )
    assert found["state"] == {0: {"step": 1}}


def test_any_other_dict_still_needs_the_same_keys():
    with pytest.raises(treepack.Error, match="/state/0: expected nothing, found int"):
        again({"state": {0: 1}}, like={"state": {}})


@pytest.mark.parametrize("format", ["json", "pickle"])
def test_a_module_is_refused_with_what_to_write(format):
    with pytest.raises(treepack.Error, match=r"at /model: cannot save .*; save its `state_dict\(\)`"):
        treepack.dumps({"model": start()[0]}, format=format)
    with pytest.raises(treepack.Error, match=r"put its `state_dict\(\)` in its place"):
        again({"model": start()[0].state_dict()}, like={"model": start()[0]})


def test_a_metric_may_require_grad(tmp_path):
    with treepack.CheckpointManager(tmp_path) as manager, warnings.catch_warnings(action="error"):
        manager.save(1, {}, metrics={"loss": torch.ones(1, requires_grad=True) * 2})
        assert manager.restore().metrics == {"loss": 2}
