"""A loader that works in the background goes on while layerprof holds the loop up, so the next wait is too short."""

from __future__ import annotations

from collections import deque

#: Taking a batch that is ready costs less than this, and our own work took nothing from it.
LEAST_WAIT_NS = 2_000_000


class HiddenWaits:
    def __init__(self) -> None:
        #: Our own time before each batch that has come since the loop last had to wait.
        self._held_ns: deque[int] = deque()
        self._counted_ns = 0

    def before_batch(self, wait_ns: int, held_ns: int, queued: int) -> int:
        """How much longer the wait would have been. `held_ns` is a running total; `queued` batches may be ready."""
        self._held_ns.append(held_ns - self._counted_ns)
        self._counted_ns = held_ns
        # A loader whose queue is full gains nothing more.
        while len(self._held_ns) > queued:
            self._held_ns.popleft()
        if wait_ns < LEAST_WAIT_NS:
            return 0
        hidden_ns = sum(self._held_ns)
        self._held_ns.clear()
        return min(hidden_ns, wait_ns)
