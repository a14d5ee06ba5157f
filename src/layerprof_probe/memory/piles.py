"""Graphs that pile up within a validation. They may be freed at its end, so no look between steps would see them."""

from __future__ import annotations

import sys

from ..protocol.memory import Piled
from . import leaks, look, roots
from .look import Look

#: It looks after these calls of one run, and gives up after so many runs that were too short.
LOOKS, MOST_TRIES = (2, 4, 6), 2
LEAST_BYTES = 4 * 2**20


class Pile:
    def __init__(self) -> None:
        self._looks: list[Look] = []
        self._run = self._calls = self._most_calls = self._tries = 0

    def end_call(self, run: int) -> bool:
        """Whether it has taken a look, which holds the script up. `run` differs each time that the activity begins."""
        is_open = len(self._looks) < len(LOOKS)
        if run != self._run:
            self._run, self._calls, self._tries = run, 0, self._tries + 1
            self._looks = [] if is_open else self._looks
        self._calls += 1
        self._most_calls = max(self._most_calls, self._calls)
        if is_due := is_open and self._calls in LOOKS and self._tries <= MOST_TRIES:
            frames = roots.stack(sys._getframe())
            self._looks.append(look.take(frames, self._calls, 0, self._looks, roots.inspectors()))
        return is_due

    def found(self, activity: str) -> list[Piled]:
        growth = leaks.of_graphs(self._looks) if len(self._looks) == len(LOOKS) else ()
        calls = self._most_calls
        return [Piled(activity, each, calls) for each in growth if calls * each.whole_bytes_per_step >= LEAST_BYTES]
