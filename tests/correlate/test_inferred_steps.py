"""Steps are found from what repeats, and a model's blocks are not taken for them."""

import itertools
import random

import pytest
import torch
from torch import nn
from traces import event, kernel, launch, load, write

import layerprof
from layerprof._analysis.text import headline, warnings

BLOCK = ["layer_norm", "linear", "scaled_dot_product_attention", "linear", "add", "linear", "gelu", "linear", "add"]
FORWARD = ["embedding", *BLOCK * 4, "layer_norm", "linear"]
IMAGES = ["conv2d", "relu", "max_pool2d", "conv2d", "relu", "flatten", "linear"]
CONVNEXT = ["conv2d", "layer_norm", "linear", "gelu", "linear", "add"]
UPDATE = "Optimizer.step#SGD.step"


def in_a_row(names, each=100):
    return [
        event("user_annotation", name, each * at, each - 1)
        if name == UPDATE
        else event("cpu_op", f"aten::{name}", each * at, each - 1)
        for at, name in enumerate(names)
    ]


def summary(profile):
    return profile.table("summary").row(0, named=True)


def lines(profile):
    return {each.label: each.text for each in headline.figures(profile._recording)}


@pytest.mark.parametrize(
    ("names", "steps", "operators"),
    [
        (FORWARD, 1, len(FORWARD)),
        (["embedding", *["rotary_embedding", *BLOCK] * 6, "linear"], 1, 6 * len(BLOCK) + 8),
        (BLOCK * 12, 1, 12 * len(BLOCK)),
        (["mm"] * 50, 1, 50),
        (["linear", "batch_norm", "relu"] * 3 + ["linear"], 1, 10),
        (["conv2d", "max_pool2d", *["conv2d", "relu", "conv2d", "add"] * 8, "mean", "linear"], 1, 36),
        (["conv2d", "layer_norm", *(CONVNEXT * 3 + ["layer_norm", "conv2d"]) * 2, *CONVNEXT * 27], 1, 204),
        (["layer_norm", "linear", "gelu", "linear", "add"] * 12, 1, 60),
        (FORWARD * 5 + IMAGES * 20, 1, 5 * len(FORWARD) + 140),
        ([*IMAGES, UPDATE] * 10 + IMAGES * 30, 10, len(IMAGES) + 1),
        (FORWARD * 5, 5, len(FORWARD)),
        (["empty", "uniform_"] * 20 + FORWARD * 6 + ["to"], 6, len(FORWARD)),
        (IMAGES * 8 + IMAGES[:3], 8, len(IMAGES)),
        ((IMAGES * 10 + ["item"]) * 3, 30, len(IMAGES)),
        ((FORWARD * 4 + [UPDATE]) * 3, 3, 4 * len(FORWARD) + 1),
        (FORWARD * 4 + [UPDATE], 1, 4 * len(FORWARD) + 1),
    ],
)
def test_what_repeats(tmp_path, names, steps, operators):
    found = summary(load(tmp_path, in_a_row(names)))
    assert (found["steps"], found["traced_us"]) == (steps, pytest.approx(100 * operators, abs=2))


@pytest.mark.parametrize("seed", range(8))
def test_a_trace_cut_anywhere_keeps_its_step(tmp_path, seed):
    chance = random.Random(seed)
    names = (FORWARD * 9)[chance.randrange(len(FORWARD)) : -1 - chance.randrange(len(FORWARD))]
    found = summary(load(tmp_path, in_a_row(names)))
    assert found["steps"] in (7, 8) and found["traced_us"] == pytest.approx(100 * len(FORWARD), abs=2)


def test_a_dominant_operator_with_namesakes_is_told_from_them(tmp_path):
    events = in_a_row(IMAGES)
    events[3:] = [events[3] | {"dur": 9000}, *(each | {"ts": each["ts"] + 9000} for each in events[4:])]
    profile = load(tmp_path, events)
    index = profile.table().sort("duration_us")["index"][-1]
    assert f"the one layer aten::conv2d (index {index})" in " ".join(profile.table("findings")["evidence"])


def test_blocks_with_ranges_of_their_own_are_no_steps(tmp_path):
    labels = [event("user_annotation", f"block.{at}", 700 * at, 699) for at in range(8)]
    assert summary(load(tmp_path, labels + in_a_row(IMAGES * 8)))["steps"] == 1


@pytest.mark.parametrize(("passes", "with_stack"), list(itertools.product([1, 4], [False, True])))
def test_a_real_transformer(tmp_path, passes, with_stack):
    encoder = nn.TransformerEncoder(nn.TransformerEncoderLayer(16, 2, 32), 6, enable_nested_tensor=False)
    model, ids = nn.Sequential(nn.Embedding(10, 16), encoder, nn.Linear(16, 10)), torch.ones(4, 2).long()
    with torch.profiler.profile(with_stack=with_stack) as profiler:
        for _ in range(passes):
            model(ids)
    profiler.export_chrome_trace(str(tmp_path / "trace.json"))
    steps = layerprof.load(tmp_path / "trace.json")._recording["steps"]
    assert steps["duration_ns"].count() in (passes, passes - 1 or 1)


def on_gpu(count, stalls):
    """Steps of three operators, each with a kernel of 1 ms. The launches in `stalls` first load it, for 20 ms."""
    events, now = [], 0
    for at, name in enumerate(["conv2d", "relu", "linear"] * count):
        wait = 20_000 * (at in stalls)
        events += [event("cpu_op", f"aten::{name}", now, wait + 20), launch(now + 1, at) | {"dur": wait + 5}]
        events += [event("overhead", "Runtime Triggered Module Loading", now + 2, wait, tid=0)] if wait else []
        events.append(kernel(f"{name}_kernel", now + wait + 10, 990, at))
        now += wait + 1000
    return events


def test_start_up_is_set_apart_with_its_cause(tmp_path):
    profile = load(tmp_path, on_gpu(8, stalls={0, 1, 2, 4}))
    assert (summary(profile)["steps"], summary(profile)["traced_us"]) == (6, pytest.approx(3000, abs=10))
    assert lines(profile)["Start-up"].startswith("86.0 ms  (loading GPU code 80.0 ms")
    assert "6 inferred steps" in lines(profile)["Traced step"]


def test_a_trace_that_is_all_start_up_is_not_called_host_bound(tmp_path):
    profile = load(tmp_path, on_gpu(1, stalls={0, 1, 2}))
    assert lines(profile)["Missing"].startswith("a steady state")
    assert set(profile.table("findings")["finding"]) == {"where the time is"}


def marked(times):
    starts = [0, *itertools.accumulate(times)]
    marks = [event("user_annotation", f"ProfilerStep#{at}", starts[at], time) for at, time in enumerate(times)]
    return marks + [event("cpu_op", "aten::mm", start + 1, 100) for start in starts[:-1]]


def test_several_slow_first_steps_are_start_up(tmp_path):
    profile = load(tmp_path, marked([19_000] * 3 + [4000] * 7))
    assert summary(profile)["traced_us"] == 4000 and lines(profile)["Start-up"].startswith("57.0 ms")


def test_uneven_stalls_count_in_full(tmp_path):
    lengths = [304_000 if step in (2, 7, 9, 16) else 4000 for step in range(20)]
    assert summary(load(tmp_path, marked(lengths)))["traced_us"] == pytest.approx(64_000, rel=0.01)


def test_one_slow_step_counts_if_a_range_explains_it(tmp_path):
    events = [*marked([4000] * 5 + [504_000] + [4000] * 4), event("user_annotation", "save", 24_000, 499_000)]
    found = summary(load(tmp_path, events))
    assert found["traced_us"] == pytest.approx(54_000, rel=0.01) and found["code_us"] < found["traced_us"]


def test_a_trimmed_pause_is_told(tmp_path):
    profile = load(tmp_path, marked([4000] * 5 + [504_000] + [4000] * 4))
    assert any("slowest step took 504 ms" in each.text for each in warnings.notes(profile._recording))


@pytest.mark.parametrize(("passes", "steps"), [(1, 1), (3, 3), (10, 10)])
def test_weights_tell_blocks_apart(tmp_path, passes, steps):
    events = in_a_row(["conv2d", "batch_norm", "relu", "max_pool2d"] * 5 * passes, each=1000)
    for place, each in enumerate(events[::4]):
        each["args"] = {"Input Dims": [[1, 8, 9, 9], [8 + place % 5, 8, 3, 3]], "Input type": ["float"] * 2}
    found = summary(load(tmp_path, events))
    assert (found["steps"], found["traced_us"]) == (steps, pytest.approx(20_000, abs=2))


def test_the_last_of_a_few_steps_gets_their_pause(tmp_path):
    events = [each | {"ts": each["ts"] + 500 * (at // len(FORWARD))} for at, each in enumerate(in_a_row(FORWARD * 3))]
    found = summary(load(tmp_path, events))
    assert (found["steps"], found["traced_us"]) == (3, pytest.approx(100 * len(FORWARD) + 500, abs=1))


def test_one_slow_call_among_four_steps_gets_a_warning(tmp_path):
    events = [
        *marked([4000] * 4),
        *(event("cpu_op", "aten::add", 4000 * at + 200, 100 + 400 * (at == 1)) for at in range(4)),
    ]
    assert any(each.startswith("33% of the layers' time came from") for each in load(tmp_path, events).warnings)


def test_pauses_that_hit_another_layer_in_each_step_get_a_warning(tmp_path):
    events = [event("user_annotation", f"ProfilerStep#{step}", 10_000 * step, 10_000) for step in range(5)]
    for step, place in itertools.product(range(5), range(5)):
        start = 10_000 * step + 1000 * place + 5000 * (place > step)
        events.append(event("cpu_op", f"aten::op{place}", start, 6000 if place == step else 1000))
    assert any("add up to only 50%" in each for each in load(tmp_path, events).warnings)


def test_a_short_last_batch_is_a_step_and_moves_none_into_the_loader(tmp_path):
    events, start = [], 0
    for size in [8] * 6 + [4]:
        events.append(event("user_annotation", "enumerate(DataLoader)#_Iter.__next__", start, 1000 * size + 100))
        events += [event("cpu_op", "aten::randn", start + 1000 * at + 900, 10) for at in range(size)]
        events.append(event("cpu_op", "aten::stack", start + 1000 * size, 10))
        start += 1000 * size + 100
        for name in ("conv2d", "relu", "linear"):
            events.append(event("cpu_op", f"aten::{name}", start, 299))
            start += 300
    found = summary(load(tmp_path, events))
    assert found["steps"] == 7 and found["data_us"] == pytest.approx(8100 - 90, rel=0.01)


def test_a_range_after_the_last_step_is_in_none_and_is_named(tmp_path):
    events = [each | {"dur": 50} for each in in_a_row([*IMAGES, UPDATE] * 6)]
    events.append(event("user_annotation", "save", 4760, 500_000))
    profile = load(tmp_path, events)
    assert (summary(profile)["steps"], summary(profile)["traced_us"]) == (6, pytest.approx(800, abs=1))
    assert "save" not in profile.table("ranges")["name"]
    assert "500 ms after the last step, mostly in save" in " ".join(profile.warnings)


@pytest.mark.parametrize(("stopped_us", "is_said"), [(204_800, True), (4900, False)])
def test_a_pause_between_the_last_step_and_the_profilers_end_is_said(tmp_path, stopped_us, is_said):
    events = [*in_a_row([*IMAGES, UPDATE] * 6), event("Trace", "PyTorch Profiler (0)", 0, stopped_us)]
    profile = load(tmp_path, events)
    assert (summary(profile)["steps"], summary(profile)["traced_us"]) == (6, pytest.approx(800, abs=1))
    said = [each for each in profile.warnings if "after the last step" in each]
    assert ["ran for 200 ms" in each for each in said] == [True] * is_said


@pytest.mark.parametrize("lengths", [(10, 13, 16, 19, 22), (22, 19, 16, 13, 10)])
def test_sequences_of_unequal_lengths_are_each_a_step(tmp_path, lengths):
    names = [name for each in lengths for name in ("zeros", *["slice", "lstm_cell"] * each, "linear", "softmax")]
    found = summary(load(tmp_path, in_a_row(names)))
    assert (found["steps"], found["traced_us"]) == (5, pytest.approx(100 * len(names) / 5, abs=2))


def logging_in_every_fifth(names):
    events = in_a_row([name for step in range(20) for name in (*names, *["log"] * (step % 5 == 4), "add_")])
    return [each | {"cat": "user_annotation", "name": "log"} if "log" in each["name"] else each for each in events]


def test_the_last_step_may_be_one_of_the_longer_ones(tmp_path):
    profile = load(tmp_path, logging_in_every_fifth(FORWARD))
    assert summary(profile)["steps"] == 20 and profile.table()["ran_pct"].min() == 100


def test_turns_that_may_be_blocks_are_not_joined_unsaid(tmp_path):
    profile = load(tmp_path, logging_in_every_fifth(["mm", "relu", "mm", "softmax", "item"]))
    assert summary(profile)["steps"] == 4 and "5 like parts" in " ".join(profile.warnings)


def test_cudnns_kernels_are_convolutions_whatever_they_fuse(tmp_path):
    names = ["cudnn_infer_volta_scudnn_128x64_relu_medium_nn_v1", "volta_scudnn_128x64_stridedB_small_nn_v1", "relu"]
    profile = load(tmp_path, [kernel(name, 100 * at, 100, at) for at, name in enumerate(names)])
    assert lines(profile)["Convolutions"].startswith("at least 67% of device time")


def test_a_rank_with_no_steps_is_not_averaged_with_one_that_has_them(tmp_path):
    for rank, names in enumerate([BLOCK * 12, FORWARD * 5]):
        write(tmp_path / f"{rank}.json", in_a_row(names), distributedInfo={"rank": rank, "world_size": 2})
    profile = layerprof.load(tmp_path)
    assert summary(profile)["traced_us"] == pytest.approx(100 * len(FORWARD), abs=2)
    assert profile.table()["duration_us"].sum() == pytest.approx(99 * len(FORWARD), abs=2)
    assert any("Rank 0 has no steps" in each for each in profile.warnings)
