"""The probe's loop, on a clock that the steps advance."""

from contextlib import ExitStack, nullcontext
from pathlib import Path

from layerprof_probe.adapter import Adapter
from layerprof_probe.loop import Loop
from layerprof_probe.request import Request


class Fixed(Adapter):
    repeated = ("latency", "layers", "operators")
    single = ("memory",)
    now = 0

    def __init__(self, step_ns, **options):
        super().__init__(Request(**options), Path(), ExitStack())
        self.step_ns = step_ns

    def instrument(self, name):
        return nullcontext(lambda: setattr(self, "now", self.now + self.step_ns))

    def finish(self):
        return {}

    def run(self):
        return Loop(self, lambda *state: None, lambda: self.now).run()


def test_passes_take_turns_and_every_sample_is_kept():
    steps = Fixed(10**8, runs=3, warmup=2).run()
    assert " ".join(step["pass"][:3] for step in steps) == "lat lat lat lay ope lay lat ope lat lay ope mem"
    assert [step["warmup"] for step in steps] == [True] * 2 + [False] * 10
    assert [(step["start_ns"], step["duration_ns"]) for step in steps] == [(n * 10**8, 10**8) for n in range(12)]


def test_a_fast_step_follows_an_uncounted_one_of_its_own_pass():
    steps = Fixed(10**6, runs=1, warmup=1).run()[1:7]
    assert [(step["pass"], step["warmup"]) for step in steps] == [
        (name, warmup) for name in Fixed.repeated for warmup in (True, False)
    ]


def test_a_slow_model_gets_fewer_runs_and_is_told():
    adapter = Fixed(4 * 10**9)
    assert sum(step["pass"] == "layers" for step in adapter.run()) == 5
    assert "cut from 3 steps to 2" in adapter.notes[0] and "5 runs" in adapter.notes[1]
    assert sum(step["pass"] == "layers" for step in Fixed(4 * 10**9, runs=20).run()) == 20
