"""Training scripts, each with one planted fault or none, and the edit that mends it."""

TEMPLATE = """\
import time

import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

{setup}


class Data(torch.utils.data.Dataset):
    def __len__(self):
        return {batch} * {epoch}

    def __getitem__(self, index):
        {load}
        return torch.randn({shape}), index % 10


class Block(nn.Module):
    def __init__(self, width):
        super().__init__()
        up, down = nn.Linear(width, 2 * width), nn.Linear(2 * width, width)
        self.inner = nn.Sequential(nn.LayerNorm(width), up, nn.GELU(), down)

    def forward(self, x):
        return x + {call}


def convolutions(width, pooling):
    layers = [nn.Conv2d(3, width, 3, padding=1), nn.BatchNorm2d(width), nn.ReLU(), pooling]
    layers += [nn.Conv2d(width, width, 1), nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(width, 10)]
    return nn.Sequential(*layers)


def blocks(width, depth):
    return nn.Sequential(*(Block(width) for _ in range(depth)), nn.Linear(width, 10))


model = {model}
{change}
optimizer = torch.optim.{optimizer}
loader = torch.utils.data.DataLoader(Data(), batch_size={batch}{loader})
for epoch in range(1000):
    for x, y in loader:
        {autocast}
            loss = nn.functional.cross_entropy(model(x), y)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        print(flush=True)
"""
USUAL = {
    "setup": "",
    "load": "pass",
    "batch": 192,
    "epoch": 1000,
    "shape": "384",
    "call": "self.inner(x)",
    "model": "blocks(384, 4)",
    "change": "",
    "optimizer": "SGD(model.parameters(), 0.01)",
    "loader": "",
    "autocast": "if True:",
}
ADAM, FUSED = {"optimizer": "AdamW(model.parameters())"}, {"optimizer": "AdamW(model.parameters(), fused=True)"}
AUTOCAST = {"autocast": 'with torch.autocast("cpu", torch.bfloat16):'}
CHECKPOINTS = {"call": "checkpoint(self.inner, x, use_reentrant=False)"}
IMAGES = {"batch": 16, "shape": "3, 64, 64", "model": "convolutions(32, nn.MaxPool2d(3, 2))"}
CHANNELS_LAST = {"change": "model.to(memory_format=torch.channels_last)"}
SLOW_DISK = {"load": "time.sleep(0.0002)"}
TINY = {"batch": 8, "shape": "32", "model": "blocks(32, 24)"}
SHORT_EPOCHS = {"epoch": 10, "batch": 32, "loader": ", num_workers=2"}
WIDE = {"batch": 16, "shape": "512", "model": "blocks(512, 4)"}

#: By name: what makes the fault, and what mends it.
FAULTS = {
    "slow disk": (SLOW_DISK, {"loader": ", num_workers=2"}),
    "workers started in each epoch": (SHORT_EPOCHS, {"loader": ", num_workers=2, persistent_workers=True"}),
    "too many threads": ({"setup": "torch.set_num_threads(8)"}, {"setup": "torch.set_num_threads(1)"}),
    "unfused optimizer": (WIDE | ADAM, FUSED),
    "emulated autocast": ({"batch": 32} | AUTOCAST, {"autocast": "if True:"}),
    "default layout": (IMAGES, CHANNELS_LAST),
    "anomaly detection": (TINY | {"setup": "torch.autograd.set_detect_anomaly(True)"}, {"setup": ""}),
    "needless checkpoints": (CHECKPOINTS, {"call": "self.inner(x)"}),
}
HEALTHY = {
    "blocks": {},
    "wide, fused": WIDE | FUSED,
    "images, channels-last": IMAGES | CHANNELS_LAST,
    "deep and narrow": TINY,
    "slow disk, with workers": SLOW_DISK | {"loader": ", num_workers=3"},
}
#: Those whose findings give a gain.
WITH_GAINS = {
    **{name: FAULTS[name] for name in ("slow disk", "workers started in each epoch", "unfused optimizer")},
    **{name: FAULTS[name] for name in ("emulated autocast", "needless checkpoints")},
    "slower disk": ({"load": "time.sleep(0.0006)"}, {"loader": ", num_workers=4"}),
    "unfused optimizer, larger batch": ({"batch": 96} | ADAM, FUSED),
    "unfused optimizer, many weights": (TINY | ADAM, FUSED),
    "emulated autocast, narrow": (
        {"batch": 64, "shape": "128", "model": "blocks(128, 3)"} | AUTOCAST,
        {"autocast": "if True:"},
    ),
    "needless checkpoints, wide": (WIDE | {"batch": 64} | CHECKPOINTS, {"call": "self.inner(x)"}),
}


def source(*settings):
    return TEMPLATE.format(**USUAL | {name: value for each in settings for name, value in each.items()})
