"""What only a bucket has. tests/storage has what a disk has too."""

import subprocess
import sys
import urllib.parse
from pathlib import Path

import numpy as np
import pytest
import s3_server
import treepack
from exact import assert_same


def state(step, size=2_500_000):
    """The default takes four parts."""
    return {"step": step, "weights": np.arange(size) + step}


def test_another_client_reads_what_is_saved_and_the_reverse(bucket, s3_port):
    other, key = s3_server.client(s3_port), bucket.removeprefix("s3://")
    treepack.save(Path(f"{bucket}/é 100%.json"), state(1))
    assert other.open_input_stream(f"{key}/é 100%.json").readall() == treepack.dumps(state(1))
    with other.open_output_stream(f"{key}/a+b.npy") as stream:
        np.save(stream, np.ones(3))
    assert_same(treepack.load(f"{bucket}/a+b.npy"), np.ones(3))
    with pytest.raises(FileNotFoundError, match="nothing.json"):
        treepack.load(f"{bucket}/nothing.json")


def test_the_command_takes_urls(bucket, tmp_path):
    def run(*arguments):
        command = [sys.executable, "-m", "treepack", *map(str, arguments)]
        return subprocess.run(command, capture_output=True, text=True, check=True).stdout

    with treepack.CheckpointManager(bucket) as manager:
        manager.save(7, state(7, 1000))
    assert "1 step" in run("ls", bucket)
    assert "step 7: ok" in run("verify", bucket)
    assert "int64" in run("inspect", f"{bucket}/step-00000007/")
    run("convert", f"{bucket}/step-00000007", f"{bucket}/copy.npz")
    run("convert", f"{bucket}/copy.npz", tmp_path / "copy.json")
    assert "the same" in run("diff", tmp_path / "copy.json", f"{bucket}/step-00000007")


def test_an_open_object_is_not_mixed_with_its_replacement(bucket):
    treepack.save(f"{bucket}/a.npy", np.zeros(100_000))
    opened = treepack.open(f"{bucket}/a.npy")
    treepack.save(f"{bucket}/a.npy", np.ones(100_000))
    with pytest.raises(OSError, match="replaced while it was open"):
        opened.read()


def test_a_manager_that_is_overtaken_in_its_commit_fails_and_loses_no_file(bucket, proxy):
    def save(step, tree):
        with treepack.CheckpointManager(bucket, keep_last=3) as manager:
            manager.save(step, tree)

    save(5, "five")
    behind = treepack.CheckpointManager(bucket, keep_last=3, saves_in_flight=0)

    def overtake(request):
        if request.method == "PUT" and request.path.endswith("6/manifest.json"):
            save(7, "seven")

    proxy.choose = overtake
    with behind, pytest.raises(OSError, match="another manager has taken over"):
        behind.save(6, "six")
    reader = treepack.CheckpointReader(bucket)
    assert [reader.restore(step).tree for step in reader.steps()] == ["five", "six", "seven"]


def test_a_reader_whose_step_is_removed_in_the_middle_of_a_request_takes_the_next(bucket, proxy):
    def remove_meanwhile(request):
        if (
            request.method == "GET"
            and "1/arrays" in request.path
            and not request.headers["Range"].startswith("bytes=0-")
        ):
            if manager.last_durable == 1:
                manager.save(2, np.full(1 << 20, 2))
            return "412"
        return None

    with treepack.CheckpointManager(bucket, keep_last=1, saves_in_flight=0) as manager:
        manager.save(1, np.full(1 << 20, 1))
        proxy.choose = remove_meanwhile
        restored = treepack.CheckpointReader(bucket).restore()
    assert (restored.step, restored.tree[-1], restored.skipped) == (2, 2, [])


def test_a_manager_that_only_restores_does_not_disturb_the_writer(bucket):
    with treepack.CheckpointManager(bucket, saves_in_flight=0) as writer:
        writer.save(1, "one")
        with treepack.CheckpointManager(bucket) as other:
            assert other.restore().tree == "one"
        writer.save(2, "two")


def test_a_manager_saves_no_step_below_another_managers_that_it_has_restored(bucket):
    with treepack.CheckpointManager(bucket, keep_last=1) as late:
        with treepack.CheckpointManager(bucket) as other:
            other.save(1100, "theirs")
        assert late.restore().step == 1100
        with pytest.raises(treepack.Error, match="since there is a step 1100"):
            late.save(1050, "ours")


def test_with_no_retention_rule_a_tree_that_lacks_its_manifest_stays(bucket):
    tree = f"{bucket}/step-00000001/tree.json"
    treepack.save(tree, "one")
    for step in (2, 3):
        with treepack.CheckpointManager(bucket) as manager:
            manager.save(step, step)
    assert treepack.load(tree) == "one"


@pytest.mark.long
def test_a_long_listing_is_followed_to_its_end(bucket, proxy, monkeypatch, s3_port):
    monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{s3_port}")
    for number in range(1005):
        treepack.save(f"{bucket}/step-{number:08}/a.npy", np.array([number]))
    with treepack.CheckpointManager(bucket) as manager:
        manager.save(2000, "last")
    assert treepack.CheckpointReader(bucket).restore().tree == "last"
    monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{proxy.server_port}")
    assert len(treepack.Dataset(bucket).files()) == 1005
    assert any("continuation-token" in urllib.parse.unquote(request.path) for request in proxy.requests)


def test_a_forked_child_reaches_the_bucket(bucket, python):
    program = """
        import os, sys, treepack
        treepack.save(f"{sys.argv[1]}/parent.json", 1)
        if os.fork() == 0:
            treepack.save(f"{sys.argv[1]}/child.json", treepack.load(f"{sys.argv[1]}/parent.json") + 1)
            os._exit(0)
        os.wait()
        print(treepack.load(f"{sys.argv[1]}/child.json"))
    """
    assert python(program, bucket) == "2"
