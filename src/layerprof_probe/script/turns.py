"""Chooses the signal that ends a turn of the user's loop, from the order in which signals come."""

from __future__ import annotations

from collections.abc import Hashable

from .calls import Signal

#: A script that makes a new model for each call has a new signal each time.
MOST_SIGNALS = 1000


class Turns:
    """The anchor is the last signal of a turn, in the outermost loop, of the highest rank."""

    def __init__(self) -> None:
        self.anchor: Signal | None = None
        self._count = 0
        #: When each signal came the last two times, counted in signals. The latest is last.
        self._times: dict[Hashable, tuple[int, ...]] = {}
        #: Signals that have come between two of the anchor's.
        self._inner: set[Hashable] = set()

    def ends_turn(self, signal: Signal) -> bool:
        earlier = self._times.pop(signal.key, ())
        if self.anchor is None or self._takes_over(signal, earlier, self.anchor):
            self.anchor = signal
            self._inner.clear()
        self._count += 1
        self._times[signal.key] = (*earlier[-1:], self._count)
        if len(self._times) > MOST_SIGNALS:
            del self._times[next(key for key in self._times if key != self.anchor.key)]
        if signal.key != self.anchor.key:
            return False
        if earlier:
            self._inner |= {key for key, times in self._times.items() if times[-1] > earlier[-1]}
        return True

    def _takes_over(self, signal: Signal, earlier: tuple[int, ...], anchor: Signal) -> bool:
        if signal.key == anchor.key or signal.rank != anchor.rank:
            return signal.rank > anchor.rank
        anchored = self._times[anchor.key]
        if not earlier:
            # The first turn goes on, as when a second model or optimizer follows the first.
            return len(anchored) == 1
        is_new_loop = earlier[-1] > anchored[-1] and signal.key not in self._inner
        is_outer_loop = len(anchored) == 2 and earlier[-1] < anchored[0]
        return is_new_loop or is_outer_loop
