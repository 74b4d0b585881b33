"""Exact, fast checkpoints for JAX, torch and NumPy: the same tree comes back, or an error names the leaf."""

import importlib
from typing import TYPE_CHECKING

from ._checkpoint import CheckpointManager
from ._convert import convert
from ._dataset import Dataset
from ._engine import VERSION
from ._errors import Error, StandInWarning
from ._job import Rank
from ._lazy import LazyArray
from ._load import load, loads, open, restore_into
from ._reader import CheckpointReader, Restored, Skipped
from ._registry import register
from ._save import dumps, save
from ._shard import Shard
from ._stand_in import StandIn
from ._warm_start import Report, warm_start

if TYPE_CHECKING:
    from . import lightning as lightning
    from . import torch as torch
else:

    def __getattr__(name: str) -> object:
        """Each of these imports its framework."""
        if name in ("lightning", "torch"):
            return importlib.import_module(f"{__name__}.{name}")
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


__version__ = VERSION
del VERSION

__all__ = [
    "CheckpointManager",
    "CheckpointReader",
    "Dataset",
    "Error",
    "LazyArray",
    "Rank",
    "Report",
    "Restored",
    "Shard",
    "Skipped",
    "StandIn",
    "StandInWarning",
    "convert",
    "dumps",
    "load",
    "loads",
    "open",
    "register",
    "restore_into",
    "save",
    "warm_start",
]
