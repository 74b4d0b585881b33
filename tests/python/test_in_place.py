"""Restoring into the arrays of a live tree."""

import copy
import sys
from pathlib import Path

import numpy as np
import pytest
import treepack
from exact import assert_same

torch = pytest.importorskip("torch")

MIXED = "mix of old and new"


def into(live, saved, tmp_path, **options):
    treepack.save(tmp_path / "a.json", saved, sync=False)
    return treepack.restore_into(tmp_path / "a.json", live, **options)


def damage(step):
    file = max(Path(step).glob("arrays-*"), key=lambda path: path.stat().st_size)
    data = bytearray(file.read_bytes())
    data[-1] ^= 1
    file.write_bytes(data)


VIEWS = {
    "whole": lambda a: a,
    "transposed": lambda a: a.swapaxes(0, 2),
    "with gaps": lambda a: a[1:, ::2, 3:],
    "one element": lambda a: a[1, 2, 3, ...],
    "empty": lambda a: a[:0],
}


@pytest.mark.parametrize("view", VIEWS.values(), ids=VIEWS)
@pytest.mark.parametrize("wrap", [lambda a: a, torch.from_numpy], ids=["numpy", "torch"])
def test_a_view_is_filled_and_what_lies_around_it_is_not(tmp_path, view, wrap):
    saved = np.arange(1, 1 + 3 * 501 * 1003, dtype="f4").reshape(3, 501, 1003)
    memory, expected = np.zeros_like(saved), np.zeros_like(saved)
    view(expected)[...] = view(saved)
    live = view(wrap(memory))
    found = into({"w": live, "step": 0}, {"w": view(saved), "step": 7}, tmp_path)
    assert found["w"] is live and found["step"] == 7
    assert_same(memory, expected)


def test_every_kind_of_live_array_holds_the_saved_values(tmp_path):
    def make(number):
        with torch.inference_mode():
            made_for_inference = torch.full((3, 4), number).T
        return [
            np.full(5, number, [("a", "i1"), ("b", ">f8")])[::-2],
            np.full(4, number, "M8[s]"),
            torch.full((2, 3), number + 1j).conj(),
            torch.full((2, 3), float(number)).to(torch.float8_e5m2).T,
            torch.nn.Parameter(torch.full((2,), float(number))),
            torch.full((1, 3), number).expand(4, 3),
            made_for_inference,
        ]

    live = make(0)
    assert all(found is own for found, own in zip(into(live, make(2), tmp_path), live, strict=True))
    assert_same(live, make(2))


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_tensors_with_no_plain_storage_are_filled_too(tmp_path):
    def make(dense):
        return [
            dense.to_sparse(),
            dense.to_sparse_csr(),
            torch.quantize_per_tensor(dense, dense.sum(), 0, torch.qint8),
        ]

    live, saved = make(torch.eye(3)), make(torch.arange(9.0).reshape(3, 3))
    into(live, saved, tmp_path)
    for own, expected in zip(live, saved, strict=True):
        assert_same(
            *(each.dequantize() if each.is_quantized else each.to_dense() for each in (own, expected))
        )


def test_what_cannot_change_is_replaced_in_the_result(tmp_path):
    import jax.numpy as jnp

    saved = [jnp.ones(2), np.ones(2), torch.ones(2), np.float32(1)]
    live = [jnp.zeros(2), np.broadcast_to(0.0, 2), torch.zeros(2, device="meta"), np.float32(0)]
    assert_same(into(live, saved, tmp_path), saved)


def test_a_number_fills_an_array_with_no_axes_only_if_it_fits(tmp_path):
    live = [torch.tensor(0), np.array(0, "f4")]
    into(live, [5, 0.5], tmp_path)
    assert [each.item() for each in live] == [5, 0.5]
    with pytest.raises(treepack.Error, match="in 2 places"):
        into(live, [2**70, 0.1], tmp_path)


def test_every_mismatch_is_listed_and_nothing_is_touched(tmp_path):
    tied, freed = torch.zeros(2), torch.zeros(2)
    freed.untyped_storage().resize_(0)
    live = {
        "good": np.zeros(2),
        "short": np.zeros(1),
        "tied": [tied, tied.detach()],
        "freed": freed,
        "new": 0,
    }
    saved = {"good": np.ones(2), "short": np.ones(2), "tied": [tied + 1, tied + 2], "freed": tied, "old": 0}
    with pytest.raises(treepack.Error, match="differs from the live one") as raised:
        into(live, saved, tmp_path)
    assert [path for path, _ in raised.value.mismatches] == ["/short", "/tied/1", "/freed", "/new", "/old"]
    assert not live["good"].any() and not tied.any() and not hasattr(raised.value, "__notes__")


def test_arrays_that_share_memory_must_agree(tmp_path):
    def views(flat):
        return [flat, flat[2:], flat.reshape(2, 3).T, torch.from_numpy(flat)[::2]]

    live = np.zeros(6)
    into(views(live), views(np.arange(6.0)), tmp_path)
    assert live.tolist() == [0, 1, 2, 3, 4, 5]
    with pytest.raises(treepack.Error, match="/0 shares memory"):
        into([live, live[2:]], [np.ones(6), np.zeros(4)], tmp_path)
    with pytest.raises(treepack.Error, match="/0 shares memory"):
        into([torch.zeros(1).expand(2)], [torch.arange(2.0)], tmp_path)


def test_autograd_notices_the_change(tmp_path):
    weight = torch.nn.Parameter(torch.ones(2))
    loss = (weight * weight).sum()
    into([weight], [torch.zeros(2)], tmp_path)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_what_is_not_selected_is_left(tmp_path):
    live = {"a": np.zeros(1), "b": np.zeros(1)}
    into(live, {"model": {"a": np.ones(1), "b": np.ones(1)}}, tmp_path, root="/model", select="/b")
    assert (live["a"][0], live["b"][0]) == (0, 1)


def test_the_step_before_a_damaged_one_overwrites_everything_or_it_is_an_error(tmp_path):
    def state(step):
        return [np.full(300_000, step), torch.full((500, 700), step).T]

    with treepack.CheckpointManager(tmp_path) as manager:
        manager.save(1, state(1)), manager.save(2, state(2))
    live, reader = state(0), treepack.CheckpointReader(tmp_path)
    damage(tmp_path / "step-00000002")
    with pytest.warns(UserWarning, match="step 2 is damaged"):
        assert reader.restore(into=live).step == 1
    assert_same(live, state(1))
    damage(tmp_path / "step-00000001")
    with pytest.raises(treepack.Error, match=f"no good step(.|\n)*{MIXED}"):
        reader.restore(into=live)
    with pytest.raises(ValueError, match="leave out `like`"):
        reader.restore(like=live, into=live)


def test_an_earlier_step_that_lacks_what_the_damaged_one_wrote_is_an_error(tmp_path):
    def optimizer_state(state):
        return {"state": state, "param_groups": [{"params": [0]}]}

    with treepack.CheckpointManager(tmp_path) as manager:
        (
            manager.save(1, optimizer_state({})),
            manager.save(2, optimizer_state({0: {"m": torch.ones(300_000)}})),
        )
        manager.wait(), damage(tmp_path / "step-00000002")
        with pytest.raises(treepack.Error, match=f"read into /state/0/m(.|\n)*{MIXED}"):
            manager.restore(into=optimizer_state({0: {"m": torch.zeros(300_000)}}))


@pytest.mark.parametrize("way", ["load", "like", "into", "torch.save", "no order"])
def test_fused_adam_resumes_a_model_that_is_not_in_c_order(tmp_path, way):
    def start():
        torch.manual_seed(0)
        layers = (
            torch.nn.Conv2d(4, 6, 3),
            torch.nn.Conv2d(6, 6, 3, groups=6),
            torch.nn.Conv2d(6, 2, 1),
            torch.nn.Linear(4, 3),
        )
        layers[-1].weight = torch.nn.Parameter(torch.rand(4, 3).T)
        model = torch.nn.Sequential(*layers).to(memory_format=torch.channels_last)
        return model, torch.optim.Adam(model.parameters(), fused=True)

    def train(model, optimizer):
        optimizer.zero_grad()
        model(torch.linspace(0, 1, 512).reshape(2, 4, 8, 8)).square().sum().backward()
        optimizer.step()
        return [model.state_dict(), optimizer.state_dict()]

    whole, resumed, file = start(), start(), tmp_path / "a.json"
    saved = copy.deepcopy(train(*whole))
    torch.save(saved, file) if way == "torch.save" else treepack.save(file, saved)
    if way == "no order":
        file.write_text(file.read_text().replace("__order__", "forgotten"))
    fresh = [part.state_dict() for part in resumed]
    found = (
        treepack.restore_into(file, fresh)
        if way == "into"
        else treepack.load(file, like=fresh if way in ("like", "no order") else None)
    )
    for part, state in zip(resumed, found, strict=True):
        part.load_state_dict(state)
    assert [own["exp_avg"].stride() for own in resumed[1].state.values()] == [
        own.stride() for own in whole[0].parameters()
    ]
    assert_same(train(*resumed), train(*whole))


def test_an_order_for_fused_state_is_never_guessed(tmp_path):
    def start(*orders):
        model = torch.nn.ParameterList(torch.empty_permuted((2, 3), order).fill_(1) for order in orders)
        optimizer = torch.optim.Adam(model, fused=True)
        return model, optimizer, lambda: [model.state_dict(), optimizer.state_dict()]

    model, optimizer, state = start((1, 0), (1, 0))
    sum(weight.sum() for weight in model).backward(), optimizer.step()
    average = torch.ones(2, 3)
    found = treepack.loads(
        treepack.dumps([*state(), average]), like=[..., start((1, 0), (1, 0))[2]()[1], average]
    )
    assert found[1]["state"][0]["exp_avg"].stride() == (1, 2)
    with pytest.raises(treepack.Error, match="/1/state/0/exp_avg: .* make one step"):
        treepack.loads(treepack.dumps(state()), like=start((0, 1), (1, 0))[2]())
    with pytest.raises(treepack.Error, match="use another format"):
        treepack.save(tmp_path / "a.pkl", state())


def test_a_generator_and_a_masked_array_are_filled_and_what_cannot_be_gets_a_warning(tmp_path):
    live = [torch.Generator(), np.ma.zeros(2)]
    into(live, [torch.Generator().manual_seed(5), np.ma.array([1.0, 2], mask=[0, 1])], tmp_path)
    assert (live[0].initial_seed(), live[1].tolist()) == (5, [1, None])
    with pytest.warns(UserWarning, match="/min_val .* `load_state_dict`"):
        into({"min_val": torch.ones(0)}, {"min_val": torch.ones(3)}, tmp_path)
    with pytest.raises(treepack.Error, match="/weight: .*first batch"):
        into(torch.nn.LazyLinear(2).state_dict(), torch.nn.Linear(2, 2).state_dict(), tmp_path)


def test_like_has_the_last_word_on_memory_order():
    plain, transposed = torch.rand(3, 4), torch.rand(4, 3).T
    for saved, like in [(plain, transposed), (transposed, plain)]:
        found = treepack.loads(treepack.dumps(saved), like=like)
        assert found.stride() == like.stride() and torch.equal(found, saved) and not vars(found)


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
def test_it_takes_little_more_memory(python):
    rises = python(
        """
        import pathlib, re, numpy as np, treepack
        def mib(name): return int(re.search(name + r":\\s*(\\d+)", pathlib.Path("/proc/self/status").read_text())[1]) >> 10
        live = [np.ones((150, 1 << 20), "u1"), np.ones((150 << 10, 2, 1 << 10), "u1")[:, 0]]
        with treepack.CheckpointManager("run", saves_in_flight=0) as manager:
            manager.save(1, live)
        treepack.save("a.json", live, sync=False)
        for path in ["run/step-00000001", "a.json"]:
            live[0][:], live[1][:] = 0, 0
            pathlib.Path("/proc/self/clear_refs").write_text("5")
            before = mib("VmRSS")
            treepack.restore_into(path, live)
            print(mib("VmHWM") - before)
            assert live[0].min() == live[1].min() == 1
        """
    )
    assert max(map(int, rises.split())) < 64
