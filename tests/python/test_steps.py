"""The default step: its files, what it shares, its health, and a restore that meets damage as it reads."""

import shutil

import ml_dtypes
import numpy as np
import pytest
import safetensors.numpy
import treepack
from exact import assert_same


def state(step):
    random = np.random.default_rng(0)
    frozen = random.standard_normal((600, 1024), np.float32)
    return {"frozen": frozen, "tied": frozen, "head": np.full((50, 100), step, np.float32), "step": step}


def save(folder, steps, **options):
    with treepack.CheckpointManager(folder, **options) as manager:
        for step in steps:
            manager.save(step, state(step))


def flip(file, at):
    with file.open("r+b") as opened:
        opened.seek(at)
        byte = opened.read(1)[0]
        opened.seek(at)
        opened.write(bytes([byte ^ 1]))


@pytest.mark.parametrize("options", [{}, {"compress": True}, {"saves_in_flight": 0}])
def test_a_step_loads_by_its_folder_or_its_tree_with_tied_arrays_stored_once(tmp_path, options):
    save(tmp_path, [1], **options)
    step = tmp_path / "step-00000001"
    assert sum(file.stat().st_size for file in step.iterdir()) < 1.02 * state(1)["frozen"].nbytes
    for tree in (
        treepack.load(step),
        treepack.load(step / "tree.json"),
        treepack.CheckpointReader(tmp_path).restore().tree,
    ):
        assert_same(tree, state(1))
        assert tree["tied"] is tree["frozen"]
    assert_same(treepack.open(step)["frozen"][100:110, 7:9].read(), state(1)["frozen"][100:110, 7:9])


def test_safetensors_opens_the_files_and_later_steps_share_the_frozen_one(tmp_path):
    save(tmp_path, range(1, 7), keep_last=3)
    files = sorted((tmp_path / "step-00000006").glob("*.safetensors"))
    assert [file.stat().st_nlink for file in files] == [1, 2]
    assert_same(
        [safetensors.numpy.load_file(file) for file in files],
        [{name: state(6)[name]} for name in ("head", "frozen")],
    )


def test_compression_takes_nearly_a_third_off_bfloat16_weights(tmp_path):
    weights = (0.02 * state(0)["frozen"]).astype(ml_dtypes.bfloat16)
    with treepack.CheckpointManager(tmp_path, compress=True) as manager:
        manager.save(1, weights)
        assert_same(manager.restore().tree, weights)
    assert sum(file.stat().st_size for file in tmp_path.rglob("arrays*")) < 0.69 * weights.nbytes
    with pytest.raises(treepack.Error, match="leave out the format"):
        treepack.CheckpointManager(tmp_path, compress=True, format="json")


@pytest.mark.parametrize("like", [None, state(0)])
def test_damage_that_a_restore_meets_as_it_reads_makes_it_go_back(tmp_path, like):
    save(tmp_path, [1, 2])
    flip(tmp_path / "step-00000002/arrays-00001.safetensors", 2_000_000)
    reader = treepack.CheckpointReader(tmp_path)
    assert reader.restore(select="/head").step == 2
    with pytest.raises(treepack.Error, match='block 15 of the array "frozen"'):
        reader.restore(2, like)
    with (
        treepack.CheckpointManager(tmp_path) as manager,
        pytest.warns(UserWarning, match="step 2 is damaged"),
    ):
        restored = manager.restore(like=like)
    assert_same(restored.tree, state(1))
    assert restored.skipped[0].path == str(tmp_path / "damaged-step-00000002")


def test_a_tree_that_does_not_fit_is_no_reason_to_go_back(tmp_path):
    save(tmp_path, [1, 2])
    with treepack.CheckpointManager(tmp_path) as manager:
        with pytest.raises(treepack.Error, match="step-00000002") as raised:
            manager.restore(like={**state(0), "head": np.zeros(3)})
        assert (raised.value.kind, manager.steps()) == ("mismatch", [1, 2])


def test_a_run_that_diverges_can_go_back_to_its_last_healthy_step(tmp_path):
    with treepack.CheckpointManager(tmp_path, keep_last=2) as manager:
        for step in range(1, 8):
            manager.save(step, {**state(step), "head": np.full(5000, np.nan if step > 3 else step)})
        with pytest.warns(UserWarning, match="step 7 is not healthy: it has NaNs since step 4, in /head"):
            assert not manager.restore().healthy
        restored = manager.restore(healthy=True)
        assert (restored.step, restored.healthy, manager.steps()) == (3, True, [3, 6, 7])
        with pytest.raises(ValueError, match="only one of"):
            manager.restore(3, healthy=True)
        for step in 6, 7:
            manager.remove(step)
        manager.save(4, restored.tree)
        assert manager.restore().healthy


def test_a_copy_of_a_run_goes_on(tmp_path):
    save(tmp_path / "run", range(1, 6), keep_last=2)
    shutil.copytree(tmp_path / "run", tmp_path / "copy")
    shutil.rmtree(tmp_path / "run")
    save(tmp_path / "copy", [6], keep_last=3)
    assert (tmp_path / "copy/step-00000006/arrays-00001.safetensors").stat().st_nlink == 2
    assert_same(treepack.CheckpointReader(tmp_path / "copy").restore().tree, state(6))
