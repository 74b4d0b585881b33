"""What it means for a tree to come back exactly, written without treepack's own way of taking one apart."""

import dataclasses
import struct
import sys

import numpy as np
import treepack


def assert_same(found, saved, path=""):
    assert type(found) is type(saved), f"{path}: {type(found)} is not {type(saved)}"
    jax, torch = sys.modules.get("jax"), sys.modules.get("torch")
    if jax and isinstance(saved, jax.Array):
        assert found.dtype == saved.dtype, path
        if jax.dtypes.issubdtype(saved.dtype, jax.dtypes.prng_key):
            return assert_same(jax.random.key_data(found), jax.random.key_data(saved), path)
        assert jax.typeof(found).weak_type == jax.typeof(saved).weak_type, path
        return assert_same(np.asarray(found), np.asarray(saved), path)
    if torch and isinstance(saved, torch.Tensor):
        assert (found.dtype, found.shape, found.device) == (saved.dtype, saved.shape, saved.device), path
        flat = [
            tensor.resolve_conj().resolve_neg().flatten().clone(memory_format=torch.contiguous_format)
            for tensor in (found, saved)
        ]
        assert saved.numel() == 0 or torch.equal(*(tensor.view(torch.uint8) for tensor in flat)), path
    elif isinstance(saved, np.ma.MaskedArray):
        assert_same(*([a.data, a.mask, a.fill_value, a.hardmask] for a in (found, saved)), path)
    elif isinstance(saved, np.ndarray | np.generic):
        assert (found.dtype, found.shape) == (saved.dtype, saved.shape), path
        if saved.dtype.hasobject:
            assert_same(list(found.flat), list(saved.flat), path)
        elif saved.dtype.names:
            assert_same(*([np.asarray(a[name]) for name in saved.dtype.names] for a in (found, saved)), path)
        else:
            assert found.tobytes() == saved.tobytes(), path
    elif isinstance(saved, dict):
        assert_same(list(found), list(saved), f"{path} (keys)")
        for (key, child), other in zip(saved.items(), found.values(), strict=True):
            assert_same(other, child, f"{path}/{key}")
    elif isinstance(saved, list | tuple):
        assert len(found) == len(saved), path
        for index, pair in enumerate(zip(found, saved, strict=True)):
            assert_same(*pair, f"{path}/{index}")
    elif dataclasses.is_dataclass(saved) and not isinstance(saved, type):
        for field in dataclasses.fields(saved):
            assert_same(getattr(found, field.name), getattr(saved, field.name), f"{path}/{field.name}")
    elif type(saved) in (float, complex):
        assert len({struct.pack("dd", number.real, number.imag) for number in (found, saved)}) == 1, path
    else:
        assert found == saved, path


def again(tree, **options):
    return treepack.loads(treepack.dumps(tree), **options)


def assert_round_trip(tree):
    assert_same(again(tree), tree)
