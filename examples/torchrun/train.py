"""DDP across nodes that share no disk. The lines marked `# Skyfare` carry it through the loss of any of them."""

import hashlib
import os
import time

import torch
import torch.distributed as dist
from torch import nn
from torch.utils.data import DataLoader, DistributedSampler, TensorDataset

from skyfare.hooks.pytorch import Checkpointer  # Skyfare

STEPS = int(os.environ.get("STEPS", 320))
PAUSE = float(os.environ.get("PAUSE", 0.1))  # seconds a step, standing in for a larger model

device = f"cuda:{os.environ['LOCAL_RANK']}" if torch.cuda.is_available() else "cpu"
if device != "cpu":
    torch.cuda.set_device(device)
dist.init_process_group("gloo" if device == "cpu" else "nccl")
torch.manual_seed(0)

points = torch.randn(2048, 16)
labels = (points[:, :8].sum(1) * points[:, 8:].sum(1) > 0).long()
data = TensorDataset(points, labels)
loader = DataLoader(data, batch_size=32, sampler=DistributedSampler(data))
network = nn.Sequential(nn.Linear(16, 64), nn.ReLU(), nn.Dropout(0.1), nn.Linear(64, 2))
model = nn.parallel.DistributedDataParallel(network.to(device))
optimizer = torch.optim.AdamW(model.parameters(), lr=0.01)
schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, STEPS)
torch.manual_seed(1 + dist.get_rank())  # each rank drops out differently

checkpointer = Checkpointer(model=model, optimizer=optimizer, schedule=schedule)  # Skyfare
for step, (x, y) in checkpointer.batches(loader, steps=STEPS):  # Skyfare
    loss = nn.functional.cross_entropy(model(x.to(device)), y.to(device))
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    schedule.step()
    if dist.get_rank() == 0:
        print(f"step {step + 1} loss {loss.item():.4f}", flush=True)
    time.sleep(PAUSE)

if dist.get_rank() == 0:
    weights = b"".join(tensor.cpu().numpy().tobytes() for tensor in network.state_dict().values())
    print("weights", hashlib.sha256(weights).hexdigest())
dist.destroy_process_group()
