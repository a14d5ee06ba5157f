"""A graph's replay, with and without its capture."""

import pytest
import traces
from traces import event, kernel, launch

import layerprof

KERNELS = ["sm90_gemm", "vectorized_elementwise_kernel", "flash_fwd_kernel"]
OPERATORS = ["aten::mm", "aten::relu", "custom::attend"]


def capture(operators=OPERATORS, names=None, rows=8, at=0):
    events = [launch(at, at + 500, "cudaStreamBeginCapture"), launch(at + 90, at + 501, "cudaStreamEndCapture")]
    dims = {"Input Dims": [[rows, 64], [64, 32]], "Input type": ["float", "float"]}
    for place, name in enumerate(operators):
        start = at + 10 + 20 * place
        launched = launch(start + 2, at + 510 + place)
        launched["args"] |= {"kernel": names[place]} if names else {}
        events += [event("python_function", f"nn.Module: Part_{place}", start, 10), launched]
        events.append(event("cpu_op", name, start + 1, 8, **dims))
    return events


def replay(steps=2, at=1000):
    events = []
    for start in range(at, at + 1000 * steps, 1000):
        events += [
            event("user_annotation", f"ProfilerStep#{start}", start, 990),
            launch(start, start, "cudaGraphLaunch"),
        ]
        events += [kernel(name, start + 10 + 200 * n, 100 + 10 * n, start) for n, name in enumerate(KERNELS)]
    return events


def imported(cli, captured):
    traces.write(cli.folder / "replay.json", replay())
    traces.write(cli.folder / "capture.json", captured)
    return "import", "replay.json", "capture.json", "-o", "both.lprof"


def test_with_no_capture_rows_are_inferred_and_the_capture_is_asked_for(tmp_path):
    profile = traces.load(tmp_path, replay())
    assert profile.table().select("category", "duration_us", "inferred").rows() == [
        ("matmul", 100, True),
        ("elementwise", 110, True),
        ("attention", 120, True),
    ]
    assert profile.table("summary")["attributed_pct"].item() == 0
    assert any("import REPLAY CAPTURE" in each for each in profile.warnings)
    assert "already in use" in profile.table("findings").filter(finding="host-bound")["advice"].item()


@pytest.mark.parametrize(
    "captured",
    [capture(), capture(names=KERNELS), capture([*OPERATORS, "aten::fill_"])],
    ids=["cuda", "rocm", "one more"],
)
def test_with_its_capture_each_kernel_has_its_operator_module_and_shapes(cli, captured):
    cli(*imported(cli, captured))
    profile = layerprof.load(cli.folder / "both.lprof")
    layers = profile.table()
    assert layers.select("name", "duration_us", "host_us", "inferred").rows()[:3] == [
        (f"Part_{place}", 100 + 10 * place, None, False) for place in range(3)
    ]
    assert layers["flops"][0] == 2 * 8 * 64 * 32
    assert profile.table("kernels")["operator"].to_list() == OPERATORS * 2
    alone = layerprof.load(cli.folder / "replay.json").table("idle")
    assert profile.table("idle")["duration_us"].to_list() == pytest.approx(alone["duration_us"].to_list(), abs=0.02)
    assert not profile.warnings


@pytest.mark.parametrize(
    ("captured", "why"),
    [
        (capture(OPERATORS[:2]), "2 launches, and the replays have 3 kernels"),
        (capture(names=["sm90_gemm", "other", "flash_fwd_kernel"]), "other kernels"),
        (capture(["aten::relu", "aten::mm", "aten::add"]), "other kernels"),
    ],
)
def test_a_capture_of_another_model_is_refused(cli, captured, why):
    assert why in cli.refused(*imported(cli, captured))


def test_captures_of_several_batch_sizes_give_no_shapes(cli):
    cli(*imported(cli, [*capture(rows=8), *capture(rows=16, at=100)]))
    profile = layerprof.load(cli.folder / "both.lprof")
    assert profile.table()["flops"][0] is None and any("several captured graphs" in each for each in profile.warnings)


def test_a_trace_that_has_both_needs_no_second_file(tmp_path):
    assert traces.load(tmp_path, [*capture(), *replay()]).table()["name"].to_list() == ["Part_0", "Part_1", "Part_2"]


def test_a_capture_alone_has_no_diagnosis(tmp_path):
    profile = traces.load(tmp_path, [*capture(), launch(95, 1), kernel("fill", 96, 1, 1)])
    assert profile.table("findings").is_empty() and any("captured into a graph" in each for each in profile.warnings)
