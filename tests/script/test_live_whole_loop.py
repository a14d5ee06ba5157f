"""Loops built from parts with planted costs, on a clock that moves only when they spend."""

import inspect
import random
from collections import Counter
from functools import partial

import pytest
import torch
from torch import nn

import layerprof
from layerprof._measure.script import in_process
from layerprof_probe import machine
from layerprof_probe.memory.watch import Watch
from layerprof_probe.protocol.messages import Role
from layerprof_probe.runtimes.pytorch import private_api
from layerprof_probe.script import lookout
from layerprof_probe.script.observer import Observer

X = torch.ones(2, 4)


class Clock:
    def __init__(self):
        self.now_ns, self.part, self.spent = 0, "steps", Counter()

    def spend(self, milliseconds):
        self.now_ns += round(milliseconds * 1e6)
        self.spent[self.part] += milliseconds


@pytest.fixture
def clock(monkeypatch):
    own = Clock()
    monkeypatch.setattr(in_process, "Observer", partial(Observer, clock=lambda: own.now_ns))
    monkeypatch.setattr(machine, "core_wait_ns", lambda: None)
    # Its samples go by real time.
    monkeypatch.setattr(lookout, "INTERVAL_SECONDS", 1000)
    monkeypatch.setattr(lookout, "OVERDUE_SECONDS", 1000)
    # Each look would walk all that pytest holds.
    monkeypatch.setattr(Watch, "_look", lambda *_: None)
    return own


class Costly(nn.Linear):
    def __init__(self, clock, milliseconds):
        super().__init__(4, 4)
        self.spend = partial(clock.spend, milliseconds)

    def forward(self, x):
        self.spend()
        return super().forward(x)


class Updater(torch.optim.SGD):
    extra = staticmethod(lambda: None)

    def step(self):
        self.extra()


class Script:
    """Each cycle has so many steps, and one of each other part."""

    def __init__(self, clock, seed):
        pick = random.Random(seed)
        self.clock, self.period, self.accumulation = clock, pick.choice([10, 16, 25]), pick.choice([1, 1, 3])
        self.parts = pick.sample(["validate", "collect", "checkpoint", "update"], pick.randint(1, 4))
        self.load_ms, self.own_ms, self.calls = pick.uniform(0, 8), pick.uniform(0, 5), pick.randint(8, 30)
        self.rare_ms, self.update_at = pick.uniform(300, 900), pick.randrange(2, self.period - 1)
        self.model = nn.Sequential(Costly(clock, pick.uniform(2, 10)))
        self.optimizer = Updater(self.model.parameters())

    def batches(self, count):
        return torch.utils.data.DataLoader([0] * count, collate_fn=lambda _: self.clock.spend(self.load_ms) or X)

    def validate(self):
        with torch.no_grad():
            for batch in self.batches(self.calls):
                self.model(batch)

    def collect(self):
        for _ in range(3 * self.calls):
            self.clock.spend(4)
            with torch.no_grad():
                self.model(X)

    def checkpoint(self):
        self.clock.spend(self.rare_ms)

    def update(self):
        self.clock.spend(2 * self.rare_ms)

    def do(self, part):
        if part in self.parts:
            self.clock.part = part
            getattr(self, part)()
            self.clock.part = "steps"

    def cycle(self):
        self.do("collect")
        for number, batch in enumerate(self.batches(self.period * self.accumulation), 1):
            self.clock.spend(self.own_ms)
            self.model(batch).sum().backward()
            if number % self.accumulation == 0:
                is_due = number // self.accumulation == self.update_at
                self.optimizer.extra = partial(self.do, "update" if is_due else "")
                self.optimizer.step()
                self.do("checkpoint" if number // self.accumulation == self.period // 2 else "")
        self.do("validate")


ROWS = {
    "steps": "training steps",
    "validate": "calls of model in Script.validate",
    "collect": "calls of model in Script.collect",
    "checkpoint": "rare work in",
    "update": "rare work in the optimizer",
}


@pytest.mark.parametrize("seed", range(12))
def test_the_loop_adds_up_and_each_part_has_what_was_planted(clock, seed):
    script = Script(clock, seed)
    with layerprof.record() as recording:
        for _ in range(6):
            script.cycle()
    rows = {row["name"]: row for row in recording.profile.table("loop").to_dicts()}
    steps, planted_steps = rows["training steps"]["calls"], 6 * script.period
    assert sum(row["loop_pct"] for row in rows.values()) == pytest.approx(100)
    each_step_ms = sum(row["total_us"] for row in rows.values()) / 1000 / steps
    assert each_step_ms == pytest.approx(clock.now_ns / 1e6 / planted_steps, rel=0.025)
    for part in sorted(clock.spent, key=lambda part: part == "checkpoint"):
        (name,) = [name for name in rows if name.startswith(ROWS[part])]
        assert rows.pop(name)["total_us"] / 1000 / steps == pytest.approx(clock.spent[part] / planted_steps, rel=0.05)
    assert not rows
    usual_us = 1000 * clock.spent["steps"] / planted_steps
    assert recording.profile.table("summary")["latency_us"].item() == pytest.approx(usual_us, rel=0.001)


@pytest.mark.parametrize("updates", [(10, 30), (4, 4), (8, 8, 16)])
def test_optimizers_with_loops_of_their_own_all_make_steps(clock, updates):
    models = [Costly(clock, 4) for _ in updates]
    optimizers = [torch.optim.SGD(model.parameters()) for model in models]
    with layerprof.record() as recording:
        for _ in range(12):
            clock.part = "rollout"
            with torch.no_grad():
                for _ in range(50):
                    models[0](X)
            clock.part = "steps"
            for model, optimizer, count in zip(models, optimizers, updates, strict=True):
                for _ in range(count):
                    model(X).sum().backward()
                    optimizer.step()
    shares = dict(recording.profile.table("loop").select("kind", "loop_pct").rows())
    in_steps_pct = 100 * clock.spent["steps"] / sum(clock.spent.values())
    assert shares == pytest.approx({"steps": in_steps_pct, "calls": 100 - in_steps_pct}, rel=0.05)


def test_the_line_that_calls_the_model_is_the_training_steps(clock):
    model = Costly(clock, 1)
    optimizer = torch.optim.SGD(model.parameters())
    with layerprof.record(steps=5) as recording:
        model(X)
        for _ in range(10):
            with torch.no_grad():
                model(X)
            output, line = model(X), inspect.currentframe().f_lineno
            output.sum().backward()
            optimizer.step()
    assert recording.profile._recording.manifest.usage.lines[Role.MODEL_CALL].endswith(f".py:{line}")


def test_joined_calls_go_by_the_line_that_makes_most_of_them(clock):
    model = Costly(clock, 1)
    optimizer = torch.optim.SGD(model.parameters())

    def act():
        with torch.no_grad():
            model(X)

    def evaluate():
        with torch.no_grad():
            for _ in range(50):
                model(X)

    with layerprof.record() as recording:
        for step in range(60):
            for number in range(2 if step % 15 == 14 else 0):
                act()
                if number == 0:
                    evaluate()
            model(X).sum().backward()
            optimizer.step()
    assert recording.profile.table("loop").filter(kind="calls")["name"].item().endswith("evaluate")


def test_with_steps_given_the_loop_is_exactly_the_time_that_they_span(clock):
    model = Costly(clock, 10)
    optimizer = torch.optim.SGD(model.parameters())
    with layerprof.record(steps=20) as recording:
        for number in range(100):
            clock.spend(700 if number == 12 else 0)
            model(X).sum().backward()
            optimizer.step()
    table = recording.profile.table("loop")
    assert table.select("kind", "calls", "total_us").rows() == [("rare", 1, 700_000), ("steps", 20, 200_000)]
    assert "Whole loop    45.0 ms for each step" in repr(recording.profile).splitlines()[1]


def test_a_large_activity_has_its_own_layers_and_leads_the_findings(clock, tmp_path):
    script = Script(clock, 0)
    script.parts, script.calls = ["collect"], 100
    with layerprof.record() as recording:
        for _ in range(5):
            script.cycle()
    recording.profile.save(tmp_path / "p.lprof")
    profile = layerprof.load(tmp_path / "p.lprof")
    own = profile.activity("collect")
    assert own.table("summary")["code_us"].item() == 4000 and own.table("layers")["name"].to_list() == ["0"]
    assert "Script.collect" in profile.table("findings")["evidence"][0]
    with pytest.raises(layerprof.InputError, match="Name one of: calls of model in Script"):
        profile.activity("validation")


def test_rollouts_before_every_update_are_a_row_and_stay_in_the_step(clock):
    model = Costly(clock, 1)
    optimizer = torch.optim.SGD(model.parameters())
    with layerprof.record(steps=10) as recording:
        for _ in range(15):
            with torch.no_grad():
                for _ in range(49):
                    model(X)
            model(X).sum().backward()
            optimizer.step()
    assert recording.profile.table("loop").select("kind", "loop_pct").rows() == [("inner calls", 98), ("steps", 2)]
    assert recording.profile.table("summary")["latency_us"].item() == 50_000


def test_a_teacher_in_every_step_is_part_of_it(clock):
    teacher, student = Costly(clock, 30).eval(), Costly(clock, 10)
    optimizer = torch.optim.SGD(student.parameters())
    with layerprof.record() as recording:
        for _ in range(20):
            with torch.no_grad():
                target = teacher(X)
            (student(X) - target).sum().backward()
            optimizer.step()
    assert recording.profile.table("loop").select("name", "duration_us").rows() == [("training steps", 40_000)]


def test_the_time_bounds_a_recording_once_every_pass_has_a_step(clock):
    model = Costly(clock, 50_000)
    with layerprof.record() as recording:
        for _ in range(30):
            model(X)
    assert recording.profile.table("loop")["calls"].item() == 5
    assert recording.profile.table("layers")["flops"].item() > 0


def test_a_model_and_an_optimizer_that_are_new_in_each_turn_are_one_loop(clock):
    kept = []
    with layerprof.record() as recording:
        for _ in range(80):
            model = nn.Sequential(Costly(clock, 1), nn.ReLU())
            optimizer = torch.optim.SGD(model.parameters())
            kept.append(optimizer)
            model(X).sum().backward()
            optimizer.step()
    assert recording.profile.table("loop").filter(kind="steps")["calls"].item() > 60
    assert recording.profile.table("layers").filter(phase="forward")["name"].to_list() == ["0", "1"]


@pytest.mark.parametrize(("load_ms", "step_ms"), [(20, 20), (0, 5)])
def test_our_own_work_does_not_shorten_the_wait_for_a_loader_in_the_background(clock, monkeypatch, load_ms, step_ms):
    def end_step(observer, signal, original=Observer._end_step):
        clock.spend(3)
        original(observer, signal)

    class Prefetched:
        ready_ns = 0

        def __call__(self, examples):
            clock.now_ns = max(clock.now_ns, self.ready_ns)
            self.ready_ns = clock.now_ns + load_ms * 10**6
            return X

    monkeypatch.setattr(Observer, "_end_step", end_step)
    monkeypatch.setattr(private_api, "loader_workers", lambda iterator: (1, 1, 0))
    model = Costly(clock, 5)
    with layerprof.record(steps=40) as recording:
        for x in torch.utils.data.DataLoader([0] * 50, collate_fn=Prefetched()):
            model(x)
    found = recording.profile.table("summary").row(0, named=True)
    assert found["latency_us"] == pytest.approx(1000 * step_ms)
    assert found["data_us"] == pytest.approx(1000 * (step_ms - 5))
    assert recording.profile.table("loop")["duration_us"].item() == pytest.approx(1000 * step_ms, rel=0.03)
