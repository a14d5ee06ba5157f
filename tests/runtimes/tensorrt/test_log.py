import pytest
from pasted import assert_unchanged, columns, in_every_form, load, notes, without

import layerprof

ROWS = [("Reformatting CopyNode for Input Tensor 0 to conv 1", 10.03), ("conv 1 + relu 2.5", 80.0), ("fc", 9.97)]
START = "&&&& RUNNING TensorRT.trtexec [TensorRT v8601] # trtexec --onnx=m.onnx\n"
HEADERS = {
    "average": "      Layer   Time (ms)   Avg. Time (ms)   Time %",
    "median": "      Layer   Time (ms)   Avg. Time (ms)   Median Time (ms)   Time %",
    "name last": "   Time(ms)     Avg.(ms)   Median(ms)   Time(%)   Layer",
}
layouts = pytest.mark.parametrize("layout", HEADERS)


def log(layout="median", rows=ROWS, iterations=1000, before=()):
    total = sum(each for _, each in rows)
    lines = [*before, f"=== Profile ({iterations} iterations ) ===", HEADERS[layout]]
    for name, each in [*rows, ("Total", total)]:
        median = "" if layout == "average" else f"{0.5:12.4f}"
        cells = f"{each:12.2f}{each / iterations:12.4f}{median}{100 * each / total:9.1f}"
        lines.append(f"{cells}   {name}" if layout == "name last" else f"{name:>55}{cells}")
    return START + "".join(f"[01/02/2024-10:00:{at % 60:02}] [I] {line}\n" for at, line in enumerate(lines))


@layouts
def test_each_layout_gives_the_total_over_the_iterations(tmp_path, layout):
    assert columns(load(tmp_path, log(layout)), "name", "type", "sources", "duration_us") == [
        (ROWS[0][0], "Reformat", [], pytest.approx(10.03)),
        ("conv 1 + relu 2.5", None, ["conv 1", "relu 2.5"], 80),
        ("fc", None, ["fc"], pytest.approx(9.97)),
    ]


def test_the_average_is_finer_over_few_iterations(tmp_path):
    assert columns(load(tmp_path, log(rows=[("a", 0.014)], iterations=10)), "duration_us") == [(1.4,)]


@layouts
@in_every_form
def test_pasted(tmp_path, layout, form):
    assert_unchanged(tmp_path, log(layout), form)


def test_layer_information_gives_types_flops_and_kernels(tmp_path):
    tensor = "[ { Name: t, Location: Device, Dimensions: [1,4,8,8], Format/Datatype: Row major linear FP16 format }]"
    line = (
        f"Name: conv 1 + relu 2.5, LayerType: CaskConvolution, Inputs: {tensor}, Outputs: {tensor}, Kernel: [3,3], "
        "Groups: 2, HasBias: 0, TacticName: sm80_fprop, StreamId: 0, Metadata: [ONNX Layer: c]\x1f[ONNX Layer: r]"
    )
    profile = load(tmp_path, log(before=[line]))
    found = columns(profile, "type", "dtype", "sources", "flops")
    assert found[1:] == [("CaskConvolution", "float16", ["c", "r"], 2 * 256 * 2 * 9), (None, None, ["fc"], None)]
    assert profile.table("kernel-names").select("name", "total_us").rows() == [("sm80_fprop", 80)]


def test_the_latency_is_that_of_the_run_with_the_table(cli):
    def summary(mean):
        names = {"Latency": mean, "H2D Latency": 0.01, "GPU Compute Time": mean / 2}
        return [f"{name}: min = 0.01 ms, max = 99 ms, mean = {time} ms, median = 1 ms" for name, time in names.items()]

    said = notes(cli, START + "\n".join(summary(9)) + "\n" + log(before=summary(0.18)))
    assert "latency of 180 µs including copies to and from the GPU, and 90.0 µs without" in said


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (START + "&&&& PASSED\n", "no table of layers. Run trtexec with --dumpProfile"),
        (START + "&&&& FAILED\n", "failed before"),
        (START + "[I] Profile: Enabled\n", "cut short before its table"),
        (without(log(), "Total"), "cut short: the table at line 3 has no Total"),
        (without(log(), "relu"), "add up to 20.00 ms and the Total is 100.00 ms"),
        (log().replace("conv 1 + relu", "conv 1 +\nrelu"), "wrapped"),
        (log() + log(rows=ROWS[1:]), "2 runs of trtexec, at lines 3, 10"),
    ],
)
def test_refusals(tmp_path, text, message):
    with pytest.raises(layerprof.InputError, match=message):
        load(tmp_path, text)


def test_other_output_inside_the_table_is_counted(tmp_path):
    profile = load(tmp_path, log().replace("Time %\n", "Time %\nfan speed is 40\n"))
    assert len(columns(profile, "name")) == 3
    assert "Left out 1 line(s)" in profile.warnings[0]


@pytest.mark.parametrize("filler", [" ", ")", "1", "Time (ms) ", "[ONNX Layer: ", "Dimensions: [1], Datatype: "])
def test_very_long_lines_are_read(tmp_path, filler):
    name = f"a{filler * 100_000}b"
    information = f"Name: {name}, LayerType: A, Inputs: {name}, Outputs: , Metadata: {name}"
    assert columns(load(tmp_path, log(rows=[(name, 1)], before=[information])), "duration_us") == [(1,)]


def test_diff_and_report(cli):
    (cli.folder / "a.log").write_text(log())
    (cli.folder / "b.log").write_text(log("name last", [*ROWS[:2], ("fc", 29.97)]))
    changes = {row["name"]: row["delta_us"] for row in cli.rows("diff", "a.log", "b.log")}
    assert changes["fc"] == pytest.approx(20)
    cli("report", "a.log", "-o", "a.html")
    assert "TensorRT" in (cli.folder / "a.html").read_text("utf-8")


def test_a_public_log(shared):
    layers = layerprof.load(shared / "traces/logs/trtexec-2026.txt").table("layers")
    assert (layers.height, round(layers["duration_us"].sum(), 1)) == (15, 83.3)
