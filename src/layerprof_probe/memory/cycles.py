"""Arrays that nothing reaches, and that wait for Python's collector because they are in a cycle."""

from __future__ import annotations

import gc
from collections import Counter
from collections.abc import Sequence

from ..protocol.memory import Growth, Keeper
from ..runtimes.base import Inspector
from .census import Census, Holder, is_users_class

#: The steps whose garbage is kept and counted, after one in which older garbage is collected.
STEPS = 2
LEAST_BYTES = 16 * 1024


class Cycles:
    """Only the young generations are collected, since a full collection takes half a second beside a framework."""

    def __init__(self) -> None:
        self._was_enabled = self._is_open = False

    def prepare(self) -> None:
        if not gc.get_debug() and not gc.garbage:
            self._was_enabled, self._is_open = gc.isenabled(), True
            gc.collect(1)
            gc.disable()

    def begin(self) -> None:
        if self._is_open:
            gc.collect(0)

    def end(self, inspectors: Sequence[Inspector], reachable: set[int], turns: int) -> Growth | None:
        """`turns` of the loop have passed since it began."""
        if not self._is_open:
            return None
        gc.set_debug(gc.DEBUG_SAVEALL)
        gc.collect(1)
        gc.set_debug(0)
        garbage, census, holder = gc.garbage[:], Census(inspectors), Holder("")
        gc.garbage.clear()
        self.close()
        census.counted |= reachable
        census.add_within(holder, garbage)
        if holder.bytes < turns * LEAST_BYTES:
            return None
        kinds = Counter(type(each).__name__ for each in garbage if is_users_class(type(each)))
        name, count = kinds.most_common(1)[0] if kinds else (None, len(garbage))
        subject = f"{name} objects that wait for the collector" if name else "objects that wait for the collector"
        is_on_device = holder.device_bytes > holder.host_bytes
        return Growth(subject, Keeper.CYCLES, holder.bytes / turns, count / turns, is_on_device=is_on_device)

    def close(self) -> None:
        if self._is_open and self._was_enabled:
            gc.enable()
        self._is_open = False
