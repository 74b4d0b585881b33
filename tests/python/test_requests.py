"""What reading from a bucket costs: bytes, requests, and round trips in a row."""

import contextlib
import functools
import threading
import time

import numpy as np
import pytest
import treepack
from exact import assert_same


@pytest.mark.parametrize("name", ["a.json", "a.npz", "a.safetensors"])
def test_a_selection_fetches_little_more_than_it_needs(bucket, proxy, name):
    # After a few round trips, JSON's arrays are read through if that takes less time than one more.
    tree = {f"layer{n}": np.full(250_000, n) for n in range(6, 9 if name == "a.json" else 26)}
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


def test_a_slice_of_columns_fetches_only_them(bucket, proxy):
    whole = np.arange(100 * 4096, dtype=np.int32).reshape(100, 4096)
    treepack.save(f"{bucket}/a.npy", whole)
    proxy.requests.clear()
    assert_same(treepack.open(f"{bucket}/a.npy")[:, 1024:2048].read(), whole[:, 1024:2048])
    assert proxy.received() < 0.3 * whole.nbytes


class Rounds:
    """Holds the requests until no more come, and then lets them all go. Each time is one round trip."""

    def __init__(self, proxy):
        self.proxy, self.count, self.held, self.last = proxy, 0, 0, 0
        self.changed = threading.Condition()
        proxy.requests.clear()

    def __call__(self, request):
        with self.changed:
            own, self.last, self.held = self.count, time.monotonic(), self.held + 1
            while self.count == own:
                if sum(request.status is None for request in self.proxy.requests) > self.held:
                    self.last = time.monotonic()
                elif time.monotonic() - self.last > 0.15:
                    self.count, self.held = own + 1, 0
                    self.changed.notify_all()
                self.changed.wait(0.05 * (self.count == own))


def takes_at_most(rounds, proxy, read, expected):
    """A busy machine can split one round in two, and never joins two, so one try that is short enough shows it."""
    for _ in range(4):
        proxy.choose = counted = Rounds(proxy)
        assert_same(read(), expected)
        print(f"{counted.count} round trips")
        if counted.count <= rounds:
            return True
    return False


def layers(size):
    return {f"layer{n}": np.full(size, n, np.int32) for n in range(300)}


@pytest.mark.parametrize("name", ["a.npz", "a.safetensors", "plain", "sharded"])
def test_opening_and_selecting_take_few_round_trips(bucket, proxy, name):
    tree, path = layers(20_000), f"{bucket}/{name}"
    if "." in name:
        treepack.save(path, tree)
    else:
        ranks = [None] if name == "plain" else [treepack.Rank(rank, 4, "a") for rank in range(4)]
        with contextlib.ExitStack() as stack:
            for rank in ranks:
                stack.enter_context(treepack.CheckpointManager(path, distributed=rank)).save(1, tree)
        path += "/step-00000001"
    for read in [
        lambda: treepack.open(path)["layer7"].read(),
        lambda: treepack.load(path, select="/layer7")["layer7"],
        lambda: treepack.load(path, select="/*7")["layer7"],
        lambda: treepack.load(path)["layer7"],
    ]:
        assert takes_at_most(12, proxy, read, tree["layer7"])


def test_on_a_far_link_a_selection_from_json_takes_few_more_round_trips_than_all_of_it(bucket, proxy):
    tree = layers(20_000)
    treepack.save(f"{bucket}/a.json", tree)
    proxy.choose = whole = Rounds(proxy)
    treepack.load(f"{bucket}/a.json")
    read = functools.partial(treepack.load, f"{bucket}/a.json", select="/layer299")
    assert takes_at_most(whole.count + 8, proxy, read, {"layer299": tree["layer299"]})
