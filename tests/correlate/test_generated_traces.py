import random

import polars as pl
import polars.testing
import traces
from hypothesis import given
from hypothesis import strategies as st
from traces import event, kernel, launch

import layerprof


def generated(seed):
    """Nested operators on two threads, some of which launch kernels, and some kernels with no launch."""
    chance, events = random.Random(seed), [event("cpu_op", "op0", -5, 1), kernel("k", 0, 1, 10**6)]

    def fill(start, end, thread, depth):
        while (start := start + chance.randint(1, 9)) < end - 2:
            length = chance.randint(2, end - start - 1)
            events.append(event("cpu_op", f"op{chance.randint(0, 3)}", start, length, thread))
            if depth < 3 and chance.random() < 0.6:
                fill(start, start + length, thread, depth + 1)
            elif chance.random() < 0.7:
                number = len(events)
                events.extend([launch(start, number) | {"tid": thread}] * (chance.random() < 0.8))
                events.append(kernel(f"k{number % 3}", start + chance.randint(0, 50), chance.randint(0, 20), number))
            start += length

    for thread in (1, 2):
        fill(0, 300, thread, 0)
    return events


@given(st.integers(0, 10**6))
def test_generated_traces_add_up_whatever_their_order(tmp_path_factory, seed):
    folder, events = tmp_path_factory.mktemp("generated"), generated(seed)
    profile = traces.load(folder, events)
    kernels = [each for each in events if each["cat"] == "kernel"]
    launches = {each["args"]["correlation"] for each in events if each["cat"] == "cuda_runtime"}
    first = min((each["ts"] for each in kernels if each["args"]["correlation"] in launches), default=0)
    total, backlog = sum(each["dur"] for each in kernels), sum(each["dur"] for each in kernels if each["ts"] < first)
    layers, operators = profile.table(), profile.table("operators")
    assert layers["duration_us"].sum() == profile.table("types")["duration_us"].sum() == total - backlog
    assert profile.table("idle")["duration_us"].sum() == profile.table("summary")["framework_us"].item()
    assert profile.table("kernel-names")["total_us"].sum() == total >= profile.table("summary")["busy_us"].item()
    assert operators["self_us"].min() >= 0 and operators["self_us"].sum() == layers["host_us"].sum()
    assert (
        operators["device_us"].sum() + layers.filter(pl.col("name").str.starts_with("("))["device_us"].sum()
        == total - backlog
    )
    random.Random(seed).shuffle(events)
    traces.load(folder, events).save(folder / "shuffled.lprof")
    shuffled = layerprof.load(folder / "shuffled.lprof")
    for name in ("types", "operators", "kernel-names", "device-time", "idle"):
        polars.testing.assert_frame_equal(shuffled.table(name), profile.table(name))
