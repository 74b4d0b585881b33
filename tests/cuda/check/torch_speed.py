"""treepack against torch.save, DCP's async_save and safetensors, on default settings."""

import safetensors.torch
import treepack
from common import IS_REHEARSAL, gpu_usage, report, run_checks, start_torch, wait_until_pinned
from measuring import SHAPES, compare, measure, pauses, save_with_treepack, seconds

torch, device = start_torch()
synchronize = torch.get_device_module(device).synchronize
state = {name: torch.randn(shape, device=device) for name, shape in SHAPES.items()}
NBYTES = sum(tensor.nbytes for tensor in state.values())


def the_pauses():
    pinned = torch.empty(NBYTES // 4, pin_memory=not IS_REHEARSAL).split(
        [tensor.numel() for tensor in state.values()]
    )

    def copy():
        for place, tensor in zip(pinned, state.values(), strict=True):
            place.copy_(tensor.view(-1), non_blocking=True)
        synchronize()

    def change():
        for tensor in state.values():
            tensor.add_(1)
        synchronize()

    report(f"{NBYTES / 1e9:.1f} GB in {len(state)} tensors")
    wanted = gpu_usage()["pinned"] + NBYTES + NBYTES // 40
    pauses(lambda: state, change, min(seconds(copy) for _ in range(3)), lambda: wait_until_pinned(wanted))


def saves_and_restores():
    from torch.distributed import checkpoint as dcp

    live = {name: torch.empty_like(tensor) for name, tensor in state.items()}

    def check(restore):
        for tensor in live.values():
            tensor.zero_()
        synchronize()
        taken = seconds(lambda: (restore(), synchronize()))
        assert all(torch.equal(live[name], tensor) for name, tensor in state.items())
        return taken

    def copy_in(loaded):
        """As `load_state_dict` does."""
        for name, tensor in loaded.items():
            live[name].copy_(tensor)

    def blocking(save):
        return lambda folder: save(state, f"{folder}/file") or (lambda: None)

    ours = measure(
        "treepack",
        save_with_treepack(state),
        lambda folder: treepack.CheckpointReader(folder).restore(into=live),
        check,
    )
    contenders = {
        "safetensors": (
            blocking(safetensors.torch.save_file),
            lambda folder: copy_in(safetensors.torch.load_file(f"{folder}/file", device=str(device))),
        ),
        "torch.save": (blocking(torch.save), lambda folder: copy_in(torch.load(f"{folder}/file"))),
        "DCP": (
            lambda folder: dcp.async_save(state, checkpoint_id=folder).result,
            lambda folder: dcp.load(live, checkpoint_id=folder),
        ),
    }
    compare(ours, [measure(name, *contender, check) for name, contender in contenders.items()])


def main():
    run_checks(the_pauses, saves_and_restores)
