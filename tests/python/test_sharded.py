import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import jax
import numpy as np
import pytest
import treepack
from exact import assert_same
from s3_server import free_ports
from treepack import Rank, Shard

s3_only_in_full = pytest.mark.parametrize(
    "place", ["disk", pytest.param("s3", marks=pytest.mark.long)], indirect=True
)


def run_job(name, count, folder, tmp_path, statuses=None):
    """Each process has two devices. It gives what rank 0 printed."""
    program, (port,) = Path(__file__).with_name("distributed_run.py"), free_ports(1)
    variables = {
        "XLA_FLAGS": "--xla_force_host_platform_device_count=2",
        "JAX_PLATFORMS": "cpu",
        "GLOO_SOCKET_IFNAME": "lo",
    }
    environment = {
        name: text for name, text in os.environ.items() if not name.lower().endswith("_proxy")
    } | variables

    def run(rank):
        command = [sys.executable, program, name, str(rank), str(count), str(port), folder]
        return subprocess.run(
            command, cwd=tmp_path, env=environment, capture_output=True, text=True, timeout=240, check=False
        )

    with ThreadPoolExecutor(count) as pool:
        ranks = list(pool.map(run, range(count)))
    assert [rank.returncode for rank in ranks] == (statuses or [0] * count), "\n".join(
        rank.stderr for rank in ranks
    )
    return ranks[0].stdout


@s3_only_in_full
def test_two_jax_processes_save_and_one_and_four_restore(place, tmp_path):
    run_job("jax_saves", 2, place, tmp_path)
    reader = treepack.CheckpointReader(place)
    assert reader.steps() == [2, 3]
    whole = reader.restore().tree
    assert_same(whole["weights"], jax.numpy.arange(2048 * 1024, dtype="float32").reshape(2048, 1024) + 3)
    assert_same(whole["keys"], jax.random.split(jax.random.key(3), 8))
    assert_same(whole["rate"], jax.numpy.asarray(0.5))
    assert_same(whole["host"], np.arange(3))
    for count in (1, 4):
        run_job("jax_restores", count, place, tmp_path)


@s3_only_in_full
def test_a_killed_rank_is_named_and_leaves_the_step_before(place, tmp_path):
    printed = run_job("jax_loses_a_rank", 2, place, tmp_path, statuses=[0, -9])
    assert "saving step 2 failed: no shard from rank 1 in 3s" in printed
    restored = treepack.CheckpointReader(place).restore()
    assert (restored.step, restored.tree["step"], restored.skipped) == (1, 1, [])


def test_real_torch_jobs_resume_bit_for_bit_and_restore_on_other_meshes(tmp_path):
    if not pytest.importorskip("torch").distributed.is_available():
        pytest.skip("this torch has no `distributed`")
    command = [sys.executable, Path(__file__).with_name("torch_jobs.py")]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=400, check=False)
    assert done.returncode == 0, done.stdout + done.stderr


def test_torch_processes_save_and_restore_their_tensors(tmp_path):
    if not pytest.importorskip("torch").distributed.is_available():
        pytest.skip("this torch has no `distributed`")
    run_job("torch_saves_and_restores", 2, str(tmp_path / "run"), tmp_path)


def save_by_rows(folder, whole, count):
    managers = [
        treepack.CheckpointManager(folder, distributed=Rank(rank, count, "a")) for rank in range(count)
    ]
    for rank, manager in enumerate(managers):
        start, stop = (len(whole) * border // count for border in (rank, rank + 1))
        manager.save(1, {"w": Shard(whole.shape, [(start, 0)], [whole[start:stop]])})
    for manager in managers:
        manager.close()
    return f"{folder}/step-00000001"


def test_like_and_slices_take_any_part(tmp_path):
    whole = np.arange(35).reshape(7, 5)
    step = save_by_rows(tmp_path, whole, 3)
    like = Shard((7, 5), [(1, 2), (0, 0)], [np.zeros((5, 2), int), np.zeros((0, 5), int)])
    assert_same(treepack.load(step, like={"w": like})["w"].pieces, [whole[1:6, 2:4], whole[:0]])
    assert_same(treepack.open(step)["w"][-3:, 1:][:2].read(), whole[-3:, 1:][:2])
    for misfit, words in [
        (Shard((7, 6), [], []), "expected the shape"),
        (Shard((7, 5), [(6, 0)], [np.zeros((2, 5), int)]), "expected room for"),
        (Shard((7, 5), [(0, 0)], [np.zeros((2, 5))]), "expected float64"),
    ]:
        with pytest.raises(treepack.Error, match=f"/w: {words}"):
            treepack.load(step, like={"w": misfit})


def test_a_quarter_reads_little_more_than_a_quarter(bucket, proxy):
    whole = np.arange(64 << 18, dtype=np.int32).reshape(64, -1)
    step = save_by_rows(bucket, whole, 2)
    stored = sum(request.sent for request in proxy.requests)
    for part in [np.s_[15:31], np.s_[:, 1 << 16 : 2 << 16]]:
        proxy.requests.clear()
        assert_same(treepack.open(step)["w"][part].read(), whole[part])
        assert 0.24 < proxy.received() / stored < 0.3


def test_a_tree_that_one_rank_cannot_encode_fails_that_try_in_all(tmp_path):
    first, second = (treepack.CheckpointManager(tmp_path, distributed=Rank(n, 2, "a")) for n in (0, 1))

    def part(rank, value):
        return Shard((2,), [(rank,)], [np.array([value])])

    with first, second:
        first.save(1, part(0, 1))
        with pytest.raises(treepack.Error):
            second.save(1, object())
        second.save(1, part(1, 2))
        with pytest.raises(treepack.Error, match="rank 1 says"):
            first.wait()
        first.save(1, part(0, 2))
    assert treepack.CheckpointReader(tmp_path).restore().tree.tolist() == [2, 2]


@pytest.fixture
def job(tmp_path):
    def job(attempt, work):
        def run(rank):
            with treepack.CheckpointManager(tmp_path, distributed=Rank(rank, 2, attempt)) as manager:
                return work(manager, rank)

        with ThreadPoolExecutor(2) as pool:
            return list(pool.map(run, (0, 1)))

    return job


def test_a_rank_gets_no_other_stages_optimizer_state(job):
    def optimizer(state):
        return {"state": state, "param_groups": [{"params": [0, 1]}]}

    states = [optimizer({0: {"step": 5}, 1: {"step": 6}}), optimizer({0: {"step": 7}})]
    job("a", lambda manager, rank: manager.save(1, states[rank]))
    assert job("b", lambda manager, _: manager.restore(like=optimizer({})).tree) == states


def test_a_rank_takes_its_own_keys_and_any_that_it_asks_for(job, tmp_path):
    stages = [{"model": {"a": 1, "b": 2}, "place": 10}, {"model": {"c": 3}, "place": 11}]
    job("a", lambda manager, rank: manager.save(1, stages[rank]))
    for like in (None, {"model": ..., "place": 0}):
        assert job(f"b{like}", lambda manager, _, like=like: manager.restore(like=like).tree) == stages
    anew = [{"a": 0}, {"b": 0, "c": 0}]
    with pytest.warns(UserWarning, match="this rank saved /b, for which"):
        found = job("c", lambda manager, rank: manager.restore(like=anew[rank], root="/model").tree)
    assert found == [{"a": 1}, {"b": 2, "c": 3}]
    with pytest.raises(treepack.Error, match="/model/a: expected nothing"):
        job("d", lambda manager, _: manager.restore(like={"model": {}, "place": 0}))

    step = tmp_path / "step-00000001"
    assert treepack.load(step, rank=1) == stages[1]
    with pytest.warns(UserWarning, match="first one's are used, at /place$"):
        assert treepack.load(step) == {"model": {"a": 1, "b": 2, "c": 3}, "place": 10}
    with pytest.raises(treepack.Error, match="/model/c: expected nothing"):
        treepack.load(step, like={"model": {"a": 0, "b": 0}}, select="/model")


def test_a_shard_in_like_takes_no_other_shard():
    saved = treepack.dumps(Shard((4,), [(0,)], [np.ones(2)]))
    with pytest.raises(treepack.Error, match="of a whole array"):
        treepack.loads(saved, like=Shard((4,), [(2,)], [np.ones(2)]))
