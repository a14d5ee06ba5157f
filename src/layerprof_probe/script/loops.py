"""A script's loops: which one is the main one, which recording a call goes to, and when enough has been seen."""

from __future__ import annotations

import math
import sys
from collections import Counter
from collections.abc import Hashable
from pathlib import Path
from types import CodeType

from ..protocol.messages import Cause, Pass, ScriptRequest
from .activities import Activities, Activity
from .calls import Call, Priority, Signal
from .device_time import Device
from .loop_log import OCCURRENCES, LoopLog
from .loop_recording import LoopRecording
from .schedule import FEW_STEPS, SKIP, Loader, Schedule
from .step_detector import StepDetector
from .step_timer import StepTimer

#: The default limit on a recording's time.
SECONDS = 120
MOST_LOOPS = 100
#: So many other activities have their layers recorded, in so many steps each.
MOST_ACTIVITIES, ACTIVITY_STEPS = 4, 30
#: A script that is to be stopped is watched for at most this many turns more, for what has come only once or twice.
PATIENCE_TURNS = 500
#: A tracer that is on for one model's requests waits for the next while so many of other models go by.
PATIENCE_REQUESTS = 50


class Loops:
    def __init__(
        self, request: ScriptRequest, folder: Path, timer: StepTimer, runs: int | None, only_times: bool = False
    ) -> None:
        self.only_times = only_times
        self._request, self._folder, self._timer, self._runs = request, folder, timer, runs
        #: The functions that lead to the models.
        self.functions: set[CodeType] = set()
        #: Of the latest batch.
        self.loader = Loader()
        #: The time spent waiting for each loader since the last step ended.
        self.waits_ns: Counter[Hashable] = Counter()
        #: Whether the script ended with an error, which is then why it has no loop.
        self.has_raised = False
        self._start_again(None)

    def _start_again(self, device: Device | None) -> None:
        self._device = device
        #: The one that the calls go to, which is the main one except within another activity.
        self.current: LoopRecording | None = None
        self.main: LoopRecording | None = None
        self.log: LoopLog | None = None
        self.recordings: dict[Hashable, LoopRecording] = {}
        self.logs: dict[Hashable, LoopLog] = {}
        self.activities = Activities()
        self._detector = StepDetector()
        #: The activity that the latest call was in, if it was apart from the step, with the signal that ends its steps.
        self._aside: tuple[Activity, Signal] | None = None
        self.input_size = self._passed_requests = 0
        self.is_training = False

    @property
    def has_device(self) -> bool:
        return self._device is not None

    @property
    def activity_aside(self) -> Activity | None:
        return self._aside[0] if self._aside else None

    def use_device(self, device: Device) -> None:
        self.interrupt()
        self._start_again(device)

    def interrupt(self, reason: str | None = None) -> None:
        if self.current:
            self.current.interrupt(reason)

    def begin_call(self, call: Call, is_outermost: bool) -> None:
        self.functions.update(code for code, _ in call.site)
        if is_outermost and self.log:
            self.log.mark_device()
        # A loss says nothing of whose it is.
        if is_outermost and (call.signal or call.phase == "backward"):
            self._route(call)
        if self.current:
            self.current.begin_call(call, is_outermost)
            if self.log and self.current.is_slowed:
                self.log.note_profiling()

    def end_call(self, call: Call) -> None:
        """Of an outermost one."""
        self.mark_device()
        if self._aside and call.is_training:
            self._forget_aside(*self._aside)
        if self.log and call.signal:
            self.log.end_call()

    def mark_device(self) -> None:
        if self.current:
            self.current.mark_device()
        if self.log:
            self.log.mark_device()

    def add(self, cause: Cause, elapsed_ns: int) -> None:
        if self.log:
            self.log.add(cause, elapsed_ns)

    def boundary_at(self, signal: Signal) -> Signal | None:
        """That of the loop whose step it ends, if it ends one."""
        if self._aside and signal.priority <= Priority.MODEL:
            return signal if signal.key == self._aside[1].key and self.current else None
        self._come_back()
        return self._detector.boundary if self._detector.ends_step(signal) else None

    def is_superseded(self, key: Hashable) -> bool:
        """Whether that loop has turned out to be one part of another, which has enough steps to stand for it."""
        whole = self._detector.joined.get(key)
        return bool(whole and whole.key in self.recordings and len(self.recordings[whole.key].iterations) >= FEW_STEPS)

    def end_step(self, signal: Signal) -> None:
        if self._aside and self.current:
            self._end_step_of(self.current)
            return
        main = self._make_main(signal)
        if self.log:
            self.log.end_turn(self.input_size)
        if signal.priority > Priority.MODEL or (self.is_training and main.is_training):
            self.activities.end_turn()
        self.input_size = 0
        main.schedule.hurry = self._has_run_out(main)
        self._end_step_of(main)
        if self.log and main.ended >= main.skip and not self.has_seen_enough:
            self.log.begin_turn(main.ended)

    def _end_step_of(self, recording: LoopRecording) -> None:
        recording.waits_ns.update(self.waits_ns)
        self.waits_ns.clear()
        recording.end_step(self.loader)

    def begin_request(self, signal: Signal) -> bool:
        """Whether it is taken as a step."""
        main = self.main
        awaits_another = main and main.signal.is_request and main.signal != signal and main.is_profiling
        if awaits_another and self._passed_requests < PATIENCE_REQUESTS:
            self._passed_requests += 1
            return False
        self._passed_requests = 0
        self._make_main(signal).restart_step()
        return True

    @property
    def has_seen_enough(self) -> bool:
        """Once the passes have their steps, the loop is only timed, for what it does now and then."""
        main, log = self.main, self.log
        if main is None or not main.is_complete:
            return False
        if log is None or self._request.steps or self._runs or log.is_full or self._has_run_out(main):
            return True
        if not self._request.stop or self._aside or len(log.turns) < self._request.least_steps:
            return False
        counts = [len(each.turns) for each in self.activities.listed]
        awaits = log.awaits_more_turns or self.activities.awaits_any or any(0 < each < OCCURRENCES for each in counts)
        return not awaits or len(log.turns) > len(main.iterations) + PATIENCE_TURNS

    @property
    def seconds(self) -> float:
        return self._request.seconds or (math.inf if self._request.steps or self._runs else SECONDS)

    def elapsed_seconds(self, recording: LoopRecording) -> float:
        return 0 if recording.began_ns is None else (self._timer.clock() - recording.began_ns) / 1e9

    def _has_run_out(self, recording: LoopRecording) -> bool:
        return self.elapsed_seconds(recording) > self.seconds

    def _route(self, call: Call) -> None:
        self.is_training |= call.is_training
        activity = self.activities.of(call)
        if self.main is None or not self.is_training or self.main.signal.is_request:
            activity = None
        is_apart = activity is not None and self.activities.is_apart
        if self.log:
            self.log.begin_call(activity, is_apart)
        if activity is None:
            self.input_size += sum(map(math.prod, call.shapes))
        if not is_apart:
            self._come_back()
        elif activity and call.signal and (self._aside is None or self._aside[0] is not activity):
            self._go_aside(activity, call.signal)

    def _go_aside(self, activity: Activity, signal: Signal) -> None:
        """The turn is not counted as a step, and the activity's calls are steps of its own."""
        self.interrupt()
        self._aside, self.current = (activity, signal), None
        # A device's tracer may slow every later step, so the main loop has its plain ones first.
        must_wait = self._device and self.main and not self.main.schedule.has_had(Pass.LAYERS)
        if activity.number >= MOST_ACTIVITIES or must_wait:
            return
        if signal not in activity.boundaries:
            activity.boundaries.append(signal)
        self.current = recording = self._recording(signal, Schedule(ACTIVITY_STEPS, may_sample_more=True), skip=1)
        # One that comes a call at a time has no time between calls to measure.
        if 0 < recording.ended < 2 * len(activity.turns):
            self._end_step_of(recording)

    def _forget_aside(self, activity: Activity, signal: Signal) -> None:
        """A compiled function shows only in its first call that it trains, and is no activity. The turn is left out."""
        self._come_back()
        self.recordings.pop(signal.key, None)
        activity.boundaries = [each for each in activity.boundaries if each != signal]
        activity.turns.pop()
        if self.log:
            self.log.drop_turn()

    def _come_back(self) -> None:
        if self._aside:
            self.interrupt()
            self.waits_ns.clear()
            self._aside, self.current = None, self.main

    def _make_main(self, signal: Signal) -> LoopRecording:
        if self.main is None or self.main.signal.key != signal.key:
            self.interrupt()
            if self.log:
                self.log.drop_turn()
            skip = SKIP if self._request.skip is None else self._request.skip
            steps, samples = self._request.steps, not signal.is_request
            schedule = Schedule(steps, self._runs, samples, may_sample_more=samples and not (steps or self._runs))
            self.main = self.current = self._recording(signal, schedule, skip)
            self.main.begins_with_outputs = signal.priority is Priority.MODEL and not signal.is_request
            if not signal.is_request and signal.key not in self.logs:
                self.logs[signal.key] = LoopLog(self._timer, self._device)
            self.log = self.logs.get(signal.key)
        return self.main

    def _recording(self, signal: Signal, schedule: Schedule, skip: int) -> LoopRecording:
        if signal.key not in self.recordings:
            if len(self.recordings) >= MOST_LOOPS:
                shortest = min(self.recordings, key=lambda key: self.recordings[key].ended)
                del self.recordings[shortest]
                self.logs.pop(shortest, None)
            skip = sys.maxsize if self.only_times else skip
            self.recordings[signal.key] = LoopRecording(signal, self._folder, self._timer, schedule, skip, self._device)
        return self.recordings[signal.key]
