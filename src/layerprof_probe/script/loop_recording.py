"""The steps of one loop, and the recorders that watch them."""

from __future__ import annotations

import math
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Hashable
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from itertools import dropwhile, takewhile
from pathlib import Path

from ..loading.frames import is_library, location
from ..protocol.messages import OUTSIDE, PLAIN_PASSES, Part, Pass, Request, ScriptStep
from ..runtimes.base import Context
from ..timing.session import Session
from . import device_time
from .calls import Call, ModelGroup, Priority, Signal, Site
from .device_time import Device, Mark
from .sampler import Sample, Sampler
from .schedule import Loader, Needs, Schedule
from .step_timer import StepTimer, StepTimes, Stretch

#: Why a step was not counted.
ENDLESS = "they called models too often to be one step"
#: Each mark holds one of the device's events.
MOST_MARKS = 40_000


@dataclass
class Iteration:
    """What has been seen of one iteration of the loop."""

    #: None for one that is not to be counted.
    pass_: Pass | None
    start_ns: int
    #: How many of the loop's iterations came before it.
    number: int = 0
    times: StepTimes = field(default_factory=StepTimes)
    samples: list[Sample] = field(default_factory=list)
    #: Whether it only gets its pass, or the device's queue, going.
    is_warm_up: bool = False
    #: On a device, until its times are on the device's clock.
    stretches: list[Stretch] = field(default_factory=list)
    #: The title of each call's signal, or else its phase, with its inputs' shapes.
    calls: list[tuple[str, tuple[tuple[int, ...], ...]]] = field(default_factory=list)

    @property
    def outside_ns(self) -> int:
        return sum(each.self_ns for each in self.times.ranges.values())

    @property
    def input_size(self) -> int:
        return sum(math.prod(shape) for _, shapes in self.calls for shape in shapes)


class LoopRecording:
    """The recording of one loop. A script may have several loops.

    A recorder is mostly switched on only at its first call in a step, so that none is on while a script winds up.
    """

    def __init__(
        self, signal: Signal, folder: Path, timer: StepTimer, schedule: Schedule, skip: int, device: Device | None
    ) -> None:
        self.signal, self.schedule, self.skip = signal, schedule, skip
        self._device = device
        #: Those that are still to be read.
        self._marks: list[Mark] = []
        #: How many of them the counted iterations need.
        self._marks_needed = 0
        #: Those that are counted.
        self.iterations: list[Iteration] = []
        #: How many iterations have ended, and when the last counted one did.
        self.ended = self.ended_ns = 0
        #: Of a server's model: its calls in all threads, of which only some are followed.
        self.requests = 0
        #: Steps whose recording was stopped part of the way through.
        self.interrupted: list[ScriptStep] = []
        #: When its first recorded step began, on the timer's clock.
        self.began_ns: int | None = None
        #: Of the latest iteration that waited for one.
        self.loader = Loader()
        #: The time that its steps have waited for each loader.
        self.waits_ns: Counter[Hashable] = Counter()
        self.inputs: dict[ModelGroup, list[str]] = {}
        self._has_training_inputs = False
        #: By whether it was an evaluation, where the first counted call of a model was made.
        self._sites: dict[bool, Site] = {}
        self.sessions: dict[ModelGroup, Session] = {}
        self.contexts: dict[ModelGroup, Context] = {}
        self.is_complete = self.is_training = self.has_model = self.was_hurried = False
        #: Whether a step ends with a model's call, so that what the script makes of its outputs is in the next.
        self.begins_with_outputs = False
        #: Whether other threads' calls of models are in its layers.
        self.shares_its_trace = False
        #: Whether other threads' requests were kept waiting while its layers were timed.
        self.has_held_others = False
        #: What the recorders had, once they have finished.
        self.parts: list[Part] | None = None
        self._folder, self._timer, self._sampler = folder, timer, Sampler(timer)
        self._origin = time.perf_counter_ns()
        self._iteration = Iteration(None, 0)
        self._needs = Needs()
        self._input_sizes: set[int] = set()
        #: What is switched on: for the step, and for a pass, which may go on into the next step.
        self._step_contexts, self._pass_contexts = ExitStack(), ExitStack()
        self._stepping: list[ModelGroup] = []
        self._recording: list[ModelGroup] = []
        self._last_pass: Pass | None = None
        #: Whether the pass that is on must end with its step, since its thread may never come back to end it.
        self._is_for_one_step = False

    @property
    def is_instrumented(self) -> bool:
        return bool(self._stepping)

    @property
    def is_plain(self) -> bool:
        """Whether nothing of ours records the step under way."""
        return self._iteration.pass_ in (None, Pass.LATENCY) and self.ended > self.skip and not self._stepping

    @property
    def is_slowed(self) -> bool:
        """Whether the models of the step under way take much longer than they would plain."""
        is_light = self._iteration.pass_ is Pass.LAYERS and self._needs.takes_turns
        return self.is_instrumented and not is_light

    @property
    def is_profiling(self) -> bool:
        return any(self.sessions[each].recorder.uses_profiler for each in self._recording)

    @property
    def will_trace(self) -> bool:
        """Whether the step under way has its layers timed by a tracer, which sees the work of all threads."""
        return self._iteration.pass_ is Pass.LAYERS and not self._needs.takes_turns

    def meet_other_call(self) -> None:
        """In any thread."""
        recorders = [self.sessions[each].recorder for each in self._stepping]
        self.shares_its_trace |= self.will_trace and any(not each.is_bound_to_thread for each in recorders)

    @property
    def line_of_model(self) -> str | None:
        """The user's line that calls the model which is trained, or else the one which is evaluated."""
        site = self._sites.get(False) or self._sites.get(True, ())
        return next((location(code, line) for code, line in site if not is_library(code)), None)

    def begin_call(self, call: Call, is_outermost: bool) -> None:
        iteration, models = self._iteration, call.models
        if self.is_complete:
            return
        if is_outermost:
            self.mark_device()
            self._add_call(call)
        if models not in self._stepping and is_outermost:
            session = self._session(models)
            takes_turns = session.recorder.takes_turns and not self._device
            if iteration.pass_ is Pass.LATENCY and len(iteration.calls) == 1 and takes_turns:
                iteration.pass_ = self.schedule.balanced(sum(map(math.prod, call.shapes)), self._timer.step.duration_ns)
            self._switch_on(models)
        self.mark(models, call.phase)

    def mark_device(self) -> None:
        """At each end of an outermost call, or of a range outside calls."""
        if self._device and self._iteration.pass_:
            self._marks.append(device_time.queued_mark(self._device, self._timer))
            if len(self._marks) > MOST_MARKS:
                self.interrupt(ENDLESS)

    def mark(self, models: ModelGroup, phase: str) -> None:
        if models in self._stepping:
            self.sessions[models].recorder.mark_phase(phase)

    def mark_batch(self) -> None:
        for models in self._stepping:
            self.sessions[models].recorder.mark_batch()

    def interrupt(self, reason: str | None = None) -> None:
        """The step under way is not counted, and nothing stays switched on."""
        iteration = self._iteration
        if reason and iteration.pass_:
            elapsed_ns = self._now() - iteration.start_ns
            step = ScriptStep(iteration.number, iteration.pass_, iteration.start_ns, elapsed_ns, interruption=reason)
            self.interrupted.append(step)
        stepping = [self.sessions[models] for models in self._stepping] if iteration.pass_ else []
        iteration.pass_ = self._timer.stretches = None
        self._switch_off_step()
        for session in stepping:
            if session.recorder.takes_turns or (self._is_for_one_step and session.recorder.is_bound_to_thread):
                session.recorder.forget()
                session.steps.pop()
            else:
                session.steps[-1] = replace(session.steps[-1], warmup=True)
        self._switch_off_pass()

    def end_step(self, loader: Loader) -> None:
        """Ends the step under way, and begins the next."""
        iteration = self._iteration
        if self._device and not self.is_complete and self.ended >= self.skip - 1:
            if not iteration.pass_:
                del self._marks[self._marks_needed :]
            self._marks.append(device_time.queued_mark(self._device, self._timer))
        iteration.times = self._timer.end_step()
        iteration.samples = self._sampler.collect()
        self.ended += 1
        if iteration.pass_ is Pass.FUNCTIONS and self.loader.workers_samples:
            self.loader.workers_samples.ask()
        self._switch_off_step()
        if self._is_for_one_step or (self._needs.takes_turns and iteration.pass_ is not Pass.FUNCTIONS):
            self._switch_off_pass()
        if iteration.pass_ and not iteration.is_warm_up:
            self.iterations.append(iteration)
            self._input_sizes.add(iteration.input_size)
            self._marks_needed = len(self._marks)
            self.ended_ns = self._now()
            self.schedule.count(iteration.pass_, self.ended_ns - iteration.start_ns, iteration.outside_ns)
        if iteration.times.has_waited_for_data:
            self.loader = loader
        self._begin_step()

    @property
    def may_be_held(self) -> bool:
        """A device's unprofiled steps must follow each other, so that they have each part of a period.

        So must those that a loader feeds from the background, or it gets ahead.
        """
        has_begun = self._iteration.pass_ is Pass.LATENCY and self.schedule.has_had(Pass.LATENCY)
        if self._device:
            return not has_begun or bool(self.loader.workers)
        return not (has_begun and self.loader.queued)

    def has_held_host(self) -> None:
        """A device has run out of work meanwhile, and would seem to wait for what the host does next.

        Among data workers no step is dropped, since their batches come in bursts that must be whole.
        """
        if self._device and self._iteration.pass_ in PLAIN_PASSES and not self.loader.workers:
            self._iteration.is_warm_up = True

    def restart_step(self) -> None:
        """The time since the last iteration was spent waiting, and is no part of this one."""
        if self._iteration.pass_ is None:
            # Another model's request may have come between, and interrupted it.
            self._begin_step()
        self._timer.end_step()
        self._iteration.start_ns = self._now()
        self._iteration.stretches.clear()

    def move_to_device_clock(self) -> None:
        """It waits for the device, so it is for when the plain steps are over."""
        waiting = [iteration for iteration in self.iterations if iteration.stretches]
        if not self._device or not waiting:
            return
        device_time.read_marks(self._device, self._marks)
        clock = device_time.Clock(self._marks)
        with_lead = {iteration.number for iteration in self.iterations[: self.steps_with_lead]}
        steady = [each for each in waiting if each.pass_ is Pass.LATENCY and each.number not in with_lead]
        on_host = [iteration.times for iteration in steady]
        for iteration in waiting:
            iteration.times = device_time.retimed(iteration.times, iteration.stretches, clock)
            iteration.samples, iteration.stretches = device_time.exposed(iteration.samples, clock), []
        if self._needs.loader.workers:
            device_time.uncover_waits_for_workers(on_host, [iteration.times for iteration in steady])
        self._marks, self._marks_needed = self._marks[-1:], 0

    @property
    def steps_with_lead(self) -> int | None:
        """Where passes come in blocks, the first so many steps may use batches that were made in advance."""
        if self._needs.takes_turns:
            return None
        if not self._needs.can_end_plain:
            return self._needs.loader.queued
        last_first = list(dropwhile(lambda each: each.pass_ is Pass.FUNCTIONS, reversed(self.iterations)))
        plain = len(list(takewhile(lambda each: each.pass_ is Pass.LATENCY, last_first)))
        return len(last_first) - plain + plain // 3 if plain and self._needs.loader.queued else 0

    def _begin_step(self) -> None:
        recorders = [session.recorder for session in self.sessions.values()]
        self._needs = Needs(
            any(each.times_operators for each in recorders),
            [pass_ for each in recorders for pass_ in each.single],
            not self._device and all(each.takes_turns for each in recorders),
            self.loader,
            bool(recorders) and not any(each.slows_later_steps for each in recorders),
            len(self._input_sizes) > 1,
        )
        pass_ = None
        if self.ended >= self.skip and not self.is_complete:
            pass_ = self.schedule.next(self._needs)
            self.is_complete, self.was_hurried = pass_ is None, self.schedule.hurry
            if self.began_ns is None:
                self.began_ns = self._timer.clock()
        recorded = self._recording if self._device and pass_ not in (None, *PLAIN_PASSES) else []
        recorded = [] if self.signal.is_request else recorded
        if pass_ is Pass.MEMORY and self.begins_with_outputs and not self._device:
            recorded = list(self.sessions)
        was_recorded = bool(self._recording)
        if pass_ is not self._last_pass:
            self._switch_off_pass()
        if pass_ is Pass.FUNCTIONS and self._last_pass is None:
            self._pass_contexts.enter_context(self._sampler.sampling())
        self._last_pass = pass_
        self._sampler.collect()
        self._iteration = Iteration(pass_, self._now(), self.ended)
        self._timer.stretches = self._iteration.stretches if self._device and pass_ else None
        # The step before it was watched or recorded, which is slow.
        if self.ended == self.skip or was_recorded:
            self.has_held_host()
        # On a device the steps are whole iterations, since kernels may be launched before the first model is called.
        for models in list(recorded):
            self._switch_on(models)
            self.mark(models, OUTSIDE)

    def _add_call(self, call: Call) -> None:
        self._iteration.calls.append((call.signal.title if call.signal else call.phase, call.shapes))
        self.is_training |= call.phase == "backward" or call.has_gradients
        self.has_model |= bool(call.site)
        if self._iteration.pass_ and call.site and call.signal and call.signal.priority is Priority.MODEL:
            self._sites.setdefault(call.is_evaluation, call.site)
        is_first_to_train = call.has_gradients and not self._has_training_inputs
        is_wanted = self._iteration.pass_ and (call.models not in self.inputs or is_first_to_train)
        if is_wanted and (inputs := call.describe_inputs()):
            self.inputs[call.models] = inputs
            self._has_training_inputs |= call.has_gradients

    def _session(self, models: ModelGroup) -> Session:
        if models not in self.sessions:
            context = Context(Request(), Path(tempfile.mkdtemp(dir=self._folder)), ExitStack())
            self.contexts[models] = context
            self.sessions[models] = Session(models.recorder(context), origin=self._origin)
        return self.sessions[models]

    def _switch_on(self, models: ModelGroup) -> None:
        pass_, session = self._iteration.pass_, self.sessions[models]
        if pass_ is None and self.ended == self.skip - 1:
            self._step_contexts.enter_context(session.recorder.watching())
            self._stepping.append(models)
        elif pass_ and pass_ not in PLAIN_PASSES and session.recorder.has(pass_):
            is_first = models not in self._recording
            if is_first and session.recorder.must_wait(pass_):
                self.interrupt()
                return
            if is_first:
                self.move_to_device_clock()
                self._pass_contexts.enter_context(session.recording(pass_))
                self._recording.append(models)
            # A profiler loses the first kernels after it starts.
            loses_kernels = is_first and pass_ is Pass.LAYERS and not session.recorder.takes_turns
            if session.recorder.is_bound_to_thread and threading.get_ident() != threading.main_thread().ident:
                if loses_kernels:
                    session.recorder.warm_tracer()
                self._is_for_one_step, loses_kernels = True, False
            self._iteration.is_warm_up |= loses_kernels
            self._step_contexts.enter_context(session.step(warmup=loses_kernels))
            self._stepping.append(models)

    def _switch_off_step(self) -> None:
        self._stepping = []
        self._step_contexts.close()

    def _switch_off_pass(self) -> None:
        self._recording, self._last_pass, self._is_for_one_step = [], None, False
        self._pass_contexts.close()

    def _now(self) -> int:
        return time.perf_counter_ns() - self._origin
