import os
import signal
import time

import numpy as np
import pytest
import treepack
from treepack import CheckpointManager


class Untouchable:
    def __float__(self):
        raise AssertionError("the metric was read")


def test_a_step_that_is_not_due_looks_at_nothing(tmp_path):
    with CheckpointManager(tmp_path, every_steps=3) as manager:
        assert not manager.maybe_save(1, object(), {"loss": Untouchable()})
        assert [manager.maybe_save(step, step, {"loss": 0.5}) for step in (2, 3, 3, 4)] == [
            False,
            True,
            False,
            False,
        ]
    assert manager.metrics() == {3: {"loss": 0.5}}


def test_the_clock_starts_again_with_each_save(tmp_path):
    with CheckpointManager(tmp_path, every_seconds=1) as manager:
        time.sleep(1)
        assert manager.maybe_save(1, 1) and not manager.maybe_save(2, 2)


@pytest.mark.parametrize(
    "options", [{"every_steps": 0}, {"every_steps": -1}, {"every_seconds": float("nan")}, {"on_signal": 999}]
)
def test_a_rule_that_means_nothing_is_refused(tmp_path, options):
    with pytest.raises((ValueError, treepack.Error)):
        CheckpointManager(tmp_path, **options)


@pytest.mark.parametrize("ending", ["manager.maybe_save(7, 'saved')", "manager.close()"])
def test_a_signal_is_held_back_and_then_ends_the_process(python, tmp_path, ending):
    printed = python(
        f"""
        import signal, treepack
        manager = treepack.CheckpointManager("run", on_signal=signal.SIGTERM)
        manager.maybe_save(6, "not due")
        signal.raise_signal(signal.SIGTERM)
        print("alive")
        {ending}
        print("still alive")
        """,
        status=-signal.SIGTERM,
    )
    assert (printed, treepack.CheckpointReader(tmp_path / "run").steps()) == (
        "alive",
        [7] if "7" in ending else [],
    )


def test_an_earlier_handler_runs_once_the_step_is_durable_and_comes_back(tmp_path):
    seen = []
    earlier = signal.signal(signal.SIGUSR1, handler := lambda *_: seen.append(manager.steps()))
    try:
        with CheckpointManager(tmp_path, on_signal=[signal.SIGUSR2, signal.SIGUSR1]) as manager:
            for step in range(6):
                if step in (2, 4):
                    signal.raise_signal(signal.SIGUSR1)
                manager.maybe_save(step, np.zeros(1 << 18))
        assert seen == [[2], [2, 4]]
        assert signal.getsignal(signal.SIGUSR1) is handler
    finally:
        signal.signal(signal.SIGUSR1, earlier)


def test_a_forked_worker_can_be_ended_and_outlives_other_signals(python):
    program = """
        import multiprocessing, os, signal, time, treepack
        with treepack.CheckpointManager("run", on_signal=[signal.SIGTERM, signal.SIGUSR1]):
            context = multiprocessing.get_context("fork")
            ready = context.Event()
            worker = context.Process(target=lambda: (signal.raise_signal(signal.SIGUSR1), ready.set(), time.sleep(60)))
            worker.start()
            assert ready.wait(60)
            worker.terminate()
            worker.join()
        print(worker.exitcode)
    """
    assert python(program) == str(-signal.SIGTERM)


@pytest.mark.parametrize(
    "files",
    [
        ["checkpoint-90/trainer_state.json", "checkpoint-500/trainer_state.json"],
        ["90/_CHECKPOINT_METADATA", "500/_CHECKPOINT_METADATA"],
        ["step-90/.metadata", "step-500/__0_0.distcp"],
        ["epoch=0-step=90.ckpt", "epoch=1-step=500.ckpt"],
        ["checkpoint_90", "checkpoint_500"],
        ["run_90/_CHECKPOINT_METADATA", "run_500/_CHECKPOINT_METADATA"],
        ["step-00000090/.metadata", "step-00000500/.metadata"],
        ["checkpoint_90.pth.tar", "checkpoint_500.pth.tar"],
        ["epoch=03-val_loss=0.91.ckpt", "epoch=09-val_loss=0.12.ckpt"],
        ["epoch=0-step=5.ckpt", "epoch=0-step=10-v1.ckpt"],
    ],
)
def test_another_tools_checkpoints_are_no_fresh_start(tmp_path, files):
    for file in files:
        (tmp_path / file).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / file).touch()
    with CheckpointManager(tmp_path) as manager:
        with pytest.raises(
            treepack.Error, match=f"the newest is {files[1].split('/')[0]}; .* `save` that as a step"
        ):
            manager.restore()
        manager.save(500, "converted")
        assert manager.restore().tree == "converted"


def test_a_runs_other_files_are_a_fresh_start(tmp_path):
    for file in [
        "0/stdout.log",
        "version_0/hparams.yaml",
        "events.out.tfevents.17",
        "tokens_001.bin",
        "step_3.png",
        "model-00001-of-00002.safetensors",
    ]:
        (tmp_path / file).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / file).touch()
    assert treepack.CheckpointReader(tmp_path).restore() is None


@pytest.mark.parametrize("name", ["a.json", "a.npz", "a.safetensors", "a.pt", "run", "job"])
def test_progress_rises_to_the_total(tmp_path, name):
    tree, path, saving, loading = {"a": np.ones(1 << 18), "b": np.zeros(1 << 18)}, tmp_path / name, [], []
    if "." in name:
        treepack.save(path, tree, progress=lambda *both: saving.append(both))
        treepack.load(path, progress=lambda *both: loading.append(both))
    else:
        rank = treepack.Rank(0, 1, "a") if name == "job" else None
        with CheckpointManager(path, distributed=rank, progress=lambda *both: saving.append(both)) as manager:
            manager.save(1, tree)
            manager.restore(into=tree, progress=lambda *both: loading.append(both))
    for calls in (saving, loading):
        assert calls == sorted(calls) and calls[-1][0] == calls[-1][1] >= 4 << 20


def test_the_ready_bar_and_a_function_that_fails(tmp_path, capsys):
    treepack.save(tmp_path / "a.npy", np.ones(250_000), progress=True)
    assert capsys.readouterr().err == f"Saving [{'#' * 30}] 2.0 of 2.0 MB\n"
    with pytest.raises(ZeroDivisionError):
        treepack.load(os.fspath(tmp_path / "a.npy"), progress=lambda *_: 1 / 0)
