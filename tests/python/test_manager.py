import shutil

import numpy as np
import pytest
import treepack
from exact import assert_same


def test_snapshots_retention_and_picks(tmp_path):
    weights = np.zeros(1_000_000)
    with treepack.CheckpointManager(tmp_path, keep_last=2, keep_lowest={"loss": 1}, keep_every=4) as manager:
        assert manager.restore() is None
        for step in range(1, 8):
            weights[:] = step
            manager.save(np.int64(step), {"w": weights}, metrics={"loss": np.float32(abs(step - 2))})
        weights[:] = -1
        manager.wait()
        assert (manager.steps(), manager.last_durable, manager.metrics()[7]) == ([2, 4, 6, 7], 7, {"loss": 5})
        reader = treepack.CheckpointReader(tmp_path)
        for step, found in [
            (7, manager.restore()),
            (4, manager.restore(4)),
            (2, reader.restore(lowest="loss")),
        ]:
            assert (found.step, found.skipped) == (step, [])
            assert_same(found.tree, {"w": np.full(1_000_000, float(step))})
        with pytest.raises(treepack.Error, match="there is a step 7"):
            manager.save(7, 0, {"loss": 0})
        manager.remove(7)
        assert treepack.load(tmp_path / "step-00000006")["w"][0] == manager.restore().step == 6
    with pytest.raises(treepack.Error, match="closed"):
        manager.save(9, 0, {"loss": 0})


def test_a_damaged_step_is_skipped_with_a_warning(tmp_path):
    with treepack.CheckpointManager(tmp_path, format="safetensors") as manager:
        manager.save(1, [np.ones(2)])
        manager.save(2, [np.ones(2)])
        manager.wait()
        (tmp_path / "step-00000002/tree.safetensors").write_bytes(b"")
        with pytest.warns(UserWarning, match="step 2 is damaged"):
            restored = manager.restore(like=(np.zeros(2),))
    assert_same(restored.tree, (np.ones(2),))
    assert [(skipped.step, skipped.cause.kind) for skipped in restored.skipped] == [(2, "truncated")]


def test_a_folder_has_one_manager_and_a_background_error_comes_out(tmp_path):
    manager = treepack.CheckpointManager(tmp_path / "run")
    with pytest.raises(BlockingIOError, match="another manager"):
        treepack.CheckpointManager(tmp_path / "run")
    shutil.rmtree(tmp_path / "run")
    manager.save(1, 0)
    with pytest.raises(FileNotFoundError, match="saving step 1 failed"):
        manager.close()


def test_a_save_in_flight_survives_the_end_of_the_program(python, tmp_path):
    python(
        "import treepack, numpy; manager = treepack.CheckpointManager('.'); manager.save(1, numpy.ones(20_000_000))"
    )
    assert treepack.CheckpointReader(tmp_path).restore().tree.sum() == 20_000_000


def test_a_signal_handler_can_save_while_the_program_waits(python):
    program = """
        import signal, numpy, treepack
        manager = treepack.CheckpointManager(".")
        signal.signal(signal.SIGALRM, lambda *_: manager.save(2, "last words"))
        manager.save(1, numpy.ones(40_000_000))
        signal.setitimer(signal.ITIMER_REAL, 0.02)
        while manager.steps() != [1, 2]:
            manager.wait()
        print(manager.restore().tree)
    """
    assert python(program) == "last words"


def test_a_signal_handler_can_save_while_the_manager_closes(python, tmp_path):
    program = """
        import signal, numpy, treepack
        with treepack.CheckpointManager(".") as manager:
            signal.signal(signal.SIGALRM, lambda *_: manager.save(2, "last words"))
            manager.save(1, numpy.ones(60_000_000))
            signal.setitimer(signal.ITIMER_REAL, 0.01)
    """
    python(program)
    assert treepack.CheckpointReader(tmp_path).steps() == [1, 2]


def test_an_exit_hook_can_save(python, tmp_path):
    program = """
        import atexit
        atexit.register(lambda: manager.save(2, numpy.ones(5_000_000)))
        import numpy, treepack
        manager = treepack.CheckpointManager(".")
        manager.save(1, None)
    """
    python(program)
    assert treepack.CheckpointReader(tmp_path).steps() == [1, 2]


@pytest.mark.parametrize(
    ("call", "advice"),
    [
        (lambda manager: manager.restore({"w": 1}), r"write `restore\(like=state\)`"),
        (lambda manager: manager.save({"w": 1}, 1), r"write `save\(step, tree\)`"),
        (lambda manager: manager.save(1, {}, 0.5), 'write `metrics={"loss": loss}`'),
        (lambda manager: manager.save(1, {}, {"note": "1.5"}), "'note' is a str; give a number"),
        (lambda manager: manager.save(1, {}, {"loss": None}), "'loss' is a NoneType; give a number"),
        (lambda manager: manager.save(1, {}, {"loss": np.ones(3)}), r"the shape \[3\]; give one number"),
        (
            lambda _: treepack.CheckpointManager("unused", keep_lowest="loss"),
            'write `keep_lowest={"loss": 1}`',
        ),
    ],
)
def test_a_usual_slip_is_told_what_to_write(tmp_path, call, advice):
    with treepack.CheckpointManager(tmp_path) as manager, pytest.raises(TypeError, match=advice):
        call(manager)


@pytest.mark.parametrize(
    "ending",
    [
        "manager = run()",
        pytest.param("run()", marks=pytest.mark.long),
        pytest.param("manager = run(); sys.exit(0)", marks=pytest.mark.long),
        pytest.param("atexit.register(run)", marks=pytest.mark.long),
        "worker = fork(target=lambda: kept.append(run())); worker.start(); worker.join(); sys.exit(worker.exitcode)",
    ],
)
@pytest.mark.parametrize("status", [0, 1])
def test_a_failed_last_save_fails_a_program_that_never_closes_its_manager(python, ending, status):
    program = f"""
        import atexit, multiprocessing, resource, sys
        atexit.register(print, "every hook has run")
        import numpy, treepack
        kept, fork = [], multiprocessing.get_context("fork").Process
        def run():
            manager = treepack.CheckpointManager("run")
            resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))
            manager.save(1, numpy.ones({100_000 if status else 10}))
            return manager
        {ending}
    """
    assert python(program, status=status) == "every hook has run"
    assert python("import treepack; print(treepack.CheckpointReader('run').steps())") == ["[1]", "[]"][status]


def test_a_step_that_cannot_be_removed_is_a_warning_and_a_save_may_lack_its_metric(tmp_path):
    with treepack.CheckpointManager(tmp_path, keep_lowest={"loss": 1}) as manager:
        manager.save(1, "stuck")
        manager.wait()
        (tmp_path / "step-00000001/.removed-manifest.json").mkdir()
        with pytest.warns(UserWarning, match="step-00000001.*removing old steps failed"):
            (manager.save(2, "best", metrics={"loss": 0.5}), manager.wait())
        for step in (3, 4):
            manager.save(step, "not evaluated")
    assert treepack.CheckpointReader(tmp_path).steps() == [1, 2, 4]
