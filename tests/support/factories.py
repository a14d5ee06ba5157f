"""Models for the tests, as `layerprof run` takes them."""

import ctypes
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import torch
from torch import nn


class Residual(nn.Module):
    def __init__(self, channels=8):
        super().__init__()
        self.conv = nn.Conv2d(channels, channels, 3, padding=1, bias=False)
        self.norm = nn.BatchNorm2d(channels)
        self.relu = nn.ReLU()

    def forward(self, x):
        return self.relu(x + self.norm(self.conv(self.relu(x))))


class Net(nn.Module):
    def __init__(self, channels=8):
        super().__init__()
        self.stem = nn.Conv2d(3, channels, 3, padding=1)
        self.blocks = nn.Sequential(Residual(channels), Residual(channels))
        self.head = nn.Linear(channels, 4)

    def forward(self, image):
        return self.head(self.blocks(self.stem(image)).mean((2, 3)))


def net(batch_size=1):
    print("frameworks and factories print to stdout")
    return Net(), (torch.randn(batch_size, 3, 16, 16),)


def state_dict():
    return Net().state_dict(), (torch.zeros(1),)


class Failing(nn.Module):
    def __init__(self, fail):
        super().__init__()
        self.fail = fail

    def forward(self, x):
        return self.fail()


def raises():
    return Failing(lambda: 1 / 0), (torch.zeros(1),)


def segfaults():
    return Failing(lambda: ctypes.string_at(0)), (torch.zeros(1),)


def is_killed():
    return Failing(lambda: os.kill(os.getpid(), signal.SIGKILL)), (torch.zeros(1),)


def exhausts_memory():
    return Failing(lambda: torch.empty(2**50)), (torch.zeros(1),)


def hangs():
    worker = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(600)"])
    Path("pids.partial").write_text(f"{os.getpid()} {worker.pid}")
    Path("pids.partial").rename("pids")
    return Failing(lambda: time.sleep(600)), (torch.zeros(1),)


class Does(nn.Module):
    def __init__(self, work):
        super().__init__()
        self.work = work

    def forward(self, x):
        return self.work(x)


class Calls(nn.Module):
    """A model whose forward is `function(self, *inputs)`."""

    def __init__(self, function, **parts):
        super().__init__()
        self.function = function
        for name, part in parts.items():
            setattr(self, name, part)

    def forward(self, *inputs):
        return self.function(self, *inputs)


class Ones(torch.utils.data.Dataset):
    def __len__(self):
        return 4

    def __getitem__(self, index):
        return torch.ones(3)


def spawns_workers():
    loader = torch.utils.data.DataLoader(Ones(), batch_size=4, num_workers=1, multiprocessing_context="spawn")
    return nn.Sequential(nn.Linear(3, 2)), (next(iter(loader)),)
