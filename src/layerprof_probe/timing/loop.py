"""The one loop that owns warm-up, repeats and the order of passes."""

from __future__ import annotations

import math
from collections.abc import Iterator

from ..protocol.messages import Pass, Pattern, Progress, Variation
from ..protocol.step_counts import FEWEST_RUNS, RUNS, WARMUP
from ..protocol.variation import classify
from ..runtimes.base import Context, Recorder, Workload
from .notes import runs_cut, warm_up_cut
from .order import thue_morse
from .session import Session
from .stepper import Stepper

#: Default runs are cut to fit this. Default warm-up stops after a tenth of it, and a survey after half.
BUDGET_NS = 60e9
#: A survey's usual length shows a period of 12 twice, and its longest one of 32.
SHORT_SURVEY, USUAL_SURVEY, LONG_SURVEY = 4, 24, 64
#: The operators' pass may always cost this much. One whose single step costs over the second gets no more.
CHEAP_NS, COSTLY_NS = 0.1e9, 1.5e9
#: Where passes do not take turns, the operators' pass has this many steps, which is enough to trim one at each end.
DEVICE_OPERATOR_RUNS = 5
#: The most steps that a pass spends on meeting each part that was timed.
MOST_CHASING = 500


class Loop:
    def __init__(self, workload: Workload, session: Session, context: Context, progress: Progress) -> None:
        self.stepper, self.recorder = Stepper(workload, session), session.recorder
        self.request, self.notes = context.request, context.notes
        self.progress = progress
        self.native = [Pass.NATIVE] if workload.has_native_form else []
        self.step_ns, self.runs = Recorder.settles_below_ns, RUNS

    def run(self) -> Variation | None:
        """Steps are taken to be alike until something says otherwise. Then the measuring begins again."""
        self._warm_up()
        self._choose_runs()
        variation = None
        if self.recorder.surveys and (self.stepper.work_differed() or not self.recorder.takes_turns):
            variation = self._survey()
        if variation is None or variation.pattern is Pattern.SAME:
            for is_finished in self._alike():
                if self.recorder.surveys and variation is None and self._has_doubts(is_finished):
                    variation = self._survey()
                    if variation.pattern is not Pattern.SAME:
                        break
            else:
                self._singles(1)
                return variation
        self.stepper.discard()
        if variation.period:
            self._periodic(variation.period)
        elif variation.pattern is Pattern.GROWING and self.recorder.takes_turns:
            self._growing()
        else:
            self._irregular()
        return variation

    def _warm_up(self) -> None:
        asked = self.request.warmup
        count = WARMUP if asked is None else asked
        durations: list[int] = []
        while len(durations) < count:
            self.progress("Warming up", len(durations), count)
            # A first step loads and compiles, so it is unlike the others.
            durations.append(self.stepper.warm_up(watched=bool(durations) or count == 1))
            if asked is None and sum(durations) > BUDGET_NS / 10:
                break
        if len(durations) < count:
            self.notes.append(warm_up_cut(count, len(durations)))
        self.step_ns = max(1, min(durations, default=self.step_ns))

    def _choose_runs(self) -> None:
        passes = 2 + self.recorder.times_operators + len(self.native)
        self.runs = self.request.runs or max(FEWEST_RUNS, min(RUNS, int(BUDGET_NS / (self.step_ns * passes))))
        if self.runs < RUNS and not self.request.runs:
            self.notes.append(runs_cut(RUNS, self.runs))

    def _has_doubts(self, is_finished: bool) -> bool:
        return self.stepper.work_differed() or self.stepper.times_are_suspect(is_finished)

    def _survey(self) -> Variation:
        """Runs consecutive steps until it knows how they differ, or has used its share of the time."""
        has_differed, spent = self.stepper.work_differed(), 0
        for done in range(1, LONG_SURVEY + 1):
            self.progress("Checking whether steps differ", done - 1, LONG_SURVEY)
            spent += self.stepper.visit(Pass.SURVEY)
            work = self.stepper.work[Pass.SURVEY]
            found = classify(
                {number: each.fingerprint for number, each in enumerate(work)},
                dict(enumerate(self.stepper.durations(Pass.SURVEY))),
                sizes=[each.size for each in work],
            )
            is_open = found.pattern is Pattern.IRREGULAR or (found.pattern is Pattern.SAME and has_differed)
            if (done >= USUAL_SURVEY and not is_open) or (done >= SHORT_SURVEY and spent > BUDGET_NS / 2):
                break
        return found

    def _alike(self) -> Iterator[bool]:
        """Says after each round whether it was the last."""
        if not self.recorder.takes_turns:
            self._in_blocks(self.runs)
            if self.recorder.times_operators:
                self.stepper.visit(Pass.OPERATORS, min(self.runs, DEVICE_OPERATOR_RUNS), uncounted=1)
            return
        uncounted = int(self.step_ns < self.recorder.settles_below_ns)
        operator_rounds = {0} if self.recorder.times_operators else set()
        for done in range(self.runs):
            self._round(done, self.runs, uncounted=uncounted)
            if done in operator_rounds:
                cost_ns = self.stepper.visit(Pass.OPERATORS)
                if not done:
                    count = self._operator_runs(cost_ns)
                    operator_rounds = {number * self.runs // count for number in range(count)}
                # A profiler leaves the caches colder than any other pass does.
                if not uncounted and self.step_ns < Recorder.settles_below_ns:
                    self.stepper.visit(Pass.LATENCY, 0, uncounted=1)
            yield done == self.runs - 1

    def _operator_runs(self, cost_ns: int) -> int:
        """More where more of the step depends on them, while their overhead is less than the latency's steps take."""
        overhead_ns = max(1, cost_ns - self.step_ns)
        if overhead_ns > max(COSTLY_NS, 2 * self.step_ns):
            return 1
        needed = math.ceil(2 * self.recorder.untimed_share * self.runs)
        affordable = int(max(CHEAP_NS, self.runs * self.step_ns) / overhead_ns)
        return min(self.runs, max(FEWEST_RUNS, min(needed, affordable)))

    def _round(self, done: int, rounds: int, count: int = 1, uncounted: int = 0) -> None:
        """Latency and layers change places in an order that never repeats, so that each follows the same things."""
        self.progress("Measuring", done, rounds)
        pair = (Pass.LAYERS, Pass.LATENCY) if thue_morse(done) else (Pass.LATENCY, Pass.LAYERS)
        for pass_ in (*pair, *self.native):
            self.stepper.visit(pass_, count, uncounted)

    def _in_blocks(self, count: int) -> None:
        passes = [Pass.LATENCY, *self.native, Pass.LAYERS]
        for done, pass_ in enumerate(passes):
            self.progress("Measuring", done, len(passes))
            self.stepper.visit(pass_, count, uncounted=1)

    def _periodic(self, period: int) -> None:
        rounds = math.ceil(self.runs / period)
        if self.recorder.takes_turns:
            for done in range(rounds):
                self._round(done, rounds, period)
        else:
            self._in_blocks(rounds * period)
        if self.recorder.times_operators:
            count = self._operator_runs(self.stepper.visit(Pass.OPERATORS, period) // period)
            for _ in range(min(rounds, count) - 1):
                self.stepper.visit(Pass.OPERATORS, period)
        self._singles(period)

    def _growing(self) -> None:
        """Each pass has as many steps before the one that gives the shapes as after it, and as far from it."""
        pair = (Pass.LATENCY, Pass.LAYERS)
        before = [pass_ for done in range(self.runs // 2) for pass_ in pair]
        if self.recorder.times_operators:
            before.append(Pass.OPERATORS)
        shapes, *others = self.recorder.single
        middle = [Pass.LATENCY, shapes, Pass.LAYERS] if self.runs % 2 else [shapes]
        order = [*before, *others, *middle, *others, *reversed(before)]
        for done, pass_ in enumerate(order):
            self.progress("Measuring", done, len(order))
            self.stepper.visit(pass_)

    def _irregular(self) -> None:
        self._in_blocks(self.runs)
        if self.recorder.times_operators:
            cost_ns = self.stepper.visit(Pass.OPERATORS)
            if more := min(self.runs, int(BUDGET_NS / 4 / max(1, cost_ns))) - 1:
                self.stepper.visit(Pass.OPERATORS, max(1, more))
            self._chase(Pass.OPERATORS)
        self._singles(1)
        for pass_ in self.recorder.single:
            self._chase(pass_)

    def _chase(self, pass_: Pass) -> None:
        """Goes on until the pass has met each part that was timed."""
        timed, spent = self.stepper.parts(Pass.LAYERS), 0
        for _ in range(MOST_CHASING):
            if timed <= self.stepper.parts(pass_) or spent > BUDGET_NS / 4:
                return
            spent += self.stepper.visit(pass_)

    def _singles(self, count: int) -> None:
        for done, pass_ in enumerate(self.recorder.single):
            self.progress(f"Recording {pass_}", done, len(self.recorder.single))
            self.stepper.visit(pass_, count)
