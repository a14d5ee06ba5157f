"""What the script's other threads do while its loop runs. Python runs one at a time, so they can hold the loop up."""

from __future__ import annotations

import threading
import time
from collections import Counter
from collections.abc import Iterable
from types import FrameType

from .. import machine
from ..loading.frames import function_name, is_library, is_ours, location, running_frames, running_threads
from ..protocol.messages import Threads, ThreadWork
from .lock_wait import is_idle, scripts_threads
from .step_timer import StepTimer

#: A function, with its `def`. A look mostly comes when a thread lets go of the lock, so its line would mislead.
Definition = tuple[str, str]
FEWEST_LOOKS = 4


class OtherThreads:
    def __init__(self, timer: StepTimer) -> None:
        self._timer = timer
        self._began_ns: int | None = None
        #: By each thread's id in the system: its time on a core, as far as that has been given to a function.
        self._given_ns: dict[int, int] = {}
        self._busy_ns: Counter[Definition] = Counter()
        #: The looks that came in a wait for data, and where they found a loader's threads.
        self._waits = 0
        self._loading: Counter[Definition] = Counter()
        #: The time of unprofiled calls of models, and the part in which the loop's thread did not run.
        self._in_calls_ns = self._stopped_ns = 0
        self._call_began: tuple[int, int] | None = None

    def look(self, loop_thread: int) -> None:
        """From a thread of ours, now and then."""
        threads, is_first = scripts_threads(besides=loop_thread), self._began_ns is None
        if is_first:
            self._began_ns = self._timer.script_ns()
        for thread in threads:
            self._add_busy_time(thread, is_first)
        if self._timer.is_running and self._timer.is_loading_data:
            self._add_loading(loop_thread, {each.ident for each in threads})

    def _add_busy_time(self, thread: threading.Thread, is_first: bool) -> None:
        own_id = thread.native_id or 0
        used_ns = machine.thread_time_ns(own_id)
        if used_ns is None:
            return
        if is_first:
            self._given_ns[own_id] = used_ns
            return
        frames = running_frames(thread.ident or 0)
        # An idle thread's time is kept for the function that it is next seen in.
        if not is_idle(frames) and (function := _users_function(frames)):
            self._busy_ns[function] += max(0, used_ns - self._given_ns.get(own_id, 0))
            self._given_ns[own_id] = used_ns

    def _add_loading(self, loop_thread: int, scripts_own: set[int | None]) -> None:
        """A runtime's own threads run the user's code only for its loaders."""
        self._waits += 1
        for thread in running_threads() - {loop_thread}:
            frames = running_frames(thread)
            is_loader = thread not in scripts_own or any(each.f_code.co_name == "__getitem__" for each in frames)
            if is_loader and (function := _users_function(frames)):
                self._loading[function] += 1

    def begin_call(self) -> None:
        """Of a model that works in the thread that calls it."""
        if self._busy_ns:
            self._call_began = time.perf_counter_ns(), time.thread_time_ns()

    def end_call(self) -> None:
        if began := self._call_began:
            elapsed_ns, self._call_began = time.perf_counter_ns() - began[0], None
            self._in_calls_ns += elapsed_ns
            self._stopped_ns += max(0, elapsed_ns - (time.thread_time_ns() - began[1]))

    def result(self) -> Threads:
        script_ns = self._timer.script_ns() - (self._began_ns or 0)
        loading = _most(self._loading.copy(), self._waits) if self._waits >= FEWEST_LOOKS else None
        stopped_share = self._stopped_ns / self._in_calls_ns if self._in_calls_ns else None
        return Threads(_most(self._busy_ns.copy(), script_ns), stopped_share, loading)


def _users_function(frames: Iterable[FrameType]) -> Definition | None:
    for frame in frames:
        code = frame.f_code
        if not is_ours(code) and not is_library(code) and not code.co_name.endswith(("comp>", "<genexpr>")):
            return function_name(code), location(code, code.co_firstlineno)
    return None


def _most(amounts: Counter[Definition], whole: int) -> ThreadWork | None:
    """The largest, with the share of them all."""
    if not +amounts or whole <= 0:
        return None
    (function, where), _ = amounts.most_common(1)[0]
    return ThreadWork(function, where, min(1, sum(amounts.values()) / whole))
