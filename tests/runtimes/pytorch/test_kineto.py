import json

import pytest
import traces
from traces import event, kernel, launch

import layerprof

STEP = [
    event("user_annotation", "ProfilerStep#1", 0, 100),
    event("cpu_op", "aten::linear", 10, 20),
    event("cpu_op", "aten::addmm", 12, 15),
    launch(13, 1),
    launch(15, 2),
    event("cpu_op", "aten::relu", 40, 30),
    launch(41, 3),
    launch(80, 4, "cudaGraphLaunch"),
    # These run while relu is on the host, and on two streams at once.
    kernel("void gemm<float>(float*)", 45, 10, 1),
    kernel("ncclAllReduce", 50, 10, 2, stream=8),
    kernel("relu", 60, 5, 3),
    kernel("replayed", 85, 3, 4),
    kernel("orphan", 90, 2, 77),
]


def test_kernels_follow_their_launch_and_streams_are_not_counted_twice(tmp_path):
    profile = traces.load(tmp_path, STEP)
    assert profile.table().select("name", "host_us", "device_us", "busy_us").rows() == [
        ("aten::linear", 20, 20, 15),
        ("aten::relu", 30, 5, 5),
        ("(graph replay)", None, 3, 3),
        ("(no launch recorded)", None, 2, 2),
    ]
    assert profile.table("kernels")["operator"].to_list() == ["aten::addmm", "aten::addmm", "aten::relu", None, None]
    assert profile.table("kernels")["short_name"][0] == "gemm"
    assert profile.table("device-time").row(0) == (0, 0, 100, 25, 75, 20, 0, 10, 5, 30)
    summary = profile.table("summary").row(0, named=True)
    assert (summary["latency_us"], summary["attributed_pct"]) == (None, pytest.approx(100 * 25 / 30))


def test_epoch_timestamps_keep_their_nanoseconds(tmp_path):
    """As floats these starts are equal, and the second operator would fall inside the first."""
    events = [event("cpu_op", "first", "A", 0.02), event("cpu_op", "second", "B", 0.01)]
    for digits in ("010", "031"), ("01", "031"):
        text = (
            json.dumps(events)
            .replace('"A"', f"1712195495519689.{digits[0]}")
            .replace('"B"', f"1712195495519689.{digits[1]}")
        )
        (tmp_path / "t.json").write_text(text)
        assert layerprof.load(tmp_path / "t.json").table().select("name", "duration_us").rows() == [
            ("first", 0.02),
            ("second", 0.01),
        ]


def test_a_step_that_the_file_stops_in_stays_out_of_the_per_step_figures(tmp_path):
    events = []
    for step in range(3):
        events += [event("user_annotation", f"ProfilerStep#{step}", 100 * step, 90)]
        events += [event("cpu_op", f"op{n}", 100 * step + 10 * n, 5) for n in range(8)]
    text = traces.write(tmp_path / "t.json", events).read_text()
    (tmp_path / "t.json").write_text(text[: text.rindex("op6")])
    profile = layerprof.load(tmp_path / "t.json")
    assert profile.table("summary").select("steps", "layer_sum_us").row(0) == (2, 40)
    assert profile.table("operators")["calls"].sum() == 22 and "cut short" in profile.warnings[0]


def test_ranks_are_one_profile_and_other_folders_are_collections(tmp_path, cli):
    for rank in (0, 1):
        traces.write(tmp_path / f"{rank}.json", STEP, distributedInfo={"rank": rank})
    assert layerprof.load(tmp_path).table("device-time")["rank"].to_list() == [0, 1]
    traces.write(tmp_path / "again.json", STEP, distributedInfo={"rank": 1})
    assert layerprof.load(tmp_path).table("summary")["source"].to_list() == ["0.json", "1.json", "again.json"]
    assert "not one profile" in cli.refused("import", "1.json", "again.json", "-o", "x.lprof")
    assert cli("import", "0.json", "1.json", "-o", "x.lprof").stdout.splitlines()[1].split()[:2] == [
        "Attributed",
        "83.3%",
    ]
