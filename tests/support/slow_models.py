"""Models with one planted cause of slowness each, with the remedy as an argument, and some with none."""

import time

import torch
from torch import nn
from torch.nn import functional


def mlp(width=512, depth=6, rows=128):
    layers = [each for _ in range(depth) for each in (nn.Linear(width, width), nn.ReLU())]
    return nn.Sequential(*layers), (torch.randn(rows, width),)


def convolutions(channels=64, size=40, channels_last=False):
    layers = [each for _ in range(6) for each in (nn.Conv2d(channels, channels, 3, padding=1), nn.ReLU(inplace=True))]
    layout = torch.channels_last if channels_last else torch.contiguous_format
    model, x = nn.Sequential(*layers), torch.randn(1, channels, size, size)
    return model.to(memory_format=layout), (x.to(memory_format=layout),)


def recurrent():
    return nn.Sequential(nn.LSTM(256, 256, 2)), (torch.randn(32, 16, 256),)


class Block(nn.Module):
    def __init__(self, width, fused):
        super().__init__()
        self.norm, self.qkv, self.fused = nn.LayerNorm(width), nn.Linear(width, 3 * width), fused
        self.mlp = nn.Sequential(nn.Linear(width, 4 * width), nn.ReLU(), nn.Linear(4 * width, width))

    def forward(self, x):
        q, k, v = self.qkv(self.norm(x)).unflatten(-1, (3, 4, -1)).permute(2, 0, 3, 1, 4)
        if self.fused:
            mixed = functional.scaled_dot_product_attention(q, k, v)
        else:
            scores = q @ k.transpose(-1, -2) / q.shape[-1] ** 0.5
            mixed = torch.where(scores > -1e4, scores, -1e4).softmax(-1) @ v
        return x + self.mlp(mixed.transpose(1, 2).flatten(2))


def transformer(width=384, tokens=64, fused=True):
    return nn.Sequential(*(Block(width, fused) for _ in range(3))), (torch.randn(1, tokens, width),)


def long_attention(fused=False):
    return transformer(64, 1024, fused)


class Around(nn.Module):
    """Runs `before` on the input of a small network."""

    def __init__(self, before):
        super().__init__()
        self.before, self.net = before, mlp(128, 4)[0]

    def forward(self, x):
        return self.net(self.before(x))


def marked_preprocessing():
    def before(x):
        with torch.profiler.record_function("tokenise"):
            time.sleep(0.03)
        return x

    return Around(before), (torch.randn(8, 128),)


def python_loop():
    return Around(lambda x: x * bool(sum(number * number for number in range(500_000)))), (torch.randn(8, 128),)


def row_by_row():
    return Around(lambda x: torch.stack([row * 2 + 1 for row in x])), (torch.randn(200, 128),)


def casts(needless=True):
    def before(x):
        for _ in range(8 if needless else 0):
            x = x.double().float()
        return x[:64]

    return Around(before), (torch.randn(8192, 128),)


def pointwise():
    def before(x):
        for _ in range(6):
            x = (x * 1.01 + 0.5).relu() - x
        return x[:64]

    return Around(before), (torch.randn(8192, 128),)


def language_model(quantised=False):
    from transformers import LlamaConfig, LlamaForCausalLM

    config = LlamaConfig(
        vocab_size=1000, hidden_size=1536, intermediate_size=6144, num_hidden_layers=2, num_attention_heads=12
    )
    model = LlamaForCausalLM(config).eval()
    if quantised:
        model = torch.ao.quantization.quantize_dynamic(model, {nn.Linear})
    return model, {"input_ids": torch.randint(5, 99, (1, 4))}


def deep_training():
    return mlp(64, 24, 32768)


def exported(factory, path, **sizes):
    model, inputs = factory(**sizes)
    torch.onnx.export(model.eval(), inputs, path, dynamo=False, input_names=["x"], opset_version=17)
    return path


def quantised_statically(path, output, **options):
    """Every operator that the quantiser knows, as its defaults have it."""
    import numpy as np
    import onnxruntime
    from onnxruntime import quantization

    shape = onnxruntime.InferenceSession(path).get_inputs()[0].shape
    examples = iter([{"x": np.random.default_rng(0).normal(size=shape).astype(np.float32)}])
    reader = type("Reader", (), {"get_next": lambda self: next(examples, None)})()
    quantization.quantize_static(path, output, reader, activation_type=quantization.QuantType.QUInt8, **options)
    return output


def large_embedding(fused=False):
    model, ids = embedding()
    return model, ids, torch.mean, torch.optim.AdamW(model.parameters(), fused=fused)


def embedding(rows=40_000, sparse=False):
    return nn.Sequential(nn.Embedding(rows, 64, sparse=sparse), nn.Linear(64, 8)), (torch.randint(rows, (32, 16)),)
