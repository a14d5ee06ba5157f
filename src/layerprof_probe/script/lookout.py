"""A thread that wakes now and then: to see where an overdue turn is, and whether a signal waits for its handler."""

from __future__ import annotations

import _thread
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from ..loading.frames import running_frames
from .loop_log import LoopLog
from .sampler import stack_of
from .step_timer import StepTimer

#: It wakes this often, and more often in an overdue turn. Each waking holds the loop up for tens of microseconds.
INTERVAL_SECONDS, OVERDUE_SECONDS, EXPECTING_SECONDS = 0.02, 0.004, 0.002
#: After so many samples, a turn is long enough for the usual interval.
MOST_QUICK_SAMPLES = 50


class Lookout:
    def __init__(self, timer: StepTimer, current: Callable[[], tuple[LoopLog | None, int]]) -> None:
        """`current` gives the log of the loop that is being followed, and its thread."""
        self._timer, self._current = timer, current
        self._is_on = False
        #: Called at the usual interval.
        self.others: list[Callable[[], None]] = []

    @contextmanager
    def looking(self) -> Iterator[None]:
        self._is_on = True
        # A script that counts or joins its threads does not meet this one.
        _thread.start_new_thread(self._run, ())
        try:
            yield
        finally:
            self._is_on = False

    def _run(self) -> None:
        others_ns, quick_samples = 0, 0
        while self._is_on:
            time.sleep(self._seconds_to_sleep() if quick_samples < MOST_QUICK_SAMPLES else INTERVAL_SECONDS)
            log, thread = self._current()
            if log and log.is_overdue():
                log.add_stack(stack_of(running_frames(thread)))
                quick_samples += 1
            else:
                quick_samples = 0
            if time.monotonic_ns() > others_ns:
                others_ns = time.monotonic_ns() + round(1e9 * INTERVAL_SECONDS)
                for other in self.others:
                    other()

    def _seconds_to_sleep(self) -> float:
        """Until the turn is overdue."""
        log = self._current()[0]
        if log and log.expects_rare_work:
            return EXPECTING_SECONDS
        overdue_ns = log.overdue_ns if log else None
        if overdue_ns is None:
            return INTERVAL_SECONDS
        return min(INTERVAL_SECONDS, max(OVERDUE_SECONDS, (overdue_ns - self._timer.clock()) / 1e9))
