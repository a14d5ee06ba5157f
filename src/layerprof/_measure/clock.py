"""The time that a measurement has left."""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager


class Deadline:
    """After it, a child process that has not answered is taken to hang."""

    def __init__(self) -> None:
        self._at = math.inf

    @property
    def has_passed(self) -> bool:
        return time.monotonic() > self._at

    @contextmanager
    def within(self, seconds: float) -> Iterator[None]:
        earlier, self._at = self._at, time.monotonic() + seconds
        try:
            yield
        finally:
            self._at = earlier


class Clock:
    def __init__(self, seconds: float | None, sets: int | None, title: str | None = None) -> None:
        """A measurement ends after some seconds, or after some sets of processes."""
        self._seconds, self._sets, self._title = seconds, sets, title
        self._began = self._set_began = time.monotonic()
        self._set = 0

    def begin_set(self) -> None:
        self._set += 1
        self._set_began = time.monotonic()

    def allows_a_set(self) -> bool:
        """Another as long as the last."""
        now = time.monotonic()
        return self._seconds is None or (now - self._began) + (now - self._set_began) <= self._seconds

    def framed(self, stage: str, done: int, total: int) -> tuple[str, int, int]:
        """A stage's progress, as a part of the whole's."""
        if self._title:
            return self._title, done, total
        if self._seconds is not None:
            spent = min(self._seconds, time.monotonic() - self._began)
            left = f"at most {self._seconds - spent:.0f} s left" if spent < self._seconds else "finishing"
            return f"Process {self._set}, {left}: {stage}", round(10 * spent), round(10 * self._seconds)
        if self._sets == 1:
            return stage, done, total
        return f"Process {self._set} of {self._sets}: {stage}", done, total
