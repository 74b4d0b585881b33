"""What a torch training loop pays for its checkpoints: python_loop.py FOLDER"""

import os
import statistics
import sys
import tempfile
import time
import timeit
from collections.abc import Callable
from pathlib import Path

import torch
import treepack

ROUNDS, CALLS = 7, 100_000


def seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def main(folder: Path) -> None:
    model = torch.nn.Sequential(*(torch.nn.Linear(1024, 1024) for _ in range(40)))
    optimizer = torch.optim.AdamW(model.parameters())
    state, file, times = (
        {"model": model, "optimizer": optimizer},
        folder / "peer.pt",
        dict[str, list[float]](),
    )

    def tree() -> object:
        return {"model": model.state_dict(), "optimizer": optimizer.state_dict()}

    def torch_save() -> None:
        with file.open("wb") as opened:
            torch.save(tree(), opened)
            os.fsync(opened.fileno())

    def torch_load() -> None:
        for name, saved in torch.load(file).items():
            state[name].load_state_dict(saved)

    with treepack.torch.Checkpointer(folder / "run", state, keep_last=2, every_seconds=1e9) as run:
        for step in range(ROUNDS + 1):
            model(torch.randn(2, 1024)).sum().backward()
            optimizer.step()
            for name in ("peer.pt", "ours.pt"):
                (folder / name).unlink(missing_ok=True)
            found = {"`torch.save` and `fsync`": seconds(torch_save)}
            found["`treepack.save` to .pt"] = seconds(lambda: treepack.save(folder / "ours.pt", tree()))
            found["`Checkpointer.save`, the pause"] = pause = seconds(lambda: run.save(step))  # noqa: B023
            found["The same, until it is durable"] = pause + seconds(run.wait)
            # As after a restart. A step is written past the page cache, so it is not there either.
            with file.open("rb") as opened:
                os.posix_fadvise(opened.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
            found["`torch.load` and `load_state_dict`"] = seconds(torch_load)
            found["`Checkpointer.resume`"] = seconds(run.resume)
            for name, each in found.items():
                times.setdefault(name, []).append(each)
        loss = torch.ones(())
        idle = timeit.timeit(lambda: run.maybe_save(ROUNDS + 1, metrics={"loss": loss}), number=CALLS) / CALLS

    print(
        f"\n### A training loop\n\n| {file.stat().st_size / 1e6:.0f} MB | Time | Against torch |\n|---|---|---|"
    )
    for name, own in times.items():
        median = statistics.median(own[1:])
        if name.startswith("`torch."):
            peer = median
        print(f"| {name} | {median * 1e3:.0f} ms | {peer / median:.2f}x |")
    print(f"| `maybe_save`, when nothing is due | {idle * 1e6:.1f} µs | |")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory(dir=sys.argv[1]) as scratch:
        main(Path(scratch))
