import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from layerprof._analysis.diff import speed
from layerprof._measure.turns import fair_order
from layerprof._model.manifest import Manifest
from layerprof._model.recording import Recording


def timed(durations_ns, examples=None):
    """A row for each process, and a column for each turn."""
    processes, turns = np.indices(np.shape(durations_ns)).reshape(2, -1)
    bursts = pl.DataFrame({"process": processes, "turn": turns, "duration_ns": np.ravel(durations_ns), "steps": 1})
    bursts = bursts.with_columns(example=pl.Series(np.ravel(examples))) if examples is not None else bursts
    return Recording(Manifest(origin="run", pairing="one"), bursts=bursts)


def noisy_pair(random, slowdown):
    """The machine's speed swings by half, for both alike, and each process has a bias of its own."""
    machine = random.uniform(1, 1.5, (5, 12))
    a, b = (1e7 * machine * random.normal(1, 0.008, (5, 1)) * random.normal(1, 0.02, (5, 12)) for _ in range(2))
    return speed.between(timed(a), timed(b * slowdown))


def test_the_interval_covers_the_truth_and_verdicts_are_right():
    random = np.random.default_rng(0)
    equal = [noisy_pair(random, 1) for _ in range(100)]
    assert 90 <= sum(each.interval[0] <= 1 <= each.interval[1] for each in equal) <= 99
    assert sum(each.verdict in ("slower", "faster") for each in equal) <= 1
    assert {noisy_pair(random, 1.1).verdict for _ in range(20)} == {"slower"}


def test_a_rare_heavy_step_counts():
    heavy = np.full((5, 10), 100)
    heavy[:, 3] = 600
    found = speed.between(timed(np.full((5, 10), 100)), timed(heavy))
    assert found.speed_up == pytest.approx(100 / 150) and found.verdict == "slower"


def test_each_example_counts_once_however_often_it_ran():
    examples = [[0, 0, 0, 1]] * 3
    found = speed.between(timed([[1000, 1000, 1000, 9000]] * 3, examples), timed([[500, 500, 500, 1500]] * 3, examples))
    assert (found.a_us, found.b_us, found.examples) == (5, 1, 2) and found.p95_us == pytest.approx((8.6, 1.45))


def test_two_processes_give_no_verdict():
    found = speed.between(timed([[100], [100]]), timed([[900], [900]]))
    assert (found.verdict, found.interval, found.is_clear) == ("unsure", None, False)


class File:
    def __init__(self, size):
        self.st_size = size

    def stat(self):
        return self


@given(st.integers(200, 900), st.integers(0, 150))
def test_any_stretch_of_examples_is_a_fair_sample(count, start):
    sizes = np.random.default_rng(count).permutation(count)
    order = fair_order([File(size) for size in sizes])
    assert sorted(order) == list(range(count))
    assert sizes[order[start : start + 50]].mean() == pytest.approx(sizes.mean(), rel=0.05)
