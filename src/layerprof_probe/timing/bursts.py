"""Short runs of plain steps, between which other models have their turns."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence

from ..inputs import shared_inputs
from ..protocol.collector import collector_paused
from ..protocol.step_counts import WARMUP
from ..runtimes.base import Workload
from .loop import BUDGET_NS

#: A thread pool spins for up to 0.2 s after its work. A model with a thread that never rests is not waited for longer.
LONGEST_SPIN_SECONDS = 0.25
#: Longer than the tick at which the system counts a running thread's time.
IDLE_CHECK_SECONDS = 0.005
#: Reading an example leaves the caches cold, which costs the next step tens of microseconds.
SHORT_STEP_NS = 5_000_000


class Bursts:
    def __init__(self, workload: Workload, clock: Callable[[], int] = time.perf_counter_ns) -> None:
        self._workload, self._clock = workload, clock
        self._example: str | None = None
        self._is_short = False
        self._shapes_seen: set[str] = set()

    def warm_up(self, steps: int | None) -> int:
        """Returns the quickest step's time. There is always one step, since that decides the length of a burst."""
        durations = [self._step()]
        while len(durations) < (WARMUP if steps is None else steps):
            if steps is None and sum(durations) > BUDGET_NS / 10:
                break
            durations.append(self._step())
        self._is_short = min(durations) < SHORT_STEP_NS
        return max(1, min(durations))

    def run(self, examples: Sequence[str | None], steps: int, uncounted: int) -> list[int]:
        durations = []
        for example in examples:
            # The first step on new shapes plans its memory, and may compile.
            is_new = example is not None and self._switch_to(example)
            for _ in range(max(uncounted, is_new, self._is_short and example is not None)):
                self._step()
            uncounted = 0
            durations.append(sum(self._step() for _ in range(steps)))
        return durations

    def _switch_to(self, example: str) -> bool:
        """Whether its shapes are new."""
        if example == self._example:
            return False
        arrays, self._example = shared_inputs.read(example), example
        self._workload.use(arrays)
        shapes = str([array.shape for array in arrays.values()])
        is_new = shapes not in self._shapes_seen
        self._shapes_seen.add(shapes)
        return is_new

    def _step(self) -> int:
        self._workload.prepare_step()
        with collector_paused():
            start = self._clock()
            self._workload.step()
            return self._clock() - start


def other_threads_seconds() -> float:
    return time.process_time() - time.thread_time()


def wait_until_idle(earlier_seconds: float) -> None:
    """If other threads have worked since then, waits until they stop spinning, which would slow whoever runs next."""
    deadline = time.monotonic() + LONGEST_SPIN_SECONDS
    while other_threads_seconds() - earlier_seconds > IDLE_CHECK_SECONDS / 10 and time.monotonic() < deadline:
        earlier_seconds = other_threads_seconds()
        time.sleep(IDLE_CHECK_SECONDS)
