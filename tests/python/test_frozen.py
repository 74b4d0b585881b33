"""Every version must load what an earlier one saved. The file is never written again."""

import collections
import pathlib
import types

import jax
import jax.numpy as jnp
import numpy as np
import treepack
from exact import assert_same
from flax.core import FrozenDict
from kinds import Access, Colour, Config, Pair

FILE = pathlib.Path(__file__).parents[1] / "fixtures/version-1/python.json"


def tree():
    return {
        "classes": [Pair(1, (2.5, None)), Config(3e-4), Colour.RED, Access.READ | Access.WRITE],
        "keys": {1: b"\0", (2, "a"): {3}, None: frozenset([1j])},
        "standard": [
            collections.OrderedDict(b=1, a=2),
            collections.defaultdict(list, a=[1]),
            collections.Counter("aab"),
            collections.deque([1, 2], 5),
            range(1, 9, 2),
            slice(1, None),
            pathlib.PurePosixPath("a/b"),
            types.SimpleNamespace(a=1),
            np.dtype(">f4"),
        ],
        "numpy": [
            np.float32(1),
            np.ma.masked_array([1, 2], [False, True], fill_value=7),
            np.array([None, "a"], object),
            np.rec.array([(1, 2.0)], [("a", "i2"), ("b", "f4")]),
        ],
        "jax": [jnp.ones(2, jnp.bfloat16), jnp.asarray(1.0), jax.random.key(7), FrozenDict(a=1)],
    }


def test_what_version_1_saved_loads_whole():
    assert_same(treepack.load(FILE), tree())
