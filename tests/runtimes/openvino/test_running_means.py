from itertools import accumulate
from statistics import median

import pytest
from hypothesis import given
from hypothesis import strategies as st

from layerprof._runtimes.openvino.running_means import times_us


def as_counted(times):
    return [total // runs for runs, total in enumerate(accumulate(times), 1)]


@given(st.lists(st.integers(0, 30) | st.integers(0, 100_000), max_size=60))
def test_times_are_never_negative_and_their_totals_are_within_the_rounding(times):
    found = times_us(as_counted(times))
    assert len(found) == len(times) and all(time >= 0 for time in found)
    for runs, (ours, true) in enumerate(zip(accumulate(found), accumulate(times), strict=True), 1):
        assert abs(ours - true) < runs


def test_a_slow_first_run_and_a_stall_stay_out_of_a_small_layers_other_steps():
    found = times_us(as_counted([5000, *[12] * 20, 3000, *[12] * 20]))
    assert found[0] == 5000 and found[21] == pytest.approx(3000, abs=22)
    others = found[1:21] + found[22:]
    assert median(others) == pytest.approx(12, abs=1) and others == pytest.approx([12] * 40, abs=6)


def test_a_node_that_never_took_a_microsecond_is_given_none():
    assert times_us([0, 0, 0]) == [0, 0, 0]
