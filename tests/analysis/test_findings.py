"""Findings on public traces. Their causes are model-labelled, from what each trace's maker says that it ran."""

import pytest
from traces import event, kernel, launch, load

import layerprof

CAUSES = {
    "kineto/v100-resnet50-train-2021.json.gz": ("waiting for data", "num_workers"),
    "kineto/h100-bert.json.gz": ("host-bound", "reduce-overhead"),
    "serving/vllm-b200-eager.json.gz": ("host-bound", "--enforce-eager"),
    "kineto/dlrm-ranks": ("straggler", "rank 2"),
    "kineto/mi300-resnet-train.json.gz": ("exposed communication", "no_sync"),
    "kineto/v100-ddp-train.json.gz": ("float32 products", "GradScaler"),
    "kineto/vllm-graph-replay.json.gz": ("memory-bound decoding", "more sequences"),
    "serving/sglang-decode.json.gz": ("memory-bound decoding", "more sequences"),
    "kineto/h100-qwen.json.gz": ("unfused operators", "torch.compile"),
    "tensorrt/a100-resnet-qat.profile.json": ("conversions", "int8"),
}
HEALTHY = {
    "serving/sglang-prefill.json.gz": "fp8",
    "tensorrt/a100-resnet-fp32.profile.json": "--fp16",
    "tensorflow/tf1-gpu-mnist.json": "lower precision",
    "xspace/jax-fused-attention.xplane.pb.gz": "less work",
}


def findings(path):
    return layerprof.load(path).table("findings").to_dicts()


@pytest.mark.parametrize("name", CAUSES)
def test_the_known_cause_comes_first_and_no_time_is_claimed_twice(shared, name):
    found, (cause, advice) = findings(shared / "traces" / name), CAUSES[name]
    assert found[0]["finding"] == cause and advice in found[0]["advice"]
    assert sum(each["stake_pct"] for each in found if each["cost_us"]) <= 100


@pytest.mark.parametrize("name", HEALTHY)
def test_a_healthy_trace_is_only_told_where_its_time_is(shared, name):
    (found,) = findings(shared / "traces" / name)
    assert found["finding"] == "where the time is" and HEALTHY[name] in found["advice"]


def test_a_pause_is_not_blamed_on_launching(shared):
    (found,) = findings(shared / "traces/kineto/a100-triton.json.gz")
    assert "pauses" in found["evidence"] and "compilation" in found["advice"] and "graphs" not in found["advice"]


def test_a_workspace_is_no_more_than_its_layer_holds(shared):
    profile = layerprof.load(shared / "traces/kineto/mi300-bert.json.gz")
    (found,) = profile.table("findings").filter(finding="outsized workspace").to_dicts()
    assert found["cost_bytes"] <= profile.table().filter(name=found["layers"][0])["peak_bytes"].max()


def test_a_source_that_cannot_tell_says_so(shared, cli):
    assert "cannot tell" in findings(shared / "released/75e8b8d/xsp-types.lprof")[0]["evidence"]
    said = cli("show", shared / "cases/traces/no_operators.json", "--table", "findings").stderr
    assert "It lacks operators" in " ".join(said.split())


@pytest.mark.parametrize("on_gpu", [False, True])
def test_attention_within_a_block_has_only_its_own_time(tmp_path, on_gpu):
    parts = [("addmm", 1000), ("bmm", 1000), ("_softmax", 1000), ("bmm", 1000), ("addmm", 6000)]
    events, start = [event("cpu_op", "aten::_transformer_encoder_layer_fwd", 0, 10_000)], 0
    for number, (name, length) in enumerate(parts, 1):
        events.append(event("cpu_op", f"aten::{name}", start, length))
        if on_gpu:
            events += [launch(start + 1, number), kernel(name, start + 5, length, number)]
        start += length
    found = load(tmp_path, events).table("findings").filter(finding="unfused attention")
    assert found["cost_us"].item() == pytest.approx(3000, rel=0.01)
