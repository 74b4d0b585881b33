"""A Lightning run that you can kill at any moment, and that ends with the same bits when you start it again.

python lightning_loop.py FOLDER
"""

import sys
from pathlib import Path
from typing import Any

import lightning
import torch
import treepack
from lightning.pytorch.callbacks import ModelCheckpoint
from torch import nn
from torch.utils.data import DataLoader, DistributedSampler, TensorDataset


class Regression(lightning.LightningModule):  # type: ignore[misc]
    def __init__(self, width: int) -> None:
        super().__init__()
        self.save_hyperparameters()
        self.layers = nn.Sequential(
            nn.Linear(8, width), nn.BatchNorm1d(width), nn.Dropout(), nn.Linear(width, 1)
        )

    def training_step(self, batch: Any) -> Any:
        # Lightning's checkpoints hold no generator, so each step seeds its own dropout.
        torch.manual_seed(self.global_step)
        loss = nn.functional.mse_loss(self.layers(batch[0]), batch[1])
        print(f"step {self.global_step}: loss {loss:.4f}", flush=True)
        return loss

    def configure_optimizers(self) -> Any:
        optimizer = torch.optim.AdamW(self.parameters())
        return [optimizer], [torch.optim.lr_scheduler.MultiStepLR(optimizer, [5, 10])]


torch.manual_seed(0)
folder, inputs = Path(sys.argv[1]), torch.randn(64, 8)
data = TensorDataset(inputs, inputs.sum(1, keepdim=True))
# This sampler's order goes by the epoch alone.
loader = DataLoader(data, 16, sampler=DistributedSampler(data, num_replicas=1, rank=0))

trainer = lightning.Trainer(
    plugins=[treepack.lightning.CheckpointIO()],
    callbacks=[ModelCheckpoint(folder, "{step:08}")],
    max_epochs=15,
    logger=False,
    enable_progress_bar=False,
    enable_model_summary=False,
)
trainer.fit(Regression(width=256), loader, ckpt_path=max(folder.glob("*.ckpt"), default=None))
