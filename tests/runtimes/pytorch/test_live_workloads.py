import copy

import factories
import polars as pl
import pytest
import torch
import transformers
from torch import nn
from torch.utils.checkpoint import checkpoint
from torch.utils.flop_counter import FlopCounterMode

import layerprof

QUICK = {"runs": 2, "warmup": 1, "threads": 1}
needs_provenance = pytest.mark.skipif(torch.__version__ < "2.13", reason="Inductor's provenance is too old")


def test_backward_work_goes_under_the_forward_layer_that_caused_it():
    model, inputs = factories.net(2)
    profile = layerprof.profile(model, inputs, mode="train", **QUICK)
    layers = profile.table()
    assert layers["phase"].unique(maintain_order=True).to_list() == ["forward", "backward", "optimizer"]
    forward, backward = (layers.filter(phase=phase) for phase in ("forward", "backward"))
    assert backward["name"].to_list()[-13:] == forward["name"].to_list()[:13][::-1]
    conv = layers.filter(name="blocks.0.conv")
    assert conv["product_flops"].to_list() == [2 * 4096 * 72, 4 * 4096 * 72]
    assert conv["retained_bytes"][0] == 4096 * 4
    with FlopCounterMode(display=False) as counter:
        model(*inputs).sum().backward()
    assert layers["product_flops"].sum() == counter.get_total_flops()
    assert profile.table("phases")["duration_us"].sum() == pytest.approx(
        profile.table("summary")["layer_sum_us"].item()
    )


def test_weights_gradients_buffers_and_the_users_optimizer_are_restored():
    model, (x,) = factories.net(2)
    optimizer = torch.optim.Adam(model.parameters(), lr=0.1)
    model(x).sum().backward()
    optimizer.step()

    def state():
        return copy.deepcopy(
            [model.state_dict(), [each.grad for each in model.parameters()], optimizer.state_dict()["state"]]
        )

    before = state()
    profile = layerprof.profile(
        model.eval(), x, mode="train", loss=lambda output: output.exp().sum(), optimizer=optimizer, **QUICK
    )
    torch.testing.assert_close(state(), before, rtol=0, atol=0)
    assert {"aten::exp", "aten::sqrt"} <= set(profile.table()["name"]) and not model.training


@pytest.mark.parametrize("reentrant", [False, True])
def test_checkpointing_shows_as_recomputation(reentrant):
    class Checkpointed(factories.Net):
        def forward(self, image):
            return checkpoint(self.blocks, self.stem(image), use_reentrant=reentrant)

    layers = layerprof.profile(Checkpointed(), torch.randn(2, 3, 16, 16), mode="train", **QUICK).table()
    conv = layers.filter(name="blocks.0.conv").select("phase", "recomputed", "product_flops").rows()
    product = 2 * 4096 * 72
    assert conv == [("forward", False, product), ("backward", True, product), ("backward", False, 2 * product)]
    assert layers.filter(name="blocks.0.conv")["retained_bytes"][0] == 0


def test_generation_has_two_phases_and_the_same_tokens():
    model = transformers.GPT2LMHeadModel(transformers.GPT2Config(n_embd=32, n_layer=2, n_head=2, vocab_size=99)).eval()
    prompt, made, generate = torch.randint(99, (2, 10)), [], model.generate
    plain = generate(prompt, max_new_tokens=4, min_new_tokens=4, do_sample=False)

    def recorded(**options):
        made.append(generate(**options))
        return made[-1]

    model.generate = recorded
    profile = layerprof.profile(model, {"input_ids": prompt}, mode="generate", new_tokens=4, **QUICK)
    assert len(made) > 9 and all(torch.equal(tokens, plain) for tokens in made if torch.is_tensor(tokens))
    rows = profile.table().filter(name="transformer.h.1.mlp.c_fc").select("phase", "product_flops").rows()
    assert rows == [("prefill", 2 * 20 * 32 * 128), ("decode", 3 * 2 * 2 * 32 * 128)]
    summary = profile.table("summary").row(0, named=True)
    assert summary["first_token_us"] + 3 * summary["per_token_us"] == pytest.approx(summary["latency_us"])
    per_token = 2 * 2 * 2 * 32 * 4
    assert (summary["kv_cache_bytes"], summary["kv_cache_bytes_per_token"]) == (13 * per_token, per_token)


@needs_provenance
@pytest.mark.parametrize("arrives_compiled", [False, True])
def test_compiled_layers_have_module_paths_and_align_with_eager(arrives_compiled):
    model, inputs = factories.net()
    eager = layerprof.profile(model, inputs, **QUICK)
    compiled = layerprof.profile(
        torch.compile(model) if arrives_compiled else model, inputs, compile=not arrives_compiled, **QUICK
    )
    layers = compiled.table()
    assert layers.filter(type="convolution")["sources"].to_list() == [["stem"], ["blocks.0.conv"], ["blocks.1.conv"]]
    assert "blocks.0.norm" in layers.filter(pl.col("type").str.starts_with("cpp_fused"))["sources"].explode()
    assert (
        layers.filter(type="convolution")["product_flops"].sum()
        == eager.table().filter(type="Conv2d")["product_flops"].sum()
    )
    assert (
        compiled.table("summary")["compile_us"].item() > 0 and "recompiles" not in compiled.table("findings")["finding"]
    )
    rows = layerprof.diff(eager, compiled)
    assert "removed" not in rows["verdict"] and ["blocks.1.conv"] in rows["a_layers"].to_list()


@needs_provenance
def test_graph_breaks_and_recompiles_are_findings():
    class Unruly(nn.Module):
        def __init__(self):
            super().__init__()
            self.first, self.second, self.names = nn.Linear(4, 4), nn.Linear(4, 4), iter("a")

        @torch.compiler.disable
        def choose(self):
            return next(self.names, "b")

        def forward(self, x):
            x = self.first(x)
            return self.second(x) if self.choose() == "b" else self.second(x.t().t())

    profile = layerprof.profile(Unruly(), torch.ones(2, 4), compile=True, **QUICK)
    assert {"graph breaks", "recompiles"} <= set(profile.table("findings")["finding"])
    assert profile.table()["sources"].drop_nulls().to_list() == [["first"], ["second"]]


def test_dtype_converts_a_copy():
    model, inputs = factories.net()
    stem = layerprof.profile(model, inputs, dtype="bfloat16", **QUICK).table().row(0, named=True)
    assert (stem["dtype"], stem["output_bytes"], model.stem.weight.dtype) == ("bfloat16", 4096, torch.float32)


def test_what_a_model_cannot_do_is_refused(cli):
    assert "for PyTorch models" in cli.refused("run", "demo", "--mode", "train")
    for mode, message in (("generate", "cannot generate"), ("train", "cannot be trained")):
        with pytest.raises(layerprof.InputError, match=message):
            layerprof.profile(nn.ReLU(), torch.ones(1), mode=mode)


def test_training_keeps_frozen_modules_input_gradients_and_the_optimizers_own_dicts():
    model = nn.Sequential(nn.Linear(8, 8, bias=False), nn.BatchNorm1d(8).eval())
    optimizer = torch.optim.Adam(model.parameters())
    group, x = optimizer.param_groups[0], torch.randn(1, 8, requires_grad=True)
    layers = layerprof.profile(model, x, mode="train", optimizer=optimizer, **QUICK).table()
    assert layers.filter(name="0")["product_flops"].to_list() == [128, 256]
    assert optimizer.param_groups[0] is group and not optimizer.state and x.grad is None


@needs_provenance
def test_a_compiled_kernel_owns_the_buffer_that_is_made_for_it():
    layers = layerprof.profile(nn.Sequential(nn.Linear(64, 32)), torch.randn(8, 64), compile=True, **QUICK).table()
    assert layers.filter(category="matmul")["allocated_bytes"].item() == 8 * 32 * 4


def test_under_autocast_a_product_has_the_type_in_which_it_ran():
    def multiply(x):
        with torch.autocast("cpu", torch.bfloat16):
            return torch.addmm(x[0], x, x)

    layers = layerprof.profile(factories.Does(multiply), torch.ones(8, 8), **QUICK)
    (row,) = layers.table("roofline").filter(pl.col("flops") > 0).rows(named=True)
    assert row["precision"] == "bfloat16" and layers.table()["product_flops"].sum() == 2 * 8**3
