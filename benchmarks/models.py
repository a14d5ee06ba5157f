"""Small models whose right answers are known, as factories for `layerprof run`."""

import time

import torch
from torch import nn

WAITS_US = (20, 50, 100, 500, 2000)
SIDE = 768


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear, self.norm, self.relu = nn.Linear(32, 32), nn.LayerNorm(32), nn.ReLU()

    def forward(self, x):
        return x + self.relu(self.norm(self.linear(x)))


def tiny(blocks=200):
    """800 modules that each do almost nothing: the hardest case for a profiler."""
    return nn.Sequential(*(Block() for _ in range(blocks))), (torch.randn(1, 32),)


class Wait(nn.Module):
    def __init__(self, microseconds):
        super().__init__()
        self.nanoseconds = microseconds * 1000

    def forward(self, x):
        end = time.perf_counter_ns() + self.nanoseconds
        while time.perf_counter_ns() < end:
            pass
        return x


def waits():
    return nn.Sequential(*map(Wait, WAITS_US)), (torch.zeros(1, 1),)


class BareProduct(nn.Module):
    """A matrix product between two modules."""

    def __init__(self):
        super().__init__()
        self.before, self.after = nn.ReLU(), nn.ReLU()
        self.weight = nn.Parameter(torch.randn(SIDE, SIDE))

    def forward(self, x):
        return self.after(self.before(x) @ self.weight)


def bare_product():
    return BareProduct(), (torch.randn(SIDE, SIDE),)
