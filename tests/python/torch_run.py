"""An AdamW run with dropout and a schedule. It prints its first step and its last bits."""

import hashlib

import torch
import treepack


def main(folder, last):
    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Linear(300, 300), torch.nn.BatchNorm1d(300), torch.nn.Dropout(0.2))
    optimizer = torch.optim.AdamW(model.parameters(), 0.01)
    parts = {
        "model": model,
        "optimizer": optimizer,
        "schedule": torch.optim.lr_scheduler.MultiStepLR(optimizer, [4, 9]),
    }
    with treepack.CheckpointManager(folder, keep_last=2) as manager:
        if restored := manager.restore():
            torch.set_rng_state(restored.tree["random"])
            for name, part in parts.items():
                part.load_state_dict(restored.tree[name])
        first = restored.step if restored else 0
        for step in range(first + 1, last + 1):
            x = torch.randn(8, 300)
            optimizer.zero_grad()
            (model(x) - x).square().mean().backward()
            optimizer.step()
            parts["schedule"].step()
            if step % 3 == 0:
                manager.save(
                    step,
                    {name: part.state_dict() for name, part in parts.items()}
                    | {"random": torch.get_rng_state()},
                )
    print(
        first,
        hashlib.sha256(
            b"".join(tensor.numpy().tobytes() for tensor in model.state_dict().values())
        ).hexdigest(),
    )
