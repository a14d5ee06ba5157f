"""The table adds up. Real modules run on a clock that only they move, so each figure has one right value."""

import json
import subprocess
import sys

import pytest
from places import SUPPORT

#: Each reading of the clock takes 1 µs. Those around the whole step belong to no layer, and are not taken off.
STEP_READINGS_US = 3


@pytest.fixture(scope="module")
def tables():
    """In a new process, since the clock must be replaced before the probe is imported."""
    return json.loads(subprocess.check_output([sys.executable, SUPPORT / "scripts/fake_clock.py"]))


def parts(summary):
    return [summary[name] for name in ("latency_us", "layer_sum_us", "framework_us", "unattributed_us")]


def test_each_layer_has_its_own_time_without_the_timers_cost(tables):
    layers = [(row["name"], row["duration_us"]) for row in tables["steady"]["layers"]]
    assert layers == [("stem", 1000), ("block.first", 2000), ("block.second", 4000), ("block.first", 2000)]


def test_the_layers_and_the_time_between_them_are_the_latency(tables):
    summary = tables["steady"]["summary"][0]
    assert parts(summary) == pytest.approx([9800, 9000, 800, 0], abs=STEP_READINGS_US)
    assert summary["explained_pct"] == pytest.approx(100, abs=0.1)
    # Two readings for each of six calls.
    assert summary["timer_us"] == 12


def test_a_module_has_its_childrens_time_and_its_own(tables):
    block = next(row for row in tables["steady"]["modules"] if row["name"] == "block")
    assert (block["duration_us"], block["self_us"]) == (8300, 300)


def test_time_that_only_unprofiled_steps_take_is_the_remainder_and_no_layer_is_scaled(tables):
    summary = tables["slower unprofiled"]["summary"][0]
    assert parts(summary) == pytest.approx([12_250, 9000, 800, 2450], abs=STEP_READINGS_US)
    assert summary["explained_pct"] == pytest.approx(80, abs=0.1)
