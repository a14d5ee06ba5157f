import numpy as np
import pytest
import traces
from hypothesis import given
from hypothesis import strategies as st

import layerprof
from layerprof_probe.accuracy.error import Error
from layerprof_probe.protocol.examination import EQUAL_DB


def error_of(*pairs):
    error = Error()
    for pair in pairs:
        error.add(*map(np.asarray, pair))
    return error


@given(st.lists(st.integers(1, 5), min_size=1, max_size=5), st.integers(0, 1000))
def test_examples_one_by_one_give_the_figures_of_all_together(shape, seed):
    a, noise = np.random.default_rng(seed).normal(size=(2, 3, *shape))
    error, b = error_of(*zip(a, a + noise / 10, strict=True)), a + noise / 10
    assert error.sqnr_db == pytest.approx(10 * np.log10((a**2).sum() / ((b - a) ** 2).sum()))
    assert error.cosine == pytest.approx((a * b).sum() / np.linalg.norm(a) / np.linalg.norm(b))


def test_one_large_channel_does_not_hide_the_others():
    error = error_of(([[1000.0, 1, 1]], [[1000.0, 1.1, 1.1]]))
    assert error.sqnr_db > 70 and error.channel_sqnr_db == pytest.approx(20)


def test_a_shared_mask_is_no_fault_but_a_new_infinity_is():
    assert error_of(([1.0, -np.inf], [1.0, -np.inf])).sqnr_db == EQUAL_DB
    broken = error_of(([1.0, 2.0], [1.0, np.inf]))
    assert (broken.sqnr_db, broken.cosine, broken.not_finite) == (None, None, {"B"})


def test_windows_with_no_step_marks_are_compared_per_call(tmp_path):
    def window(calls, product_us):
        pair = [("aten::mm", 0, product_us), ("aten::relu", 50, 5)]
        events = [
            traces.event("cpu_op", name, 100 * call + at, time) for call in range(calls) for name, at, time in pair
        ]
        return traces.load(tmp_path, events)

    rows = layerprof.diff(window(7, 20), window(12, 30)).select("name", "a_us", "b_us", "a_calls", "b_calls")
    assert rows.rows() == [("aten::mm", 20, 30, 7, 12), ("aten::relu", 5, 5, 7, 12)]
    assert layerprof.diff(window(3, 20), window(3, 30)).height == 6
