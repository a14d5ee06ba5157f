import numpy as np
import polars as pl
import pytest

from layerprof._analysis.measures.statistics import estimate, t_critical, trimmed


def test_the_trimmed_mean_drops_a_fifth_from_each_end():
    samples = pl.DataFrame({"group": [0] * 5 + [1], "value": [1000, 2, 3, 7, 0, 5]})
    found = trimmed(samples, ["group"], "value").sort("group")
    assert found["mean"].to_list() == [4, 5]
    assert found["margin"][1] is None


def test_critical_values_match_the_published_table():
    found = t_critical(pl.Series([1, 2, 5, 11, 30, 0])).to_list()
    assert found[:5] == pytest.approx([12.706, 4.303, 2.571, 2.201, 2.042], abs=1e-3) and found[5] is None


@pytest.mark.parametrize("processes", [1, 5])
def test_the_interval_covers_the_truth_95_times_in_100(processes):
    random, groups = np.random.default_rng(0), 2000
    luck = random.normal(size=(groups, processes, 1)) * (processes > 1)
    values = luck + random.normal(size=(groups, processes, 20))
    group, process, _ = np.indices(values.shape).reshape(3, -1)
    found = estimate(pl.DataFrame({"group": group, "process": process, "value": values.ravel()}), ["group"], "value")
    assert (found["mean"].abs() <= found["margin"]).mean() == pytest.approx(0.95, abs=0.02)
