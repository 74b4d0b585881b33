"""A model is trained with fused Adam, killed in the middle of a save, and resumed in place, bit for bit."""

import hashlib
import os
import signal
import subprocess
import sys

import treepack
from common import MIB, GpuPeak, HostPeak, report, run_checks, sized, start_torch, through_dlpack

LAST, EVERY, KILLED_AT, BATCH = 12, 3, 9, 8


def train(folder, killed_at):
    torch, device = start_torch()
    nn, width = torch.nn, sized(8192, 256)
    torch.use_deterministic_algorithms(True)
    torch.manual_seed(0)
    images = torch.utils.data.TensorDataset(torch.randn(LAST * BATCH, 3, 8, 8))
    with device:
        model = nn.Sequential(
            *(nn.Conv2d(3, 64, 3), nn.BatchNorm2d(64), nn.ReLU(), nn.Conv2d(64, 64, 1), nn.Flatten()),
            *(
                nn.Linear(64 * 36, width),
                nn.GELU(),
                nn.Dropout(0.1),
                nn.Linear(width, width),
                nn.Linear(width, 192),
            ),
        ).to(memory_format=torch.channels_last)
        model.register_buffer("history", torch.zeros(192).to(torch.float8_e4m3fn))
    optimizer, random = torch.optim.Adam(model.parameters(), 1e-4, fused=True), sized(torch.cuda, torch)

    def state():
        return {
            "model": model.state_dict(),
            "optimizer": optimizer.state_dict(),
            "random": random.get_rng_state(),
        }

    def tensors():
        return [
            *model.state_dict().values(),
            *(each for own in optimizer.state.values() for each in own.values()),
        ]

    with treepack.CheckpointManager(folder, keep_last=2) as manager:
        with GpuPeak(torch) as gpu, HostPeak() as host:
            if restored := manager.restore(into=state()):
                optimizer.load_state_dict(restored.tree["optimizer"])
                random.set_rng_state(restored.tree["random"])
        if restored:
            nbytes, weights = (
                sum(each.nbytes for each in tensors()),
                sum(each.nbytes for each in model.parameters()),
            )
            report(
                f"Resuming step {restored.step}, of {nbytes / MIB:.0f} MiB, took {gpu.rise / MIB:.0f} MiB on the GPU, "
                f"{(nbytes - weights) / MIB:.0f} of it for Adam's new state, and {host.rise / MIB:.0f} on the host."
            )
            assert gpu.rise <= nbytes - weights + 32 * MIB
        for first in range(restored.step if restored else 0, LAST, EVERY):
            # Its workers are forked anew each time, while the snapshot's pinned memory is being written out.
            loader = torch.utils.data.DataLoader(
                images,
                BATCH,
                sampler=range(first * BATCH, (first + EVERY) * BATCH),
                num_workers=2,
                multiprocessing_context="fork",
                generator=torch.Generator(),
            )
            for (batch,) in loader:
                batch = batch.to(device, memory_format=torch.channels_last)
                optimizer.zero_grad()
                output = model(batch)
                (output - batch.flatten(1)).square().mean().backward()
                optimizer.step()
                model.history.copy_((model.history.float() + output[0].detach()).to(torch.float8_e4m3fn))
            tree = state()
            nbytes = sum(each.nbytes for each in tensors()) + sized(0, tree["random"].nbytes)
            with GpuPeak(torch) as gpu, HostPeak() as host, through_dlpack(from_gpu=nbytes):
                manager.save(first + EVERY, tree)
            if first + EVERY == killed_at:
                os.kill(os.getpid(), signal.SIGKILL)
            if first == 0 and not killed_at:
                report(
                    f"The first save took {gpu.rise / MIB:.0f} MiB on the GPU, {host.rise / MIB:.0f} on the host."
                )
    digest = hashlib.sha256()
    for tensor in tensors():
        digest.update(tensor.cpu().contiguous().flatten().view(torch.uint8).numpy())
    print(restored.step if restored else 0, digest.hexdigest())


def run(folder, killed_at=0):
    """Gives the exit status, the step that it started from and its last bits."""
    settings = {"PYTORCH_CUDA_ALLOC_CONF": "expandable_segments:True", "CUBLAS_WORKSPACE_CONFIG": ":4096:8"}
    program = f"import torch_training; torch_training.train({folder!r}, {killed_at})"
    done = subprocess.run(
        [sys.executable, "-c", program],
        env=os.environ | settings,
        stdout=subprocess.PIPE,
        text=True,
        check=False,
    )
    print(done.stdout, end="", flush=True)
    return done.returncode, *done.stdout.split()[-2:]


def a_killed_run_resumes_bit_for_bit():
    status, _, expected = run("whole")
    assert status == 0
    assert run("killed", KILLED_AT)[0] == -signal.SIGKILL
    status, start, found = run("killed")
    assert status == 0 and int(start) in (KILLED_AT - EVERY, KILLED_AT), (status, start)
    assert found == expected, "the resumed run ended with other bits"
    report("The resumed run ended with the same bits as the whole one.")


def main():
    run_checks(a_killed_run_resumes_bit_for_bit)
