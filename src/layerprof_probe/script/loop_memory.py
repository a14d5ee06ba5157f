"""Watches the memory of whichever loop is a script's main one, and that of its other activities."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from ..memory.piles import Pile
from ..memory.trainers import Trainers
from ..memory.watch import Watch
from ..protocol.memory import Memory
from .activities import Activity
from .calls import Call, Signal
from .loop_recording import LoopRecording
from .loops import Loops
from .step_timer import StepTimer

#: Twice what we keep of one call or range: on a CPU, and beside a device, where each of its ends has an event.
NOTED_BYTES = (512, 4096)


class LoopMemory:
    def __init__(self, loops: Loops, timer: StepTimer, trainers: Trainers) -> None:
        self._loops, self._timer, self._trainers = loops, timer, trainers
        #: Whether another thread's training has kept it from looking at the main loop.
        self.was_hindered = False
        self._watch: Watch | None = None
        self._watched: LoopRecording | None = None
        self._piles: dict[Activity, Pile] = {}
        #: The calls and ranges since the last step ended.
        self._noted = 0
        self._has_built_graph = False

    def note(self, call: Call | None = None) -> None:
        """Of a call, or else of a range."""
        self._noted += 1
        self._has_built_graph |= bool(call and call.builds_graph)

    def end_step(self, signal: Signal) -> None:
        """It ends the loops' step too, so that their work is in no step's change of memory."""
        loops = self._loops
        main, input_size = loops.main, loops.input_size
        is_watched = main is not None and main is loops.current is self._watched and main.signal.key == signal.key
        noted_bytes, self._noted = self._noted * NOTED_BYTES[loops.has_device], 0
        if is_watched and main and self._watch:
            turns = main.requests if signal.is_request else None
            self._watch.end_step(main.ended + 1, input_size, main.is_plain, self._timer.total_ns, noted_bytes, turns)
        loops.end_step(signal)
        # A server's models take turns, and the first one's calls stand for its requests.
        is_still_serving = signal.is_request and self._watched and self._watched.signal.is_request
        if loops.main is not self._watched and not loops.only_times and not is_still_serving:
            self.close()
            self._watched, self._watch, self.was_hindered = loops.main, Watch(), False
        else:
            self._look(lambda watch: self._begin_step(watch, main if is_watched else None))
        self._has_built_graph = False

    def _look(self, look: Callable[[Watch], None]) -> None:
        """Once hindered it gives up, since a verdict from the earlier looks would seem to be about the whole loop."""
        with self._trainers.looking() as may_look:
            if self._watch and may_look:
                look(self._watch)
            elif self._watch:
                self.close()
                self._watch, self.was_hindered = None, True

    def _begin_step(self, watch: Watch, main: LoopRecording | None) -> None:
        if main and watch.begin_step(main.is_plain, main.may_be_held):
            main.has_held_host()
        elif self._has_built_graph:
            self._end_activitys_step()

    def _end_activitys_step(self) -> None:
        activity, recording = self._loops.activity_aside, self._loops.current
        if activity and recording and self._piles.setdefault(activity, Pile()).end_call(len(activity.turns)):
            recording.has_held_host()

    def last_look(self) -> None:
        self._look(Watch.last_look)

    def look_after_script(self) -> None:
        self._look(Watch.look_after_script)

    def close(self) -> None:
        if self._watch:
            self._watch.close()

    def result(self) -> Memory | None:
        if self._watch is None:
            return None
        memory = self._watch.result(self._loops.has_device)
        lasting = {each.holder for each in memory.growth}
        piled = [each for activity, pile in self._piles.items() for each in pile.found(activity.full_name)]
        return replace(memory, piled=[each for each in piled if each.growth.holder not in lasting])
