"""The probe's loop, on a clock that the steps advance."""

import random
from contextlib import ExitStack, contextmanager
from pathlib import Path
from statistics import fmean

import pytest
from hypothesis import given
from hypothesis import strategies as st

from layerprof_probe.protocol.messages import Facts, Pass, Pattern, Request, Variation
from layerprof_probe.runtimes.base import Context, Recorder, Work, Workload
from layerprof_probe.timing.loop import Loop
from layerprof_probe.timing.session import Session

MS = 10**6


class Model(Workload, Recorder):
    """`time` and `work` are functions of the call's number."""

    times_operators = surveys = True
    single = (Pass.MEMORY,)

    def __init__(self, time, work=lambda call: Work(0), operators_overhead=0, **facts):
        self.time, self.work_of, self.operators_overhead = time, work, operators_overhead
        self.now = self.calls = 0
        self.work = []
        vars(self).update(facts)

    def recorder(self):
        return self

    def step(self):
        self.now += self.time(self.calls)
        self.work.append(self.work_of(self.calls))
        self.calls += 1

    @contextmanager
    def watching(self):
        self.work = []
        yield

    @contextmanager
    def recording(self, pass_):
        self.work = []
        yield
        self.now += self.operators_overhead * (pass_ is Pass.OPERATORS)

    def facts(self):
        return Facts("0")

    def finish(self):
        return None

    def measure(self, **options):
        context, session = Context(Request(**options), Path(), ExitStack()), Session(self, lambda: self.now)
        self.variation = Loop(self, session, context, lambda *state: None).run()
        self.steps, self.notes = session.steps, context.notes
        return self

    def counted(self, pass_):
        return [step.duration_ns for step in self.steps if step.pass_ is pass_ and not step.warmup]


def steady(step_ns, **more):
    return Model(lambda call: step_ns, **more)


def test_passes_take_turns_and_every_sample_is_kept():
    steps = steady(100 * MS).measure(runs=3, warmup=2).steps
    assert " ".join(step.pass_[:3] for step in steps) == "lat lat lat lay ope lay lat ope lay lat ope mem"
    assert [step.warmup for step in steps] == [True] * 2 + [False] * 10
    assert [(step.start_ns, step.duration_ns) for step in steps] == [(n * 10**8, 10**8) for n in range(12)]


def test_a_fast_step_follows_an_uncounted_one_of_its_own_pass():
    steps = steady(MS).measure(runs=1, warmup=1).steps
    assert [(step.pass_, step.warmup) for step in steps[1:5]] == [
        (name, warmup) for name in ("latency", "layers") for warmup in (True, False)
    ]


def test_a_slow_model_gets_fewer_runs_and_is_told():
    model = steady(4000 * MS).measure()
    assert len(model.counted(Pass.LAYERS)) == 5
    assert "cut from 3 steps to 2" in model.notes[0].text and "5 runs" in model.notes[1].text
    assert len(steady(4000 * MS).measure(runs=20).counted(Pass.LAYERS)) == 20


@pytest.mark.parametrize(
    ("share", "overhead_ms", "count"), [(0.02, 10, 3), (0.2, 10, 8), (0.7, 10, 20), (0.7, 400, 5), (0.7, 2000, 1)]
)
def test_the_operators_pass_runs_as_often_as_it_is_needed_and_affordable(share, overhead_ms, count):
    model = steady(100 * MS, operators_overhead=overhead_ms * MS, untimed_share=share).measure()
    assert len(model.counted(Pass.OPERATORS)) == count and model.calls == 44 + count


@given(st.integers(2, 8), st.integers(0, 7), st.sampled_from([MS, 50 * MS]), st.booleans(), st.sampled_from([2, 10]))
def test_periodic_steps_give_their_true_mean(period, first, light_ns, is_seen, ratio):
    def is_heavy(call):
        return (call + first) % period == 0

    model = Model(
        lambda call: light_ns * (ratio if is_heavy(call) else 1), lambda call: Work(is_seen and is_heavy(call))
    )
    assert model.measure().variation == Variation(Pattern.PERIODIC, period, in_time_only=not is_seen)
    for pass_ in (Pass.LATENCY, Pass.LAYERS):
        assert 20 <= len(model.counted(pass_)) < 20 + period
    for pass_ in (Pass.LATENCY, Pass.LAYERS, Pass.OPERATORS, Pass.MEMORY):
        assert fmean(model.counted(pass_)) == pytest.approx(light_ns * (period - 1 + ratio) / period)


@given(st.integers(0, 1000))
def test_a_noisy_machine_is_not_taken_for_steps_that_differ(seed):
    noise = random.Random(seed)
    model = Model(lambda call: int(50 * MS * noise.choice([1, 1, 1, 1.3, 1.5, 4]))).measure()
    assert model.variation in (None, Variation(Pattern.SAME))
    assert len(model.counted(Pass.LATENCY)) == 20


@pytest.mark.parametrize("runs", [4, 20])
def test_growing_work_has_the_same_mean_in_every_pass(runs):
    model = Model(lambda call: (call + 1) * MS, lambda call: Work(call, size=call)).measure(runs=runs)
    assert model.variation.pattern is Pattern.GROWING and len(model.counted(Pass.LATENCY)) == runs
    assert len({fmean(model.counted(each)) for each in (Pass.LATENCY, Pass.LAYERS, Pass.OPERATORS, Pass.MEMORY)}) == 1


def test_with_routing_every_timed_part_is_met_again():
    choice = random.Random(0)
    routes = [choice.randrange(12) for _ in range(5000)]
    model = Model(lambda call: MS, lambda call: Work(routes[call], frozenset([routes[call]]))).measure()
    assert model.variation.pattern is Pattern.IRREGULAR

    def calls(pass_):
        return [number for number, step in enumerate(model.steps) if step.pass_ is pass_ and not step.warmup]

    latency = calls(Pass.LATENCY)
    assert latency == list(range(latency[0], latency[0] + 20))
    for pass_ in (Pass.OPERATORS, Pass.MEMORY):
        assert {routes[call] for call in calls(pass_)} >= {routes[call] for call in calls(Pass.LAYERS)}


def test_where_a_profiler_lingers_all_plain_steps_come_before_it():
    steps = steady(100 * MS, takes_turns=False, times_operators=False).measure(runs=3).steps
    order = [(step.pass_[:3], step.warmup) for step in steps if step.pass_ is not Pass.SURVEY][3:]
    assert order == [("lat", True), *[("lat", False)] * 3, ("lay", True), *[("lay", False)] * 3, ("mem", False)]


def test_every_fifth_step_being_slow_gives_the_true_mean():
    model = Model(lambda call: (190 if call % 5 == 0 else 100) * MS).measure()
    assert model.variation.period == 5 and fmean(model.counted(Pass.LATENCY)) == 118 * MS
