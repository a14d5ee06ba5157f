"""A user's training script for the simulated device. Its arguments are switches, as in `item` or `capture=7`.

It prints a digest of its weights, and how often it has waited for the device after each step.
"""

import hashlib
import json
import sys
import time

import torch
from torch.utils.checkpoint import checkpoint

SWITCHES = dict(each.partition("=")[::2] for each in sys.argv[1:])
WIDTH, DEPTH = 16, 4


class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = torch.nn.ModuleList(torch.nn.Linear(WIDTH, WIDTH) for _ in range(DEPTH))

    def forward(self, x):
        for layer in self.layers:
            if "checkpoint" in SWITCHES:
                x = checkpoint(layer, x, use_reentrant=SWITCHES["checkpoint"] == "reentrant")
            else:
                x = layer(x)
            x = x * 0.5
        return x


class Batches(torch.utils.data.Dataset):
    def __len__(self):
        return int(SWITCHES.get("steps", 26))

    def __getitem__(self, index):
        time.sleep(float(SWITCHES.get("load", 0)))
        return torch.full((2, WIDTH), index / 10)


def net():
    return Net(), torch.ones(2, WIDTH, requires_grad=True)


def prepare():
    time.sleep(float(SWITCHES.get("prepare", 0)))


def main():
    torch.manual_seed(0)
    model, device = Net(), SWITCHES.get("device", "sim")
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    for _ in range(int(SWITCHES.get("late", 0))):
        model(torch.ones(2, WIDTH)).sum().backward()
        optimizer.step()
    model.to(device)
    scaler = torch.amp.GradScaler("sim", enabled="overflow" in SWITCHES)
    waits = []
    loader = torch.utils.data.DataLoader(Batches(), batch_size=None, num_workers=int(SWITCHES.get("workers", 0)))
    for number, batch in enumerate(loader):
        x = batch.to(device, non_blocking=True).requires_grad_()
        prepare()
        if str(number) in SWITCHES.get("capture", "").split(","):
            graph = torch.sim.Graph()
            graph.capture_begin()
            model(x)
            graph.capture_end()
        if str(number) in SWITCHES.get("unseen-capture", "").split(","):
            torch.sim._library.begin_capture()
            model(x).sum().backward()
            optimizer.step()
            torch.sim._library.end_capture()
        optimizer.zero_grad()
        loss = model(x).sum()
        overflows = str(number) in SWITCHES.get("overflow", "").split(",")
        scaler.scale(loss * float("inf") if overflows else loss).backward()
        scaler.step(optimizer)
        scaler.update()
        if "item" in SWITCHES:
            loss.item()
        waits.append(torch.sim.waits())
    weights = b"".join(weight.detach().cpu().numpy().tobytes() for weight in model.parameters())
    print(json.dumps({"weights": hashlib.sha256(weights).hexdigest(), "waits": waits}))


if __name__ == "__main__":
    main()
