"""`recorded` is what benchmark_app 2026.5.1 wrote for a network of seven ONNX nodes with random weights."""

import shutil
from pathlib import Path

import pytest
from pasted import assert_unchanged, columns, in_every_form, load, notes, without

import layerprof

RECORDED = Path(__file__).with_name("recorded")
AVERAGES = "benchmark_average_counters_report.csv"
REPORT, PRINTED, SORTED, SETTINGS = (
    (RECORDED / name).read_text()
    for name in (AVERAGES, "printed.txt", "benchmark_sorted_report.csv", "benchmark_report.csv")
)
HEADER = "layerName;execStatus;layerType;execType;realTime (ms);cpuTime (ms)\n"


def report(milliseconds, name="conv", status="EXECUTED"):
    return f"{HEADER}{name};{status};Convolution;jit_avx2_I8;{milliseconds};9;\nTotal;;;;{milliseconds};9;\n\n"


@pytest.mark.parametrize(("text", "total"), [(REPORT, 188), (PRINTED, 188), (SORTED, 225)], ids=["csv", "pc", "sorted"])
def test_recordings(tmp_path, text, total):
    profile = load(tmp_path, text)
    layers = profile.table("layers")
    assert (layers.height, layers["duration_us"].sum()) == (8, total)
    assert ("/head/MatMul", "FullyConnected", "matmul", "float32") in columns(
        profile, "name", "type", "category", "dtype"
    )
    assert profile.table("kernel-names")["name"][0] == "brgconv_avx2_f32"
    assert any("cuts the names of 3 rows" in each for each in profile.warnings) == (text is PRINTED)


@in_every_form
@pytest.mark.parametrize("text", [REPORT, PRINTED, SORTED], ids=["csv", "pc", "sorted"])
def test_pasted(tmp_path, text, form):
    assert_unchanged(tmp_path, text, form)


def test_the_latency_is_told(cli):
    assert "mean latency of 221 µs" in notes(cli, PRINTED)
    assert "mean latency of 220 µs" in cli("show", RECORDED / AVERAGES).stderr


def test_the_settings_of_another_run_are_not_used(cli):
    shutil.copy(RECORDED / AVERAGES, cli.folder)
    (cli.folder / "benchmark_report.csv").write_text(SETTINGS.replace("average_counters", "no_counters"))
    assert "latency of" not in cli("show", AVERAGES).stderr


def test_requests_that_ran_are_averaged(tmp_path):
    text = report(1) + report(2) + report(0, status="NOT_RUN")
    assert columns(load(tmp_path, text), "dtype", "duration_us") == [("int8", 1500)]


def test_separators_in_names_and_decimal_commas(tmp_path):
    assert columns(load(tmp_path, report("1,5", "a/Relu;a/Conv")), "name", "duration_us") == [("a/Relu;a/Conv", 1500)]


def test_utf_8_is_not_taken_for_a_code_page(tmp_path):
    name = "Losu 👨\u200d🎨 ✅"
    assert (name,) in columns(load(tmp_path, REPORT.replace("Convert_67;", f"{name};")), "name")


def test_a_name_of_endless_levels_is_no_modules_path(tmp_path):
    assert columns(load(tmp_path, report(1, "/a" * 50_000)), "module", "duration_us") == [(None, 1000)]


def test_older_releases_print_microseconds(tmp_path):
    text = (
        "conv 1  EXECUTED  layerType: Convolution  realTime: 706  cpu: 3  execType: convolution_gpu_bfyx__f16\n"
        "relu  OPTIMIZED_OUT  layerType: ReLU  realTime: 0  cpu: 0  execType: undef\nTotal time: 706   microseconds\n"
    )
    assert columns(load(tmp_path, text), "name", "dtype", "duration_us") == [("conv 1", "float16", 706)]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (SETTINGS, "no table of counters.*-report_type average_counters"),
        (without(PRINTED, "layerType"), "no table of counters"),
        (without(REPORT, "Total"), "cut short"),
        (PRINTED.partition("Total time")[0], "cut short"),
        (without(REPORT, "MatMul"), "add up to 0.142 ms and the total is 0.188 ms"),
        (without(PRINTED, "MatMul"), "add up to 0.142 ms"),
        (PRINTED + PRINTED, "2 runs of benchmark_app"),
        (REPORT + report(1), "different models"),
        (report("fast"), "line 2: cannot read realTime"),
        (report(0, status="NOT_RUN"), "no layer that ran"),
    ],
    ids=lambda value: value[:20],
)
def test_refusals(tmp_path, text, message):
    with pytest.raises(layerprof.InputError, match=message):
        load(tmp_path, text)


def test_a_log_of_two_tools_is_ambiguous_only_if_both_have_a_table(tmp_path):
    build = "&&&& RUNNING TensorRT.trtexec\n"
    table = "Layer Time (ms) Avg. Time (ms) Time %\na 1.00 1.00 100.0\nTotal 1.00 1.00 100.0\n"
    assert "left out" in load(tmp_path, build + REPORT).warnings[0]
    with pytest.raises(layerprof.InputError, match="tables from TensorRT and OpenVINO"):
        load(tmp_path, build + table + REPORT)


@pytest.mark.parametrize("text", ["layerName,layerType,cycles\na,Conv,5\n", '{"note": "TensorRT.trtexec"}'])
def test_other_files_are_not_claimed(tmp_path, text):
    with pytest.raises(layerprof.InputError, match="not a profile, trace or table"):
        load(tmp_path, text)


def test_the_shared_case(shared):
    profile = layerprof.load(shared / "cases/traces/openvino.csv")
    assert columns(profile, "name", "duration_us") == [("conv", 1500), ("pool", 250)]
