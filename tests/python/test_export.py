import itertools

import numpy as np
import pytest
import treepack
from exact import assert_same

FLOATS = ["float64", "float32", "bfloat16", "float16"] + [
    f"float8_{name}" for name in ("e4m3fn", "e4m3fnuz", "e5m2", "e5m2fnuz", "e8m0fnu")
]
WEIGHTS = {"a.weight": np.arange(6.0).reshape(2, 3), "b.weight": np.ones(300), "ids": np.arange(4)}


def as_bits(torch, tensor):
    return tensor.view({1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}[tensor.element_size()])


def samples(torch, dtype, target):
    """Every value of a narrow dtype. For a wide one, the target's values and ties, with their neighbours."""
    if dtype.itemsize <= 2:
        return (
            torch.arange(256**dtype.itemsize)
            .to(as_bits(torch, torch.empty(0, dtype=dtype)).dtype)
            .view(dtype)
        )
    narrow = samples(torch, target if target.itemsize <= 2 else torch.bfloat16, None).double().unique()
    narrow = narrow[~narrow.isnan()]
    # A short list keeps the test quick. It has the subnormals and the largest values.
    pairs = torch.stack([narrow[:-1], narrow[1:]])
    pairs = torch.cat(
        [pairs[:, :9], pairs[:, :: 1 + len(narrow) // 999], pairs[:, pairs[0].abs().argsort()[:99]]], 1
    )
    exact = torch.cat([pairs.flatten(), pairs.mean(0), pairs.mean(0) * (1 + 2**-24)])
    bits = as_bits(torch, exact.to(dtype))
    return torch.cat([bits - 1, bits, bits + 1]).view(dtype)


@pytest.mark.parametrize(("source", "target"), list(itertools.permutations(FLOATS, 2)))
def test_a_dtype_rounds_as_torch_does(source, target):
    torch = pytest.importorskip("torch")
    dtype, limits = getattr(torch, target), torch.finfo(getattr(torch, target))
    values = samples(torch, getattr(torch, source), dtype)
    wide = values.double()
    fits = wide.isnan() | ((wide.abs() <= limits.max) & ((wide > 0) | (limits.min < 0)))
    fits |= wide.isinf() & wide.to(dtype).double().isinf()
    if source == "float64" and target == "float8_e8m0fnu":
        fits &= wide.float() != 0
    values = values[fits]
    found = treepack.loads(treepack.dumps(values, dtype=dtype, format="safetensors"))
    expected = values.to(dtype)
    # The bits of torch's NaNs depend on the processor.
    is_nan = expected.double().isnan()
    assert found.dtype == dtype and torch.equal(found.double().isnan(), is_nan)
    assert torch.equal(as_bits(torch, found)[~is_nan], as_bits(torch, expected)[~is_nan])


@pytest.mark.parametrize(
    ("source", "target", "largest", "too_large"),
    [
        ("f4", "float16", 65519.996, 65520),
        ("f4", "bfloat16", float.fromhex("0x1.fefffep127"), float.fromhex("0x1.ffp127")),
        ("f8", "float16", 65519.99, 65519.99999),
        ("f8", "float32", 3.4028235e38, 3.5e38),
        ("f8", "bfloat16", 3e38, 1e300),
        ("f2", "float8_e4m3fn", 464, 465),
        ("f4", "float8_e4m3fn", 448, np.inf),
    ],
)
def test_an_overflow_is_an_error(source, target, largest, too_large):
    for sign in (1, -1):
        found = treepack.loads(treepack.dumps(np.array([sign * largest], source), dtype=target))
        assert np.isfinite(found.astype("f8")).all()
        with pytest.raises(treepack.Error, match=f"at /w: .* out of the range of {target}"):
            treepack.dumps({"w": np.array([0] * 3000 + [sign * too_large], source)}, dtype=target)


def test_a_dtype_keeps_ties_parameters_and_what_is_no_weight():
    torch = pytest.importorskip("torch")
    tied = torch.nn.Parameter(torch.ones(2, 3).T)
    found = treepack.loads(treepack.dumps([tied, tied, np.float32(0.1), 0.1], dtype=np.float16))
    assert found[0] is found[1] and type(found[0]) is torch.nn.Parameter and found[0].dtype == torch.float16
    assert_same(found[2:], [np.float32(0.1), 0.1])


def test_an_export_replaces_the_last_on_a_disk_and_in_a_bucket(place, tmp_path):
    treepack.save(tmp_path / "state.json", {"model": {"module": WEIGHTS}, "step": 1})
    options = {"root": "/model", "rename": {"/module": "/"}, "format": "huggingface"}
    seen = []
    options["progress"] = lambda *done: seen.append(done)
    for size in (100, "0.1KB", "1GB", "1GB", 100):
        seen.clear()
        treepack.convert(tmp_path / "state.json", place, max_shard_size=size, **options)
        assert seen[-1] == (2480, 2480)
        assert_same(treepack.load(place), WEIGHTS)
        with pytest.raises(treepack.Error, match="out of the range"):
            treepack.save(
                place,
                WEIGHTS | {"z": np.array(1e9)},
                format="huggingface",
                dtype="float16",
                max_shard_size=size,
            )
        assert_same(treepack.load(place), WEIGHTS)
    treepack.convert(place, place, format="huggingface", dtype="float32", max_shard_size=100)
    assert treepack.load(place)["a.weight"].dtype == np.float32
    for name in ["model-00001-of-00003.safetensors", "model.safetensors"]:
        with pytest.raises(FileNotFoundError):
            treepack.load(f"{place}/{name}")


def test_bad_options_and_losses_are_reported(tmp_path):
    out = tmp_path / "out"
    for error, words, options in [
        (ValueError, "must be a float", {"dtype": "int8"}),
        (ValueError, "must be a float", {"dtype": "bflaot16"}),
        (ValueError, "not a size", {"max_shard_size": 0}),
        (treepack.Error, "no compression", {"compression": "zstd"}),
        (treepack.Error, "renamed by the prefix", {"rename": {"/module.": "/"}}),
        (treepack.Error, "only the format huggingface", {"format": "npz", "max_shard_size": "1GB"}),
    ]:
        with pytest.raises(error, match=words):
            treepack.save(out, WEIGHTS, **{"format": "huggingface"} | options)
    with pytest.raises(treepack.Error, match="is a folder"):
        treepack.dumps(WEIGHTS, format="huggingface")
    with (tmp_path / "two.npy").open("wb") as file:
        np.save(file, 1), np.save(file, 2)
    with pytest.raises(treepack.Error, match="goes on after its first"):
        treepack.convert(tmp_path / "two.npy", tmp_path / "two.npy")
    assert not out.exists()
    treepack.save(tmp_path / "a.safetensors", WEIGHTS, metadata={"run": "7"})
    with pytest.warns(UserWarning, match='"run"] is left out'):
        treepack.convert(tmp_path / "a.safetensors", tmp_path / "a.npz")


def test_a_full_disk_leaves_the_earlier_export(python, tmp_path):
    treepack.save(tmp_path / "out", WEIGHTS, format="huggingface", max_shard_size=100)
    before = {file: file.read_bytes() for file in (tmp_path / "out").iterdir()}
    python("""
        import resource, numpy as np, pytest, treepack
        resource.setrlimit(resource.RLIMIT_FSIZE, (4000, 4000))
        # No room for the only file, for the last shard, and for the index
        large = {"a": np.ones(9), "b": np.ones(999)}
        for tree, size in [(large, "1GB"), (large, 99), ({"w" * 200 + str(n): np.ones(1) for n in range(30)}, 8)]:
            with pytest.raises(OSError, match="too large"):
                treepack.save("out", tree, format="huggingface", max_shard_size=size, sync=False)
    """)
    assert {file: file.read_bytes() for file in (tmp_path / "out").iterdir()} == before


@pytest.mark.long
@pytest.mark.parametrize("size", ["20KB", "1GB"])
def test_from_pretrained_loads_an_export_with_its_ties(tmp_path, size):
    torch, transformers = pytest.importorskip("torch"), pytest.importorskip("transformers")
    from safetensors.torch import save_model

    config = transformers.GPT2Config(n_layer=2, n_embd=32, n_head=2, vocab_size=99)
    model, out = transformers.GPT2LMHeadModel(config), tmp_path / "out"
    with treepack.torch.Checkpointer(tmp_path / "run", {"model": model}) as run:
        run.save(1)
    torch.save(
        {f"module.{name}": each.clone() for name, each in model.state_dict().items()}, tmp_path / "a.pt"
    )
    save_model(model, tmp_path / "a.safetensors")
    model.save_pretrained(tmp_path / "folder", max_shard_size="30KB")
    for source, options in {
        "run/step-00000001": {"root": "/model"},
        "a.pt": {"rename": {"module.": ""}},
        "a.safetensors": {},
        "folder": {},
    }.items():
        transformers.GPT2LMHeadModel(config).save_pretrained(out, max_shard_size="20KB")
        treepack.convert(
            tmp_path / source, out, format="huggingface", dtype="bfloat16", max_shard_size=size, **options
        )
        loaded, info = transformers.GPT2LMHeadModel.from_pretrained(out, output_loading_info=True)
        assert not any(info.values()) and loaded.lm_head.weight is loaded.transformer.wte.weight
        for name, weight in model.state_dict().items():
            assert torch.equal(loaded.state_dict()[name].float(), weight.bfloat16().float())
