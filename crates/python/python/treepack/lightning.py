"""A Lightning plug-in that saves in the background, atomically and with checksums.

```python
trainer = Trainer(plugins=[treepack.lightning.CheckpointIO()])
```
"""

import io
import os
import pickle
import sys
import warnings
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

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


class CheckpointIO(TorchCheckpointIO):  # type: ignore[misc]
    """Writes the files that `torch.save` would, so `load_from_checkpoint` and `torch.load` read them.

    During `fit`, a save returns once it has its own copy, and an old file is removed only after the new one is durable.
    The error of a failed save comes out of the next call, or the end of `fit`.
    """

    def __init__(self) -> None:
        super().__init__()
        self._start_afresh()

    def _start_afresh(self) -> None:
        self._file, self._thread = _engine.TorchFile(), ThreadPoolExecutor(1, "treepack-lightning")
        self._pending: list[Future[None]] = []
        self._has_failed, self._process = False, os.getpid()
        # The step at which no `fit` is under way. `None` stands for that of the next save.
        self._idle_step: int | None = 0

    def save_checkpoint(self, checkpoint: dict[str, Any], path: Path, storage_options: Any = None) -> None:
        if storage_options is not None:
            raise TypeError(
                "treepack takes a bucket's settings from the environment, and no `storage_options`"
            )
        file = _engine.absolute(checked(path))
        self.wait()
        text, storages = _pickled(checkpoint)
        self._file.snapshot(storages)
        self._start(lambda: self._write(file, text))
        # Outside `fit` the caller reads the file next, and after SLURM's signal the job is about to end.
        step = checkpoint.get("global_step")
        self._idle_step = step if self._idle_step is None else self._idle_step
        if step in (None, self._idle_step) or os.path.basename(file).startswith("hpc_ckpt_"):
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
        self._idle_step = None
        self.wait()

    def _start(self, work: Callable[[], None]) -> None:
        _exit.watch(self)
        self._pending.append(self._thread.submit(work))

    def _write(self, file: str, text: bytes) -> None:
        self._has_failed = True
        if "://" not in file:
            os.makedirs(os.path.dirname(file), exist_ok=True)
        self._file.write(file, text)
        self._has_failed = False

    def __reduce__(self) -> tuple[type, tuple[()]]:
        """Some strategies send the trainer to new processes."""
        self.wait()
        return type(self), ()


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
