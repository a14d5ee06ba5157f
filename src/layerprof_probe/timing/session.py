"""A session takes steps, from the loop or from the user's own code, and keeps their times."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace

from ..protocol.messages import PLAIN_PASSES, Pass, Step
from ..runtimes.base import Recorder


@dataclass
class Timing:
    """What a step may say about itself."""

    #: In place of the session's own figure.
    duration_ns: int | None = None
    first_token_ns: int | None = None


class Session:
    def __init__(
        self, recorder: Recorder, clock: Callable[[], int] = time.perf_counter_ns, origin: int | None = None
    ) -> None:
        self.recorder = recorder
        self.steps: list[Step] = []
        self._clock = clock
        self._origin = clock() if origin is None else origin
        self._pass = Pass.LATENCY

    def now(self) -> int:
        return self._clock() - self._origin

    @contextmanager
    def recording(self, pass_: Pass) -> Iterator[None]:
        with ExitStack() as stack:
            if pass_ not in PLAIN_PASSES:
                stack.enter_context(self.recorder.recording(pass_))
            self._pass = pass_
            try:
                yield
            finally:
                self._pass = Pass.LATENCY

    def discard(self) -> None:
        """The steps so far become warm-up."""
        self.steps[:] = [replace(step, warmup=True) for step in self.steps]

    @contextmanager
    def step(self, warmup: bool) -> Iterator[Timing]:
        """One step of the pass that is on. A step that raises is not kept."""
        timing = Timing()
        with ExitStack() if self._pass in PLAIN_PASSES else self.recorder.marking_step():
            start = self._clock()
            yield timing
            end = self._clock()
        duration = end - start if timing.duration_ns is None else timing.duration_ns
        self.steps.append(Step(self._pass, warmup, start - self._origin, duration, timing.first_token_ns))
