"""Whether steps differ, and which of them count."""

import random
from collections import Counter
from dataclasses import replace
from statistics import fmean

import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from layerprof._correlate import step_choice, step_notes
from layerprof._correlate.step_choice import Exclusion
from layerprof._correlate.steps import plain_steps
from layerprof._model.manifest import Manifest
from layerprof._model.recording import Recording
from layerprof_probe.protocol.messages import Pass, Pattern, ScriptStep, Variation
from layerprof_probe.script.schedule import Loader, Needs, Schedule

MS = 10**6


def recorded(time_ms, work=lambda number: 0, workers=0):
    """Sixty steps as the schedule shares them out. Timing the layers costs 3 ms."""
    schedule, steps = Schedule(60), []
    while pass_ := schedule.next(Needs(True, [Pass.MEMORY], loader=Loader(workers))):
        number = len(steps)
        if pass_ is Pass.LATENCY:
            pass_ = schedule.balanced(1, 0)
        duration_ns = int(time_ms(number) * MS) + (3 * MS if pass_ is Pass.LAYERS else 0)
        schedule.count(pass_, duration_ns)
        steps.append(ScriptStep(number, pass_, 0, duration_ns, fingerprint=work(number)))
    return steps


def latency_ms(steps, choice):
    counted = [step for step in steps if step.pass_ is Pass.LATENCY and step.number not in choice.excluded]
    return fmean(step.duration_ns for step in counted) / MS


@pytest.mark.parametrize("first", range(5))
@pytest.mark.parametrize("is_seen", [False, True])
def test_a_script_whose_every_fifth_step_is_slow_has_its_true_mean(first, is_seen):
    steps = recorded(lambda n: 190 if n % 5 == first else 100, lambda n: is_seen and n % 5 == first)
    choice = step_choice.of_script(steps, workers=0)
    assert choice.variation == Variation(Pattern.PERIODIC, 5, in_time_only=not is_seen)
    assert latency_ms(steps, choice) == 118
    assert choice.notes == [step_notes.steps_repeat(5, len(choice.excluded))]


def test_a_trace_whose_every_fifth_step_is_slow_has_its_true_mean():
    durations = [190 * MS if number % 5 == 0 else 100 * MS for number in range(42)]
    trace = Recording(Manifest(origin="trace"), steps=plain_steps(pl.DataFrame({"duration_ns": durations})))
    chosen = step_choice.in_trace(trace)
    assert chosen.manifest.variation.period == 5 and chosen["steps"].height == 42
    assert chosen["steps"].filter(pl.col("excluded_because").is_null())["duration_ns"].mean() == 118 * MS


@given(st.integers(0, 1000))
def test_a_noisy_machine_is_not_taken_for_steps_that_differ(seed):
    noise = random.Random(seed)
    choice = step_choice.of_script(recorded(lambda n: 50 * noise.choice([1, 1, 1, 1.3, 1.5])), workers=0)
    assert choice.variation.pattern is Pattern.SAME and not choice.excluded


def test_frequent_heavy_steps_with_no_period_are_work():
    choice = step_choice.of_script(recorded(lambda n: 400 if n in (7, 8, 20, 31, 33, 41, 52) else 100), workers=0)
    assert choice.variation == Variation(Pattern.IRREGULAR, in_time_only=True)


def test_a_stall_among_steps_that_differ_is_left_out_and_counted():
    steps = recorded(lambda n: 300 if n == 6 else 100, work=lambda n: n)
    choice = step_choice.of_script(steps, workers=0)
    assert choice.excluded == {6: Exclusion.STALLED} and choice.notes == [step_notes.stalled_steps_left_out(1)]


def test_steps_in_which_workers_were_ahead_are_left_out_and_counted():
    steps = recorded(lambda n: 500 if n % 4 == 0 else 100, workers=4)
    choice = step_choice.of_script(steps, workers=4)
    assert latency_ms(steps, choice) == 200
    left_out = Counter(choice.excluded.values())[Exclusion.WORKERS_AHEAD]
    assert left_out and choice.notes == [step_notes.steps_with_workers_ahead_left_out(left_out)]


def test_a_lead_that_the_workers_lose_slowly_is_left_out_too():
    steps = recorded(lambda number: 5 if number < 25 or number % 4 else 65, workers=4)
    steps = [replace(step, outside_ns=step.duration_ns - 4 * MS) for step in steps]
    assert latency_ms(steps, step_choice.of_script(steps, 4)) == pytest.approx(20)


def test_a_heavy_sampled_step_is_left_out_and_counted():
    sampled = next(step.number for step in recorded(lambda n: 100) if step.pass_ is Pass.FUNCTIONS)
    choice = step_choice.of_script(recorded(lambda n: 300 if n == sampled else 100), workers=0)
    assert choice.excluded == {sampled: Exclusion.HEAVY_SAMPLE}
    assert choice.notes == [step_notes.heavy_samples_left_out(1)]
