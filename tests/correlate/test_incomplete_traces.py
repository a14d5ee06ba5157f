"""Real traces with things taken away or added: the step stays, and no finding appears that the whole does not have."""

import gzip
import json
import random

import pytest
from traces import write

import layerprof

TRACES = [
    "v100-ddp-train",
    "v100-resnet50-train-2021",
    "resnet50-train-2020-bare-array",
    "mi300-resnet-train",
    "nccl-sizes",
    "overlapping-steps",
]
WORK = {"kernel", "gpu_memcpy", "gpu_memset", "memcpy", "memset"}
LAUNCHES = {"cuda_runtime", "cuda_driver", "runtime"}


def kind(event):
    return str(event.get("cat", "")).lower()


def is_mark(event):
    return str(event.get("name")).startswith("ProfilerStep#")


def marks(events):
    found = (each for each in events if is_mark(each) and kind(each) != "gpu_user_annotation" and "dur" in each)
    return sorted(found, key=lambda each: each["ts"])


def without_marks(events, _):
    return [each for each in events if not is_mark(each)]


def without_device(events, _):
    return [each for each in events if kind(each) not in WORK | LAUNCHES]


def without_operators(events, _):
    return [each for each in events if is_mark(each) or kind(each) in WORK | LAUNCHES]


def with_only_kernels(events, _):
    return [each for each in events if kind(each) in WORK | LAUNCHES]


def without_shapes(events, _):
    def plain(args):
        return {key: value for key, value in args.items() if "input" not in key.lower()}

    return [each | {"args": plain(each.get("args", {}))} for each in events]


def without_a_steps_kernels(events, chance):
    step = chance.choice(marks(events))
    inside = (each for each in events if kind(each) in LAUNCHES and 0 <= each["ts"] - step["ts"] < step["dur"])
    lost = {each["args"].get("correlation") for each in inside}
    return [each for each in events if kind(each) not in WORK or each["args"].get("correlation") not in lost]


def with_a_cold_start(events, chance):
    """The host stalls for several steps' time, early in the first step, and all that follows is that much later."""
    first = marks(events)[0]
    at = min(each["ts"] for each in events if kind(each) in LAUNCHES and each["ts"] > first["ts"]) + 0.5
    delay = round(chance.uniform(3, 20) * marks(events)[1]["dur"])

    def moved(event):
        if not isinstance(event.get("ts"), int | float) or event["ts"] + event.get("dur", 0) <= at:
            return event
        if event["ts"] > at:
            return event | {"ts": event["ts"] + delay}
        return event if kind(event) in WORK else event | {"dur": event["dur"] + delay}

    return list(map(moved, events))


def with_a_stray_event(events, chance):
    last = max((each for each in events if kind(each) in LAUNCHES), key=lambda each: each["ts"])
    late = last["ts"] + round(chance.uniform(5, 50) * marks(events)[0]["dur"])
    return [*events, last | {"ts": late, "name": "cudaEventQuery", "args": {}}]


CHANGES = [
    (without_marks,),
    (without_device,),
    (without_operators,),
    (with_only_kernels,),
    (without_shapes,),
    (without_a_steps_kernels,),
    (without_a_steps_kernels, without_marks),
    (with_a_cold_start,),
    (with_a_cold_start, without_marks),
    (with_a_stray_event, without_marks),
]


def problems(shared, folder, name, changes_by_seed):
    file = shared / f"traces/kineto/{name}.json.gz"
    content = json.loads(gzip.decompress(file.read_bytes()), strict=False)
    events = content.pop("traceEvents") if isinstance(content, dict) else content
    header = content if isinstance(content, dict) else {}
    whole = layerprof.load(file)
    before, supported = whole.table("summary").row(0, named=True), set(whole.table("findings")["finding"])
    device_steps = whole.table("device-time")["traced_us"]
    for seed, changes in changes_by_seed.items():
        changed, chance = events, random.Random(seed)
        for change in changes:
            changed = change(changed, chance)
        profile = layerprof.load(write(folder / "changed.json", changed, **header))
        after, title = profile.table("summary").row(0, named=True), [change.__name__ for change in changes]
        # Without the device's events, the step is the host's.
        is_comparable = after["steps"] >= 3 and without_device not in changes
        if is_comparable and abs(after["traced_us"] / before["traced_us"] - 1) > 0.05:
            yield title, "step", before["traced_us"], after["traced_us"], device_steps.to_list()
        if changes == (without_marks,) and abs(after["steps"] - before["steps"]) > 1:
            yield title, "steps", before["steps"], after["steps"]
        if new := set(profile.table("findings")["finding"]) - supported - {"where the time is"}:
            yield title, "findings", new, supported


@pytest.mark.parametrize("name", TRACES)
def test_a_real_trace_with_parts_missing(shared, tmp_path, name):
    """Each change is made to some trace, and the marks are taken from all."""
    place = TRACES.index(name)
    chosen = {seed: each for seed, each in enumerate(CHANGES) if not seed or seed % len(TRACES) == place}
    assert list(problems(shared, tmp_path, name, chosen)) == []
