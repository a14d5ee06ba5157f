"""Workloads with one planted cause, which must be the first finding. The causes are model-labelled."""

import os

import pytest
import slow_models as models
import torch
from onnxruntime.quantization import QuantType, quantize_dynamic
from places import SUPPORT

import layerprof

QUICK = {"threads": 1, "runs": 8, "warmup": 2}
#: Enough steps that a few stalls of the machine are trimmed from a layer's mean.
STEADY_RUNS = 25
#: These say where time or memory is, and blame nothing.
NO_DIAGNOSIS = {"where the time is", "dominant layer"}


def findings(model, inputs=None, **options):
    return layerprof.profile(model, inputs, **QUICK | options).table("findings").to_dicts()


@pytest.mark.alone
@pytest.mark.parametrize(
    ("factory", "cause", "evidence", "advice"),
    [
        (models.marked_preprocessing, "slow code", "in tokenise", "keep the result"),
        (models.python_loop, "slow code", "in no layer", "keep the result"),
        (models.long_attention, "unfused attention", "in 3 places", "scaled_dot_product_attention"),
        (models.row_by_row, "swarm of tiny operators", "aten::mul", "torch.compile"),
        (models.casts, "conversions", "aten::to", ".float()"),
        (models.pointwise, "unfused operators", "aten::", "torch.compile"),
    ],
)
def test_the_planted_cause_comes_first(factory, cause, evidence, advice):
    found = findings(*factory())
    assert found[0]["finding"] == cause, found
    assert evidence in found[0]["evidence"] and advice in found[0]["advice"]
    assert sum(each["stake_pct"] for each in found if each["cost_us"]) <= 101


def test_a_slow_loader_comes_first_and_no_layer_is_blamed(cli):
    cli("record", "--no-report", "--steps", 12, "--stop", "-o", "p.lprof", SUPPORT / "scripts/slow_loader.py", 0)
    found = cli.rows("show", "p.lprof", "--table", "findings")
    assert [each["finding"] for each in found] == ["waiting for data"]
    assert "num_workers" in found[0]["advice"]


def test_too_many_threads_come_with_the_command_that_tests_fewer(cli):
    cores, model = len(os.sched_getaffinity(0)), f"{SUPPORT / 'slow_models.py'}:mlp"
    cli("run", model, "--threads", 8 * cores, "--runs", 3, "--no-report", "-o", "p.lprof")
    first = cli.rows("show", "p.lprof", "--table", "findings")[0]
    assert first["finding"] == "too many threads"
    assert (
        f"layerprof compare {model} --with threads=" in first["advice"] and f"--threads {8 * cores}" in first["advice"]
    )


@pytest.mark.parametrize("fused", [False, True])
def test_a_slow_optimizer_comes_first_and_is_not_told_what_it_does_already(fused):
    first = findings(f"{SUPPORT / 'slow_models.py'}:large_embedding", mode="train", arg=[f"fused={fused}"])[0]
    # Whether a fused update or the gradient takes longer depends on what fresh memory costs on the machine.
    assert first["finding"] == "slow optimizer" or (fused and first["finding"] == "dense gradients"), first
    assert "sparse=True" in first["advice"] and ("fused=True" in first["advice"]) != fused


def test_a_large_embeddings_gradient_comes_first_when_the_optimizer_is_quick():
    model, ids = models.embedding(200_000)
    first = findings(model, ids, mode="train", optimizer=torch.optim.SGD(model[1].parameters()))[0]
    assert (first["finding"], first["layers"][0]) == ("dense gradients", "0") and "sparse=True" in first["advice"]


@pytest.mark.parametrize("case", ["sparse already", "most rows in use", "frozen"])
def test_sparse_gradients_are_not_proposed_where_they_win_nothing(case):
    model, ids = models.embedding(500 if case == "most rows in use" else 40_000, sparse=case == "sparse already")
    model[0].requires_grad_(case != "frozen")
    found = findings(model, ids, mode="train", optimizer=torch.optim.Adagrad(model.parameters()))
    advice = " ".join(each["advice"] for each in found)
    assert found and "sparse=True" not in advice
    assert case != "sparse already" or "fused=True" not in advice


def test_decoding_is_memory_bound_and_quantised_weights_are_not_told_to_quantise():
    options = {"mode": "generate", "new_tokens": 12, "runs": 2}
    first = findings(*models.language_model(), **options)[0]
    assert first["finding"] == "memory-bound decoding" and "quantize_dynamic" in first["advice"]
    assert not any("quantize" in each["advice"] for each in findings(*models.language_model(True), **options))


def test_operators_that_are_slow_once_quantised_are_named(tmp_path):
    plain = models.exported(models.long_attention, tmp_path / "m.onnx")
    first = findings(models.quantised_statically(plain, tmp_path / "q.onnx"))[0]
    assert first["finding"] == "slow once quantised" and "QLinear" in first["evidence"]
    assert "op_types_to_quantize" in first["advice"]


def test_a_quantised_model_whose_products_stay_in_float_is_not_told_to_quantise(tmp_path):
    # Narrower nodes can be too quick for the clock, and then there are no findings.
    plain = models.exported(models.transformer, tmp_path / "m.onnx", width=1024, tokens=8)
    quantised = models.quantised_statically(plain, tmp_path / "q.onnx")
    found = findings(quantised, option=["session.disable_quant_qdq=1", "graph_optimization_level=disable"])
    assert found[0]["finding"] == "quantisation overhead", found
    assert not any(each["advice"].startswith("Quantise it") for each in found)


def test_dynamic_quantisation_does_not_suit_convolutions(tmp_path):
    quantize_dynamic(
        models.exported(models.convolutions, tmp_path / "m.onnx"), tmp_path / "q.onnx", weight_type=QuantType.QUInt8
    )
    first = findings(tmp_path / "q.onnx")[0]
    assert first["finding"] == "slow once quantised" and "quantize_static" in first["advice"]


def test_saved_activations_are_a_finding_of_memory():
    found = {each["finding"]: each for each in findings(*models.deep_training(), mode="train", runs=1, warmup=1)}
    assert found["activations"]["cost_bytes"] == pytest.approx(24 * 32768 * 64 * 4, rel=0.1)
    assert "checkpoint" in found["activations"]["advice"]


@pytest.mark.alone
@pytest.mark.parametrize("factory", [models.mlp, models.transformer])
def test_a_healthy_model_is_told_where_its_time_is(factory):
    found = findings(*factory(), runs=STEADY_RUNS)
    assert {each["finding"] for each in found} == {"where the time is"}, found
    assert "float32" in found[0]["evidence"] and "-bound" in found[0]["evidence"]


@pytest.mark.parametrize("factory", [models.mlp, models.convolutions])
def test_a_healthy_export_is_told_what_would_shrink_it(factory, tmp_path):
    found = findings(models.exported(factory, tmp_path / "m.onnx"), runs=STEADY_RUNS)
    assert {each["finding"] for each in found} <= NO_DIAGNOSIS, found
    assert "onnxruntime.quantization" in found[0]["advice"] and "layerprof compare" in found[0]["advice"]


def test_a_layout_or_type_that_is_in_use_is_not_proposed():
    assert not any("memory_format" in each["advice"] for each in findings(*models.convolutions(256, 7, True)))
    assert not any("memory_format" in each["advice"] for each in findings(*models.recurrent()))
    model, (x,) = models.mlp()
    assert not any("to(torch.bfloat16)" in each["advice"] for each in findings(model.bfloat16(), x.to(torch.bfloat16)))
