"""Watches the memory of whichever loop is a script's main one, and that of its other activities."""

from __future__ import annotations

from dataclasses import replace

from ..memory.piles import Pile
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
    def __init__(self, loops: Loops, timer: StepTimer) -> None:
        self._loops, self._timer = loops, timer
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
        is_watched = main is not None and main is loops.current and main.signal.key == signal.key
        noted_bytes, self._noted = self._noted * NOTED_BYTES[loops.has_device], 0
        if is_watched and main and self._watch:
            self._watch.end_step(main.ended + 1, input_size, main.is_plain, self._timer.total_ns, noted_bytes)
        loops.end_step(signal)
        if loops.main is not self._watched and not loops.only_times:
            self.close()
            self._watched, self._watch = loops.main, Watch()
        elif is_watched and main and self._watch and self._watch.begin_step(main.is_plain, main.may_be_held):
            main.has_held_host()
        elif self._watch and self._has_built_graph:
            self._end_activitys_step()
        self._has_built_graph = False

    def _end_activitys_step(self) -> None:
        activity, recording = self._loops.activity_aside, self._loops.current
        if activity and recording and self._piles.setdefault(activity, Pile()).end_call(len(activity.turns)):
            recording.has_held_host()

    def last_look(self) -> None:
        if self._watch:
            self._watch.last_look()

    def look_after_script(self) -> None:
        if self._watch:
            self._watch.look_after_script()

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
