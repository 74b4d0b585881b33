"""How other tools save a dict of arrays, and how their own readers load it."""

import json
import pickle
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import safetensors.numpy
from python_contenders import Tree, as_tensors


class Owner(NamedTuple):
    file: str
    save: Callable[[Tree, Path], object]
    # Takes the tree too, and prepares outside the timing what the reader needs of it.
    reader: Callable[[Tree, Path], Callable[[], Any]]


def save_shards(tree: Tree, folder: Path) -> None:
    from huggingface_hub import save_torch_state_dict

    folder.mkdir()
    save_torch_state_dict(as_tensors(tree), folder, max_shard_size="200MB")


def shards_reader(_: Tree, folder: Path) -> Callable[[], Any]:
    shards = sorted(folder.glob("*.safetensors"))
    return lambda: {
        name: each for shard in shards for name, each in safetensors.numpy.load_file(shard).items()
    }


def save_old_torch(tree: Tree, file: Path) -> None:
    import torch

    torch.save(as_tensors(tree), file, _use_new_zipfile_serialization=False)


def torch_reader(_: Tree, file: Path) -> Callable[[], Any]:
    import torch

    return lambda: torch.load(file)


def unpickled(file: Path) -> Any:
    with file.open("rb") as opened:
        return pickle.load(opened)


def _save_dcp_rank(rank: int, tensors: dict[str, Any], folder: Path) -> None:
    import torch.distributed as dist
    from torch.distributed.checkpoint.state_dict_saver import save
    from torch.distributed.device_mesh import init_device_mesh
    from torch.distributed.tensor import Shard, distribute_tensor

    dist.init_process_group("gloo", init_method=f"file://{folder}.store", rank=rank, world_size=2)
    mesh = init_device_mesh("cpu", (2,))
    save(
        {name: distribute_tensor(each, mesh, [Shard(0)]) for name, each in tensors.items()},
        checkpoint_id=folder,
    )
    dist.destroy_process_group()


def save_dcp(tree: Tree, folder: Path) -> None:
    import torch.multiprocessing

    ranks = [
        torch.multiprocessing.get_context("fork").Process(
            target=_save_dcp_rank, args=(rank, as_tensors(tree), folder)
        )
        for rank in range(2)
    ]
    for rank in ranks:
        rank.start()
    for rank in ranks:
        rank.join()


def dcp_reader(tree: Tree, folder: Path) -> Callable[[], Any]:
    import torch
    from torch.distributed.checkpoint.state_dict_loader import load

    def read() -> Any:
        load(
            state := {name: torch.empty(each.shape) for name, each in tree.items()},
            checkpoint_id=folder,
            no_dist=True,
        )
        return state

    return read


def on_device(tree: Tree) -> Any:
    import jax

    return jax.device_put(tree)


def save_orbax(tree: Tree, folder: Path) -> None:
    import orbax.checkpoint

    with orbax.checkpoint.StandardCheckpointer() as checkpointer:
        checkpointer.save(folder, on_device(tree))


def orbax_reader(_: Tree, folder: Path) -> Callable[[], Any]:
    import orbax.checkpoint

    checkpointer = orbax.checkpoint.StandardCheckpointer()
    return lambda: checkpointer.restore(folder)


def save_flax(tree: Tree, file: Path) -> None:
    from flax.serialization import to_bytes

    file.write_bytes(to_bytes(tree))


def flax_reader(_: Tree, file: Path) -> Callable[[], Any]:
    from flax.serialization import msgpack_restore

    return lambda: msgpack_restore(file.read_bytes())


def save_equinox(tree: Tree, file: Path) -> None:
    import equinox

    equinox.tree_serialise_leaves(file, on_device(tree))


def equinox_reader(tree: Tree, file: Path) -> Callable[[], Any]:
    import equinox

    like = on_device(tree)
    return lambda: equinox.tree_deserialise_leaves(file, like)


def jaxns_class() -> Any:
    sys.path.insert(0, str(Path(__file__).parents[1] / ".oracles/jaxns3"))
    from jaxns.pytree import TreeField

    return TreeField


def jaxns_pickle_reader(_: Tree, file: Path) -> Callable[[], Any]:
    cls = jaxns_class()
    return lambda: cls.load(str(file)).tree


def jaxns_json_reader(_: Tree, file: Path) -> Callable[[], Any]:
    cls = jaxns_class()
    return lambda: cls.from_json(json.loads(file.read_text())).tree


def treepack_reader(tree: Tree, file: Path) -> Callable[[], Any]:
    import treepack

    if file.name.startswith("jaxns"):
        jaxns_class()
        return lambda: treepack.load(file).tree
    like = on_device(tree) if file.suffix == ".eqx" else None
    return lambda: treepack.load(file, like=like)


def is_same(found: Any, tree: Tree) -> bool:
    return found.keys() == tree.keys() and all(
        np.array_equal(found[name], each) for name, each in tree.items()
    )


OWNERS = {
    "Hugging Face, in 3 shards": Owner("model", save_shards, shards_reader),
    "torch before 1.6": Owner("old.pth", save_old_torch, torch_reader),
    "Tensors in a pickle": Owner(
        "tensors.pkl",
        lambda tree, file: file.write_bytes(pickle.dumps(as_tensors(tree))),
        lambda _, file: lambda: unpickled(file),
    ),
    "DCP, from 2 ranks": Owner("dcp", save_dcp, dcp_reader),
    "Orbax": Owner("orbax", save_orbax, orbax_reader),
    "flax": Owner("flax.msgpack", save_flax, flax_reader),
    "equinox, with `like`": Owner("model.eqx", save_equinox, equinox_reader),
    "jaxns 3, pickled": Owner(
        "jaxns.pkl", lambda tree, file: jaxns_class()(on_device(tree)).save(str(file)), jaxns_pickle_reader
    ),
    "jaxns 3, as JSON": Owner(
        "jaxns.json",
        lambda tree, file: file.write_text(json.dumps(jaxns_class()(tree).to_json())),
        jaxns_json_reader,
    ),
}
