import copy
import pickle
import textwrap
import threading
import time

import pytest
import treepack
from exact import assert_same

torch = pytest.importorskip("torch")
lightning = pytest.importorskip("lightning")
pytestmark = pytest.mark.filterwarnings("ignore:::lightning")


class Model(lightning.LightningModule):
    def __init__(self, width, activation=None):
        super().__init__()
        self.save_hyperparameters()
        self.layer = torch.nn.Linear(2, width)

    def training_step(self, batch):
        self.log("falling", -float(self.global_step))
        return self.layer(batch).square().sum()

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters())


def fit(folder, epochs, plugins, callbacks=None, logger=False, **options):
    torch.manual_seed(0)
    quiet = {"logger": logger, "enable_progress_bar": False, "enable_model_summary": False}
    trainer = lightning.Trainer(
        default_root_dir=folder, max_epochs=epochs, plugins=plugins, callbacks=callbacks, **quiet
    )
    trainer.fit(Model(3), torch.utils.data.DataLoader(torch.rand(4, 2)), **options)
    return trainer


def test_a_run_goes_on_from_its_old_files_and_torch_reads_the_new(tmp_path):
    unbroken = fit(tmp_path / "unbroken", 4, []).model.state_dict()
    path = fit(tmp_path, 1, []).checkpoint_callback.best_model_path
    for epochs in (2, 4):
        trainer = fit(tmp_path, epochs, [treepack.lightning.CheckpointIO()], ckpt_path=path)
        path = trainer.checkpoint_callback.best_model_path
    assert_same(Model.load_from_checkpoint(path).state_dict(), unbroken)
    # Lightning keeps the files that it has resumed from.
    assert sorted(file.name[:7] for file in (tmp_path / "checkpoints").iterdir()) == [
        "epoch=0",
        "epoch=1",
        "epoch=3",
    ]
    for name in ("a.ckpt", "b.ckpt"):
        trainer.save_checkpoint(tmp_path / "new" / name)
        assert_same(torch.load(tmp_path / "new" / name, weights_only=True, mmap=True)["state_dict"], unbroken)


@pytest.mark.parametrize(
    ("options", "is_late"),
    [
        ({}, True),
        ({"filename": "{epoch}", "save_last": True}, True),
        ({"save_last": "link"}, False),
        ({"filename": "best", "monitor": "falling", "save_top_k": 2}, None),
        ({"filename": "{epoch}", "monitor": "falling", "save_top_k": 2, "every_n_train_steps": 1}, None),
    ],
)
def test_on_a_slow_disk_the_same_files_are_kept_as_without_the_plugin(tmp_path, options, is_late):
    class Slow(treepack.lightning.CheckpointIO):
        def _write(self, *arguments):
            time.sleep(0.1)
            super()._write(*arguments)

        def save_checkpoint(self, *arguments, **options):
            super().save_checkpoint(*arguments, **options)
            late.append(bool(self._pending))

    def steps(name, plugins):
        fit(tmp_path, 3, plugins, [lightning.pytorch.callbacks.ModelCheckpoint(tmp_path / name, **options)])
        return {file.name: torch.load(file)["global_step"] for file in (tmp_path / name).iterdir()}

    late = []
    assert steps("ours", [Slow()]) == steps("stock", [])
    assert is_late in (None, any(late))


@pytest.mark.parametrize("reader", ["logger", "subclass", "end"])
def test_whatever_reads_a_file_next_finds_the_new_one(tmp_path, reader):
    def read(*_):
        steps.append(torch.load(saver.best_model_path)["global_step"])

    class Slow(treepack.lightning.CheckpointIO):
        def _write(self, *arguments):
            time.sleep(0.1)
            super()._write(*arguments)

    class Logger(lightning.pytorch.loggers.CSVLogger):
        after_save_checkpoint = read

    stock = lightning.pytorch.callbacks.ModelCheckpoint

    class Subclass(stock):
        def _save_checkpoint(self, *arguments):
            super()._save_checkpoint(*arguments)
            read()

    steps, saver = [], (Subclass if reader == "subclass" else stock)(tmp_path, "best")
    at_end = [lightning.pytorch.callbacks.LambdaCallback(on_train_end=read)] * (reader == "end")
    fit(tmp_path, 3, [Slow()], [saver, *at_end], reader == "logger" and Logger(tmp_path))
    assert steps == ([12] if reader == "end" else [4, 8, 12])


def test_the_old_file_stays_until_the_new_one_is_durable_and_after_a_failure(tmp_path):
    plugin, weights, go_on = treepack.lightning.CheckpointIO(), torch.ones(1 << 16), threading.Event()
    old, new = tmp_path / "old.ckpt", tmp_path / "new.ckpt"
    old.touch()
    (tmp_path / "folder.ckpt").mkdir()
    plugin.save_checkpoint({"global_step": 1}, tmp_path / "folder.ckpt")
    plugin.remove_checkpoint(old)
    with pytest.raises(IsADirectoryError):
        plugin.wait()
    plugin.wait()
    assert old.exists()

    write = plugin._write
    plugin._write = lambda *arguments: (go_on.wait(60), write(*arguments))
    plugin.save_checkpoint({"global_step": 2, "weights": weights}, new)
    plugin.remove_checkpoint(old)
    weights.zero_()
    assert old.exists() and not new.exists()
    go_on.set()
    plugin.teardown()
    assert not old.exists() and torch.load(new)["weights"].all()
    assert type(pickle.loads(pickle.dumps(copy.copy(plugin)))) is type(plugin)


def test_any_object_is_saved_and_damage_is_found(tmp_path):
    plugin, path, base = treepack.lightning.CheckpointIO(), tmp_path / "a.ckpt", torch.full((64,), 7.0)
    plugin.save_checkpoint(
        {"module": torch.nn.PReLU(), "views": [base[:40], base[24:]], "fp8": base.to(torch.float8_e5m2)}, path
    )
    with pytest.raises(pickle.UnpicklingError):
        plugin.load_checkpoint(path)
    found = plugin.load_checkpoint(path, weights_only=False)
    found["views"][0][24] = 1
    assert (
        type(found["module"]) is torch.nn.PReLU
        and found["views"][1][0] == 1
        and found["fp8"].float().equal(base)
    )
    path.write_bytes(path.read_bytes().replace(base.numpy().tobytes(), bytes(256)))
    with pytest.raises(treepack.Error, match="checksum"):
        plugin.load_checkpoint(path, weights_only=False)


@pytest.mark.long
def test_under_ddp_every_rank_finds_the_file_once_fit_has_ended(python, tmp_path):
    (tmp_path / "job.py").write_text(
        textwrap.dedent("""
            import time, lightning, torch, treepack
            from test_lightning import Model

            class Slow(treepack.lightning.CheckpointIO):
                def _write(self, *arguments):
                    time.sleep(1)
                    super()._write(*arguments)

            trainer = lightning.Trainer(plugins=[Slow()], max_epochs=1, devices=2, strategy="ddp", logger=False)
            trainer.fit(Model(3), torch.utils.data.DataLoader(torch.rand(4, 2)))
            Model.load_from_checkpoint(trainer.checkpoint_callback.best_model_path)
            open(f"loaded {trainer.global_rank}", "w").close()
            trainer.strategy.barrier()
        """)
    )
    python(
        "import subprocess, sys; subprocess.run([sys.executable, 'job.py'], check=True)",
        GLOO_SOCKET_IFNAME="lo",
    )
    assert len(list(tmp_path.glob("loaded *"))) == 2
