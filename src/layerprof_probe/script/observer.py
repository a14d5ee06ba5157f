"""Follows the user's own code: hears of its calls and ranges, finds its loop, and records its steps."""

from __future__ import annotations

import functools
import os
import threading
import time
import traceback
import weakref
from collections.abc import Callable, Hashable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from types import CodeType
from typing import Any, TypeVar, cast

from ..loading.imports import when_imported
from ..protocol.messages import OUTSIDE, RangeKind, ScriptRequest
from ..protocol.notes import Note
from ..runtimes import specs
from . import results
from .calls import Call, ModelGroup, Priority, Signal
from .device_time import Device
from .loop_recording import LoopRecording
from .schedule import SKIP, Loader, Schedule
from .step_detector import StepDetector
from .step_timer import Range, StepTimer

#: A thread whose loop has made this many steps is the one to follow, whatever other threads do.
SETTLED_STEPS = 5
MOST_LOOPS = 100
CAPTURE = "a graph was being captured"
MARK = Signal("mark", Priority.MARK, "call of step()")
REQUEST = Signal("request", Priority.MODEL, results.REQUEST_TITLE)

Method = TypeVar("Method", bound=Callable[..., Any])


def _outside_step_time(method: Method) -> Method:
    """What the method does is no part of a step. If it fails, the recording ends and the script goes on."""

    @functools.wraps(method)
    def guarded(self: Observer, *args: Any) -> Any:
        if not self.is_on:
            return None
        self.timer.pause()
        try:
            return method(self, *args)
        except Exception:
            self.fail(traceback.format_exc())
        finally:
            self.timer.resume()

    return cast(Method, guarded)


def _weakly(method: Callable[[], None]) -> Callable[[], None]:
    reference = weakref.WeakMethod(method)

    def call() -> None:
        if alive := reference():
            alive()

    return call


class Observer:
    def __init__(
        self,
        request: ScriptRequest,
        folder: Path,
        runs: int | None = None,
        clock: Callable[[], int] = time.perf_counter_ns,
    ) -> None:
        self.request, self.folder, self._runs = request, folder, runs
        #: Whatever a runtime patches is put back through it.
        self.cleanup = ExitStack()
        self.timer = StepTimer(clock)
        self.notes: list[Note] = []
        self.is_on = False
        #: Set by runtimes: whether an optimizer exists, so that the loop to record may be still to come.
        self.expects_training: Callable[[], bool] = lambda: False
        #: Also set by runtimes: whether a graph is being captured, so that nothing may be switched on or off.
        self.is_capturing: Callable[[], bool] = lambda: False
        self.loader = Loader()
        #: Why no step can be counted just now.
        self.obstacle: str | None = None
        #: Called once all the steps are taken and saved.
        self.when_complete: Callable[[], None] = lambda: None
        self.recording: LoopRecording | None = None
        self._recordings: dict[Hashable, LoopRecording] = {}
        self._detector = StepDetector()
        self._device: Device | None = None
        self._has_met_capture = False
        self._open: list[Call] = []
        self._loop: set[CodeType] = set()
        #: The thread that is being followed, and the one to go back to after a request in another.
        self._thread = self._home = threading.get_ident()
        #: Held by the thread whose call is being followed.
        self._following = threading.RLock()
        self._failure: str | None = None
        self._is_saved = False

    def start(self) -> None:
        self.is_on = True
        for spec in specs():
            if spec.watch:
                self.on_import(spec.packages[0].name, functools.partial(spec.watch, self))
        if hasattr(os, "register_at_fork"):
            # These can never be removed, so they must not keep the recording alive.
            os.register_at_fork(before=_weakly(self._before_fork), after_in_child=_weakly(self._in_child))

    def on_import(self, module: str, action: Callable[[], None]) -> None:
        self.cleanup.enter_context(when_imported(module, functools.partial(self.do, action)))

    @_outside_step_time
    def do(self, action: Callable[[], Any]) -> Any:
        """Runs a runtime's own work, whose time is no part of the step."""
        return action()

    @property
    def is_followed(self) -> bool:
        """Whether this is the thread whose steps are taken."""
        return self.is_on and threading.get_ident() == self._thread

    @property
    def is_in_model(self) -> bool:
        return bool(self._open)

    @property
    def is_loading_data(self) -> bool:
        return any(kind is RangeKind.DATA for _, kind in self.timer.ranges)

    def begin(self, describe: Callable[[], Call | None]) -> bool:
        """Whether the call is followed, so that `end` must be called. `describe` gives None for the user's own code."""
        is_settled = self.recording and self.recording.signal is not REQUEST and self.recording.ended >= SETTLED_STEPS
        is_busy = self.recording and self.recording.is_instrumented
        if not self.is_on or (not self.is_followed and (is_settled or is_busy)):
            return False
        if not self._following.acquire(blocking=False):
            return False
        is_followed = self._begin(describe)
        if not is_followed:
            self._following.release()
        return bool(is_followed)

    def around(self, describe: Callable[[], Call | None], work: Callable[[bool], Any]) -> Any:
        """Runs `work` between `begin` and `end`. Its argument says whether the call is followed."""
        if not self.begin(describe):
            return work(False)
        has_returned = False
        try:
            result = work(True)
            has_returned = True
            return result
        finally:
            self.end(has_returned)

    def end(self, has_returned: bool) -> None:
        try:
            self._end(has_returned)
        finally:
            self._following.release()
        self._tell_if_complete()

    @contextmanager
    def calling_back(self) -> Iterator[None]:
        """The call under way runs the user's own code, as an optimizer runs a closure."""
        call = self.do(self._suspend) if self.is_followed and len(self._open) == 1 else None
        try:
            yield
        finally:
            if call:
                self.do(lambda: self._resume(call))

    def signal(self, signal: Signal) -> None:
        """Reports a signal that comes outside any call, such as the user's own `step()`."""
        if self.is_followed and not self._open:
            self.do(lambda: self._signal(signal))
            self._tell_if_complete()

    def mark(self, models: ModelGroup, phase: str) -> None:
        if self.recording:
            self.recording.mark(models, phase)

    def open_range(self, range_: Range) -> None:
        if self.is_followed:
            self.do(lambda: self._pass_edge(self.timer.open, range_))

    def close_range(self, range_: Range) -> None:
        if self.is_followed:
            self.do(lambda: self._pass_edge(self.timer.close, range_))

    def interrupt_step(self, reason: str | None = None) -> None:
        """The step under way is not counted, and nothing stays switched on for it."""
        if self.recording and self.is_followed:
            self.recording.interrupt(reason)

    def use_device(self, device: Device) -> None:
        """A model has been met on an accelerator. The steps so far were of another kind, and recording begins again."""
        if self.recording:
            self.recording.interrupt()
        self._device, self.recording, self._recordings = device, None, {}

    def fail(self, why: str) -> None:
        self._failure = why
        with suppress(Exception):
            self._switch_off()

    def finish(self) -> None:
        """Switches everything off, and writes what there is to the folder. It may be called again."""
        # A request that is being recorded in another thread must end there.
        has_waited = self._following.acquire(timeout=60)
        try:
            if not self._is_saved:
                self._is_saved = True
                self._switch_off()
                recordings = list(self._recordings.values())
                results.save(self.folder, recordings, self._loop, self.notes, self.loader.workers, self._failure)
        except Exception:
            results.save(self.folder, [], (), [], 0, traceback.format_exc())
        finally:
            if has_waited:
                self._following.release()

    @_outside_step_time
    def _begin(self, describe: Callable[[], Call | None]) -> bool:
        call = None if self._is_held() else describe()
        if call is None:
            return False
        if not self.is_followed and not self._follow(call):
            return False
        if self.obstacle:
            self.interrupt_step(self.obstacle)
        self._loop.update(code for code, _ in call.site)
        self._open.append(call)
        self.timer.models += 1
        if self.recording:
            self.recording.begin_call(call, is_outermost=len(self._open) == 1)
        return True

    def _pass_edge(self, change: Callable[[Range], None], range_: Range) -> None:
        change(range_)
        if self.recording and not self._open and not self.is_capturing():
            self.recording.mark_device()

    def _is_held(self) -> bool:
        """The step in which a graph was captured is dropped afterwards, since to stop a profiler is to wait."""
        if self.is_capturing():
            self._has_met_capture = True
            return True
        if self._has_met_capture and self.is_followed:
            self._has_met_capture = False
            self.interrupt_step(CAPTURE)
        return False

    def _follow(self, call: Call) -> bool:
        """A training loop is followed in whichever thread it runs. Other calls there are a server's requests."""
        if call.signal is None or call.signal.priority is Priority.WEAK:
            return False
        self._thread = threading.get_ident()
        self.timer.ranges.clear()
        if not call.is_evaluation:
            self._home = self._thread
        else:
            self._switch_to(REQUEST).restart_step()
        return True

    @_outside_step_time
    def _end(self, has_returned: bool) -> None:
        call = self._open.pop()
        self.timer.models -= 1
        outer = [each.phase for each in self._open if each.models is call.models]
        self.mark(call.models, outer[-1] if outer else OUTSIDE)
        if self._open or self._is_held():
            return
        if self.recording:
            self.recording.mark_device()
        if not has_returned:
            self.interrupt_step("a model raised an exception")
        if self._thread != self._home:
            self._end_step(REQUEST)
            self._thread = self._home
        elif call.signal and has_returned:
            self._signal(call.signal)

    def _suspend(self) -> Call:
        call = self._open.pop()
        self.timer.models -= 1
        self.mark(call.models, OUTSIDE)
        if self.recording:
            self.recording.mark_device()
        return call

    def _resume(self, call: Call) -> None:
        if self.recording:
            self.recording.mark_device()
        self._open.append(call)
        self.timer.models += 1
        self.mark(call.models, call.phase)

    def _signal(self, signal: Signal) -> None:
        if not self._is_held() and self._detector.ends_step(signal):
            self._end_step(signal)

    def _end_step(self, signal: Signal) -> None:
        if self.obstacle:
            self.interrupt_step(self.obstacle)
        self._switch_to(signal).end_step(self.loader)

    def _switch_to(self, signal: Signal) -> LoopRecording:
        if self.recording and self.recording.signal.key != signal.key:
            self.recording.interrupt()
        if signal.key not in self._recordings:
            skip = SKIP if self.request.skip is None else self.request.skip
            schedule = Schedule(self.request.steps, self._runs, samples=signal is not REQUEST)
            if len(self._recordings) >= MOST_LOOPS:
                del self._recordings[min(self._recordings, key=lambda key: self._recordings[key].ended)]
            self._recordings[signal.key] = LoopRecording(signal, self.folder, self.timer, schedule, skip, self._device)
        self.recording = self._recordings[signal.key]
        return self.recording

    def _tell_if_complete(self) -> None:
        """After a loop that may not be the main one, it goes on watching for a better."""
        if self.is_on and self.recording and self.recording.is_complete and not self._open:
            priority = self.recording.signal.priority
            if priority > Priority.MODEL or (priority is Priority.MODEL and not self.expects_training()):
                self.finish()
                self.when_complete()

    def _switch_off(self) -> None:
        self.is_on = False
        with self.cleanup:
            if self.recording:
                self.recording.interrupt()

    def _before_fork(self) -> None:
        """A worker would inherit the profiler, and write to its files."""
        if self.is_followed and self.recording and self.recording.is_profiling:
            self.do(self.interrupt_step)

    def _in_child(self) -> None:
        self.is_on, self._is_saved, self._following = False, True, threading.RLock()
