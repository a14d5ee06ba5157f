"""The probe's loop, on a clock that the steps advance."""

from contextlib import ExitStack, nullcontext
from pathlib import Path

from layerprof_probe.loop import Loop
from layerprof_probe.protocol import Facts, Pass, Request
from layerprof_probe.runtime import Context, Recorder, Workload
from layerprof_probe.session import Session


class Idle(Recorder):
    repeated = (Pass.LAYERS, Pass.OPERATORS)
    single = (Pass.MEMORY,)

    def recording(self, pass_):
        return nullcontext()

    def finish(self):
        return None


class Fixed(Workload):
    def __init__(self, step_ns):
        self.step_ns, self.now = step_ns, 0

    def step(self):
        self.now += self.step_ns

    def facts(self):
        return Facts("0")


def run(step_ns, **options):
    """The steps and the notes."""
    workload, context = Fixed(step_ns), Context(Request(**options), Path(), ExitStack())
    session = Session(Idle(), lambda: workload.now)
    Loop(workload, session, context, lambda *state: None).run()
    return session.steps, context.notes


def test_passes_take_turns_and_every_sample_is_kept():
    steps, _ = run(10**8, runs=3, warmup=2)
    assert " ".join(step.pass_[:3] for step in steps) == "lat lat lat lay ope lay lat ope lat lay ope mem"
    assert [step.warmup for step in steps] == [True] * 2 + [False] * 10
    assert [(step.start_ns, step.duration_ns) for step in steps] == [(n * 10**8, 10**8) for n in range(12)]


def test_a_fast_step_follows_an_uncounted_one_of_its_own_pass():
    steps, _ = run(10**6, runs=1, warmup=1)
    assert [(step.pass_, step.warmup) for step in steps[1:7]] == [
        (name, warmup) for name in ("latency", "layers", "operators") for warmup in (True, False)
    ]


def test_a_slow_model_gets_fewer_runs_and_is_told():
    steps, notes = run(4 * 10**9)
    assert sum(step.pass_ == Pass.LAYERS for step in steps) == 5
    assert "cut from 3 steps to 2" in notes[0] and "5 runs" in notes[1]
    assert sum(step.pass_ == Pass.LAYERS for step in run(4 * 10**9, runs=20)[0]) == 20
