"""A step waits 40 ms for data, 10 ms in a range and 20 ms in a function. An argument names a trace to write."""

import contextlib
import sys
import time

import torch
from torch import nn


class Slow(torch.utils.data.Dataset):
    def __len__(self):
        return 4 * 30

    def __getitem__(self, index):
        time.sleep(0.01)
        return torch.randn(3, 16, 16), index % 10


def tidy():
    time.sleep(0.02)


def own_profiler():
    return torch.profiler.profile(
        schedule=torch.profiler.schedule(skip_first=2, wait=2, warmup=1, active=3, repeat=1),
        on_trace_ready=lambda done: done.export_chrome_trace(sys.argv[1]),
    )


torch.manual_seed(0)
model = nn.Sequential(nn.Conv2d(3, 8, 3), nn.Dropout(), nn.Flatten(), nn.Linear(8 * 14 * 14, 10))
criterion, optimizer = nn.CrossEntropyLoss(), torch.optim.AdamW(model.parameters())
with own_profiler() if sys.argv[1:] else contextlib.nullcontext() as profiler:
    for images, labels in torch.utils.data.DataLoader(Slow(), batch_size=4, shuffle=True):
        with torch.profiler.record_function("augment"):
            time.sleep(0.01)
        tidy()
        optimizer.zero_grad()
        loss = criterion(model(images), labels)
        loss.backward()
        optimizer.step()
        if profiler:
            profiler.step()
print(f"loss {loss.item():.6f}")
