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
from .step_timer import REST, StepTimer

INTERVAL_SECONDS = 0.001
#: A sample waits this long for Python's lock. Any longer, and it is taken at the next call that lets go of the lock.
SWITCH_SECONDS = 0.00001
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

    @contextmanager
    def sampling(self) -> Iterator[None]:
        """Of the thread that calls this. A timer's signal would cut the script's sleeps short."""
        thread = threading.Thread(target=self._run, args=(threading.get_ident(),), name="layerprof", daemon=True)
        switch, self._is_on = sys.getswitchinterval(), True
        sys.setswitchinterval(min(switch, SWITCH_SECONDS))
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
        """A sample stands for its range's own time since the last, so a late one gets none of a model's time."""
        timer, given = self._timer, self._timer.own_ns()
        while self._is_on:
            time.sleep(INTERVAL_SECONDS)
            if timer.is_running and not timer.models:
                range_ = timer.innermost
                stack = stack_of(running_frames(thread), names_owners=timer.is_loading_data)
                total, within = timer.own_ns()[range_], None if range_ is REST else range_[0]
                self._samples.append(Sample(stack, within, timer.clock(), max(0, total - given[range_])))
                given[range_] = total
