import polars as pl
import pytest
from traces import event, load

from layerprof._analysis.measures.times import layer_times
from layerprof._analysis.tables.ranges import range_times
from layerprof._correlate.steps import plain_steps
from layerprof._model.manifest import Manifest
from layerprof._model.recording import Recording
from layerprof_probe.protocol.messages import UNNAMED


def test_a_ranges_own_time_is_outside_layers_inner_ranges_and_models(tmp_path):
    profile = load(
        tmp_path,
        [
            event("user_annotation", "ProfilerStep#1", 0, 1000),
            event("user_annotation", "enumerate(DataLoader)#_SingleProcessDataLoaderIter.__next__", 0, 400),
            event("cpu_op", "aten::stack", 300, 50),
            event("user_annotation", "prepare", 400, 200),
            event("user_annotation", "resize", 450, 100),
            event("cpu_op", "aten::mul", 460, 10),
            event("user_annotation", "forward", 600, 300),
            event("cpu_op", "aten::conv2d", 650, 200),
            event("user_annotation", "elsewhere", 100, 800, tid=2),
        ],
    )
    assert profile.table("ranges").select("name", "kind", "duration_us", "self_us", "step_pct").rows() == [
        ("DataLoader", "data", 400, 350, 40),
        ("prepare", "range", 200, 100, 20),
        ("resize", "range", 100, 90, 10),
        ("elsewhere", "range", 800, None, 80),
        ("forward", "range", 300, None, 30),
    ]
    parts = profile.table("summary").select("data_us", "code_us", "layer_sum_us", "framework_us")
    assert parts.row(0) == (350, 190, 260, 200)
    assert profile.table("modules")["self_us"][0] == 200


def test_a_range_has_the_kernels_launched_in_it_by_its_thread_or_the_backward_pass(tmp_path):
    def launched(name, start, thread, duration):
        return [
            event("cpu_op", name, start, 20, thread),
            event("cuda_runtime", "cudaLaunchKernel", start + 5, 5, thread, correlation=start),
            event("kernel", "k", start + 300, duration, 7, correlation=start),
        ]

    events = [event("user_annotation", "train", 100, 200), *launched("aten::mm", 50, 1, 1)]
    events += [
        *launched("aten::mm", 110, 1, 10),
        *launched("MmBackward0", 200, 2, 30),
        *launched("aten::add", 250, 3, 4),
    ]
    assert load(tmp_path, events).table("ranges").select("name", "device_us").rows() == [("train", 40)]


def test_an_occasional_function_gets_no_more_than_the_timed_code_leaves():
    """Every step augments for 10 ms. One in twenty logs for 40 ms, and that is one of the two that are sampled."""
    steps = pl.DataFrame({"pass": ["latency"] * 18 + ["functions"] * 2, "duration_ns": 10**8})
    rows = [(step, UNNAMED, 10**7 + 4 * 10**7 * (step == 19)) for step in range(20)]
    rows += [(18, "augment", 10**7), (19, "augment", 10**7), (19, "log", 4 * 10**7)]
    ranges = pl.DataFrame(rows, schema=["step", "name", "self_ns"], orient="row")
    ranges = ranges.with_columns(kind=pl.lit("function"), duration_ns="self_ns")
    recording = Recording(Manifest(origin="record", device="cpu"), steps=plain_steps(steps), ranges=ranges)
    assert dict(range_times(recording).select("name", "self_us").rows()) == pytest.approx(
        {"augment": 10_000, "log": 2000}
    )


@pytest.mark.parametrize(("sampled_steps", "augment_us"), [(8, 10_000), (1, 13_000)])
def test_what_sampling_adds_to_the_code_is_taken_out_if_enough_steps_show_it(sampled_steps, augment_us):
    steps = pl.DataFrame({"pass": ["latency"] * 12 + ["functions"] * sampled_steps, "duration_ns": 10**8})
    sampled = range(12, steps.height)
    rows = [(step, UNNAMED, 10**7) for step in range(12)]
    rows += [(step, name, 13 * 10**6) for step in sampled for name in (UNNAMED, "augment")]
    ranges = pl.DataFrame(rows, schema=["step", "name", "self_ns"], orient="row")
    ranges = ranges.with_columns(kind=pl.lit("function"), duration_ns="self_ns")
    recording = Recording(Manifest(origin="record", device="cpu"), steps=plain_steps(steps), ranges=ranges)
    assert range_times(recording).filter(name="augment")["self_us"].item() == pytest.approx(augment_us)


def test_two_stalls_in_five_steps_make_no_operator_slow():
    steps = plain_steps(pl.DataFrame({"pass": ["operators"] * 5}))
    timings = pl.DataFrame({"step": range(5), "layer": 0, "host_ns": [6_400_000, 400_000, 6_400_000, 400_000, 400_000]})
    recording = Recording(Manifest(origin="record", device="cpu"), steps=steps, timings=timings)
    assert layer_times(recording)["duration_us"].item() == 400


@pytest.mark.parametrize(("pause_us", "said"), [(9000, ["27.0 ms in augment between"]), (500, [])])
def test_a_pause_is_named_from_the_stacks(tmp_path, pause_us, said):
    events = []
    for start in range(0, 80_000, 20_000):
        events += [
            event("python_function", "/home/me/train.py(9): step", start, 19_000),
            event("cpu_op", "aten::mm", start + 10, 5000),
            event("python_function", "/home/me/train.py(3): augment", start + 6000, pause_us),
            event("python_function", "<built-in function sleep>", start + 6010, pause_us - 20),
        ]
    found = [each.text for each in load(tmp_path, events)._recording.manifest.notes if "stacks show" in each.text]
    assert len(found) == len(said) and all(part in text for part, text in zip(said, found, strict=True))
