"""A plain PyTorch loop, on the GPU if there is one. The lines marked `# Skyfare` carry it through a reclaim."""

import hashlib
import os
import time

import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

from skyfare.hooks.pytorch import Checkpointer  # Skyfare

STEPS = int(os.environ.get("STEPS", 320))
PAUSE = float(os.environ.get("PAUSE", 0.1))  # seconds a step, standing in for a larger model

os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
torch.use_deterministic_algorithms(True)
torch.manual_seed(0)
device = "cuda" if torch.cuda.is_available() else "cpu"

points = torch.randn(2048, 16)
labels = (points[:, :8].sum(1) * points[:, 8:].sum(1) > 0).long()
loader = DataLoader(
    TensorDataset(points, labels), batch_size=64, shuffle=True, num_workers=1, multiprocessing_context="fork"
)
model = nn.Sequential(nn.Linear(16, 64), nn.ReLU(), nn.Dropout(0.1), nn.Linear(64, 2)).to(device)
optimizer = torch.optim.AdamW(model.parameters(), lr=0.01)
schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, STEPS)

checkpointer = Checkpointer(model=model, optimizer=optimizer, schedule=schedule)  # Skyfare
for step, (x, y) in checkpointer.batches(loader, steps=STEPS):  # Skyfare
    loss = nn.functional.cross_entropy(model(x.to(device)), y.to(device))
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    schedule.step()
    print(f"step {step + 1} loss {loss.item():.4f}", flush=True)
    time.sleep(PAUSE)

weights = b"".join(tensor.cpu().numpy().tobytes() for tensor in model.state_dict().values())
print("weights", hashlib.sha256(weights).hexdigest())
