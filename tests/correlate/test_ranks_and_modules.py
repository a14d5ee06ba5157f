"""Traces of several ranks or devices, and of modules that do unusual things."""

import polars as pl
import pytest
import traces
from traces import event, kernel, launch

import layerprof
from layerprof._correlate import step_notes
from layerprof._correlate.merge import merge
from layerprof._correlate.steps import plain_steps
from layerprof._model.manifest import Manifest
from layerprof._model.recording import Recording


def module(label, start, duration):
    return event("python_function", f"nn.Module: {label}", start, duration)


def rank(folder, number, duration, steps=1):
    events = []
    for step in range(steps):
        start = step * 10_000
        events += [event("user_annotation", f"ProfilerStep#{step}", start, 9000), event("cpu_op", "aten::mm", start, 5)]
        events += [launch(start + 1, step), kernel("gemm", start + 10, duration, step)] if duration else []
    traces.write(folder / f"{number}.json", events, distributedInfo={"rank": number})


def test_ranks_count_equally_and_a_straggler_is_named(tmp_path):
    for number, duration in enumerate([100, 100, 100, 100, 5000]):
        rank(tmp_path, number, duration, steps=1 + number % 3)
    profile = layerprof.load(tmp_path)
    assert profile.table()["duration_us"].item() == pytest.approx(1080)
    assert any("Rank 4 spends 50.0 times" in warning for warning in profile.warnings)


def test_a_rank_with_no_gpu_does_not_hide_the_others_kernels(tmp_path):
    rank(tmp_path, 0, 0)
    rank(tmp_path, 1, 500)
    profile = layerprof.load(tmp_path)
    assert profile.table("summary").select("device", "layer_sum_us", "busy_us").row(0) == ("cuda", 500, 500)
    assert any("Only 1 of 2 ranks" in warning for warning in profile.warnings)


def test_two_devices_in_one_process_get_a_warning_and_their_name_under_any_number(tmp_path):
    events = [kernel("gemm", 0, 10, number) | {"pid": number} for number in (2, 3)]
    profile = traces.load(tmp_path, events, deviceProperties=[{"id": 0, "name": "AMD Instinct MI300X"}])
    assert profile._recording.manifest.device_name == "AMD Instinct MI300X"
    assert any("used 2 devices" in warning for warning in profile.warnings)


def test_no_step_is_whole_if_the_file_ends_before_its_launches(tmp_path):
    marks = [event("user_annotation", f"ProfilerStep#{step}", 100 * step, 90) for step in range(3)]
    operators = [event("cpu_op", "aten::mm", 100 * step + 5, 5) for step in range(4)]
    path = traces.write(tmp_path / "t.json", [*marks, *operators, kernel("gemm", 20, 10, 1), launch(6, 1)])
    path.write_text(path.read_text()[:-40])
    assert any("No step is complete" in warning for warning in layerprof.load(path).warnings)


def test_a_shared_module_goes_under_each_parent_that_calls_it(tmp_path):
    blocks = [
        module(label, start + 100 * n, 50 - start) for n in (0, 1) for label, start in ((f"B_{n}", 1), ("R_0", 9))
    ]
    layers = traces.load(tmp_path, [module("Net_0", 0, 300), *blocks, event("cpu_op", "aten::relu", 10, 5)]).table()
    assert layers["name"].to_list() == ["Net_0.B_0.R_0", "Net_0.B_1.R_0"]


def test_a_kernel_launched_with_no_operator_belongs_to_its_module(tmp_path):
    events = [module("Block_0", 0, 100), module("Linear_0", 1, 20), launch(5, 1), launch(50, 2, "cuLaunchKernel")]
    layers = traces.load(tmp_path, [*events, kernel("gemm", 10, 100, 1), kernel("scan", 200, 900, 2)]).table()
    assert layers.select("name", "duration_us").rows() == [("Block_0.Linear_0", 100), ("Block_0/scan", 900)]


@pytest.mark.parametrize(("column", "kept"), [("process", 1), ("rank", 2)])
def test_a_note_is_said_once_for_a_runs_processes_and_once_for_each_rank(column, kept):
    steps = plain_steps(pl.DataFrame({"duration_ns": [1000]}))
    parts = [
        Recording(
            Manifest(origin="run", notes=[step_notes.stalled_steps_left_out(number + 1)]),
            steps=steps.with_columns(pl.lit(number).alias(column)),
        )
        for number in range(2)
    ]
    assert len(merge(parts).manifest.notes) == kept
