"""Samples the loop's stack from another thread."""

from __future__ import annotations

import sys
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from types import CodeType, FrameType
from typing import NamedTuple

from ..loading.frames import is_library, is_ours, owner_of, running_frames
from .lock_wait import PATIENT_SECONDS, LockWait
from .step_timer import REST, StepTimer

INTERVAL_NS = 1_000_000
#: A block of short steps has few samples, so its last moments go to the next block's first. More is one native call.
MOST_CARRIED_NS = 3_000_000
#: A library's transforms may all share one such method, so they go by their own class.
SHARED_METHODS = ("forward", "__call__")


class Frame(NamedTuple):
    code: CodeType
    line: int
    #: The class of a library's object that is being called.
    owner: str | None = None


#: The outermost function comes first.
Stack = tuple[Frame, ...]


@dataclass(frozen=True)
class Sample:
    stack: Stack
    #: The innermost range that was open.
    within: str | None
    end_ns: int
    duration_ns: int
    #: Where the duration is only the part in which a device was idle, all of it.
    host_ns: int | None = None
    #: How long after its tick it was taken.
    late_ns: int = 0


def stack_of(frames: Iterable[FrameType], names_owners: bool = False) -> Stack:
    found = []
    for frame in frames:
        code = frame.f_code
        if not is_ours(code):
            has_owner = names_owners and code.co_name in SHARED_METHODS and is_library(code)
            owner = owner_of(frame) if has_owner else None
            found.append(Frame(code, frame.f_lineno or 0, None if owner is None else type(owner).__name__))
    return tuple(reversed(found))


class Sampler:
    def __init__(self, timer: StepTimer) -> None:
        self._timer = timer
        self._samples: list[Sample] = []
        self._is_on = False
        self._lock_wait = LockWait()
        #: The time outside ranges that came after the last sample of the last block.
        self._unsampled_ns = 0

    @contextmanager
    def sampling(self) -> Iterator[None]:
        """Of the thread that calls this. A timer's signal would cut the script's sleeps short."""
        thread = threading.Thread(target=self._run, args=(threading.get_ident(),), name="layerprof", daemon=True)
        switch, self._is_on = sys.getswitchinterval(), True
        sys.setswitchinterval(PATIENT_SECONDS)
        thread.start()
        try:
            yield
        finally:
            self._is_on = False
            thread.join()
            sys.setswitchinterval(switch)

    def collect(self) -> list[Sample]:
        samples, self._samples = self._samples, []
        return samples

    def _run(self, thread: int) -> None:
        """A sample stands for its range's own time since the last, so a late one gets none of a model's time.

        Samples are due at fixed ticks. One that a native call holds up has the time to the latest tick and no more, or
        that call would get the time before it in full and still all of its own.
        """
        timer, given = self._timer, self._timer.own_ns()
        given[REST] -= self._unsampled_ns
        tick_ns = time.perf_counter_ns()
        self._lock_wait.begin()
        while self._is_on:
            if (early_ns := tick_ns + INTERVAL_NS - time.perf_counter_ns()) > 0:
                time.sleep(early_ns / 1e9)
            waited_ns = time.perf_counter_ns() - tick_ns
            past_tick_ns = waited_ns % INTERVAL_NS
            tick_ns += waited_ns - past_tick_ns
            if timer.is_running and not timer.models:
                range_ = timer.innermost
                # The script may take the lock back while its stack is read, so the time is read first.
                end_ns, duration_ns = timer.clock(), max(0, timer.own_ns()[range_] - past_tick_ns - given[range_])
                stack = stack_of(running_frames(thread), names_owners=timer.is_loading_data)
                within = None if range_ is REST else range_[0]
                self._samples.append(Sample(stack, within, end_ns, duration_ns, late_ns=waited_ns - INTERVAL_NS))
                self._lock_wait.add(duration_ns, waited_ns)
                given[range_] += duration_ns
        self._unsampled_ns = min(MOST_CARRIED_NS, timer.own_ns()[REST] - given[REST])
