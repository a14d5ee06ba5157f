"""What is concluded from real GPU traces, against figures worked out from their raw events."""

import gzip
import json

import polars as pl
import pytest
from pytest import approx

import layerprof
from layerprof._analysis.text import warnings
from layerprof._api.sources import import_sources


@pytest.fixture
def load(shared, public):
    def of(*names):
        if len(names) == 1 and not names[0].endswith("ranks"):
            return public(f"{names[0]}.json.gz")
        paths = [shared / "traces" / (name if name.endswith("ranks") else f"{name}.json.gz") for name in names]
        return layerprof.Profile(import_sources(paths))

    return of


def figure(profile, name):
    return profile.table("summary")[name].item()


def idle_us(profile):
    return dict(profile.table("idle").group_by("cause").agg(pl.col("duration_us").sum()).rows())


def of_type(profile, name):
    return profile.table("types").filter(type=name)["duration_us"].item()


@pytest.mark.parametrize(
    ("replay", "capture", "times"),
    [
        (
            "kineto/vllm-graph-replay",
            "serving/vllm-decode.capture",
            {"vllm::moe_forward": 7666.5, "vllm::unified_attention_with_output": 724.4},
        ),
        (
            "serving/sglang-decode",
            "serving/sglang-decode.capture",
            {"MergedColumnParallelLinear": 2417.7, "RadixAttention": 2301.4},
        ),
    ],
)
def test_replays(load, replay, capture, times):
    both, alone = load(replay, capture), load(replay)
    assert figure(both, "attributed_pct") >= 99
    assert {name: of_type(both, name) for name in times} == approx(times, abs=0.06)
    assert alone.table().filter("inferred")["share_pct"].sum() > 95
    decoding = [each.table("findings").row(0, named=True) for each in (both, alone)]
    assert [each["finding"] for each in decoding] == ["memory-bound decoding"] * 2
    assert decoding[0]["cost_us"] == approx(decoding[1]["cost_us"], rel=0.02)
    for each in (both, alone):
        assert "host-bound" not in each.table("findings")["finding"] and set(each.table()["phase"].drop_nulls()) == {
            "decode"
        }


def test_idle_time_of_serving(load):
    vllm = load("kineto/vllm-graph-replay")
    assert 100 * figure(vllm, "framework_us") / figure(vllm, "traced_us") == approx(0.24, abs=0.01)
    sglang = idle_us(load("serving/sglang-decode"))
    assert (sglang["host"], sglang["queued"]) == approx((431, 463_610), abs=20)
    eager = load("serving/vllm-b200-eager")
    assert (idle_us(eager)["host"], idle_us(eager)["queued"]) == approx((66_197, 9335), rel=0.005)
    assert eager.table("findings")["finding"][0] == "host-bound"
    assert eager.table("types").filter(type="FusedMoE")["category"].item() == "matmul"
    assert eager.table("collectives")["duration_us"].sum() == approx(2141.5, abs=0.06)
    assert eager.table().filter(category="communication")["duration_us"].sum() == approx(2141.5, abs=0.06)


def test_a_wait_for_results_is_not_the_hosts_own_work(public):
    profile = public("xspace/jax-mi300-conv.xplane.pb.gz")
    assert idle_us(profile)["sync"] == approx(67_100 / 4, rel=0.02)
    findings = profile.table("findings")
    assert "host-bound" not in findings["finding"] and "block_until_ready" in findings["evidence"][0]


def test_prefill_by_shapes(load):
    profile = load("serving/sglang-prefill")
    top = profile.table("shapes").row(0, named=True)
    assert (top["input_shapes"], round(top["gflops_per_s"] / 1000)) == ([[15360, 4096], [4096, 24576]], 457)
    assert set(profile.table()["phase"].drop_nulls()) == {"prefill"}
    attention = profile.table("shapes").filter(pl.col("operator").str.contains("mha_batch_prefill")).row(0, named=True)
    assert attention["flops"] / attention["calls"] == approx(128.85e9, rel=0.002)
    assert attention["gflops_per_s"] == approx(231_000, rel=0.005)


def test_sharded_embeddings_get_advice_on_their_own_collectives(public):
    found = public("kineto/embedding-ranks").table("findings")
    assert found["finding"][:2].to_list() == ["exposed communication", "host-bound"]
    assert "all-to-all" in found["advice"][0]


def test_steps(load):
    resnet = load("kineto/mi300-resnet-train")
    assert resnet.table("device-time")["traced_us"].is_between(18_550, 19_050).all()
    assert resnet.table("kernels").filter(layer="(no launch recorded)").height == 968
    assert "(no launch recorded)" not in resnet.table()["name"]
    assert figure(load("kineto/h100-qwen"), "layer_sum_us") == approx(31_900, abs=50)
    overlapping = load("kineto/overlapping-steps")
    assert figure(overlapping, "traced_us") == approx(216_000, rel=0.01)
    assert overlapping.table("device-time")["traced_us"].max() < 225_000
    loading = load("kineto/v100-resnet50-train-2021")
    assert loading.table("idle").filter(range="DataLoader")["duration_us"].sum() == approx(58_200, rel=0.01)
    assert loading.table("ranges")["duration_us"].item() == approx(69_300, rel=0.01)
    assert loading.table("findings")["finding"][0] == "waiting for data"


def test_collectives(load):
    reduces = load("kineto/nccl-sizes").table("collectives").filter(name="all_reduce")
    assert reduces.select("calls", pl.col("bus_gb_per_s").round(2)).row(0) == (15, 6.56)
    ranks = load("kineto/dlrm-ranks")
    waits = ranks.table("collectives").group_by("rank").agg(pl.col("wait_us").sum()).sort("rank")
    assert waits["wait_us"].to_list() == [2346, 7884, 40, 6322]
    assert "rank 2" in ranks.table("findings").filter(finding="straggler")["evidence"].item()


def test_backward_work_and_the_legacy_profiler(load):
    assert of_type(load("kineto/embedding-ranks"), "fbgemm::bounds_check_indices") == approx(1650, rel=0.02)
    layers = load("kineto/legacy-autograd").table()
    assert (layers.height, layers["duration_us"].sum()) == (998, approx(3_323_767.3))


def test_the_pause_between_two_optimizers_is_not_inferred_to_be_a_step(shared, tmp_path):
    trace = json.loads(gzip.decompress((shared / "traces/kineto/embedding-ranks/rank0.json.gz").read_bytes()))
    trace["traceEvents"] = [each for each in trace["traceEvents"] if "ProfilerStep" not in each.get("name", "")]
    (tmp_path / "trace.json").write_text(json.dumps(trace))
    assert figure(layerprof.load(tmp_path / "trace.json"), "steps") == 2


def test_a_stragglers_late_start_does_not_depend_on_its_clock(shared, tmp_path):
    for file in (shared / "traces/kineto/dlrm-ranks").glob("*.json.gz"):
        trace = json.loads(gzip.decompress(file.read_bytes()))
        for each in trace["traceEvents"]:
            if "ts" in each and trace["distributedInfo"]["rank"] >= 2:
                each["ts"] += 3000
        (tmp_path / file.stem).write_text(json.dumps(trace))
    assert "starts the step 6.89 ms after" in layerprof.load(tmp_path).table("findings")["evidence"][0]


def test_a_stretch_without_its_backlog_is_not_called_the_whole_trace(public):
    profile = public("nsys/h100-2gpu.sqlite.gz")
    assert "all the work launched in the trace" in str(profile)
    assert any("of 842 ms over 2 ranks" in note.text for note in warnings.notes(profile._recording))
