"""Watches a script's loop for memory that grows, between its steps and outside their time."""

from __future__ import annotations

import statistics
import sys
import time
from dataclasses import replace

from .. import machine
from ..protocol.memory import NODE_BYTES, Doubt, Filling, Growth, Held, Keeper, Memory
from . import cycles, heap, leaks, look, roots
from .census import Holder
from .holders import variables
from .look import Look

#: It looks after these steps, and then after twice as many each time.
FIRST_LOOKS, CYCLES_UNTIL = (3, 7, 14), 14
#: A look that takes longer is repeated only if the counters have risen by more than the second figure in a step.
CHEAP_NS, FLAT_BYTES = 50_000_000, 512
#: The counters may take this share of the script's time.
COUNTING_SHARE = 0.01
#: In the first so many steps, the process also grows by what profilers keep.
PROFILED_STEPS = 100
#: Growth with no holder is reported from this much in a step. Libraries keep something for each new shape.
UNHELD_BYTES, UNHELD_BYTES_WITH_NEW_SHAPES, FEWEST_CHANGES = 16 * 1024, 2**20, 8


class Watch:
    def __init__(self) -> None:
        self._looks: list[Look] = []
        self._after_script: Look | None = None
        self._cycles = cycles.Cycles()
        self._waiting: Growth | None = None
        self._next = FIRST_LOOKS[0]
        self._ended = self._step = self._cycles_from = self._input_size = self._counting_ns = 0
        self._may_count = False
        self._noted_bytes: list[int] = []
        self._input_sizes: set[int] = set()
        #: The last step whose inputs had a size that none had before.
        self._latest_new_size = 0
        #: The host's and the device's counters at the end of our own work, and their changes over unprofiled steps.
        self._counters: tuple[int | None, int | None] | None = None
        self._changes: tuple[list[int], list[int]] = ([], [])
        #: For each change, its step and what the counter came to.
        self._levels: tuple[list[tuple[int, int]], list[tuple[int, int]]] = ([], [])

    def close(self) -> None:
        self._cycles.close()

    def end_step(
        self,
        ended: int,
        input_size: int,
        was_plain: bool,
        script_ns: int,
        noted_bytes: int = 0,
        turns: int | None = None,
    ) -> None:
        """It comes first at a step's end, and `begin_step` last, so that our work between steps is in no change.

        `noted_bytes` is the most that our notes on the step's calls take, which is in the host's change. Rates are
        for each of the `turns`, of which a server with several threads has more than the steps that have `ended` here.
        """
        step = ended if turns is None else max(turns, self._step + 1)
        turns_since = max(1, step - self._step)
        self._ended, self._step, self._input_size = ended, step, input_size
        if input_size not in self._input_sizes:
            self._input_sizes.add(input_size)
            self._latest_new_size = step
        if self._counters and was_plain:
            self._noted_bytes.append(noted_bytes)
            for changes, levels, before, after in zip(
                self._changes, self._levels, self._counters, self._read_counters()
            ):
                if before is not None and after is not None:
                    changes.append((after - before) // turns_since)
                    levels.append((step, after))
        self._counters = None
        self._may_count = self._counting_ns <= COUNTING_SHARE * script_ns

    def begin_step(self, is_plain: bool, may_look: bool = True) -> bool:
        """Whether it has taken a look, which holds the script up."""
        step, looks = self._ended, len(self._looks)
        if step == CYCLES_UNTIL - cycles.STEPS - 1:
            self._cycles.prepare()
        elif step == CYCLES_UNTIL - cycles.STEPS:
            self._cycles.begin()
            self._cycles_from = self._step
        if step >= self._next and may_look:
            self._next = next((each for each in FIRST_LOOKS if each > step), 2 * step)
            self._look()
        if step == CYCLES_UNTIL and self._looks:
            self._waiting = self._cycles.end(
                roots.inspectors(), self._looks[-1].counted, self._step - self._cycles_from
            )
        if is_plain and self._may_count and not CYCLES_UNTIL - cycles.STEPS - 1 <= step <= CYCLES_UNTIL:
            self._counters = self._read_counters()
        return len(self._looks) > looks

    def last_look(self) -> None:
        """While the loop's variables are still there."""
        if self._looks and self._step >= 1.5 * self._looks[-1].step:
            self._look()

    def look_after_script(self) -> None:
        """The variables of functions are gone by then, so this look can add leaks, and take none away."""
        count = len(self._looks)
        self.last_look()
        if len(self._looks) > count:
            self._after_script = self._looks.pop()

    def _look(self) -> None:
        if self._looks and (self._looks[-1].touched + look.NODES_IN_A_LOOK > look.NODES_IN_ALL or self._is_flat()):
            return
        frames = roots.stack(sys._getframe())
        self._looks.append(look.take(frames, self._step, self._input_size, self._looks, roots.inspectors()))
        self._looks[-1].counters = _counters()
        for earlier in self._looks[:-1]:
            earlier.counted = set()

    def _is_flat(self) -> bool:
        known = [each for each in self._changes if len(each) >= FEWEST_CHANGES]
        is_costly = self._looks[-1].cost_ns > CHEAP_NS
        return is_costly and bool(known) and all(statistics.mean(each) < FLAT_BYTES for each in known)

    def _read_counters(self) -> tuple[int | None, int | None]:
        began = time.perf_counter_ns()
        counters = _counters()
        self._counting_ns += time.perf_counter_ns() - began
        return counters

    def result(self, is_on_device: bool) -> Memory:
        looks = self._looks
        found = [*(leaks.found(looks) if len(looks) >= 3 else ()), *filter(None, [self._waiting])]
        found += self._unheld(found) if len(looks) >= 3 else []
        # Steps after the last look were watched only if the counters were flat in them.
        steps = self._step if looks and self._is_flat() else looks[-1].step if len(looks) >= 3 else None
        if later := self._found_after_script(found):
            found, steps = [each for each in found if each.keeper is not Keeper.NOTHING] + later, self._step
        free = machine.free_memory_bytes(), next((each.device_bytes()[1] for each in roots.inspectors()), None)
        rates = self._process_rate(), None
        if not found and (rates[0] or 0) > UNHELD_BYTES:
            found = [each for each in leaks.of_small_arrays(looks) if not each.is_on_device]
        found = [
            replace(each, free_bytes=free[each.is_on_device], process_bytes_per_step=rates[each.is_on_device])
            for each in found
        ]
        found.sort(key=lambda each: -(each.bytes_per_step or 0) - NODE_BYTES * each.nodes_per_step)
        filling = self._filling(found)
        if not found and len(looks) >= 3:
            filling = [*self._unexplained(filling), *filling]
        return Memory(self._variables(is_on_device), found, steps, filling=filling, steps=self._step)

    def _filling(self, found: list[Growth]) -> list[Filling]:
        """By each holder's latest figure."""
        series = [self._looks, [*self._looks, *filter(None, [self._after_script])]] if len(self._looks) >= 3 else []
        latest = {each.holder: each for looks in series for each in leaks.filling(looks)}
        leaking = {each.holder for each in found}
        return sorted((latest[name] for name in latest.keys() - leaking), key=lambda each: -each.bytes_per_step)

    def _unexplained(self, filling: list[Filling]) -> list[Filling]:
        """As of a leak that began after the last look, or that is in a library's own allocator."""
        suspects = leaks.gaining_instances(self._looks)
        rate = _lasting_rise([each for each in self._levels[0] if each[0] > PROFILED_STEPS])
        if suspects:
            rate = max(rate, self._process_rate() or 0)
        has_new_sizes = self._latest_new_size > PROFILED_STEPS
        least = UNHELD_BYTES_WITH_NEW_SHAPES if has_new_sizes else UNHELD_BYTES
        if rate < least + 2 * sum(each.bytes_per_step for each in filling):
            return []
        return [Filling(", ".join(suspects), rate, Doubt.UNHELD)]

    def _process_rate(self) -> float | None:
        """The lesser of the last two intervals' rates, without our own notes."""
        levels = [(each.step, each.resident_bytes) for each in self._looks[-3:] if each.resident_bytes]
        if len(levels) < 3 or levels[1][0] < PROFILED_STEPS:
            return None
        # Libraries keep a kernel for each shape, in caches that level off.
        if self._latest_new_size > levels[1][0]:
            return None
        rate = min((b[1] - a[1]) / (b[0] - a[0]) for a, b in zip(levels, levels[1:]))
        return rate - statistics.median(self._noted_bytes or [0])

    def _found_after_script(self, found: list[Growth]) -> list[Growth]:
        if self._after_script is None or len(self._looks) < 3:
            return []
        named = {name for each in found for name in each.holder.split(", ")}
        later = leaks.found([*self._looks, self._after_script])
        return [each for each in later if named.isdisjoint(each.holder.split(", "))]

    def _unheld(self, found: list[Growth]) -> list[Growth]:
        """Whatever the looks saw grow, a leak or not, is held."""
        first, last = self._looks[-3], self._looks[-1]
        least = UNHELD_BYTES if len(self._input_sizes) <= 2 else UNHELD_BYTES_WITH_NEW_SHAPES
        for is_on_device, changes in enumerate(self._changes):
            if len(changes) < FEWEST_CHANGES:
                continue
            seen = (_held(last, bool(is_on_device)) - _held(first, bool(is_on_device))) / (last.step - first.step)
            named = sum((each.bytes_per_step or 0) + 2 * NODE_BYTES * each.nodes_per_step for each in found)
            recent = changes[len(changes) // 3 :]
            # Many small objects take up to twice their own size from the heap.
            rate = min(statistics.median(recent), statistics.mean(recent)) - max(1.25 * seen, 2 * named)
            is_steady = 4 * sum(each > least / 2 for each in recent) >= 3 * len(recent)
            ours = 0 if is_on_device else statistics.median(self._noted_bytes)
            is_steady &= _still_rises(self._looks[-2], last, bool(is_on_device), rate)
            if rate >= least + ours and is_steady and _keeps_rising(self._levels[is_on_device][-len(recent) :], rate):
                rate = statistics.median(recent) - max(seen, named)
                growth = Growth("no holder that was seen", Keeper.NOTHING, rate, is_on_device=bool(is_on_device))
                named_holders = {each.holder for each in found}
                suspects = [name for name in leaks.gaining_instances(self._looks) if name not in named_holders]
                return [replace(growth, suspects=suspects)]
        return []

    def _variables(self, is_on_device: bool) -> list[Held]:
        """Those of the first look, which is nearest to the step whose peak is known."""
        holders = self._looks[0].holders.values() if self._looks else ()
        later = self._looks[1].holders if len(self._looks) > 1 else {}
        # What is replaced in each step is among the step's own allocations.
        lasting = [each for each in holders if _is_lasting(each, later)]
        return variables(lasting, is_on_device)


def _counters() -> tuple[int | None, int | None]:
    return heap.in_use_bytes(), next((each.device_bytes()[0] for each in roots.inspectors()), None)


def _still_rises(before: Look, last: Look, is_on_device: bool, rate: float) -> bool:
    """The counted steps may all have come while a buffer was filling, or between two times that a list is emptied."""
    earlier, later = before.counters[is_on_device], last.counters[is_on_device]
    if earlier is None or later is None:
        return True
    unheld_bytes = later - earlier - (_held(last, is_on_device) - _held(before, is_on_device))
    return unheld_bytes >= rate / 2 * (last.step - before.step)


def _lasting_rise(levels: list[tuple[int, int]]) -> float:
    """From the first half's highest to the last quarter's lowest, so that what is freed in each epoch gives none."""
    if len(levels) < 4 * FEWEST_CHANGES:
        return 0
    early, late = levels[: len(levels) // 2], levels[-len(levels) // 4 :]
    return (min(level for _, level in late) - max(level for _, level in early)) / (late[0][0] - early[-1][0])


def _keeps_rising(levels: list[tuple[int, int]], rate: float) -> bool:
    """What the counted steps take may be given back between them."""
    first, middle, last = levels[0], levels[len(levels) // 2], levels[-1]
    return all(b[1] - a[1] >= rate / 2 * (b[0] - a[0]) for a, b in ((first, middle), (middle, last)))


def _is_lasting(holder: Holder, later: dict[str, Holder]) -> bool:
    after = later.get(holder.name)
    return after is None or after.keeps_earlier


def _held(seen: Look, is_on_device: bool) -> int:
    holders = [each for each in seen.holders.values() if not each.is_in_parent]
    return sum(each.device_bytes if is_on_device else each.host_bytes + each.python_bytes for each in holders)
