"""A Lightning plug-in that saves in the background, atomically and with checksums.

```python
trainer = Trainer(plugins=[treepack.lightning.CheckpointIO()])
```
"""

import io
import os
import pickle
import sys
import traceback
import warnings
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from types import FrameType
from typing import Any, cast

import torch

from . import _engine, _exit, _frameworks
from ._errors import Error, StandInWarning
from ._files import Path, checked
from ._load import load

# The same classes come in two packages, and a trainer takes only those of its own.
if "pytorch_lightning" in sys.modules and "lightning" not in sys.modules:
    from lightning_fabric.plugins.io import TorchCheckpointIO
else:
    from lightning.fabric.plugins.io import TorchCheckpointIO

__all__ = ["CheckpointIO"]

_PACKAGES = ("lightning", "lightning_fabric", "pytorch_lightning")


class CheckpointIO(TorchCheckpointIO):  # type: ignore[misc]
    """Writes the files that `torch.save` would, so `load_from_checkpoint` and `torch.load` read them.

    A save of a `ModelCheckpoint` returns once it has its own copy, and an old file is removed only after the new one is durable.
    The error of a failed save comes out of the next call, or the end of `fit`.
    """

    def __init__(self) -> None:
        super().__init__()
        self._start_afresh()

    def _start_afresh(self) -> None:
        self._file, self._thread = _engine.TorchFile(), ThreadPoolExecutor(1, "treepack-lightning")
        self._pending: list[Future[None]] = []
        self._has_failed, self._process = False, os.getpid()

    def save_checkpoint(self, checkpoint: dict[str, Any], path: Path, storage_options: Any = None) -> None:
        if storage_options is not None:
            raise TypeError(
                "treepack takes a bucket's settings from the environment, and no `storage_options`"
            )
        file = _engine.absolute(checked(path))
        self.wait()
        self._has_failed = True
        text, storages = _pickled(checkpoint)
        if "://" not in file:
            os.makedirs(os.path.dirname(file), exist_ok=True)
        self._file.snapshot(storages)
        may_be_late = _may_be_late(file, sys._getframe(1))
        self._start(lambda: self._write(file, text))
        if not may_be_late:
            self.wait()

    def remove_checkpoint(self, path: Path) -> None:
        file, remove = _engine.absolute(checked(path)), super().remove_checkpoint
        self._start(lambda: None if self._has_failed else remove(file))

    def load_checkpoint(self, path: Path, map_location: Any = None, weights_only: bool | None = None) -> Any:
        """Checks the checksums, which `torch.load` does not. That then reads what has objects of other classes."""
        self.wait()
        try:
            with warnings.catch_warnings(record=True, action="always") as caught:
                checkpoint = load(path, device="cpu")
            if map_location is None and not any(each.category is StandInWarning for each in caught):
                return checkpoint
            del checkpoint
        except Error as error:
            if error.kind != "unsupported":
                raise
        return super().load_checkpoint(path, map_location or "cpu", weights_only is not False)

    def wait(self) -> None:
        """Returns when every file so far is durable, or raises the error of one that is not."""
        if self._process != os.getpid():
            self._start_afresh()
        while self._pending:
            self._pending[0].exception()
            self._pending.pop(0).result()

    def teardown(self) -> None:
        # Only rank 0 writes, and the others may read its file next. After an error they may never get here.
        strategy = sys._getframe(1).f_locals.get("self") if sys.exception() is None else None
        try:
            self.wait()
        finally:
            if (
                torch.distributed.is_available()
                and torch.distributed.is_initialized()
                and hasattr(strategy, "barrier")
            ):
                cast(Any, strategy).barrier()

    def _start(self, work: Callable[[], None]) -> None:
        _exit.watch(self)
        self._pending.append(self._thread.submit(work))

    def _write(self, file: str, text: bytes) -> None:
        self._file.write(file, text)
        self._has_failed = False

    def __reduce__(self) -> tuple[type, tuple[()]]:
        """Some strategies send the trainer to new processes."""
        self.wait()
        return type(self), ()


def _is_stock(definition: Any) -> bool:
    return definition.__module__.partition(".")[0] in _PACKAGES


def _may_be_late(file: str, caller: FrameType) -> bool:
    """Whether Lightning can do without the file for a while. It tells a plug-in nothing, so this looks at who calls."""
    frames = [
        frame
        for frame, _ in traceback.walk_stack(caller)
        if frame.f_globals.get("__name__", "").partition(".")[0] in _PACKAGES
    ]
    if not frames:
        return True
    names = next((frame.f_locals for frame in frames if frame.f_code.co_name == "_save_checkpoint"), {})
    callback, trainer = names.get("self"), names.get("trainer")
    # Any caller but a `ModelCheckpoint` may read the file next, and a link to it must not point at nothing.
    if callback is None or trainer is None or getattr(callback, "save_last", "link") == "link":
        return False
    # A subclass, a logger that uploads it, or whatever runs at the end of training may read it next.
    uploads = (
        getattr(logger, "_log_model", False)
        or getattr(logger, "_log_model_checkpoints", False)
        or not _is_stock(logger.after_save_checkpoint)
        for logger in trainer.loggers
    )
    is_last = (
        trainer.should_stop
        or trainer.global_step == trainer.max_steps
        or (trainer.current_epoch + 1 == trainer.max_epochs and trainer.is_last_batch)
    )
    if not _is_stock(type(callback)) or any(uploads) or is_last:
        return False
    # It chooses the next name by which files exist, so that name must not be this one.
    name, is_by_epoch = (
        callback.filename or "{step}",
        callback.every_n_epochs and trainer.val_check_interval == 1.0,
    )
    return "{step" in name or ("{epoch" in name and bool(is_by_epoch)) or os.path.exists(file)


def _pickled(checkpoint: Any) -> tuple[bytes, list[_engine.Array]]:
    """Python's own pickler, since a checkpoint may hold any object. The storages are kept beside the pickle."""
    keys: dict[int, str] = {}
    storages: list[_engine.Array] = []

    class Pickler(pickle.Pickler):
        def persistent_id(self, value: Any) -> Any:
            if isinstance(value, torch.storage.TypedStorage):
                raw, cls, size = (
                    value._untyped_storage,
                    getattr(torch, value._pickle_storage_type()),
                    value._size(),
                )
            elif isinstance(value, torch.UntypedStorage):
                raw, cls, size = value, torch.UntypedStorage, value.nbytes()
            else:
                return None
            if raw._cdata not in keys:
                keys[raw._cdata] = str(len(storages))
                data = torch.empty(0, dtype=torch.uint8, device=raw.device).set_(raw)
                kept.append(raw)
                storages.append(_frameworks.named("torch").export(data))
            return "storage", cls, keys[raw._cdata], torch.serialization.location_tag(raw), size

    # A storage that is made for the pickle must not leave its address to the next.
    stream, kept = io.BytesIO(), list[Any]()
    Pickler(stream, protocol=2).dump(checkpoint)
    return stream.getvalue(), storages
