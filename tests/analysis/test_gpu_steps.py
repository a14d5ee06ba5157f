"""Steps and idle time on a device, on traces whose right figures are plain to see."""

import json

import pytest
import traces
from traces import event, kernel, launch

import layerprof

LOADER = "enumerate(DataLoader)#_SingleProcessDataLoaderIter.__next__"


def mark(number, start, duration):
    return event("user_annotation", f"ProfilerStep#{number}", start, duration)


def product(at, start, duration, stream=7, name="aten::mm"):
    """An operator that launches at `at` + 1."""
    return [event("cpu_op", name, at, 3), launch(at + 1, at + 1000), kernel("k", start, duration, at + 1000, stream)]


def summary(profile, *names):
    return profile.table("summary").select(names).row(0)


def test_idle_time_has_its_cause_and_its_range(tmp_path):
    events = [mark(0, 0, 1000), event("user_annotation", LOADER, 0, 300), event("user_annotation", "loss", 600, 400)]
    events += [
        *product(349, 360, 140),
        *product(799, 800, 200),
        event("cuda_runtime", "cudaStreamSynchronize", 400, 130),
    ]
    profile = traces.load(tmp_path, events)
    assert profile.table("idle").drop("operator").rows() == [
        ("data", "DataLoader", 300, 30),
        ("host", "loss", 200, 20),
        ("host", None, 50 + 70, 12),
        ("sync", None, 30, 3),
        ("queued", None, 10, 1),
    ]
    assert profile.table("findings").select("finding", "cost_us").rows() == [
        ("waiting for data", 300),
        ("host-bound", 320 - 130),
        ("syncs", 30 + 130),
    ]


def test_queued_time_is_never_called_host_bound(tmp_path):
    profile = traces.load(tmp_path, [mark(0, 0, 20), *product(0, 5, 10), *product(5, 900, 100)])
    assert profile.table("idle").row(0)[:3] == ("queued", None, 4 + 885)
    assert "host-bound" not in profile.table("findings")["finding"]


def test_a_lagging_device_gives_the_period_of_its_work(tmp_path):
    events = [
        each for step in range(4) for each in (mark(step, 10 * step, 10), *product(10 * step, 2 + 100 * step, 100))
    ]
    assert traces.load(tmp_path, events).table("device-time")["traced_us"].to_list() == [100] * 4


def test_steps_whose_work_overlaps_are_not_stretched(tmp_path):
    events = []
    for at in range(0, 400, 100):
        events += [mark(at, at, 100), *product(at, at + 5, 10, stream=8), *product(at + 10, at + 120, 60)]
    times = traces.load(tmp_path, events).table("device-time")
    assert times["traced_us"].to_list() == [100] * 4 and times["idle_us"].min() >= 0


def test_earlier_work_and_the_wait_for_it_are_in_no_step(tmp_path):
    profile = traces.load(tmp_path, [mark(0, 0, 100), kernel("old", 0, 500, 1), *product(10, 500, 200)])
    assert summary(profile, "traced_us", "layer_sum_us", "attributed_pct") == (200, 200, 100)
    assert profile.table("kernels")["duration_us"].sum() == 700
    unseen = traces.load(tmp_path, [mark(0, 0, 100), *product(10, 5000, 200)])
    assert summary(unseen, "traced_us", "framework_us") == (200, 0)


def test_serving_marks_are_steps_with_phases(tmp_path):
    prefill = "execute_context_2(100_5000)_generation_0(0)"
    decode = "execute_4_context_0(sq0sk0sqsq0sqsk0)_generation_4(sq4sk404sqsq4sqsk404)"
    for names in ([prefill, decode, decode], ["step[EXTEND bs=2 toks=100]", *["step[DECODE bs=4]"] * 2]):
        events = []
        for at, name, length in zip((0, 1000, 1100), names, (900, 90, 90), strict=True):
            events += [event("user_annotation", name, at, length + 10), *product(at, at + 5, length)]
        profile = traces.load(tmp_path, events)
        times = dict(profile.table("layers").select("phase", "duration_us").rows())
        assert times == pytest.approx({"prefill": 300, "decode": 60})
        assert summary(profile, "steps", "traced_us") == (3, 370)
        assert "2 requests, 100 new tokens" in repr(profile) and "4 requests, 4 new tokens" in repr(profile)


def test_a_cold_first_step_is_set_aside_but_a_larger_one_is_not(tmp_path):
    def loaded(first_size):
        steps = [(0, 9000, first_size), (9000, 100, 8), (9100, 100, 8)]
        shaped = [event("cpu_op", "aten::relu", at, time, **{"Input Dims": [[size]]}) for at, time, size in steps]
        return traces.load(tmp_path, [*shaped, *(mark(at, at, time) for at, time, _ in steps)])

    assert summary(loaded(8), "steps", "layer_sum_us") == (2, 100)
    assert loaded(8).table("operators")["calls"].item() == 3
    assert summary(loaded(800), "steps") == (3,)


def test_lost_kernels_are_counted_and_their_steps_set_aside(tmp_path):
    epoch = 1_700_000_000_000_000
    events = [mark(0, 0, 100), *product(10, 30, 40), mark(1, 100, 100), *product(110, -epoch, 0)]
    profile = traces.load(tmp_path, [each | {"ts": each["ts"] + epoch} for each in events])
    assert summary(profile, "traced_us", "layer_sum_us") == (100, 40)
    assert any("1 of 2 launches have no kernel" in each for each in profile.warnings)


def test_a_kernel_with_later_ones_inside_it_is_doubted_and_not_clipped(tmp_path):
    profile = traces.load(tmp_path, [mark(0, 0, 300), *product(10, 30, 2_000_000), *product(40, 80, 40)])
    assert profile.table("layers")["duration_us"].to_list() == [2_000_000, 40]
    assert any("later kernels of its stream ran inside it" in each for each in profile.warnings)


def test_work_in_one_step_of_five_is_no_overlap(tmp_path):
    events = [each for at in range(0, 5000, 1000) for each in (mark(at, at, 100), *product(at, at + 10, 85))]
    profile = traces.load(tmp_path, [*events, kernel("stray", 96, 800, 99)])
    assert not any("at the same time" in each for each in profile.warnings)
    assert summary(profile, "layer_sum_us", "busy_us") == (245, 245)


def test_each_device_of_a_process_has_its_own_rows(tmp_path):
    second = product(20, 30, 20)
    profile = traces.load(tmp_path, [mark(0, 0, 100), *product(0, 10, 60), *second[:2], second[2] | {"pid": 3}])
    assert profile.table("devices").select("device_index", "busy_us", "idle_us").rows() == [(0, 60, 40), (3, 20, 80)]
    assert profile.table("device-time")["busy_us"].to_list() == [60]


@pytest.mark.parametrize("ids_repeat", [False, True])
def test_ranks_in_one_file_are_told_apart(tmp_path, ids_repeat):
    events = []
    for rank in range(2):
        for at in (0, 1000):
            for each in (mark(at, at, 990), *product(at + 100 + rank * (not ids_repeat), at + 200, 300 + rank)):
                events.append(each | {"pid": each["pid"] + rank})
    times = traces.load(tmp_path, events).table("device-time").select("rank", "traced_us", "busy_us")
    assert times.rows() == [(0, 990, 300)] * 2 + [(1, 990, 301)] * 2


def test_a_range_owns_its_own_launches_and_hides_no_operator(tmp_path):
    events = [event("user_annotation", "experts", 0, 50), *product(0, 10, 10)]
    events += [launch(20, 1), kernel("a", 30, 50, 1), launch(25, 2), kernel("b", 80, 40, 2)]
    assert traces.load(tmp_path, events).table().select("name", "duration_us").rows() == [
        ("aten::mm", 10),
        ("experts", 90),
    ]


@pytest.mark.parametrize("where", [{"cat": "Operator"}, {"cat": None, "pid": "CPU functions"}])
def test_older_profilers_ranges_are_not_layers(tmp_path, where):
    events = [event("", *each) | where for each in (("mine", 0, 100), ("aten::conv2d", 5, 70), ("aten::relu", 80, 15))]
    (tmp_path / "t.json").write_text(json.dumps([{k: v for k, v in each.items() if v is not None} for each in events]))
    profile = layerprof.load(tmp_path / "t.json")
    assert profile.table().select("name", "duration_us").rows() == [("aten::conv2d", 70), ("aten::relu", 15)]
    assert profile.table("ranges")["name"].to_list() == ["mine"]


def test_work_of_an_unknown_category_is_read_or_counted(tmp_path):
    work = event("mtia_ccp_events", "gemm", 30, 500, correlation=1) | {"pid": 5}
    events = [event("cpu_op", "aten::mm", 0, 20), event("mtia_runtime", "run", 5, 5, correlation=1), work]
    profile = traces.load(tmp_path, [*events, event("mystery", "x", 0, 9) | {"pid": 6}])
    assert summary(profile, "device", "layer_sum_us", "attributed_pct") == ("mtia", 500, 100)
    assert any("mystery (1)" in each for each in profile.warnings)
    arrow = {"cat": "async_npu", "name": "torch_to_npu", "id": 1}
    events = [
        {"ph": "M", "name": "process_name", "pid": 800, "args": {"name": "Ascend Hardware"}},
        event("cpu_op", "aten::mm", "10.1", 20),
        {"ph": "X", "name": "MatMul", "pid": 800, "tid": 3, "ts": "40.2", "dur": 500},
        arrow | {"ph": "s", "pid": 99, "tid": 1, "ts": "10.1"},
        arrow | {"ph": "f", "pid": 800, "tid": 3, "ts": "40.2"},
    ]
    profile = traces.load(tmp_path, events)
    assert (profile.table().select("name", "device_us").rows(), summary(profile, "device")) == (
        [("aten::mm", 500)],
        ("npu",),
    )


def test_a_custom_functions_gradient_is_not_given_to_an_earlier_layer(tmp_path):
    def numbered(name, start, duration, **more):
        return event("cpu_op", name, start, duration, **{"Sequence number": 7}, **more)

    node = "autograd::engine::evaluate_function: torch::autograd::CppNode<Lookup>"
    events = [
        event("cpu_op", "lib::check", 0, 10),
        numbered("aten::zero_", 1, 5),
        event("cpu_op", "lib::lookup", 20, 10),
    ]
    layers = traces.load(tmp_path, [*events, numbered(node, 50, 400, **{"Fwd thread id": 1})]).table()
    assert layers.filter(phase="backward")["name"].to_list() == ["torch::autograd::CppNode<Lookup>"]


def test_shapes_count_each_kernel_once(tmp_path):
    def shaped(at, rows, duration):
        dims = {"Input Dims": [[rows, 64], [64, 32]], "Input type": ["float", "float"]}
        operator, *rest = product(at, at + 5, duration)
        return [event("cpu_op", "aten::matmul", at - 1, 5, **dims), operator | {"args": dims}, *rest]

    profile = traces.load(tmp_path, [*shaped(10, 8, 4), *shaped(30, 8, 6), *shaped(50, 16, 5)])
    assert profile.table("shapes").select("input_shapes", "calls", "duration_us", "flops", "gflops_per_s").rows() == [
        ([[8, 64], [64, 32]], 2, 10, 65536, 6.5536),
        ([[16, 64], [64, 32]], 1, 5, 65536, 13.1072),
    ]
