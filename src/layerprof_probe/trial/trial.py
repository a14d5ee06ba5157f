"""Times a trial's steps, gives way to the other trials between them, and ends the script without its clean-up."""

from __future__ import annotations

import functools
import json
import os
import signal
import sys
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress

from .. import machine
from ..loading.imports import when_imported
from ..protocol.trials import CHECKED_STEPS, DONE, PAUSED, TRIAL_RESULT, StepValues, TrialRequest, TrialResult
from ..runtimes import specs
from ..script.observer import Observer

#: The first step after a pause finds the caches cold, so a burst lasts at least this long.
BURST_NS = 150_000_000


class Trial:
    def __init__(self, request: TrialRequest, observer: Observer, reading: int, writing: int) -> None:
        self.request, self.observer = request, observer
        #: Holds the patches that are never taken off.
        self.for_good = ExitStack()
        #: The last is that of the step under way.
        self.steps = [StepValues()]
        self.loader_draws = self.model_draws = False
        #: Set by a runtime. The first waits for its device, and the second gives that device's peak.
        self.synchronise: Callable[[], None] = lambda: None
        self.device_peak_bytes: Callable[[], int | None] = lambda: None
        #: Also a runtime's: when the checked steps are over, and before the result is saved.
        self.when_checked: Callable[[], None] = lambda: None
        self.before_saving: Callable[[], None] = lambda: None
        self._reading, self._writing = reading, writing
        self._process = os.getpid()
        self._loop: object = None
        self._turns_ns: list[int] = []
        self._startup_ns: int | None = None
        self._ended = self._last_ns = self._resumed_ns = 0

    @property
    def is_checking(self) -> bool:
        return len(self.steps) <= CHECKED_STEPS

    def start(self) -> None:
        for spec in specs():
            if spec.join_trial:
                join = functools.partial(self._join, spec.join_trial)
                self.for_good.enter_context(when_imported(spec.packages[0].name, join))
        self.observer.when_step_ends = self._end_step
        self.observer.when_complete = self._end

    def _join(self, join: Callable[[Trial], None]) -> None:
        with self.observer.own_imports():
            join(self)

    def _end_step(self) -> None:
        loops, request = self.observer.loops, self.request
        if loops.current is not loops.main:
            return
        if loops.main is not self._loop:
            self._loop, self._ended, self._startup_ns = loops.main, 0, None
            self._turns_ns.clear()
        self._ended += 1
        # Before the loop is known, each call of a model may end a step that has nothing to check.
        if self.steps[-1].gradients or self.steps[-1].losses or not self.observer.expects_training():
            self.steps.append(StepValues())
            if len(self.steps) == CHECKED_STEPS + 1:
                self.when_checked()
        timed = self._ended - (request.warm_steps or CHECKED_STEPS)
        if timed >= 0:
            self._time(is_first=timed == 0, is_last=timed == request.timed_steps)
            if timed == request.timed_steps and self.observer.is_in_main_loop:
                self._end()
            if timed % request.burst_steps == 0 and self._may_pause():
                self._pause()

    def _time(self, is_first: bool, is_last: bool) -> None:
        """A device may lag behind the host, so the timed steps begin and end with it idle."""
        waited_ns = 0
        if self.request.timed_steps and (is_first or is_last):
            before = time.perf_counter_ns()
            self.synchronise()
            waited_ns = time.perf_counter_ns() - before
        now_ns = self.observer.timer.total_ns
        if is_first:
            self._startup_ns = now_ns + waited_ns
        else:
            self._turns_ns.append(now_ns - self._last_ns + waited_ns)
        self._last_ns = now_ns

    def _may_pause(self) -> bool:
        """Two scripts may not fit in a device's memory, or in the host's."""
        loops = self.observer.loops
        if not hasattr(signal, "SIGSTOP") or loops.has_device or (loops.main and loops.main.is_profiling):
            return False
        if self._resumed_ns:
            return self.observer.timer.total_ns - self._resumed_ns > BURST_NS
        return (machine.free_memory_bytes() or sys.maxsize) > 2 * (machine.peak_memory_bytes() or 0)

    def _pause(self) -> None:
        with suppress(OSError):
            os.write(self._writing, PAUSED)
        if not os.read(self._reading, 1):
            os._exit(1)
        self._resumed_ns = self.observer.timer.total_ns

    def save(self) -> None:
        if os.getpid() != self._process:
            return
        self.before_saving()
        peak_bytes = self.device_peak_bytes() or machine.family_memory_bytes()
        steps = self.steps[:-1]
        result = TrialResult(self._turns_ns, self._startup_ns, peak_bytes, steps, self.loader_draws, self.model_draws)
        (self.observer.folder / TRIAL_RESULT).write_text(json.dumps(result, default=vars), encoding="utf-8")

    def _end(self) -> None:
        """A `finally` or an exit handler might upload or announce what was not trained."""
        self.save()
        os.write(self._writing, DONE)
        os._exit(0)
