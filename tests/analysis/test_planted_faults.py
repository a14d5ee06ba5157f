"""Findings on recordings of workloads with one planted cause. tests/support/planted_faults.py makes them."""

import pytest
from places import PLANTED

import layerprof

#: These say where time or memory is, and blame nothing.
NO_DIAGNOSIS = {"where the time is", "dominant layer"}


def findings(name):
    found = layerprof.load(PLANTED / f"{name}.lprof").table("findings").to_dicts()
    assert found
    return found


def all_advice(name):
    return " ".join(each["advice"] for each in findings(name))


@pytest.mark.parametrize(
    ("name", "cause", "evidence", "advice"),
    [
        ("marked-preprocessing", "slow code", "in tokenise", "keep the result"),
        ("python-loop", "slow code", "in no layer", "keep the result"),
        ("long-attention", "unfused attention", "in 3 places", "scaled_dot_product_attention"),
        ("row-by-row", "swarm of tiny operators", "aten::mul", "torch.compile"),
        ("casts", "conversions", "aten::to", ".float()"),
        ("pointwise", "unfused operators", "aten::", "torch.compile"),
    ],
)
def test_the_planted_cause_comes_first(name, cause, evidence, advice):
    found = findings(name)
    assert found[0]["finding"] == cause, found
    assert evidence in found[0]["evidence"] and advice in found[0]["advice"]
    assert sum(each["stake_pct"] for each in found if each["cost_us"]) <= 101


def test_a_slow_loader_comes_first_and_no_layer_is_blamed():
    found = findings("slow-loader")
    assert [each["finding"] for each in found] == ["waiting for data"]
    assert "num_workers" in found[0]["advice"]


def test_too_many_threads_come_with_the_command_that_tests_fewer():
    threads = layerprof.load(PLANTED / "too-many-threads.lprof").table("summary")["threads"].item()
    first = findings("too-many-threads")[0]
    assert first["finding"] == "too many threads"
    assert "layerprof compare slow_models.py:mlp --with threads=" in first["advice"]
    assert f"--threads {threads}" in first["advice"]


def test_a_slow_optimizer_comes_first():
    first = findings("slow-optimizer")[0]
    assert first["finding"] == "slow optimizer"
    assert "sparse=True" in first["advice"] and "fused=True" in first["advice"]


def test_a_fused_optimizer_is_not_told_to_fuse():
    found = {each["finding"]: each["advice"] for each in findings("fused-optimizer")}
    assert "sparse=True" in found["slow optimizer"]
    assert "fused=True" not in all_advice("fused-optimizer")


def test_a_large_embeddings_gradient_comes_first_when_the_optimizer_is_quick():
    first = findings("dense-gradients")[0]
    assert (first["finding"], first["layers"][0]) == ("dense gradients", "0") and "sparse=True" in first["advice"]


def test_decoding_is_memory_bound():
    first = findings("decoding")[0]
    assert first["finding"] == "memory-bound decoding" and "Decode more sequences" in first["advice"]


def test_operators_that_are_slow_once_quantised_are_named():
    first = findings("quantised-attention")[0]
    assert first["finding"] == "slow once quantised" and "QLinear" in first["evidence"]
    assert "Give the float model to layerprof tune" in first["advice"]


def test_a_quantised_model_whose_matmuls_stay_in_float_is_not_told_to_quantise():
    found = findings("unfused-quantisation")
    assert found[0]["finding"] == "quantisation overhead", found
    assert not any(each["advice"].startswith("Let layerprof tune") for each in found)


def test_dynamic_quantisation_does_not_suit_convolutions():
    first = findings("quantised-convolutions")[0]
    assert first["finding"] == "slow once quantised" and "does not suit convolutions" in first["advice"]


def test_saved_activations_are_a_finding_of_memory():
    found = {each["finding"]: each for each in findings("deep-training")}
    assert found["activations"]["cost_bytes"] == pytest.approx(24 * 32768 * 64 * 4, rel=0.1)
    assert "checkpoint" in found["activations"]["advice"]


@pytest.mark.parametrize("name", ["mlp", "transformer"])
def test_a_healthy_model_is_told_where_its_time_is(name):
    found = findings(name)
    assert {each["finding"] for each in found} == {"where the time is"}, found
    assert "float32" in found[0]["evidence"] and "-bound" in found[0]["evidence"]


@pytest.mark.parametrize("name", ["exported-mlp", "exported-convolutions"])
def test_a_healthy_export_is_told_what_would_shrink_it(name):
    found = findings(name)
    assert {each["finding"] for each in found} <= NO_DIAGNOSIS, found
    assert "layerprof tune m.onnx --dataset EXAMPLES" in found[0]["advice"]


def test_the_demo_has_few_findings():
    assert not {each["finding"] for each in findings("demo")} & {"swarm of tiny operators", "outsized workspace"}


@pytest.mark.parametrize(
    ("name", "change"),
    [
        ("sparse-embedding", "sparse=True"),
        ("sparse-embedding", "fused=True"),
        ("small-embedding", "sparse=True"),
        ("frozen-embedding", "sparse=True"),
        ("quantised-decoding", "quantize"),
        ("channels-last", "memory_format"),
        ("recurrent", "memory_format"),
        ("bfloat16", "to(torch.bfloat16)"),
    ],
)
def test_a_change_that_is_in_use_or_wins_nothing_is_not_proposed(name, change):
    assert change not in all_advice(name)
