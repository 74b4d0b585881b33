"""Checkpoints for a torch training loop, in one process or many."""

from ._checkpointer import Checkpointer

__all__ = ["Checkpointer"]
