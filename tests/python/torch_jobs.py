"""Trains in each parallel layout with four processes, and restores in the same, in another, and in one process.

The processes are forked, since importing torch takes longer than all that they do.
"""

import json
import os
import pathlib
import signal
import traceback
import warnings

import torch
import torch.distributed as dist
import treepack
from torch import nn
from torch.distributed.algorithms.ddp_comm_hooks.default_hooks import fp16_compress_hook
from torch.distributed.checkpoint.state_dict import get_state_dict, set_state_dict
from torch.distributed.fsdp import fully_shard
from torch.distributed.optim import ZeroRedundancyOptimizer
from torch.distributed.tensor import DTensor, Replicate, Shard, distribute_tensor, init_device_mesh
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module
from torch.utils._pytree import tree_leaves_with_path, tree_map

os.environ["GLOO_SOCKET_IFNAME"] = "lo"
warnings.filterwarnings("error", ".*the ranks saved")
torch.set_num_threads(1)


def job(count, work, *arguments):
    store, children = f"{work.__name__}{arguments}{count}.store", []
    for rank in range(count):
        if child := os.fork():
            children.append(child)
            continue
        try:
            dist.init_process_group("gloo", store=dist.FileStore(store, count), rank=rank, world_size=count)
            work(*arguments)
            dist.barrier()
        except BaseException:  # noqa: BLE001
            traceback.print_exc()
            os._exit(1)
        os._exit(0)
    assert [os.waitpid(child, 0)[1] for child in children] == [0] * count, (work, arguments)


def manager(folder):
    return treepack.CheckpointManager(folder, distributed="torch", rank_timeout=60)


def whole(tree):
    return tree_map(lambda leaf: leaf.full_tensor() if isinstance(leaf, DTensor) else leaf, tree)


def assert_equal(found, expected):
    found, expected = (dict(tree_leaves_with_path(tree)) for tree in (found, expected))
    assert found.keys() == expected.keys(), found.keys() ^ expected.keys()
    for path, leaf in found.items():
        assert torch.equal(leaf, expected[path]) if torch.is_tensor(leaf) else leaf == expected[path], path


def mesh_of(**axes):
    return init_device_mesh("cpu", tuple(axes.values()), mesh_dim_names=tuple(axes))


def build(layout, seed):
    torch.manual_seed(seed)
    # 1,026 rows do not divide evenly among four.
    model, count = nn.Sequential(nn.Linear(512, 1026), nn.ReLU(), nn.Linear(1026, 512)), dist.get_world_size()
    if layout.startswith("ddp"):
        # A new DDP regroups its gradients after its first step, which changes the order of a sum of more than two.
        model.extend([nn.BatchNorm1d(512), nn.Dropout()])
        model = nn.parallel.DistributedDataParallel(model, find_unused_parameters=count > 2)
    elif layout == "fsdp_over_tp":
        mesh = mesh_of(data=count // 2, tensor=2)
        parallelize_module(model, mesh["tensor"], {"0": ColwiseParallel(), "2": RowwiseParallel()})
        fully_shard(model, mesh=mesh["data"])
    else:
        fully_shard(
            model, mesh=mesh_of(copies=2, data=count // 2) if layout == "hsdp" else mesh_of(data=count)
        )
    torch.manual_seed(seed + dist.get_rank() // (2 if layout == "fsdp_over_tp" else 1))
    return model, torch.optim.Adam(model.parameters())


def state_of(model, optimizer):
    return dict(zip(("model", "optimizer"), get_state_dict(model, optimizer), strict=True))


def train(model, optimizer):
    for _ in range(2):
        model(torch.randn(8, 512)).square().mean().backward()
        optimizer.step()
        optimizer.zero_grad()


def trains_and_resumes(layout):
    run = build(layout, 1)
    train(*run)
    with manager(layout) as steps:
        steps.save(1, state_of(*run) | {"generator": torch.get_rng_state()})
    expected = whole(state_of(*run))
    if dist.get_rank() == 0:
        torch.save(expected, f"{layout}.pt")
    train(*run)

    resumed = build(layout, 2)
    with manager(layout) as steps:
        tree = steps.restore(into=state_of(*resumed) | {"generator": ...}).tree
    set_state_dict(*resumed, model_state_dict=tree["model"], optim_state_dict=tree["optimizer"])
    torch.set_rng_state(tree["generator"])
    train(*resumed)
    assert_equal(whole(state_of(*resumed)), whole(state_of(*run)))


def restores_on_another_mesh(saved, layout):
    like = state_of(*build(layout, 3)) | {"generator": ...}
    with manager(saved) as steps, warnings.catch_warnings(record=True, action="always") as caught:
        tree = steps.restore(like=like).tree
    assert any("/generator" in str(warning.message) for warning in caught) == (dist.get_world_size() != 4)
    del tree["generator"]
    assert_equal(whole(tree), torch.load(f"{saved}.pt"))


def layer(number):
    return torch.arange(35.0).reshape(7, 5) + number


def stage(stages, scale):
    """Each stage of a pipeline has its own layers and their optimizer, on its own part of the mesh."""
    mesh = mesh_of(stage=stages, tensor=dist.get_world_size() // stages)
    own = torch.arange(5).tensor_split(stages)[mesh["stage"].get_local_rank()].tolist()
    layers = {f"layer{n}": distribute_tensor(scale * layer(n), mesh["tensor"], [Shard(n % 2)]) for n in own}
    optimizer = torch.optim.SGD(layers.values(), momentum=0.5)
    # Every stage has this one, on a submesh of its own.
    tied = distribute_tensor(scale * layer(9), mesh["tensor"], [Shard(0)])
    return {
        "layers": layers,
        "tied": tied,
        "copied": distribute_tensor(scale * layer(8), mesh, [Replicate()] * 2),
    }, optimizer


def pipeline_saves():
    tree, optimizer = stage(2, 1)
    for tensor in tree["layers"].values():
        optimizer.state[tensor]["momentum_buffer"] = tensor.full_tensor()
    with manager("pipeline") as steps:
        steps.save(1, {"model": tree, "optimizer": optimizer.state_dict()})
    fresh, fresh_optimizer = stage(2, 0)
    with manager("pipeline") as steps:
        found = steps.restore(into={"model": fresh, "optimizer": fresh_optimizer.state_dict()}).tree
    assert_equal(whole(found), whole({"model": tree, "optimizer": optimizer.state_dict()}))


def pipeline_restores(stages):
    with manager("pipeline") as steps:
        assert_equal(
            whole(steps.restore(like=stage(stages, 0)[0], root="/model").tree), whole(stage(stages, 1)[0])
        )


def loop(layout, seed):
    model, optimizer = build(layout, seed)
    state = {"model": model, "optimizer": optimizer}
    return state, treepack.torch.Checkpointer("loop", state, on_signal=signal.SIGUSR1, rank_timeout=60)


def one_ranks_signal_saves_a_step_in_all():
    """The ranks keep meeting in collectives, so one that waited for another's loop would hang."""
    stopped = []
    signal.signal(signal.SIGUSR1, lambda *_: stopped.append(run.manager.last_durable))
    state, run = loop("fsdp", 1)
    with run:
        for step in range(run.resume(), 1000):
            train(*state.values())
            if (step, dist.get_rank()) == (1, 3):
                signal.raise_signal(signal.SIGUSR1)
            if run.maybe_save(step):
                break
    assert stopped == run.manager.steps() == [step]
    expected = whole(state_of(*state.values()))
    if dist.get_rank() == 0:
        torch.save(expected, "loop.pt")


def the_loop_resumes_on_another_count(layout):
    state, run = loop(layout, 2)
    with run, warnings.catch_warnings(record=True, action="always") as caught:
        assert run.resume() == run.manager.steps()[0] + 1
    assert any("saved by 4 processes" in str(warning.message) for warning in caught)
    assert_equal(whole(state_of(*state.values())), torch.load("loop.pt"))
    draws = [None] * dist.get_world_size()
    dist.all_gather_object(draws, torch.rand(1).item())
    assert len(set(draws)) == len(draws)
    train(*state.values())


def with_zero_redundancy(seed):
    model, _ = build("ddp", seed)
    return {"model": model, "optimizer": ZeroRedundancyOptimizer(model.parameters(), torch.optim.Adam)}


def a_zero_redundancy_optimizer_resumes():
    old, new = with_zero_redundancy(1), with_zero_redundancy(2)
    train(*old.values())
    with treepack.torch.Checkpointer("zero", old) as run:
        run.save(1)
    train(*old.values())
    with treepack.torch.Checkpointer("zero", new) as run:
        run.resume()
    train(*new.values())
    assert_equal(new["model"].state_dict(), old["model"].state_dict())


def stock_ddp_resumes_bit_for_bit(as_view):
    def start(seed):
        torch.manual_seed(seed)
        layers = nn.Sequential(*(nn.Linear(512, 512) for _ in range(4)))
        model = nn.parallel.DistributedDataParallel(layers, bucket_cap_mb=2, gradient_as_bucket_view=as_view)
        if as_view:
            model.register_comm_hook(None, fp16_compress_hook)
        torch.manual_seed(dist.get_rank())
        return {"model": model, "optimizer": torch.optim.Adam(model.parameters())}

    unbroken = start(1)
    for _ in range(3):
        train(*unbroken.values())
    for step in range(3):
        with treepack.torch.Checkpointer(f"stock {as_view}", state := start(1 + step)) as run:
            assert run.resume() == step
            train(*state.values())
            run.save(step)
    assert_equal(state["model"].state_dict(), unbroken["model"].state_dict())


def on_four():
    for as_view in (False, True):
        stock_ddp_resumes_bit_for_bit(as_view)
    one_ranks_signal_saves_a_step_in_all()
    for layout in ("ddp", "fsdp_over_tp", "hsdp"):
        trains_and_resumes(layout)
    restores_on_another_mesh("hsdp", "fsdp_over_tp")
    restores_on_another_mesh("fsdp_over_tp", "fsdp")
    pipeline_saves()
    pipeline_restores(4)


def on_two():
    a_zero_redundancy_optimizer_resumes()
    the_loop_resumes_on_another_count("fsdp_over_tp")
    trains_and_resumes("ddp_of_two")
    for saved, layout in [("ddp", "ddp"), ("fsdp_over_tp", "fsdp"), ("hsdp", "fsdp_over_tp")]:
        restores_on_another_mesh(saved, layout)
    pipeline_restores(1)


def largest_share(layout):
    files = json.loads(pathlib.Path(layout, "step-00000001/manifest.json").read_text())["arrays"]
    written = [sum(file["bytes"] for file in files if file["rank"] == rank) for rank in range(4)]
    size = sum(
        leaf.nbytes for _, leaf in tree_leaves_with_path(torch.load(f"{layout}.pt")) if torch.is_tensor(leaf)
    )
    return max(written) / size


job(4, on_four)
job(2, on_two)
job(1, the_loop_resumes_on_another_count, "fsdp")
for layout in ("ddp", "fsdp_over_tp", "hsdp"):
    found = treepack.load(f"{layout}/step-00000001", rank=0, select=["/model", "/optimizer"])
    assert_equal(found, torch.load(f"{layout}.pt"))
    assert largest_share(layout) < 0.35
expected = {"layers": {f"layer{n}": layer(n) for n in range(5)}, "tied": layer(9), "copied": layer(8)}
assert_equal(treepack.load("pipeline/step-00000001", root="/model"), expected)
