"""Small models whose right answers are known, as factories for `layerprof run`."""

import itertools
import time

import torch
from torch import nn

WAITS_US = (20, 35, 50, 100, 500, 2000)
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


def tiny_1248():
    """Each block is three modules and a bare addition."""
    return tiny(312)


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


class BasicBlock(nn.Module):
    def __init__(self, inputs, outputs, stride):
        super().__init__()
        self.conv1, self.bn1 = nn.Conv2d(inputs, outputs, 3, stride, 1, bias=False), nn.BatchNorm2d(outputs)
        self.conv2, self.bn2 = nn.Conv2d(outputs, outputs, 3, 1, 1, bias=False), nn.BatchNorm2d(outputs)
        self.shortcut = nn.Conv2d(inputs, outputs, 1, stride, bias=False) if stride > 1 else nn.Identity()
        self.relu = nn.ReLU()

    def forward(self, x):
        return self.relu(self.shortcut(x) + self.bn2(self.conv2(self.relu(self.bn1(self.conv1(x))))))


PLANTED = "8.conv2"


def network():
    """ResNet-18 (He et al., 2016) on 128×128 images: 71 layers."""
    stem = [nn.Conv2d(3, 64, 7, 2, 3, bias=False), nn.BatchNorm2d(64), nn.ReLU(), nn.MaxPool2d(3, 2, 1)]
    widths = [64, 64, 64, 128, 128, 256, 256, 512, 512]
    blocks = [BasicBlock(inputs, outputs, outputs // inputs) for inputs, outputs in itertools.pairwise(widths)]
    model = nn.Sequential(*stem, *blocks, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(512, 1000))
    return model, (torch.randn(1, 3, 128, 128),)


def slowed_network():
    """The same, with one convolution made 15% slower."""
    model, inputs = network()
    layer = model.get_submodule(PLANTED)
    forward = layer.forward

    def slowed(x):
        start = time.perf_counter_ns()
        result = forward(x)
        end = start + 1.15 * (time.perf_counter_ns() - start)
        while time.perf_counter_ns() < end:
            pass
        return result

    layer.forward = slowed
    return model, inputs


class Sometimes(nn.Module):
    """Heavy work on one call in each `period`."""

    def __init__(self, period, calls):
        super().__init__()
        self.period, self.calls = period, calls
        self.light, self.heavy = nn.Linear(256, 256), nn.Sequential(nn.Linear(256, 4096), nn.Linear(4096, 256))

    def forward(self, x):
        self.calls += 1
        return self.light(x) if self.calls % self.period else self.heavy(self.light(x))


def toy_gpt():
    from transformers import GPT2Config, GPT2LMHeadModel

    config = GPT2Config(n_embd=64, n_head=4, n_layer=6, vocab_size=1000)
    return GPT2LMHeadModel(config).eval(), {"input_ids": torch.randint(5, 99, (1, 16))}
