"""Costs of what the profiler does not describe, and the roofs that they are held to."""

import polars as pl
import pytest
import torch
from factories import Does
from torch import nn
from torch.ao import quantization
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

import layerprof
from layerprof._model.manifest import Peaks

QUICK = {"runs": 3, "warmup": 1, "threads": 1}


def table(model, *inputs, name="roofline", **options):
    return layerprof.profile(model, inputs, **QUICK | options).table(name)


def test_packed_weights_are_moved_in_their_own_type():
    model = quantization.quantize_dynamic(nn.Sequential(nn.Linear(2048, 2048, bias=False)).eval(), {nn.Linear})
    row = table(model, torch.randn(1, 2048)).row(0, named=True)
    assert (row["moved_bytes"], row["precision"], row["bound"]) == (2048 * 2048 + 2 * 4 * 2048, "int8", "memory")


def test_weights_that_stream_through_a_step_get_the_roof_of_one_matrix_of_their_size():
    def roof(model, width):
        profile = layerprof.profile(model, torch.randn(1, width), **QUICK)
        # One of the small matrices fits the quickest memory, and all of them together only the slowest.
        profile._recording.manifest.peaks = Peaks("made up", {"float32": 1e13}, [(2**20, 1e11), (2**24, 1e10)])
        return profile.table("roofline").select((pl.col("gb_per_s") / pl.col("pct_of_roof")).median()).item()

    many = nn.Sequential(*(nn.Linear(470, 470, bias=False) for _ in range(20)))
    assert roof(many, 470) == pytest.approx(roof(nn.Sequential(nn.Linear(2102, 2102, bias=False)), 2102), rel=0.02)


@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
def test_a_half_type_has_a_roof_on_any_cpu(dtype):
    kind = getattr(torch, dtype)
    row = table(nn.Sequential(nn.Linear(256, 256)).to(kind), torch.randn(128, 256).to(kind)).row(0, named=True)
    assert row["precision"] == dtype and row["bound"] and row["pct_of_roof"] > 0


def test_recomputation_stops_before_its_last_product():
    class Checkpointed(nn.Module):
        def __init__(self):
            super().__init__()
            self.block = nn.Sequential(nn.Linear(256, 512, bias=False), nn.GELU(), nn.Linear(512, 256, bias=False))

        def forward(self, x):
            return checkpoint(self.block, x, use_reentrant=False)

    layers = table(Checkpointed(), torch.randn(512, 256, requires_grad=True), name="layers", mode="train")
    assert layers["product_flops"].sum() == 939_524_096


def test_a_causal_mask_of_unequal_lengths_counts_its_unmasked_pairs():
    q, k = torch.randn(1, 4, 64, 16), torch.randn(1, 4, 65, 16)
    model = nn.Sequential(Does(lambda q: functional.scaled_dot_product_attention(q, k, k, is_causal=True)))
    assert table(model, q, name="layers")["flops"].sum() == 532_480


def test_a_packed_convolution_has_the_products_of_the_float_one():
    model, x = nn.Sequential(quantization.QuantStub(), nn.Conv2d(8, 16, 3, groups=2)).eval(), torch.randn(1, 8, 12, 12)
    model.qconfig = quantization.get_default_qconfig()
    observed = quantization.prepare(model)
    observed(x)
    row = table(quantization.convert(observed), x).filter(name="1").row(0, named=True)
    assert (row["flops"], row["precision"]) == (2 * 16 * 10 * 10 * 4 * 9, "int8")


@pytest.mark.parametrize("kind", [nn.LSTM, nn.GRU])
def test_a_quantised_recurrent_layer_has_the_flops_of_the_float_one(kind):
    model, x = nn.Sequential(kind(6, 5, 2, bidirectional=True)).eval(), torch.randn(7, 3, 6)
    weights = sum(each.numel() for name, each in model.named_parameters() if "weight" in name)
    layers = table(quantization.quantize_dynamic(model, {kind}), x, name="layers")
    assert layers["product_flops"].sum() == 2 * 7 * 3 * weights


def test_a_compiled_kernel_has_the_flops_of_its_operators():
    model = nn.Sequential(nn.Linear(32, 64, bias=False), Does(lambda x: (x * 2).relu() + x))
    layers = table(model, torch.randn(8, 32), name="layers", compile=True)
    assert layers["flops"].null_count() == 0
    assert layers["flops"].sum() == 2 * 8 * 32 * 64 + 3 * 8 * 64
