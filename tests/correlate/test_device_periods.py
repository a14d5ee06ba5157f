"""A step on a device is the period of its work, in a trace of few steps or of uneven ones."""

import pytest
from traces import event, kernel, launch, load


def waiting_for_data(waits_us):
    """After each wait the host launches 5 ms of work, and goes on at once."""
    events, now, free = [], 0, 0
    for step, wait in enumerate(waits_us):
        events.append(event("user_annotation", f"ProfilerStep#{step}", now, wait + 100))
        events.append(event("user_annotation", "enumerate(DataLoader)#_Iter.__next__", now, wait))
        events += [event("cpu_op", "aten::mm", now + wait + 1, 50), launch(now + wait + 2, step)]
        events.append(kernel("gemm", max(free, now + wait + 10), 5000, step))
        now, free = now + wait + 100, events[-1]["ts"] + 5000
    return events


@pytest.mark.parametrize("steps", [2, 3, 4])
def test_the_devices_lag_is_no_part_of_the_first_step(tmp_path, steps):
    found = load(tmp_path, waiting_for_data([8000] * steps)).table("summary").row(0, named=True)
    assert (found["traced_us"], found["framework_us"]) == (8100, 3100)


def test_irregular_waits_are_not_trimmed_away(tmp_path):
    waits = [9500 if step in (3, 4, 11, 17, 22, 30, 31, 37) else 4950 for step in range(40)]
    profile = load(tmp_path, waiting_for_data(waits))
    assert profile.table("summary")["traced_us"].item() == pytest.approx(sum(waits) / 40 + 100, rel=0.001)
    assert profile.table("findings")["finding"][0] == "waiting for data"
