"""What does watching memory cost, and is a predicted peak the measured one?"""

import sys
import time
import warnings

import torch
import transformers
from results import row, section
from torch import nn
from torch.utils.checkpoint import checkpoint

import layerprof
from layerprof_probe.memory import look, roots


class Checkpointed(nn.Module):
    def __init__(self, block):
        super().__init__()
        self.block = block

    def forward(self, x):
        return checkpoint(self.block, x, use_reentrant=False)


class Block(nn.Sequential):
    def __init__(self, width):
        super().__init__(nn.Conv2d(width, width, 3, padding=1), nn.BatchNorm2d(width), nn.GELU())


class Cnn(nn.Module):
    def __init__(self, has_checkpoints=False):
        super().__init__()
        self.stem, self.head = nn.Conv2d(3, 16, 3, padding=1), nn.Linear(16, 10)
        self.blocks = nn.ModuleList(Checkpointed(Block(16)) if has_checkpoints else Block(16) for _ in range(6))

    def forward(self, x):
        x = self.stem(x)
        for block in self.blocks:
            x = block(x)
        return self.head(x.mean((2, 3)))


def gpt(has_checkpoints=False):
    config = transformers.GPT2Config(n_embd=64, n_head=4, n_layer=4, vocab_size=1000, bos_token_id=0, eos_token_id=0)
    model = transformers.GPT2LMHeadModel(config)
    if has_checkpoints:
        model.gradient_checkpointing_enable()
    return model


def measured_bytes(model, x, mode):
    """By a profile at that size, which shares no code with the prediction."""
    return layerprof.profile(model, x, mode=mode, threads=1, runs=1, warmup=2).table("holders")["bytes"].sum()


def predictions():
    section("Predicted peaks, at 8 times the largest measured size")
    cases = [
        ("CNN, batch", Cnn, "batch", lambda size: torch.randn(size, 3, 32, 32), 2),
        ("GPT, batch", gpt, "batch", lambda size: torch.randint(999, (size, 64)), 2),
        ("GPT, length", gpt, "sequence-length", lambda size: torch.randint(999, (2, size)), 64),
    ]
    for title, build, by, inputs, own in cases:
        for mode in ("infer", "train"):
            rows = layerprof.fit(build(), inputs(own), memory="1GiB", by=by, mode=mode, threads=1)
            axis = "batch_size" if by == "batch" else "sequence_length"
            size = 8 * rows.filter("measured")[axis].max()
            predicted = rows.filter(**{axis: size}).row(0, named=True)
            for has_checkpoints, column in enumerate(["total_bytes", "checkpointed_bytes"][: 1 + (mode == "train")]):
                error = 100 * (predicted[column] / measured_bytes(build(has_checkpoints), inputs(size), mode) - 1)
                label = f"{title}, {mode}{', with checkpoints' * has_checkpoints}"
                row(label, f"{error:+.2f}%", "2%", abs(error) <= 2)


def looking():
    section("One look at a script's holders")
    holdings = {
        "A million floats in lists": lambda: [[float(each) for each in range(100)] for _ in range(10_000)],
        "A million objects in dicts": lambda: [{"name": str(each), "box": [each]} for each in range(250_000)],
        "100,000 tensors": lambda: [torch.zeros(2) for _ in range(100_000)],
    }
    for title, make in holdings.items():
        held, began = make(), time.perf_counter()
        seen = look.take([sys._getframe()], 1, 0, [], roots.inspectors())
        seconds = time.perf_counter() - began
        assert seen.holders["held"].objects > len(held)
        row(title, f"{seconds:.2f} s", "1.5 s", seconds < 1.5)
        del held


def main():
    warnings.simplefilter("ignore")
    transformers.logging.set_verbosity_error()
    looking()
    predictions()
