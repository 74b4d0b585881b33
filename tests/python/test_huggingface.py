import json
import subprocess
import sys

import numpy as np
import pytest
import treepack
from exact import assert_same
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


def command(*arguments):
    done = subprocess.run(
        [sys.executable, "-m", "treepack", *arguments], capture_output=True, text=True, check=False
    )
    return done.returncode, done.stdout + done.stderr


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
    assert status == 0 and "no checksum to check for 3 arrays" in printed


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
