"""The one loop that owns warm-up, repeats and the interleaving of passes."""

from __future__ import annotations

import gc
from collections.abc import Callable

from .protocol import Pass
from .runtime import Context, Workload
from .session import Session

RUNS, WARMUP, FEWEST_RUNS = 20, 3, 3
#: Default runs are cut to fit this, and default warm-up stops after a tenth of it.
BUDGET_NS = 60e9
#: A step shorter than this feels the caches that switching passes leaves cold, so each follows an uncounted one.
SETTLE_BELOW_NS = 25e6

Progress = Callable[[str, int, int], None]


class Loop:
    def __init__(self, workload: Workload, session: Session, context: Context, progress: Progress) -> None:
        self.workload = workload
        self.session = session
        self.request, self.notes = context.request, context.notes
        self.progress = progress
        self.repeated = [Pass.LATENCY, *session.recorder.repeated]
        if workload.has_native_form:
            self.repeated.append(Pass.NATIVE)

    def run(self) -> None:
        step_ns = self._warm_up()
        runs = self._runs(step_ns)
        first, second, *others = self.repeated
        for done in range(runs):
            self.progress("Measuring", done, runs)
            for pass_ in (first, second, *others):
                self._visit(pass_, settle=step_ns < SETTLE_BELOW_NS)
            # A step that follows a profiler is a few percent slower. Latency and layers are compared, so they
            # change places each round and follow the same things equally often.
            first, second = second, first
        single = self.session.recorder.single
        for done, pass_ in enumerate(single):
            self.progress(f"Recording {pass_}", done, len(single))
            self._visit(pass_, settle=False)

    def _warm_up(self) -> int:
        """Returns the shortest step seen: the best guess at a warm one."""
        asked = self.request.warmup
        count = WARMUP if asked is None else asked
        durations: list[int] = []
        while len(durations) < count:
            self.progress("Warming up", len(durations), count)
            durations.append(self._step(Pass.LATENCY, warmup=True))
            if asked is None and sum(durations) > BUDGET_NS / 10:
                break
        if len(durations) < count:
            self.notes.append(f"The model is slow, so warm-up was cut from {count} steps to {len(durations)}.")
        return min(durations, default=int(SETTLE_BELOW_NS))

    def _runs(self, step_ns: int) -> int:
        if self.request.runs is not None:
            return self.request.runs
        runs = max(FEWEST_RUNS, min(RUNS, int(BUDGET_NS / max(1, step_ns * len(self.repeated)))))
        if runs < RUNS:
            self.notes.append(f"The model is slow, so it had {runs} runs, not {RUNS}. --runs sets the number.")
        return runs

    def _visit(self, pass_: Pass, settle: bool) -> None:
        with self.session.recording(pass_):
            if settle:
                self._step(pass_, warmup=True)
            self._step(pass_, warmup=False)

    def _step(self, pass_: Pass, warmup: bool) -> int:
        # The garbage of instrumentation must not be collected at some layer's expense.
        collecting = gc.isenabled()
        gc.disable()
        try:
            with self.session.step(warmup) as timing:
                if pass_ is Pass.NATIVE:
                    timing.duration_ns = self.workload.native_step()
                else:
                    self.workload.step()
                timing.first_token_ns = self.workload.first_token_ns
        finally:
            if collecting:
                gc.enable()
        return self.session.steps[-1].duration_ns
