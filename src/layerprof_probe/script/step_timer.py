"""Where the time of the step under way goes: to models, or to the user's ranges. Our own work is left out."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable

from ..protocol.messages import UNNAMED, RangeKind, RangeTime

Range = tuple[str, RangeKind]
REST = (UNNAMED, RangeKind.FUNCTION)


class StepTimer:
    def __init__(self, clock: Callable[[], int]) -> None:
        #: The calls of models, and the ranges, that are open. A range may stay open from one step into the next.
        self.models = 0
        self.ranges: list[Range] = []
        #: Whether the time that is passing is the script's.
        self.is_running = True
        self.elapsed_ns = 0
        self._clock, self._last = clock, clock()
        self._times: dict[Range, RangeTime] = {}
        #: Each range's own time since the recording began.
        self._totals: dict[Range, int] = defaultdict(int)

    def pause(self) -> None:
        now = self._clock()
        if self.is_running:
            elapsed, self.is_running = now - self._last, False
            self.elapsed_ns += elapsed
            for each in set(self.ranges):
                self._time(each).duration_ns += elapsed
            if not self.models:
                self._time(self.innermost).self_ns += elapsed
                self._totals[self.innermost] += elapsed

    @property
    def innermost(self) -> Range:
        return self.ranges[-1] if self.ranges else REST

    def own_ns(self) -> Counter[Range]:
        """Each range's own time up to now. Another thread may ask."""
        totals = Counter(self._totals.copy())
        if self.is_running and not self.models:
            totals[self.innermost] += self._clock() - self._last
        return totals

    def resume(self) -> None:
        self.is_running, self._last = True, self._clock()

    def open(self, range_: Range) -> None:
        self.ranges.append(range_)
        time = self._time(range_)
        time.calls = (time.calls or 0) + 1

    def close(self, range_: Range) -> None:
        """It may have been opened before the recording began, and ranges need not nest."""
        for index in reversed(range(len(self.ranges))):
            if self.ranges[index] == range_:
                del self.ranges[index]
                return

    def end_step(self) -> tuple[int, list[RangeTime]]:
        """Returns the step's time and its ranges, and starts timing the next step."""
        done = self.elapsed_ns, list(self._times.values())
        self.elapsed_ns, self._times = 0, {}
        return done

    def _time(self, range_: Range) -> RangeTime:
        if range_ not in self._times:
            self._times[range_] = RangeTime(*range_)
        return self._times[range_]
