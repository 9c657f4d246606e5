"""A Lightning module. The lines marked `# Skyfare` carry it through a reclaim."""

import hashlib
import os
import time

import lightning
import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

from skyfare.hooks.lightning import Checkpointer  # Skyfare

STEPS = int(os.environ.get("STEPS", 320))
PAUSE = float(os.environ.get("PAUSE", 0.1))  # seconds a step, standing in for a larger model


class Classifier(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.network = nn.Sequential(nn.Linear(16, 64), nn.ReLU(), nn.Dropout(0.1), nn.Linear(64, 2))

    def training_step(self, batch):
        x, y = batch
        loss = nn.functional.cross_entropy(self.network(x), y)
        print(f"step {self.global_step + 1} loss {loss.item():.4f}", flush=True)
        time.sleep(PAUSE)
        return loss

    def configure_optimizers(self):
        optimizer = torch.optim.AdamW(self.parameters(), lr=0.01)
        schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, STEPS)
        return [optimizer], [{"scheduler": schedule, "interval": "step"}]


lightning.seed_everything(0)
points = torch.randn(2048, 16)
labels = (points[:, :8].sum(1) * points[:, 8:].sum(1) > 0).long()
loader = DataLoader(TensorDataset(points, labels), batch_size=64, shuffle=True)
model = Classifier()

checkpointer = Checkpointer()  # Skyfare
trainer = lightning.Trainer(
    max_steps=STEPS,
    devices=1,
    deterministic=True,
    logger=False,
    enable_checkpointing=False,
    enable_progress_bar=False,
    callbacks=[checkpointer],  # Skyfare
)
trainer.fit(model, loader, ckpt_path=checkpointer.latest)  # Skyfare

weights = b"".join(tensor.cpu().numpy().tobytes() for tensor in model.state_dict().values())
print("weights", hashlib.sha256(weights).hexdigest())
