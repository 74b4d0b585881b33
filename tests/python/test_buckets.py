"""What only a bucket has: requests that fail, cost or show credentials. tests/storage has what a disk has too."""

import collections
import contextlib
import os
import random
import signal
import subprocess
import sys
import urllib.parse
from pathlib import Path

import numpy as np
import pytest
import s3_server
import treepack
from exact import assert_same
from faulty_proxy import FAULTS
from pyarrow.fs import FileSelector


def state(step, size=2_500_000):
    """The default takes four parts."""
    return {"step": step, "weights": np.arange(size) + step}


def keys(port, url):
    found = s3_server.client(port).get_file_info(FileSelector(url.removeprefix("s3://"), True, True))
    return sorted(info.path.removeprefix(url.removeprefix("s3://")) for info in found if info.is_file)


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


@pytest.mark.parametrize("name", ["a.json", "a.npz", "a.safetensors"])
def test_a_selection_fetches_little_more_than_it_needs(bucket, proxy, name):
    tree = {f"layer{n}": np.full(250_000, n) for n in range(20)}
    treepack.save(f"{bucket}/{name}", tree)
    proxy.requests.clear()
    assert_same(treepack.load(f"{bucket}/{name}", select="/layer7"), {"layer7": tree["layer7"]})
    assert proxy.received() < 1.15 * tree["layer7"].nbytes * (4 / 3 if name == "a.json" else 1)


def test_a_load_fetches_each_byte_once_in_few_requests(bucket, proxy):
    tree = {f"layer{n}": np.full(250_000, n) for n in range(20)}
    treepack.save(f"{bucket}/a.json", tree)
    proxy.requests.clear()
    assert_same(treepack.load(f"{bucket}/a.json"), tree)
    assert proxy.received() < 1.02 * len(treepack.dumps(tree))
    assert len(proxy.requests) < 35


def test_an_open_object_is_not_mixed_with_its_replacement(bucket):
    treepack.save(f"{bucket}/a.npy", np.zeros(100_000))
    opened = treepack.open(f"{bucket}/a.npy")
    treepack.save(f"{bucket}/a.npy", np.ones(100_000))
    with pytest.raises(OSError, match="replaced while it was open"):
        opened.read()


def test_a_failed_upload_is_aborted_and_leaves_the_old_object(bucket, proxy):
    treepack.save(f"{bucket}/a.json", "old")
    proxy.choose = lambda request: "403" if "partNumber=3" in request.path else None
    with pytest.raises(PermissionError):
        treepack.save(f"{bucket}/a.json", state(1))
    assert [request.status for request in proxy.requests if request.method == "DELETE"] == [204]
    assert treepack.load(f"{bucket}/a.json") == "old"


def test_ctrl_c_in_the_last_request_aborts_the_upload(bucket, proxy):
    def interrupt(request):
        if request.method == "POST" and "uploadId" in request.path:
            os.kill(os.getpid(), signal.SIGINT)
            return "stall"

    proxy.choose = interrupt
    with pytest.raises(KeyboardInterrupt):
        treepack.save(f"{bucket}/a.json", state(1))
    assert [request.status for request in proxy.requests if request.method == "DELETE"] == [204]


@pytest.mark.parametrize("fault", FAULTS)
def test_one_fault_in_each_request_is_overcome(bucket, proxy, monkeypatch, fault):
    monkeypatch.setenv("AWS_TIMEOUT", "2s" if fault == "stall" else "30s")
    seen = collections.Counter()

    def first_time(request):
        seen[request.method, request.path] += 1
        # The library does not ask again for the answer that starts or ends an upload, once that has begun.
        is_spared = (request.method, fault) == ("POST", "cut")
        return fault if seen[request.method, request.path] == 1 and not is_spared else None

    proxy.choose = first_time
    treepack.save(f"{bucket}/a.json", state(1))
    assert_same(treepack.load(f"{bucket}/a.json"), state(1))


@pytest.mark.long
def test_a_save_among_faults_succeeds_or_fails_and_commits_nothing_partial(
    bucket, proxy, s3_port, monkeypatch
):
    monkeypatch.setenv("AWS_MAX_ATTEMPTS", "2")
    monkeypatch.setenv("AWS_TIMEOUT", "2s")
    chance, outcomes, faulty = random.Random(0), {}, os.environ["AWS_ENDPOINT_URL"]
    rate = 0.25
    with treepack.CheckpointManager(bucket, keep_last=2, saves_in_flight=0) as manager:
        for step in range(1, 13):
            proxy.choose = lambda _: (
                chance.choices(FAULTS, [4, 4, 1, 4, 4])[0] if chance.random() < rate else None
            )
            monkeypatch.setenv("AWS_ENDPOINT_URL", faulty)
            try:
                manager.save(step, state(step, 1_000_000))
                outcomes[step] = "saved"
            except OSError as error:
                assert f"step {step}" in str(error)
                outcomes[step] = str(error)
            monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{s3_port}")
            assert max(manager.steps(), default=0) >= (manager.last_durable or 0)
            assert outcomes[step] != "saved" or manager.last_durable == step
            for number in manager.steps():
                assert_same(manager.restore(number).tree, state(number, 1_000_000))
        manager.save(17, state(17, 10))
        manager.save(18, state(18, 10))
    assert 0 < sum(outcome == "saved" or "is saved" in outcome for outcome in outcomes.values())
    assert any(request.status is None for request in proxy.requests)
    assert [key[:19] for key in keys(s3_port, bucket)] == [
        f"/step-000000{step}/{name}" for step in (17, 18) for name in ("mani", "tree")
    ]


@pytest.mark.filterwarnings("ignore:.*(removing .* failed|is left as it is)")
@pytest.mark.parametrize("fault", ["reset", pytest.param("lost answer", marks=pytest.mark.long)])
def test_a_step_is_whole_or_absent_whichever_request_fails(bucket, proxy, monkeypatch, fault):
    monkeypatch.setenv("AWS_MAX_ATTEMPTS", "1")
    for spared in range(100):
        proxy.choose, folder = lambda _: None, f"{bucket}/{spared}"
        with treepack.CheckpointManager(folder, keep_last=1, saves_in_flight=0) as manager:
            manager.save(1, state(1, 1000))
            proxy.requests.clear()
            proxy.choose = lambda _, spared=spared: fault if len(proxy.requests) > spared else None
            with contextlib.suppress(OSError):
                manager.save(2, state(2, 1000))
            proxy.choose, has_failed = lambda _: None, len(proxy.requests) > spared
            restored = manager.restore()
            assert restored.step >= manager.last_durable
            assert_same(restored.tree, state(restored.step, 1000))
        if not has_failed:
            break
    assert 4 < spared < 99


def test_a_save_whose_tree_another_writer_has_cleared_fails_and_removes_nothing(bucket, proxy):
    def save(step, tree):
        with treepack.CheckpointManager(bucket, keep_last=2) as manager:
            manager.save(step, tree)

    save(5, "five")
    behind = treepack.CheckpointManager(bucket, keep_last=2, saves_in_flight=0)

    def overtake(request):
        if request.method == "PUT" and request.path.endswith("6/manifest.json"):
            save(7, "seven")

    proxy.choose = overtake
    with behind, pytest.raises(FileNotFoundError, match="another writer has removed"):
        behind.save(6, "six")
    assert (behind.steps(), treepack.load(f"{bucket}/step-00000005")) == ([5, 7], "five")


def test_with_no_retention_rule_a_tree_that_lacks_its_manifest_stays(bucket):
    tree = f"{bucket}/step-00000001/tree.json"
    treepack.save(tree, "one")
    for step in (2, 3):
        with treepack.CheckpointManager(bucket) as manager:
            manager.save(step, step)
    assert treepack.load(tree) == "one"


def test_a_slice_of_columns_fetches_only_them(bucket, proxy):
    whole = np.arange(100 * 4096, dtype=np.int32).reshape(100, 4096)
    treepack.save(f"{bucket}/a.npy", whole)
    proxy.requests.clear()
    assert_same(treepack.open(f"{bucket}/a.npy")[:, 1024:2048].read(), whole[:, 1024:2048])
    assert proxy.received() < 0.3 * whole.nbytes


def test_no_error_shows_a_credential(bucket, proxy, monkeypatch):
    monkeypatch.setenv("AWS_SESSION_TOKEN", "dummy-session-token")
    proxy.choose = lambda _: "403"
    with_password = bucket.replace("//", f"//{s3_server.KEY}:{s3_server.SECRET}@")
    for url in (bucket, with_password, f"{bucket}/a?X-Amz-Signature={s3_server.SECRET}&"):
        for call in (
            lambda url: treepack.load(f"{url}/a.json"),
            lambda url: treepack.save(f"{url}/a.json", 1),
            lambda url: treepack.save(f"{url}/a.json", object()),
            lambda url: treepack.CheckpointReader(url).steps(),
            lambda url: treepack.CheckpointManager(url),
            lambda url: list(treepack.Dataset(url)),
        ):
            with pytest.raises((PermissionError, treepack.Error)) as caught:
                call(url)
            assert "dummy" not in f"{caught.value} {caught.value.args} {vars(caught.value)}"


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
