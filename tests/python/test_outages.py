"""Requests to a bucket that fail, or are slow."""

import collections
import contextlib
import os
import random
import re
import signal
import subprocess
import sys
import time
import urllib.parse
from concurrent.futures import ThreadPoolExecutor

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


def test_a_failed_upload_is_aborted_and_leaves_the_old_object(bucket, proxy):
    treepack.save(f"{bucket}/a.json", "old")
    proxy.choose = lambda request: "403" if "partNumber=3" in request.path else None
    with pytest.raises(PermissionError):
        treepack.save(f"{bucket}/a.json", state(1))
    assert [request.status for request in proxy.requests if request.method == "DELETE"] == [204]
    assert treepack.load(f"{bucket}/a.json") == "old"


def test_the_upload_of_a_killed_save_is_aborted_by_the_next(bucket, proxy, s3_port):
    program = (
        "import sys, numpy, treepack; treepack.CheckpointManager(sys.argv[1]).save(1, numpy.zeros(2_500_000))"
    )
    proxy.choose = lambda request: (killed.kill() or "stall") if "partNumber=3" in request.path else None
    with subprocess.Popen([sys.executable, "-c", program, bucket]) as killed:
        assert killed.wait(60) == -signal.SIGKILL
    proxy.choose = lambda request: None
    upload = next(
        re.search("uploadId=[^&]+", each.path)[0] for each in proxy.requests if "uploadId" in each.path
    )
    with treepack.CheckpointManager(bucket) as manager:
        manager.save(1, state(1))
    assert [each.status for each in proxy.requests if each.method == "DELETE" and upload in each.path] == [
        204
    ]
    assert not [key for key in keys(s3_port, bucket) if key.endswith(".upload")]


def test_ctrl_c_in_the_last_request_aborts_the_upload(bucket, proxy):
    def interrupt(request):
        if request.method == "POST" and "uploadId" in request.path:
            os.kill(os.getpid(), signal.SIGINT)
            return "stall"

    proxy.choose = interrupt
    with pytest.raises(KeyboardInterrupt):
        treepack.save(f"{bucket}/a.json", state(1))
    assert [request.status for request in proxy.requests if request.method == "DELETE"] == [204]


@pytest.mark.parametrize(
    "fault", [pytest.param(each, marks=[pytest.mark.long] * (each == "stall")) for each in FAULTS]
)
def test_one_fault_in_each_request_is_overcome(bucket, proxy, monkeypatch, fault):
    monkeypatch.setenv("AWS_TIMEOUT", "2s" if fault == "stall" else "30s")
    seen = collections.Counter()

    def first_time(request):
        seen[request.method, request.path] += 1
        return fault if seen[request.method, request.path] == 1 else None

    proxy.choose = first_time
    treepack.save(f"{bucket}/a.json", state(1))
    assert_same(treepack.load(f"{bucket}/a.json"), state(1))


@pytest.mark.long
def test_a_save_among_faults_succeeds_or_fails_and_commits_nothing_partial(
    bucket, proxy, s3_port, monkeypatch
):
    monkeypatch.setenv("AWS_MAX_ATTEMPTS", "2")
    monkeypatch.setenv("AWS_TIMEOUT", "2s")
    chance, outcomes, rate = random.Random(0), {}, 0.15
    with treepack.CheckpointManager(bucket, keep_last=2, saves_in_flight=0) as manager:
        for step in range(1, 13):
            proxy.choose = lambda _: (
                chance.choices(FAULTS, [4, 4, 1, 4, 4])[0] if chance.random() < rate else None
            )
            try:
                manager.save(step, state(step, 1_000_000))
                outcomes[step] = "saved"
            except OSError as error:
                assert f"step {step}" in str(error)
                outcomes[step] = str(error)
            proxy.choose = lambda _: None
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


@pytest.mark.parametrize("seconds", [4, pytest.param(120, marks=pytest.mark.long)])
def test_saves_and_restores_ride_out_an_outage_and_throttling(store, seconds):
    (url, proxy), ends = store, {}
    # Each fault has two folders. The one's outage begins at the commit of a save, and the other's in a restore.
    cases = [(fault, work) for fault in ("reset", "503", "429") for work in ("save", "restore")]

    def choose(request):
        path = urllib.parse.unquote(request.path)
        for fault, work in cases:
            if f"/{fault}-{work}" in path:
                method, name = ("PUT", "manifest") if work == "save" else ("GET", "arrays")
                if request.method == method and f"2/{name}" in path:
                    ends.setdefault((fault, work), time.monotonic() + seconds)
                return fault if time.monotonic() < ends.get((fault, work), 0) else None

    def run(case):
        with treepack.CheckpointManager(f"{url}/{'-'.join(case)}", keep_last=1) as manager:
            for step in (1, 2):
                manager.save(step, state(step, 100_000))
            assert_same(manager.restore().tree, state(2, 100_000))

    proxy.choose = choose
    with ThreadPoolExecutor(len(cases)) as pool:
        list(pool.map(run, cases))
    assert len(ends) == len(cases)


@pytest.mark.parametrize("fault", ["reset", "lost answer"])
def test_commits_and_removals_whose_first_try_fails_are_found_out(bucket, proxy, s3_port, fault):
    seen = collections.Counter()

    def first_time(request):
        seen[key := (request.method, request.path, request.sent)] += 1
        return fault if seen[key] == 1 and request.method != "GET" else None

    proxy.choose = first_time
    with treepack.CheckpointManager(bucket, keep_last=1) as manager:
        for step in (1, 2):
            manager.save(step, step)
    assert [key[:19] for key in keys(s3_port, bucket)] == ["/step-00000002/mani", "/step-00000002/tree"]


def test_a_link_that_is_too_slow_for_the_timeout_still_finishes(bucket, proxy, monkeypatch):
    monkeypatch.setenv("AWS_TIMEOUT", "500ms")
    tree, proxy.bytes_per_second = state(1), 15e6
    treepack.save(f"{bucket}/a.safetensors", tree)
    assert_same(treepack.load(f"{bucket}/a.safetensors"), tree)


def test_joining_the_parts_may_take_longer_than_the_timeout(bucket, proxy, monkeypatch):
    def is_join(request):
        return request.method == "POST" and "uploadId" in request.path

    monkeypatch.setenv("AWS_TIMEOUT", "1s")
    proxy.choose = lambda request: time.sleep(2 * is_join(request))
    treepack.save(f"{bucket}/a.json", state(1))
    assert sum(map(is_join, proxy.requests)) == 1
    parts = {request.path: request.sent for request in proxy.requests if "partNumber" in request.path}
    assert len(parts) > 2 and len(set(sorted(parts.values())[1:])) == 1
