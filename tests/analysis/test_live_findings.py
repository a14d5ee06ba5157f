"""Live runs record the facts that findings rest on. test_planted_faults.py tests their order, on saved times."""

import time

import pytest
import slow_models as models
import torch

import layerprof
from layerprof._analysis.text import evidence


def run(model, inputs, **options):
    return layerprof.profile(model, inputs, threads=1, runs=1, warmup=1, **options)


def test_the_activations_that_are_saved_for_the_backward_pass_are_recorded():
    forward = run(*models.mlp(64, 24, 1024), mode="train").table("memory").filter(phase="forward")
    assert forward["live_at_peak_bytes"].sum() == pytest.approx(24 * 1024 * 64 * 4, rel=0.1)


@pytest.mark.parametrize("fused", [False, True])
def test_whether_the_optimizer_is_fused_is_recorded(fused):
    model, ids = models.embedding(500)
    profile = run(model, ids, mode="train", optimizer=torch.optim.AdamW(model.parameters(), fused=fused))
    assert ("aten::_fused_adamw_" in profile.table("operators")["name"]) == fused


@pytest.mark.parametrize("sparse", [False, True])
def test_whether_an_embeddings_gradient_is_dense_is_recorded(sparse):
    model, ids = models.embedding(500, sparse)
    profile = run(model, ids, mode="train", optimizer=torch.optim.Adagrad(model.parameters()))
    assert ("aten::embedding_dense_backward" in profile.table("operators")["name"]) != sparse


@pytest.mark.parametrize("channels_last", [False, True])
def test_the_layout_is_recorded(channels_last):
    assert run(*models.convolutions(8, 7, channels_last))._recording.manifest.channels_last == channels_last


@pytest.mark.parametrize("phase", ["forward", "backward"])
def test_a_slow_hook_is_not_taken_for_its_layers_arithmetic(phase):
    model = torch.nn.Sequential(torch.nn.Linear(8, 8), torch.nn.ReLU(), torch.nn.Linear(8, 8))
    register = model[2].register_forward_hook if phase == "forward" else model[2].weight.register_hook
    register(lambda *_: time.sleep(0.1))
    profile = layerprof.profile(model, torch.ones(2, 8), mode="train", runs=3, warmup=1, threads=1)
    first = profile.table("findings").row(0, named=True)
    assert (first["finding"], first["layers"]) == ("slow code", ["2"]) and "hook" in first["advice"]
    assert ("backward" in first["evidence"]) == (phase == "backward")


class Products(torch.nn.Module):
    def __init__(self, kind):
        super().__init__()
        self.kind, self.first, self.head = kind, torch.nn.Linear(64, 64), torch.nn.Linear(512, 10)

    def forward(self, x):
        x = self.first(x)
        pairs = torch.bmm(x, x.transpose(1, 2))
        if self.kind == "attention":
            return torch.bmm(pairs.softmax(-1), x)
        if self.kind == "gate":
            return torch.bmm(x[:, None, :, 0].softmax(-1), pairs)
        scores = self.head(pairs[:, 0])
        return scores.log_softmax(-1) if self.kind == "loss" else scores.softmax(-1)


@pytest.mark.parametrize("kind", ["attention", "gate", "loss", "classifier"])
def test_only_a_softmax_of_one_product_for_another_is_attention(kind):
    findings = run(Products(kind), torch.ones(8, 512, 64), mode="train").table("findings")
    assert ("unfused attention" in findings["finding"]) == (kind == "attention")


def test_matmuls_are_said_to_leave_out_those_of_attention():
    def said(has_attention):
        return evidence.time_in_category(50, evidence.Basis.STEP, "matmul", None, [], None, None, None, has_attention)

    assert "matmuls outside attention" in said(True).text and "attention" not in said(False).text
