"""Real traces from other people's machines, against figures worked out apart from layerprof."""

import ast
import csv
import gzip
import json
import math
import shutil
import subprocess
import sys

import polars as pl
import polars.testing
import pytest
from costs_of import cost

import layerprof
from layerprof._runtimes.pytorch.kineto_events import signature

NO_LAUNCH = "(no launch recorded)"


def kernels(profile, kind="kernel"):
    found = profile.table("kernels").filter(kind=kind)
    return found.height, round(found["duration_us"].sum(), 3)


def test_every_kineto_trace_gives_its_figures_to_the_nanosecond(shared, public):
    expected = pl.read_csv(shared / "traces/kineto/expected.tsv", separator="\t")
    for file, count, names, total, unlaunched, operator, operator_us in expected.rows():
        profile = public(f"kineto/{file}")
        found = profile.table("kernels").filter(kind="kernel")
        assert (*kernels(profile), found["name"].n_unique()) == (count, total, names), file
        assert found["layer"].str.starts_with(NO_LAUNCH).sum() == unlaunched, file
        top = profile.table("operators").filter(pl.col("device_us") > 0).select("name", "device_us").rows()[:1]
        assert top == [(operator, operator_us)] * bool(operator), file


@pytest.mark.parametrize(
    ("file", "count", "total"),
    [
        ("tensorflow/tf1-gpu-mnist.json", 38, 698),
        ("tensorflow/tf1-gpu-mnist-5-steps.json.gz", 190, 3492),
        ("xspace/jax-mi300-conv.xplane.pb.gz", 235, 28137.077),
        ("xspace/jax-fused-attention.xplane.pb.gz", 150, 12133.585),
        ("nsys/h100-2gpu.sqlite.gz", 3442, 44829.522),
        ("ncu/bert-flash-attention.csv.gz", 10, 58.048),
        ("xsp/mxnet-alexnet-jaeger.json.gz", 41, 6449),
    ],
)
def test_kernels_of_other_formats_under_any_name_and_after_saving(shared, public, tmp_path, file, count, total):
    content = (shared / "traces" / file).read_bytes()
    (tmp_path / "unnamed").write_bytes(gzip.decompress(content) if file.endswith(".gz") else gzip.compress(content))
    profile = public(file)
    layerprof.load(tmp_path / "unnamed").save(tmp_path / "saved")
    assert kernels(profile) == (count, total)
    polars.testing.assert_frame_equal(layerprof.load(tmp_path / "saved").table(), profile.table())


@pytest.mark.parametrize(
    ("file", "kind", "occurrences", "total"),
    [
        ("tensorflow/tf1-cpu-mnist.json", "MatMul", 9, 21927),
        ("mxnet/gpu-mnist.json.gz", "_backward_Convolution", 2, 1446),
        ("xsp/mxnet-alexnet-jaeger.json.gz", "Convolution", 5, 3960),
    ],
)
def test_types(public, file, kind, occurrences, total):
    types = public(file).table("types")
    assert types.filter(type=kind).select("occurrences", "duration_us").row(0) == (occurrences, total)


def test_copies_counters_and_tensorrt(public):
    assert kernels(public("tensorflow/tf1-gpu-mnist.json"), "copy") == (6, 59)
    assert [kernels(public("nsys/h100-2gpu.sqlite.gz"), kind)[0] for kind in ("copy", "memset")] == [904, 22]
    counters = public("kineto/a100-cupti-counters.json.gz").table("counters")
    sixth = counters.filter(pl.col("counter").str.contains("fadd"), launch=5).row(0, named=True)
    assert (counters["launch"].n_unique(), sixth["value"]) == (77, 86114304) and "fft2d_r2c_32x32" in sixth["name"]
    totals = (
        public("tensorrt")
        .table()
        .group_by("source", maintain_order=True)
        .agg(pl.len(), pl.col("duration_us").sum().round(3))
    )
    assert totals.drop("source").rows() == [(36, 1016.832), (32, 2123.776), (37, 1095.68), (86, 403815.802)]


def test_every_format_has_a_report_whose_pages_all_open(shared, tmp_path, tab):
    (tmp_path / "in").mkdir()
    for file in [
        "kineto/mi250-train.json.gz",
        "mxnet/*",
        "ncu/*.gz",
        "tensorflow/tf2*",
        "tensorrt/*fp16*",
        "xsp/*",
        "xspace/*attention*",
    ]:
        for path in (shared / "traces").glob(file):
            shutil.copyfile(path, tmp_path / "in" / path.name)
    layerprof.load(tmp_path / "in").report(tmp_path / "site")
    pages = sorted(set((tmp_path / "site").glob("*.html")) - {tmp_path / "site/index.html"})
    assert len(pages) == 7 and all("layers" in tab.open(page).visit_all() for page in pages)


def test_the_22_damaged_forms(shared, tmp_path):
    original = shared / "traces/kineto/a100-alexnet.json.gz"
    subprocess.run([sys.executable, shared / "tools/damage_trace.py", original, tmp_path], check=True)

    def figures(profile):
        return profile.table("operators")["calls"].sum(), *kernels(profile)

    whole, forms = figures(layerprof.load(original)), sorted(tmp_path.glob("*/*"))
    assert len(forms) == 22
    for path in forms:
        if path.parent.name == "refused":
            with pytest.raises(layerprof.InputError, match=r"is empty|no events|Git LFS|is JSON, but not"):
                layerprof.load(path)
            continue
        profile = layerprof.load(path)
        lost = any("Skipped" in text or "cut short" in text for text in profile.warnings)
        assert (figures(profile) == whole, lost) == (path.parent.name == "same", path.parent.name == "partial"), (
            path.name
        )


def test_flops_and_bytes_agree_with_tracelens(shared, public):
    compared = 0
    for table in (shared / "traces/kineto/tracelens-tables").glob("*.[GSC]*.csv"):
        for row in csv.DictReader(table.open()):
            recorded = [
                json.dumps(ast.literal_eval(row[f"{name}_first"])).encode()
                for name in ("Input Dims", "Input type", "Concrete Inputs")
            ]
            ours = cost("pytorch", row["name"], signature(*recorded))
            # TraceLens counts the input's gradient even where the call asks only for the weight's.
            if "[False, True" in row["Concrete Inputs_first"]:
                assert 2 * ours.flops == pytest.approx(float(row["GFLOPS_first"]) * 1e9)
                continue
            assert ours.flops == pytest.approx(float(row["GFLOPS_first"]) * 1e9, rel=0.01)
            # It also counts the output's gradient twice, once for each of the two products.
            twice = 2 * math.prod(json.loads(recorded[0])[0]) * ("backward" in row["name"])
            assert ours.moved_bytes + twice == pytest.approx(float(row["Data Moved (MB)_first"]) * 2**20, rel=0.01)
            compared += 1
    assert compared > 40
    operators = public("kineto/h100-bert.json.gz").table("operators")
    assert round(operators.filter(name="aten::addmm")["flops"].item() / 1e9, 3) == 8.036


def test_nsight_compute_matches_its_expected_table(shared, public):
    ours = public("ncu/bert-flash-attention.csv.gz").table("kernels")
    theirs = pl.read_csv(shared / "traces/ncu/bert-flash-attention.expected.csv")
    assert ours["duration_us"].to_list() == (theirs["Time"] * 1e6).round(3).to_list()
    assert (
        ours.select("flops", "dram_bytes", "occupancy_pct").rows()
        == theirs.select("CC FLOPs", "dram__bytes.sum", "Achieved Occupancy").rows()
    )


def test_counters_join_a_timed_trace_and_give_it_no_times(shared, public, cli):
    timed = shared / "traces/kineto/a100-alexnet.json.gz"
    cli("import", timed, timed.with_name("a100-cupti-counters.json.gz"), "-o", "both.lprof")
    both = layerprof.load(cli.folder / "both.lprof")
    assert kernels(both) == kernels(public("kineto/a100-alexnet.json.gz"))
    fft = both.table("kernels").filter(pl.col("name").str.contains("fft2d_r2c_32x32"))
    assert 86114304 + 2 * 61734912 + 25362432 in fft["flops"].to_list()


def test_findings_of_the_published_pages(shared):
    first = layerprof.load(shared / "xsp-pages/tf-gpu-vgg19-layers.txt").table("findings").row(0, named=True)
    assert "fc6" in first["layers"][0]
    findings = layerprof.load(shared / "xsp-pages/mxnet-ssd512-layers.txt").table("findings")
    assert "98% of layer time is in convolutions" in findings["evidence"][0]
    swarm = findings.filter(finding="swarm of tiny operators")
    assert "slice_axis" in swarm["evidence"].item() and "Concat" in swarm["evidence"].item()


def test_a_model_with_flops_for_a_third_of_its_time_has_no_place_on_the_roofline(public):
    profile = public("kineto/v100-resnet50-train-2021.json.gz")
    summary = profile.table("summary").row(0, named=True)
    assert summary["flops_coverage_pct"] < 40 and summary["bound"] is None
    other = public("kineto/mi300-resnet-train.json.gz")
    with pytest.warns(UserWarning):
        assert layerprof.diff(profile, other, by="categories").filter(name="communication")["b_flops"].item() is None


def test_an_imported_training_trace_ties_backward_kernels_to_forward_layers(public):
    kernels = public("kineto/mi300-resnet-train.json.gz").table("kernels")
    backward = kernels.filter(~pl.col("name").str.contains("nccl"), kind="kernel", phase="backward")
    tied = backward.filter(pl.col("layer").is_in(kernels.filter(phase="forward")["layer"].implode()))
    assert backward.height > 500 and tied["duration_us"].sum() >= 0.9 * backward["duration_us"].sum()
