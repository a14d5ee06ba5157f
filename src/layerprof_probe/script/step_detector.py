"""Chooses the signal that ends a step of the user's loop, from the order in which signals come."""

from __future__ import annotations

from collections.abc import Hashable

from .calls import Signal

#: A script that makes a new model for each call has a new signal each time.
MOST_SIGNALS = 1000


class StepDetector:
    """A step ends at the boundary: of the signals with the highest priority, the last in the outermost loop."""

    def __init__(self) -> None:
        self.boundary: Signal | None = None
        self._count = 0
        #: When each signal came the last two times, counted in signals. The latest is last.
        self._times: dict[Hashable, tuple[int, ...]] = {}
        #: Signals that have come between two of the boundary's.
        self._inner: set[Hashable] = set()

    def ends_step(self, signal: Signal) -> bool:
        earlier = self._times.pop(signal.key, ())
        if self.boundary is None or self._takes_over(signal, earlier, self.boundary):
            self.boundary = signal
            self._inner.clear()
        self._count += 1
        self._times[signal.key] = (*earlier[-1:], self._count)
        if len(self._times) > MOST_SIGNALS:
            del self._times[next(key for key in self._times if key != self.boundary.key)]
        if signal.key != self.boundary.key:
            return False
        if earlier:
            self._inner |= {key for key, times in self._times.items() if times[-1] > earlier[-1]}
        return True

    def _takes_over(self, signal: Signal, earlier: tuple[int, ...], boundary: Signal) -> bool:
        if signal.key == boundary.key or signal.priority != boundary.priority:
            return signal.priority > boundary.priority
        boundary_times = self._times[boundary.key]
        if not earlier:
            # The first step goes on, as when a second model or optimizer follows the first.
            return len(boundary_times) == 1
        is_new_loop = earlier[-1] > boundary_times[-1] and signal.key not in self._inner
        is_outer_loop = len(boundary_times) == 2 and earlier[-1] < boundary_times[0]
        return is_new_loop or is_outer_loop
