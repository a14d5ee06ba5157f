"""Chooses the signal that ends a step of the user's loop, from the order in which signals come."""

from __future__ import annotations

from collections.abc import Hashable

from .calls import Signal

#: A script that makes a new model for each call has a new signal each time.
MOST_SIGNALS = 1000


class StepDetector:
    """A step ends at the boundary: of the signals with the highest priority, the last in the outermost loop.

    Loops that take turns with each other, as an actor's updates and a critic's may, have one boundary between them.
    """

    def __init__(self) -> None:
        self.boundary: Signal | None = None
        self._count = 0
        #: When each signal came the last two times, counted in signals. The latest is last.
        self._times: dict[Hashable, tuple[int, ...]] = {}
        #: Signals that have come between two of the boundary's.
        self._inner: set[Hashable] = set()
        #: The boundary before this one, if this one took over as the loop around it.
        self._enclosed: Signal | None = None
        #: By a signal's key, the signal that stands for it and for those that it takes turns with.
        self.joined: dict[Hashable, Signal] = {}

    def ends_step(self, signal: Signal) -> bool:
        signal = self.joined.get(signal.key, signal)
        earlier = self._times.pop(signal.key, ())
        if self.boundary is None or self._takes_over(signal, earlier, self.boundary):
            is_outer = self.boundary and self._encloses(signal, earlier, self.boundary)
            self._enclosed, self.boundary = self.boundary if is_outer else None, signal
            self._inner.clear()
        elif signal.key == self.boundary.key and self._enclosed and self._came_before(self._enclosed, earlier[-1]):
            self.boundary = signal = self._join(signal, self._enclosed)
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
        return is_new_loop or self._encloses(signal, earlier, boundary)

    def _encloses(self, signal: Signal, earlier: tuple[int, ...], boundary: Signal) -> bool:
        """Whether the boundary has come twice since the signal last did."""
        times = self._times[boundary.key]
        return signal.priority == boundary.priority and bool(earlier) and len(times) == 2 and earlier[-1] < times[0]

    def _came_before(self, signal: Signal, time: int) -> bool:
        return signal.key in self._times and self._times[signal.key][-1] < time

    def _join(self, first: Signal, second: Signal) -> Signal:
        """Each has repeated without the other, so neither is around the other."""
        title = first.title if second.title in first.title else f"{first.title} or {second.title}"
        both, keys = Signal(object(), first.priority, title), (first.key, second.key)
        earlier = [key for key, each in self.joined.items() if each.key in keys]
        self.joined.update(dict.fromkeys([*earlier, *keys], both))
        self._enclosed = None
        return both
