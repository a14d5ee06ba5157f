"""Profiles a model on a clock that moves only when it is told to, or is read. Prints the tables as JSON."""

import json
import time

import torch
from torch import nn


class Clock:
    """Reading it takes a microsecond, as a real timer has a cost."""

    now_ns = readings = 0

    def read(self):
        self.readings += 1
        self.spend(1)
        return self.now_ns

    def spend(self, microseconds):
        self.now_ns += 1000 * microseconds


clock = Clock()


class Leaf(nn.Module):
    def __init__(self, microseconds):
        super().__init__()
        self.microseconds = microseconds

    def forward(self, x):
        clock.spend(self.microseconds)
        return x.relu()


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = Leaf(2000), Leaf(4000)

    def forward(self, x):
        clock.spend(300)
        return self.first(self.second(self.first(x)))


class Net(nn.Module):
    """A step in which nothing times its layers takes `unprofiled_us` more."""

    def __init__(self, unprofiled_us):
        super().__init__()
        self.stem, self.block, self.unprofiled_us = Leaf(1000), Block(), unprofiled_us

    def forward(self, x):
        readings = clock.readings
        clock.spend(500)
        x = self.block(self.stem(x))
        if clock.readings == readings:
            clock.spend(self.unprofiled_us)
        return x


def tables(model):
    import layerprof

    profile = layerprof.profile(model, torch.ones(4), threads=1, runs=5)
    return {name: profile.table(name).to_dicts() for name in ("summary", "layers", "modules")}


time.perf_counter_ns = clock.read
print(json.dumps({"steady": tables(Net(0)), "slower unprofiled": tables(Net(2450))}))
