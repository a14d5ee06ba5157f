"""The one loop that owns warm-up, repeats and the interleaving of passes."""

from __future__ import annotations

import gc
import time
from collections.abc import Callable
from typing import Any

from .adapter import Adapter, Elapsed, Step

RUNS, WARMUP, FEWEST_RUNS = 20, 3, 3
#: Default runs are cut to fit this, and default warm-up stops after a tenth of it.
BUDGET_NS = 60e9
#: A step shorter than this feels the caches that switching passes leaves cold, so each follows an uncounted one.
SETTLE_BELOW_NS = 25e6

Progress = Callable[[str, int, int], None]


class Loop:
    def __init__(self, adapter: Adapter, progress: Progress, clock: Callable[[], int] = time.perf_counter_ns) -> None:
        self.adapter = adapter
        self.progress = progress
        self.clock = clock
        self.origin = clock()
        self.steps: list[dict[str, Any]] = []

    def run(self) -> list[dict[str, Any]]:
        """Every step that ran, warm-up included, in order."""
        step_ns = self._warm_up()
        runs = self._runs(step_ns)
        passes = self.adapter.repeated
        for done in range(runs):
            self.progress("Measuring", done, runs)
            # A step that follows PyTorch's profiler is a few percent slower. The first two passes, latency and
            # layers, are compared, so they change places each round and follow the same things equally often.
            for name in (*passes[1::-1], *passes[2:]) if done % 2 else passes:
                self._visit(name, settle=step_ns < SETTLE_BELOW_NS)
        for done, name in enumerate(self.adapter.single):
            self.progress(f"Recording {name}", done, len(self.adapter.single))
            self._visit(name, settle=False)
        return self.steps

    def _warm_up(self) -> int:
        """Returns the shortest step seen: the best guess at a warm one."""
        asked = self.adapter.request.warmup
        count = WARMUP if asked is None else asked
        durations: list[int] = []
        with self.adapter.instrument("latency") as step:
            while len(durations) < count:
                self.progress("Warming up", len(durations), count)
                durations.append(self._time("latency", step, warmup=True))
                if asked is None and sum(durations) > BUDGET_NS / 10:
                    break
        if len(durations) < count:
            self.adapter.notes.append(f"The model is slow, so warm-up was cut from {count} steps to {len(durations)}.")
        return min(durations, default=int(SETTLE_BELOW_NS))

    def _runs(self, step_ns: int) -> int:
        if self.adapter.request.runs is not None:
            return self.adapter.request.runs
        runs = max(FEWEST_RUNS, min(RUNS, int(BUDGET_NS / max(1, step_ns * len(self.adapter.repeated)))))
        if runs < RUNS:
            self.adapter.notes.append(f"The model is slow, so it had {runs} runs, not {RUNS}. --runs sets the number.")
        return runs

    def _visit(self, name: str, settle: bool) -> None:
        with self.adapter.instrument(name) as step:
            if settle:
                self._time(name, step, warmup=True)
            self._time(name, step, warmup=False)

    def _time(self, name: str, step: Step, warmup: bool) -> int:
        # The garbage of instrumentation must not be collected at some layer's expense.
        collecting = gc.isenabled()
        gc.disable()
        try:
            start = self.clock()
            result = step()
            duration = int(result) if isinstance(result, Elapsed) else self.clock() - start
        finally:
            if collecting:
                gc.enable()
        times = {"start_ns": start - self.origin, "duration_ns": duration}
        self.steps.append({"pass": name, "warmup": warmup, **times, **self.adapter.step_facts()})
        return duration
