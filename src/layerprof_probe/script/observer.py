"""Follows the user's own code: hears of its calls and ranges, finds its loop, and records its steps."""

from __future__ import annotations

import functools
import gc
import os
import threading
import time
import traceback
import weakref
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar, cast

from ..loading.imports import when_imported
from ..memory.rises import Rises
from ..memory.trainers import Trainers
from ..protocol.collector import postpone_full_collection
from ..protocol.messages import OUTSIDE, Cause, RangeKind, ScriptRequest
from ..protocol.notes import Note
from ..runtimes import specs
from . import queues, results
from .calls import Call, ModelGroup, Priority, Signal, Site
from .device_time import Device
from .hidden_waits import HiddenWaits
from .lookout import Lookout
from .loop_memory import LoopMemory
from .loop_recording import LoopRecording
from .loops import Loops
from .notes import another_thread_trains
from .other_calls import OtherCalls
from .other_threads import OtherThreads
from .schedule import SKIP
from .status import Reporter
from .step_timer import WORKERS_START, Range, StepTimer

#: A thread whose loop has made this many steps is the one to follow, whatever other threads do.
SETTLED_STEPS = 5
CAPTURE, COMPILING = "a graph was being captured", "a model was being compiled"
OWN_PROFILER = "the script's own profiler was on, whose trace layerprof show can read"
MARK = Signal("mark", Priority.MARK, "call of step()")

Method = TypeVar("Method", bound=Callable[..., Any])


def _outside_step_time(method: Method) -> Method:
    """What the method does is no part of a step. If it fails, the recording ends and the script goes on."""

    @functools.wraps(method)
    def guarded(self: Observer, *args: Any) -> Any:
        if not self.is_on:
            return None
        was_running = self.timer.is_running
        self.timer.pause()
        try:
            return method(self, *args)
        except Exception:
            self.fail(traceback.format_exc())
        finally:
            if was_running:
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
        clock: Callable[[], int] | None = None,
        only_times: bool = False,
    ) -> None:
        """With `only_times` it finds the steps, profiles none of them, and never stops by itself."""
        self.request, self.folder = request, folder
        #: Whatever a runtime patches is put back through it.
        self.cleanup = ExitStack()
        self.timer = StepTimer(clock or time.perf_counter_ns)
        self.loops = Loops(request, folder, self.timer, runs, only_times)
        self.lookout = Lookout(self.timer, lambda: (self.loops.log, self._thread))
        self.reporter = Reporter(folder, request)
        self.notes: list[Note] = []
        self.is_on = False
        #: Set by runtimes: whether an optimizer exists, so that the loop to record may be still to come.
        self.expects_training: Callable[[], bool] = lambda: False
        #: Also set by runtimes: whether a graph is being captured, so that nothing may be switched on or off.
        self.is_capturing: Callable[[], bool] = lambda: False
        #: Around a runtime's own imports.
        self.own_imports: Callable[[], AbstractContextManager[object]] = ExitStack
        #: The folder that locations are given from.
        self.script_folder = Path.cwd()
        #: Why no step can be counted just now.
        self.obstacle: str | None = None
        #: Called once all the steps are taken and saved.
        self.when_complete: Callable[[], None] = lambda: None
        #: Called at the end of each step, outside its time.
        self.when_step_ends: Callable[[], None] = lambda: None
        #: Set by a trial's runtime: is given each outermost call's model, and the function that makes that call.
        self.around_model: Callable[[Any, Callable[[], Any]], Any] | None = None
        self.trainers = Trainers()
        self._other_calls = OtherCalls()
        self._memory = LoopMemory(self.loops, self.timer, self.trainers)
        self._other_threads = OtherThreads(self.timer)
        self._has_met_capture = self._has_seen_model = False
        self._open: list[Call] = []
        self._at_end: Callable[[], None] | None = None
        #: The thread that is being followed, and the one to go back to after a request in another.
        self._thread = self._home = threading.get_ident()
        #: Held by the thread whose call is being followed, and by the one that is saving.
        self._following, self._saving = threading.RLock(), threading.RLock()
        self._failure: str | None = None
        self._is_saved = False
        self._saved_early: LoopRecording | None = None
        self._collection_began_ns = self._wait_began_ns = 0
        self._hidden_waits = HiddenWaits()

    def start(self) -> None:
        self.is_on = True
        for spec in specs():
            if spec.watch:
                self.on_import(spec.packages[0].name, functools.partial(spec.watch, self))
        queues.watch(self)
        for package, title in results.unwatched_runtimes().items():
            self.on_import(package, functools.partial(self.reporter.cannot_record, title))
        if self.request.command and not self.loops.only_times:
            self.lookout.others.append(Rises(self.folder, lambda: self._thread if self._has_seen_model else None).check)
        if not self.loops.only_times:
            self.lookout.others.append(self._look_at_other_threads)
        self.cleanup.enter_context(self.lookout.looking())
        gc.callbacks.append(self._time_collection)
        self.cleanup.callback(gc.callbacks.remove, self._time_collection)
        if hasattr(os, "register_at_fork"):
            # These can never be removed, so they must not keep the recording alive.
            os.register_at_fork(before=_weakly(self._before_fork), after_in_child=_weakly(self._in_child))

    def on_import(self, module: str, action: Callable[[], None]) -> None:
        def act() -> None:
            with self.own_imports():
                self.do(action)

        self.cleanup.enter_context(when_imported(module, act))

    @_outside_step_time
    def do(self, action: Callable[[], Any]) -> Any:
        """Runs a runtime's own work, whose time is no part of the step."""
        return action()

    @property
    def recording(self) -> LoopRecording | None:
        return self.loops.current

    @property
    def is_followed(self) -> bool:
        """Whether this is the thread whose steps are taken."""
        return self.is_on and threading.get_ident() == self._thread

    @property
    def is_in_model(self) -> bool:
        """In this thread."""
        return bool(self._open) and threading.get_ident() == self._thread

    @property
    def is_in_request(self) -> bool:
        return self.is_in_model and self._thread != self._home

    @property
    def is_starting_up(self) -> bool:
        """Whether what is being compiled now is so for the first time: in the first steps, or in another activity."""
        main = self.loops.main
        return main is None or main is not self.recording or main.ended < SKIP or not self.is_in_main_loop

    @property
    def is_loading_data(self) -> bool:
        return self.timer.is_loading_data

    def begin(self, describe: Callable[[], Call | None]) -> bool:
        """Whether the call is followed, so that `end` must be called. `describe` gives None for the user's own code."""
        main = self.loops.main
        is_settled = main and not main.signal.is_request and main.ended >= SETTLED_STEPS
        is_busy = self.recording and self.recording.is_instrumented
        site = self._other_calls.count() if self.is_on and not (is_settled or self.is_followed) else ()
        if not self.is_on or (not self.is_followed and (is_settled or is_busy)):
            return False
        if not self._following.acquire(blocking=False):
            return False
        is_followed = self._begin(describe, site)
        if not is_followed:
            self._following.release()
        return bool(is_followed)

    def around(self, describe: Callable[[], Call | None], work: Callable[[bool], Any]) -> Any:
        """Runs `work` between `begin` and `end`. Its argument says whether the call is followed."""
        if not self.begin(describe):
            return self._beside(work) if self.is_on and not self.is_followed else work(False)
        has_returned = False
        try:
            result = work(True)
            has_returned = True
            return result
        finally:
            self.end(has_returned)

    def _beside(self, work: Callable[[bool], Any]) -> Any:
        with self._other_calls.running():
            if recording := self.recording:
                recording.meet_other_call()
            return work(False)

    def amend(self, change: Callable[[Call], Call]) -> None:
        """The outermost call under way has turned out to be another kind, as when it is first traced."""
        if self.is_followed and self._open:
            self._open[0] = change(self._open[0])

    def at_end(self, action: Callable[[], None]) -> None:
        """Runs it as the call under way ends. In a pause of its own, the work that the call launched would be lost."""
        self._at_end = action

    def end(self, has_returned: bool) -> None:
        try:
            self._end(has_returned)
        finally:
            if not (self._open and self.is_on):
                self._other_calls.release()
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

    def change_phase(self, phase: str) -> None:
        """Within the call under way."""
        if self._open:
            self.timer.models[-1] = phase
            self.mark(self._open[-1].models, phase)

    def open_range(self, range_: Range) -> None:
        if self.is_followed:
            self.do(lambda: self._open_range(range_))

    def close_range(self, range_: Range) -> None:
        if self.is_followed:
            self.do(lambda: self._close_range(range_))

    def interrupt_step(self, reason: str | None = None) -> None:
        """The step under way is not counted, and nothing stays switched on for it."""
        if self.is_followed:
            self.loops.interrupt(reason)

    def obstruct(self, why: str) -> None:
        """No step is counted until the obstacle is cleared."""
        self.obstacle = why
        self.do(lambda: self.interrupt_step(why))

    def clear_obstacle(self) -> None:
        if self.obstacle:
            self.do(lambda: self.interrupt_step(self.obstacle))
            self.obstacle = None

    def has_compiled(self, elapsed_ns: int) -> None:
        if self.is_followed:
            self.loops.add(Cause.COMPILING, elapsed_ns)
            self.interrupt_step(COMPILING)

    def use_device(self, device: Device) -> None:
        """A model has been met on an accelerator. The steps so far were of another kind, and recording begins again."""
        self.loops.use_device(device)

    def fail(self, why: str) -> None:
        self._failure = why
        with suppress(Exception):
            self.reporter.has_failed()
            self._switch_off()

    def script_has_returned(self) -> None:
        self.do(self.interrupt_step)
        if self.is_followed:
            self.do(self._memory.look_after_script)

    def finish(self) -> None:
        """Switches everything off, and writes what there is to the folder. It may be called again."""
        # A request that is being recorded in another thread must end there.
        has_waited = self._following.acquire(timeout=60)
        try:
            self.finish_now()
        finally:
            if has_waited:
                self._following.release()

    def finish_now(self) -> None:
        with self._saving:
            if self._is_saved:
                return
            self._is_saved = True
            self.reporter.is_saving()
            try:
                self._switch_off()
                self._save(is_final=True)
            except Exception:
                results.save_failure(self.folder, traceback.format_exc())

    def _save(self, is_final: bool) -> None:
        if self._failure and not self._saved_early:
            results.save_failure(self.folder, self._failure)
        elif not self._failure and not self.loops.only_times:
            memory, threads = self._memory.result(), self._other_threads.result()
            notes = [*self.notes, *([another_thread_trains()] if self._memory.was_hindered else [])]
            results.save(self.folder, self.loops, notes, self.script_folder, memory, threads, is_final)

    def _look_at_other_threads(self) -> None:
        if self.loops.log and self.loops.log.turns:
            self._other_threads.look(self._thread)

    @_outside_step_time
    def _begin(self, describe: Callable[[], Call | None], site: Site) -> bool:
        call = None if self._is_held() else describe()
        if call is None:
            return False
        if not self.is_followed and not self._follow(call, site):
            return False
        if self.obstacle:
            self.interrupt_step(self.obstacle)
        if not self._has_seen_model:
            self._has_seen_model = True
            # What we allocate from here on would cost the loop a collection that it does not have plain.
            postpone_full_collection()
        self._memory.note(call)
        self._open.append(call)
        self.timer.models.append(call.phase)
        self.loops.begin_call(call, is_outermost=len(self._open) == 1)
        if self.recording and self._other_calls.are_running:
            self.recording.meet_other_call()
        main = self.loops.main
        if len(self._open) == 1 and call.models.works_in_caller and main and main is self.recording and main.is_plain:
            self._other_threads.begin_call()
        return True

    def _open_range(self, range_: Range) -> None:
        if not self.is_loading_data:
            self._wait_began_ns = self.timer.total_ns
        self._memory.note()
        self.timer.open(range_)
        self._mark_edge()

    def _close_range(self, range_: Range) -> None:
        timer = self.timer
        is_batch = range_ != WORKERS_START and [each for each in timer.ranges if each[1] is RangeKind.DATA] == [range_]
        # On a device, a wait counts by the time that the device was idle, which our brief work does not change.
        if is_batch and not self.loops.has_device:
            wait_ns = timer.total_ns - self._wait_began_ns
            timer.add(self._hidden_waits.before_batch(wait_ns, timer.held_ns, self.loops.loader.queued))
        timer.close(range_)
        if is_batch and self.recording and not self._open:
            self.recording.mark_batch()
        self._mark_edge()

    def _mark_edge(self) -> None:
        if not self._open and not self.is_capturing():
            self.loops.mark_device()

    def _is_held(self) -> bool:
        """The step in which a graph was captured is dropped afterwards, since to stop a profiler is to wait."""
        if self.is_capturing():
            self._has_met_capture = True
            return True
        if self._has_met_capture and self.is_followed:
            self._has_met_capture = False
            self.interrupt_step(CAPTURE)
        return False

    def _follow(self, call: Call, site: Site) -> bool:
        """A training loop is followed in whichever thread it runs. Other calls there are a server's requests."""
        if call.signal is None or call.signal.priority is Priority.WEAK:
            return False
        if call.is_evaluation:
            self._other_calls.name(site, call.signal.title)
            if not self.loops.begin_request(call.signal.as_request()):
                return False
            assert self.recording
            self.recording.requests = self._other_calls.made(call.signal.title)
            if self.recording.will_trace:
                self.recording.has_held_others |= self._other_calls.hold()
                call.models.finish_queued_work()
        self._thread = threading.get_ident()
        self._home = self._home if call.is_evaluation else self._thread
        self.timer.ranges.clear()
        return True

    @_outside_step_time
    def _end(self, has_returned: bool) -> None:
        if len(self._open) == 1:
            self._other_threads.end_call()
        action, self._at_end = self._at_end, None
        if action:
            action()
        call = self._open.pop()
        self.timer.models.pop()
        outer = [each.phase for each in self._open if each.models is call.models]
        self.mark(call.models, outer[-1] if outer else OUTSIDE)
        if self._open or self._is_held():
            return
        self.loops.end_call(call)
        if not has_returned:
            self.interrupt_step("a model raised an exception")
        if self._thread != self._home and call.signal:
            self._end_step(call.signal.as_request())
            self._thread = self._home
        elif call.signal and has_returned:
            self._signal(call.signal)

    def _suspend(self) -> Call:
        call = self._open.pop()
        self.timer.models.pop()
        self.mark(call.models, OUTSIDE)
        self.loops.mark_device()
        return call

    def _resume(self, call: Call) -> None:
        self.loops.mark_device()
        self._open.append(call)
        self.timer.models.append(call.phase)
        self.mark(call.models, call.phase)

    def _signal(self, signal: Signal) -> None:
        if not self._is_held() and (boundary := self.loops.boundary_at(signal)):
            self._end_step(boundary)

    def _end_step(self, signal: Signal) -> None:
        if self.obstacle:
            self.interrupt_step(self.obstacle)
        self._memory.end_step(signal)
        self.when_step_ends()
        self.reporter.tell_progress(self.loops)
        main = self.loops.main
        # The script may be watched for minutes more, and may crash in them.
        is_due = main is self.recording and main is not self._saved_early and self.request.command
        if is_due and main and main.is_complete and not self._is_done():
            with self._saving:
                self._save(is_final=False)
            self._saved_early = main

    @property
    def is_in_main_loop(self) -> bool:
        """After a loop that may not be the main one, it goes on watching for a better."""
        priority = self.loops.main.signal.priority if self.loops.main else Priority.WEAK
        return priority > Priority.MODEL or (priority is Priority.MODEL and not self.expects_training())

    def _is_done(self) -> bool:
        return self.loops.has_seen_enough and self.is_in_main_loop

    def _tell_if_complete(self) -> None:
        if self.is_on and not self._open and self._is_done():
            self.do(self._memory.last_look)
            self.finish()
            self.reporter.has_finished()
            self.when_complete()

    def _time_collection(self, stage: str, details: dict[str, int]) -> None:
        """A young one is long too, if it frees objects that are slow to close."""
        if self.timer.is_running:
            if stage == "start":
                self._collection_began_ns = self.timer.clock()
            else:
                self.loops.add(Cause.GARBAGE, self.timer.clock() - self._collection_began_ns)

    def _switch_off(self) -> None:
        self.is_on = False
        self._other_calls.release()
        with self.cleanup:
            self._memory.close()
            self.loops.interrupt()

    def _before_fork(self) -> None:
        """A worker would inherit the profiler, and write to its files."""
        if self.is_followed and self.recording and self.recording.is_profiling:
            self.do(self.interrupt_step)

    def _in_child(self) -> None:
        self.is_on, self._is_saved = False, True
        self._following, self._saving = threading.RLock(), threading.RLock()
