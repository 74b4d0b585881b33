"""The folders of torch.distributed.checkpoint, against its own reader."""

import collections
import pickle
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import treepack
from exact import assert_same
from foreign import assert_works_everywhere, command, upload

torch = pytest.importorskip("torch")
dcp = pytest.importorskip("torch.distributed.checkpoint")
pytestmark = pytest.mark.filterwarnings("ignore:torch.distributed is")
FIXTURE = Path(__file__).parents[1] / "fixtures/other_tools/dcp"


def by_dcp(folder):
    from torch.distributed.checkpoint.format_utils import dcp_to_torch_save

    dcp_to_torch_save(folder, folder.parent / "whole.pt")
    return torch.load(folder.parent / "whole.pt", weights_only=False)


def saved(folder, state, **options):
    dcp.save(state, storage_writer=dcp.FileSystemWriter(folder, **options), no_dist=True)
    return folder


def state():
    return {
        "model": {
            "a.weight": torch.arange(2000.0).reshape(40, 50),
            "turned": torch.arange(6).reshape(2, 3).T,
        },
        "list": [torch.ones(()), {"x": torch.ones(2, dtype=torch.float8_e4m3fn)}, 7],
        "empty": torch.ones(0, 3),
        "plain": [1, 2.5, ("a", None)],
        "pair": (torch.ones(2), 3),
        7: "seven",
    }


@pytest.mark.parametrize("options", [{}, {"single_file_per_rank": False}])
def test_a_checkpoint_equals_what_dcp_loads(tmp_path, options):
    folder = saved(tmp_path / "checkpoint", state(), **options)
    assert_works_everywhere(folder, by_dcp(folder), "/model/a.weight")
    assert_same(treepack.load(folder / ".metadata", like=state()), state())
    assert treepack.load(folder, root="/plain/2/0") == "a"


def test_shards_are_joined(tmp_path):
    folder = Path(shutil.copytree(FIXTURE, tmp_path / "checkpoint"))
    assert_works_everywhere(folder, by_dcp(folder), "/grid")


@pytest.mark.long
def test_a_checkpoint_of_four_ranks_under_fsdp_resumes_in_one_process(tmp_path):
    from torch.distributed.checkpoint.state_dict import get_state_dict

    program = [sys.executable, Path(__file__).with_name("dcp_run.py")]
    ranks = [subprocess.Popen([*program, str(rank), tmp_path]) for rank in range(4)]
    assert [rank.wait(300) for rank in ranks] == [0] * 4
    assert_works_everywhere(tmp_path / "checkpoint", whole := by_dcp(tmp_path / "checkpoint"), "/columns")
    of_one_rank = treepack.load(tmp_path / "apart/__2.metadata")
    assert_same(of_one_rank, {"grid": whole["grid"], "columns": whole["columns"], "rank": 2})
    model = torch.nn.Sequential(torch.nn.Linear(6, 5), torch.nn.Linear(5, 2))
    like = dict(
        zip(["model", "optimizer"], get_state_dict(model, torch.optim.AdamW(model.parameters())), strict=True)
    )
    found = treepack.restore_into(tmp_path / "checkpoint", like, select=["/model", "/optimizer"])
    assert_same(dict(model.state_dict()), whole["model"])
    torch.testing.assert_close(found["optimizer"]["state"], whole["optimizer"]["state"], rtol=0, atol=0)


def test_like_gets_back_the_empty_dicts_that_dcp_does_not_store(tmp_path):
    weight = torch.nn.Parameter(torch.ones(2))
    tree = {"optimizer": torch.optim.SGD([weight], 0.5).state_dict(), "a": {"b": {}}, "c": [{}, {"d": 1}, {}]}
    like = tree | {"optimizer": torch.optim.SGD([weight], 0.1).state_dict(), "c": [{}, {"d": 2}, {}]}
    folder = saved(tmp_path / "checkpoint", tree)
    for found in (treepack.load(folder, like=like), treepack.warm_start(folder, like)[0]):
        assert found == tree


def test_like_gets_back_the_mappings_and_the_keys_that_dcp_makes_plain(tmp_path):
    def tree(n):
        scheduler = torch.optim.lr_scheduler.MultiStepLR(torch.optim.SGD([torch.ones(1)]), [3] * n + [5])
        lists = collections.defaultdict(list, {1: n})
        return {"scheduler": scheduler.state_dict(), "lists": lists, "keys": {(1, 2): n, None: n, True: n}}

    folder = saved(tmp_path / "checkpoint", tree(2))
    for found in (treepack.load(folder, like=tree(1)), treepack.warm_start(folder, tree(1))[0]):
        assert_same(found, tree(2))


def test_what_dcp_writes_besides_is_named(tmp_path):
    folder = saved(tmp_path / "a", state())
    with pytest.raises(treepack.Error, match="a shard of a DCP checkpoint.*give its folder"):
        treepack.load(folder / "__0_0.distcp")
    as_safetensors = dcp.filesystem.SerializationFormat.SAFETENSORS
    with pytest.raises(treepack.Error, match="SAFETENSORS"):
        treepack.load(
            saved(tmp_path / "b", {"a": torch.ones(3), "b": 1}, serialization_format=as_safetensors)
        )


def test_damage_is_found_and_a_lost_shard_is_named(tmp_path):
    folder = saved(
        tmp_path / "checkpoint",
        {"a": torch.full((9000,), 7.0), "b": torch.ones(1)},
        single_file_per_rank=False,
    )
    other = saved(
        tmp_path / "other", {"a": torch.full((9000,), 8.0), "b": torch.ones(1)}, single_file_per_rank=False
    )
    assert command("diff", folder / ".metadata", other / ".metadata")[0] == 1
    shard = max(folder.glob("*.distcp"), key=lambda file: file.stat().st_size)
    whole = shard.read_bytes()
    for data, words in [
        (whole[:20_000] + b"\1" + whole[20_001:], rf"{shard.name}: at /a: .*checksum"),
        (whole[:-1], rf"at /a: the shard .{shard.name}. is cut off"),
        (None, rf"at /a: the shard .{shard.name}. is missing"),
    ]:
        shard.unlink() if data is None else shard.write_bytes(data)
        with pytest.raises(treepack.Error, match=words):
            treepack.load(folder)
        assert_same(treepack.load(folder, select="/b"), {"b": torch.ones(1)})
    (folder / ".metadata").unlink()
    with pytest.raises(OSError, match="lacks their `.metadata`"):
        treepack.load(folder)


def test_the_metadata_cannot_lead_out_of_the_folder_or_ask_for_a_huge_list(tmp_path):
    folder = saved(tmp_path / "checkpoint", {"a": [torch.ones(1)]})
    shutil.copy(folder / "__0_0.distcp", tmp_path)
    whole = (folder / ".metadata").read_bytes()
    for name, path, words in [
        ("../__0_0.distcp", ("a", 0), "not a name inside"),
        (str(tmp_path / "__0_0.distcp"), ("a", 0), "not a name inside"),
        ("__0_0.distcp", ("a", 1 << 40), "over the limit"),
    ]:
        metadata = pickle.loads(whole)
        next(iter(metadata.storage_data.values())).relative_path, metadata.planner_data["a.0"] = name, path
        (folder / ".metadata").write_bytes(pickle.dumps(metadata))
        with pytest.raises((treepack.Error, MemoryError), match=words):
            treepack.load(folder)


def test_a_selection_in_a_bucket_fetches_little_and_a_load_takes_few_requests(
    tmp_path, bucket, s3_port, proxy
):
    tree = {f"layer{n}": torch.full((50_000,), float(n)) for n in range(20)}
    url = upload(saved(tmp_path / "checkpoint", tree), s3_port)
    assert_same(treepack.load(url), tree)
    assert len(proxy.requests) < 40
    proxy.requests.clear()
    assert_same(treepack.load(url, select="/layer7"), {"layer7": tree["layer7"]})
    assert proxy.received() < 1.3 * tree["layer7"].nbytes
