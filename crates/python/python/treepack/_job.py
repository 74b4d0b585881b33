"""Finding this process's place among those that save together."""

import dataclasses
import secrets
import sys
from typing import Literal

import numpy as np


@dataclasses.dataclass(frozen=True)
class Rank:
    """The process `index`, from 0, of `count`.

    `attempt` must be the same in all of them, and new each time that the job starts.
    """

    __module__ = "treepack"

    index: int
    count: int
    attempt: str


Distributed = Literal["auto", "jax", "torch"] | Rank | None


def rank_of(distributed: Distributed) -> Rank | None:
    """Every process of a framework's job has to call it, since they agree on the attempt."""
    if distributed == "auto":
        jax = sys.modules.get("jax")
        distributed = "jax" if jax and jax.distributed.is_initialized() and jax.process_count() > 1 else None
    if distributed is None or isinstance(distributed, Rank):
        return distributed
    if distributed not in ("jax", "torch"):
        raise ValueError(f'distributed must be "auto", "jax", "torch", a Rank or None, not {distributed!r}')
    return _of_jax() if distributed == "jax" else _of_torch()


def _of_jax() -> Rank:
    import jax
    from jax.experimental.multihost_utils import broadcast_one_to_all

    attempt = broadcast_one_to_all(np.frombuffer(secrets.token_bytes(16), np.uint32))
    return Rank(jax.process_index(), jax.process_count(), np.asarray(attempt).tobytes().hex())


def _of_torch() -> Rank:
    from torch import distributed

    attempt = [secrets.token_hex(16)]
    distributed.broadcast_object_list(attempt, src=0)
    return Rank(distributed.get_rank(), distributed.get_world_size(), attempt[0])
