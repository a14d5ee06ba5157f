"""DistributedDataParallel over gloo. The ranks meet in the file that the first argument names."""

import os
import sys

import torch
from torch import distributed, nn

rank, size = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
distributed.init_process_group("gloo", f"file://{sys.argv[1]}", rank=rank, world_size=size)
torch.manual_seed(rank)
layers = nn.Sequential(nn.Conv2d(3, 32, 3), nn.ReLU(), nn.Conv2d(32, 32, 3), nn.AdaptiveAvgPool2d(1), nn.Flatten())
model = nn.parallel.DistributedDataParallel(layers)
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
for _ in range(70):
    optimizer.zero_grad()
    loss = model(torch.randn(8, 3, 48, 48)).square().mean()
    loss.backward()
    optimizer.step()
print(f"rank {rank} loss {loss.item():.6f}")
distributed.destroy_process_group()
