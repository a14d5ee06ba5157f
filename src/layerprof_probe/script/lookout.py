"""A thread that wakes now and then: to see where an overdue turn is, and whether a signal waits for its handler."""

from __future__ import annotations

import _thread
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from ..loading.frames import running_frames
from .loop_log import INTERVAL_SECONDS, LoopLog
from .sampler import stack_of
from .step_timer import StepTimer


class Lookout:
    def __init__(self, timer: StepTimer, current: Callable[[], tuple[LoopLog | None, int]]) -> None:
        """`current` gives the log of the loop that is being followed, and its thread."""
        self._timer, self._current = timer, current
        self._is_on = False
        #: Called at each waking.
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
        while self._is_on:
            time.sleep(INTERVAL_SECONDS)
            log, thread = self._current()
            overdue_ns = log.overdue_ns if log else None
            if log and overdue_ns is not None and self._timer.is_running and self._timer.clock() > overdue_ns:
                log.add_stack(stack_of(running_frames(thread)))
            for other in self.others:
                other()
