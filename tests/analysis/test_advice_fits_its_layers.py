"""A cause or a remedy is about layers that it can reach."""

import pytest
from traces import event, kernel, launch, load

from layerprof._analysis.findings import diagnose
from layerprof._analysis.text import layer_causes
from layerprof._model.categories import category

SHAPES = {"Input Dims": [[4096, 1024], [4096, 1024], []], "Input type": ["float", "float", "Scalar"]}
V100 = {"deviceProperties": [{"id": 0, "name": "Tesla V100-SXM2-32GB"}]}


def test_a_copy_to_the_device_is_work_and_is_not_held_against_its_memory(tmp_path):
    events = [event("cpu_op", "aten::copy_", 0, 2000, **SHAPES), launch(1, 1, "cudaMemcpyAsync")]
    events.append(event("gpu_memcpy", "Memcpy HtoD (Pageable -> Device)", 5, 1900, 7, correlation=1))
    events += [event("cpu_op", "aten::add", 2000, 10, **SHAPES), launch(2001, 2), kernel("add", 2005, 70, 2)]
    profile = load(tmp_path, events, **V100)
    assert profile.table("roofline")["pct_of_roof"].is_null().to_list() == [True, False]
    said = layer_causes.sentences(profile._recording)[0]
    assert "its time is in copying" in said and "fuse" not in said


def test_the_optimizer_is_no_part_of_what_compiling_a_model_fuses(tmp_path):
    times = [("mm", 6200), *[("relu", 300)] * 6, ("_foreach_add_", 2000)]
    events, now = [event("user_annotation", "Optimizer.step#SGD.step", 8000, 2000)], 0
    for name, time in times:
        events.append(event("cpu_op", f"aten::{name}", now + 1, time - 2))
        now += time
    assert "unfused operators" not in load(tmp_path, events).table("findings")["finding"]


def test_a_finding_has_a_layer_in_each_of_its_phases(public):
    profile = public("kineto/v100-resnet50-train-2021.json.gz")
    (finding,) = [each for each in diagnose(profile._recording) if each.kind == "float32 products"]
    members = {each.phase: len(each.members) for each in finding.layers if each.name == "aten::conv2d"}
    assert members == {"forward": 53, "backward": 53}
    assert finding.subjects["layers"].count("aten::conv2d") == 1


def test_a_pause_between_operators_is_not_the_cost_of_calling_them(tmp_path):
    events = []
    for step in range(4):
        began = 50_000 * step
        events.append(event("user_annotation", f"ProfilerStep#{step}", began, 50_000))
        events.append(event("user_annotation", "Optimizer.step#Adam.step", began + 42_000, 8000))
        events += [event("cpu_op", "aten::mm", began + 30_000 + 50 * at, 45) for at in range(400)]
    first = load(tmp_path, events).table("findings").row(0, named=True)
    assert (first["finding"], first["cost_us"]) == ("slow code", 30_000)


@pytest.mark.parametrize("on_gpu", [False, True])
@pytest.mark.parametrize(
    "outer", [("cpu_op", "aten::_transformer_encoder_layer_fwd"), ("python_function", "nn.Module: Mine_0")]
)
def test_a_layer_that_does_several_kinds_of_work_counts_for_each_by_its_time(tmp_path, outer, on_gpu):
    events = [event(*outer, 0, 10_000)]
    for at, (name, start, time) in enumerate([("_addmm_activation", 0, 3000), ("layer_norm", 3000, 7000)], 1):
        events.append(event("cpu_op", f"aten::{name}", start + 1, time - 2))
        events += [launch(start + 2, at), kernel(f"work{at}", start + 3, time - 2, at)] if on_gpu else []
    findings = load(tmp_path, events).table("findings").filter(finding="where the time is")
    assert findings["evidence"].item().startswith("70% of a traced step is in normalization")


@pytest.mark.parametrize(
    "name", ["aten::_addmm_activation", "aten::_grouped_mm", "aten::_weight_int4pack_mm", "mkldnn::_linear_pointwise"]
)
def test_a_matmul_with_more_in_its_name_is_a_matmul(name):
    assert category(name) == "matmul"


@pytest.mark.parametrize(("kernel_us", "is_found"), [(600, True), (10, False)])
def test_converting_weights_on_a_gpu_counts_by_its_kernel_and_not_by_its_launch(tmp_path, kernel_us, is_found):
    x, weight = {"Input Dims": [[8, 512]]}, {"Input Dims": [[2048, 512]]}
    events = [event("python_function", "nn.Module: Linear_0", 0, 100), event("cpu_op", "aten::view", 1, 1, **x)]
    events += [event("cpu_op", "aten::to", 3, 80 if kernel_us < 100 else 5, **weight), launch(4, 1)]
    events += [event("cpu_op", "aten::mm", 85, 14, **{"Input Dims": [[8, 512], [512, 2048]]}), launch(86, 2)]
    events += [kernel("copy", 6, kernel_us, 1), kernel("gemm", 90 + kernel_us, 4000 if kernel_us < 100 else 400, 2)]
    assert ("weights converted in every call" in load(tmp_path, events).table("findings")["finding"]) == is_found


@pytest.mark.parametrize(("wide_us", "stated_us"), [(5, None), (1000, 1000)])
def test_one_float32_kernel_does_not_make_all_matmuls_float32(tmp_path, wide_us, stated_us):
    events = [launch(0, 1), kernel("cutlass_80_simt_sgemm_128x32", 1, wide_us, 1)]
    for at in range(4):
        events += [launch(2 + 2 * at, 2 + at), kernel("xmma_gemm_f16f16", 1 + wide_us + 500 * at, 500, 2 + at)]
    profile = load(tmp_path, events, **V100)
    found = profile.table("findings").filter(finding="float32 products")["cost_us"].to_list()
    assert found == ([pytest.approx(stated_us, rel=0.07)] if stated_us else [])
