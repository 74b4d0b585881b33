"""Exact, fast checkpoints for JAX, torch and NumPy: the same tree comes back, or an error names the leaf."""

from ._checkpoint import CheckpointManager, CheckpointReader, Restored, Skipped
from ._dataset import Dataset
from ._engine import VERSION
from ._errors import Error, StandInWarning
from ._job import Rank
from ._lazy import LazyArray
from ._load import load, loads, open, restore_into
from ._registry import register
from ._save import dumps, save
from ._shard import Shard
from ._stand_in import StandIn

__version__ = VERSION
del VERSION

__all__ = [
    "CheckpointManager",
    "CheckpointReader",
    "Dataset",
    "Error",
    "LazyArray",
    "Rank",
    "Restored",
    "Shard",
    "Skipped",
    "StandIn",
    "StandInWarning",
    "dumps",
    "load",
    "loads",
    "open",
    "register",
    "restore_into",
    "save",
]
