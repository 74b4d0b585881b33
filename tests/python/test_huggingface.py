import json

import numpy as np
import pytest
import treepack
from exact import assert_same
from foreign import command
from safetensors.numpy import save

INDEX = "model.safetensors.index.json"
WEIGHTS = {"a.weight": np.arange(6.0).reshape(2, 3), "b.weight": np.arange(4), "c.weight": np.ones(2, "f2")}


def write_model(folder, weights=WEIGHTS, **places):
    folder.mkdir()
    shards = {name: f"model-0000{1 + n % 2}-of-00002.safetensors" for n, name in enumerate(weights)}
    for shard in set(shards.values()):
        own = {name: weights[name] for name in weights if shards[name] == shard}
        (folder / shard).write_bytes(save(own, {"format": "pt"}))
    (folder / INDEX).write_text(json.dumps({"metadata": {}, "weight_map": shards | places}))
    return folder


def test_a_sharded_model_opens_by_its_folder_or_its_index_and_through_links(tmp_path):
    folder = write_model(tmp_path / "blobs")
    (tmp_path / "snapshot").mkdir()
    for file in folder.iterdir():
        (tmp_path / "snapshot" / file.name).symlink_to(file)
    for path in (folder, folder / INDEX, tmp_path / "snapshot"):
        assert_same(treepack.load(path), WEIGHTS)
        assert_same(treepack.load(path, select="/b.*"), {"b.weight": WEIGHTS["b.weight"]})
        assert_same(treepack.open(path)["a.weight"][1:].read(), WEIGHTS["a.weight"][1:])
    assert_same(
        treepack.warm_start(folder, {"b": np.zeros(4, int)}, rename={"/b.weight": "/b"}, select="/b")[0],
        {"b": np.arange(4)},
    )


def test_a_sharded_model_opens_in_a_bucket(bucket):
    for name, array in WEIGHTS.items():
        treepack.save(f"{bucket}/{name}.safetensors", {name: array})
    treepack.save(f"{bucket}/{INDEX}", {"weight_map": {name: f"{name}.safetensors" for name in WEIGHTS}})
    assert_same(treepack.load(bucket), WEIGHTS)


def test_the_commands_look_at_the_weights(tmp_path):
    one, other = (
        write_model(tmp_path / "one"),
        write_model(tmp_path / "other", WEIGHTS | {"b.weight": np.arange(4) + 1}),
    )
    status, printed = command("diff", one / INDEX, other / INDEX)
    assert status == 1 and "/b.weight" in printed
    status, printed = command("verify", one)
    assert status == 0 and "no checksum to check for 3 arrays of 84 B" in printed


def test_what_is_missing_or_elsewhere_is_named(tmp_path):
    with pytest.raises(FileNotFoundError, match="gone.safetensors"):
        treepack.load(write_model(tmp_path / "missing", lost="gone.safetensors"))
    for n, (shard, words) in enumerate(
        [
            ("model-00001-of-00002.safetensors", 'the shard lacks "lost"'),
            ("../missing/model-00001-of-00002.safetensors", "not the name of a file beside"),
            (str(tmp_path / "a.safetensors"), "not the name of a file beside"),
            (INDEX, 'the shard lacks "lost"'),
        ]
    ):
        with pytest.raises(treepack.Error, match=words):
            treepack.load(write_model(tmp_path / str(n), lost=shard))


def test_a_step_that_has_an_export_in_it_is_still_a_step(tmp_path):
    with treepack.CheckpointManager(tmp_path) as manager:
        manager.save(1, "the step")
    treepack.save(tmp_path / "step-00000001/model.safetensors", WEIGHTS)
    assert treepack.load(tmp_path / "step-00000001") == "the step"


@pytest.mark.long
def test_the_folders_of_transformers_and_peft_equal_their_models(tmp_path):
    transformers, peft = pytest.importorskip("transformers"), pytest.importorskip("peft")
    config = transformers.GPT2Config(n_layer=2, n_embd=32, n_head=2, vocab_size=99, tie_word_embeddings=False)
    model = transformers.GPT2LMHeadModel(config)
    for size in ("20KB", "1GB"):
        model.save_pretrained(tmp_path / size, max_shard_size=size)
        assert_same(treepack.load(tmp_path / size, like=model.state_dict()), model.state_dict())
    tuned = peft.get_peft_model(model, peft.LoraConfig(target_modules=["c_attn"], fan_in_fan_out=True))
    tuned.save_pretrained(tmp_path / "adapter")
    assert_same(treepack.load(tmp_path / "adapter", like=(own := peft.get_peft_model_state_dict(tuned))), own)


def test_shards_of_torch_save_are_joined_and_checked(tmp_path):
    torch = pytest.importorskip("torch")
    weights = {"a": torch.full((2000,), 7.0), "b": torch.arange(3)}
    for name, tensor in weights.items():
        torch.save({name: tensor}, tmp_path / f"{name}.bin")
    treepack.save(tmp_path / "pytorch_model.bin.index.json", {"weight_map": {"a": "a.bin", "b": "b.bin"}})
    assert_same(treepack.load(tmp_path), weights)
    shard = tmp_path / "a.bin"
    shard.write_bytes(shard.read_bytes().replace(weights["a"].numpy().tobytes(), bytes(8000)))
    with pytest.raises(treepack.Error, match=r"a\.bin.*checksum"):
        treepack.load(tmp_path)


def tied_net(torch):
    net = torch.nn.Sequential(torch.nn.Embedding(5, 3), torch.nn.Linear(3, 5, bias=False))
    net[1].weight = net[0].weight
    return net


def test_tied_names_in_the_metadata_fill_a_like_that_has_them(tmp_path):
    torch = pytest.importorskip("torch")
    from huggingface_hub import save_torch_state_dict
    from safetensors.torch import save_model

    net, file = tied_net(torch), tmp_path / "a.safetensors"
    weight, room = net[0].weight.detach().numpy(), np.zeros((5, 3), "f4")
    save_model(net, file)
    save_torch_state_dict(net.state_dict() | {"z": torch.ones(20)}, tmp_path, max_shard_size=90)
    assert list(treepack.load(file)) == ["0.weight"]
    for path, select in ((file, None), (tmp_path, "/*.weight")):
        for names in (["0.weight"], ["0.weight", "1.weight"]):
            found = treepack.load(path, like={name: room.copy() for name in names}, select=select)
            assert_same(found, dict.fromkeys(names, weight))
    assert_same(treepack.load(file, like={"1.weight": room}, select="/1.weight"), {"1.weight": weight})
    started, _ = treepack.warm_start(file, {"w": room}, rename={"/0.weight": "/w"})
    assert_same(started, {"w": weight})
    treepack.convert(tmp_path, tmp_path / "out", format="huggingface")
    assert treepack.load(tmp_path / "out").keys() == {"0.weight", "1.weight", "z"}
    other = tied_net(torch)
    treepack.restore_into(file, other.state_dict())
    assert_same(other.state_dict(), net.state_dict())


def test_a_weight_that_like_ties_is_filled_from_the_name_that_was_stored(tmp_path):
    torch = pytest.importorskip("torch")
    state, file = tied_net(torch).state_dict(), tmp_path / "model.safetensors"
    file.write_bytes(save({"0.weight": state["0.weight"].numpy()}, {"format": "pt"}))
    found = treepack.load(tmp_path, like=tied_net(torch).state_dict())
    assert_same(found, state)
    assert found["0.weight"].data_ptr() == found["1.weight"].data_ptr()
    for by_chance in (torch.zeros(5, 3), np.zeros((5, 3), "f4")):
        with pytest.raises(treepack.Error, match="/1.weight: expected .* found nothing"):
            treepack.load(file, like=dict.fromkeys(state, by_chance))
