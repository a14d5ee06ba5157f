"""Where the time of the step under way goes: to models, or to the user's ranges. Our own work is left out."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from ..protocol.messages import IN_CODE, IN_DATA, IN_LOADER_START, LOADER_START, UNNAMED, RangeKind, RangeTime

Range = tuple[str, RangeKind]
REST = (UNNAMED, RangeKind.FUNCTION)
WORKERS_START = (LOADER_START, RangeKind.DATA)
#: Longer work of ours is rare, and is kept away from the unprofiled steps. This allows for losing the core in it.
BRIEF_NS = 50_000_000


class Stretch(NamedTuple):
    """The script's time between two pieces of our own work."""

    start_ns: int
    end_ns: int
    ranges: tuple[Range, ...]
    is_in_model: bool


@dataclass
class StepTimes:
    ranges: dict[Range, RangeTime] = field(default_factory=dict)
    duration_ns: int = 0

    def add(self, elapsed_ns: int, open_ranges: Sequence[Range], is_in_model: bool) -> None:
        self.duration_ns += elapsed_ns
        for each in set(open_ranges):
            self.of(each).duration_ns += elapsed_ns
        if not is_in_model:
            self.of(open_ranges[-1] if open_ranges else REST).self_ns += elapsed_ns

    @property
    def has_waited_for_data(self) -> bool:
        return any(kind is RangeKind.DATA for _, kind in self.ranges)

    def of(self, range_: Range) -> RangeTime:
        if range_ not in self.ranges:
            self.ranges[range_] = RangeTime(*range_)
        return self.ranges[range_]


class StepTimer:
    def __init__(self, clock: Callable[[], int]) -> None:
        #: The phases of the calls that are open, and the ranges. A range may stay open from one step into the next.
        self.models: list[str] = []
        self.ranges: list[Range] = []
        #: Whether the time that is passing is the script's, and when it last stopped being so.
        self.is_running = True
        self.paused_ns = 0
        #: All of the script's time up to the latest pause.
        self.total_ns = 0
        #: All of our own brief work, which every step has.
        self.held_ns = 0
        #: How often it took longer.
        self.long_holds = 0
        self.step = StepTimes()
        #: Where to keep each stretch, if anywhere.
        self.stretches: list[Stretch] | None = None
        self.clock, self._last = clock, clock()
        #: Each range's own time since the recording began.
        self._totals: dict[Range, int] = defaultdict(int)
        self._places: dict[str, int] = defaultdict(int)
        self._code_ns = 0

    def pause(self) -> None:
        now = self.clock()
        if self.is_running:
            self.is_running, self.paused_ns = False, now
            self.add(now - self._last)
            if self.stretches is not None:
                self.stretches.append(Stretch(self._last, now, tuple(self.ranges), bool(self.models)))

    def add(self, elapsed_ns: int) -> None:
        """To whatever is open now."""
        self.total_ns += elapsed_ns
        self.step.add(elapsed_ns, self.ranges, bool(self.models))
        place = self.place
        self._places[place] += elapsed_ns
        self._code_ns += elapsed_ns if place == IN_CODE else 0
        if not self.models:
            self._totals[self.innermost] += elapsed_ns

    @property
    def place(self) -> str:
        if self.models:
            return self.models[-1]
        if WORKERS_START in self.ranges:
            return IN_LOADER_START
        return IN_DATA if self.is_loading_data else IN_CODE

    def take_places(self) -> dict[str, int]:
        """Where the time has gone since this was last called."""
        taken, self._places = self._places, defaultdict(int)
        return taken

    def code_ns(self) -> int:
        """All the time of the user's own code up to now. Another thread may ask."""
        return self._code_ns + (self.clock() - self._last if self.is_running and self.place == IN_CODE else 0)

    @property
    def is_loading_data(self) -> bool:
        return any(kind is RangeKind.DATA for _, kind in self.ranges)

    @property
    def innermost(self) -> Range:
        return self.ranges[-1] if self.ranges else REST

    def own_ns(self) -> Counter[Range]:
        """Each range's own time up to now. Another thread may ask."""
        totals = Counter(self._totals.copy())
        if self.is_running and not self.models:
            totals[self.innermost] += self.clock() - self._last
        return totals

    def script_ns(self) -> int:
        """All of the script's time up to now. Another thread may ask."""
        return self.total_ns + (self.clock() - self._last if self.is_running else 0)

    def resume(self) -> None:
        now = self.clock()
        if now - self.paused_ns < BRIEF_NS:
            self.held_ns += now - self.paused_ns
        else:
            self.long_holds += 1
        self.is_running, self._last = True, self.clock()

    def open(self, range_: Range) -> None:
        self.ranges.append(range_)
        time = self.step.of(range_)
        time.calls = (time.calls or 0) + 1

    def close(self, range_: Range) -> None:
        """It may have been opened before the recording began, and ranges need not nest."""
        for index in reversed(range(len(self.ranges))):
            if self.ranges[index] == range_:
                del self.ranges[index]
                return

    def end_step(self) -> StepTimes:
        """Starts timing the next step."""
        done, self.step = self.step, StepTimes()
        return done
