"""Moves the times of a loop onto the clock of the device that it drives, without ever making the loop wait.

The host only queues work, so its own times are those of launching. A mark is queued around each call of a model, and
is read later. An instant on the host then stands for the later of itself and the moment at which the device reached
the last mark before it. On that clock a step lasts for the device's period, and the user's own code takes the time for
which it kept the device idle, and that of the kernels which it launched itself.
"""

from __future__ import annotations

import statistics
from abc import ABC, abstractmethod
from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import accumulate
from typing import NamedTuple

from ..protocol.messages import RangeKind, RangeTime
from .sampler import Sample
from .step_timer import REST, StepTimer, StepTimes, Stretch

#: An idle device reaches a mark within this time, as far as the two clocks agree.
IDLE_NS = 100_000
#: A wait follows the backlog with a slope of 1, and other work with 0. A busy machine lowers both.
WAITING_SLOPE, FEWEST_SLOPES = 0.4, 8
#: A smaller change in the backlog is the clock's noise.
LEAST_CHANGE_NS = 5000


class Device(ABC):
    """All the accelerators that a runtime's models are on."""

    #: Whether its work may take our core, so that a pause of ours lasts until that work is done.
    may_share_cores = False

    @abstractmethod
    def mark(self) -> object:
        """Queues a mark behind the work so far, and returns at once."""

    @abstractmethod
    def reached_ns(self, marks: Sequence[object]) -> list[int]:
        """When each was reached, on the host's clock. It waits for the device."""


@dataclass
class Mark:
    #: When the script's time was paused, and when we had queued the mark.
    host_ns: int
    queued_ns: int
    queued: object
    reached_ns: int = 0


def queued_mark(device: Device, timer: StepTimer) -> Mark:
    queued = device.mark()
    return Mark(timer.paused_ns, timer.clock(), queued)


def read_marks(device: Device, marks: Sequence[Mark]) -> None:
    """It waits for the device."""
    for mark, reached_ns in zip(marks, device.reached_ns([each.queued for each in marks])):
        # Our own work delays a mark only on a device that has nothing else to do.
        was_idle = not device.may_share_cores and reached_ns - mark.queued_ns < IDLE_NS
        mark.reached_ns = reached_ns - (mark.queued_ns - mark.host_ns) if was_idle else reached_ns


class Clock:
    def __init__(self, marks: Sequence[Mark]) -> None:
        self._host_ns = [mark.host_ns for mark in marks]
        self._reached_ns = [0, *accumulate((mark.reached_ns for mark in marks), max)]

    def between(self, start_ns: int, end_ns: int) -> int:
        return max(end_ns, self.busy_until(end_ns)) - max(start_ns, self.busy_until(start_ns))

    def launched_ns(self, start_ns: int, end_ns: int) -> int:
        """The work that was launched in between, as far as the host did not wait for it."""
        return max(0, self.busy_until(end_ns) - max(end_ns, self.busy_until(start_ns)))

    def busy_until(self, host_ns: int) -> int:
        """With what had been marked by then."""
        return self._reached_ns[bisect_right(self._host_ns, host_ns)]


class Gap(NamedTuple):
    """From one mark to the next."""

    before: Mark
    after: Mark
    #: The host's time in it that was not ours.
    script_ns: int

    @property
    def ours_ns(self) -> int:
        return self.after.host_ns - self.before.host_ns - self.script_ns

    @property
    def backlog_ns(self) -> int:
        """The device's, at its start."""
        return max(0, self.before.reached_ns - self.before.host_ns)

    @property
    def left_ns(self) -> int:
        """What our own work left of that backlog."""
        return max(0, self.backlog_ns - self.ours_ns)

    @property
    def ends_idle(self) -> bool:
        return self.after.reached_ns - self.after.host_ns < IDLE_NS


def waits_for_device(gaps: Sequence[Gap]) -> bool | None:
    """Of the same part of many steps. If the script synchronises there, its time rises and falls with the backlog.

    None if our own work outlasts the backlog, so that nothing is ever left to wait for.
    """
    drained = [gap for gap in gaps if gap.ends_idle]
    slopes = []
    for first, second in zip(drained, drained[1:]):
        if abs(change_ns := second.left_ns - first.left_ns) > LEAST_CHANGE_NS:
            slopes.append((second.script_ns - first.script_ns) / change_ns)
    return statistics.median(slopes) > WAITING_SLOPE if len(slopes) >= FEWEST_SLOPES else None


def unseen_wait_ns(gaps: Sequence[Gap]) -> float:
    """What a sync there would cost each step, if that cannot be seen."""
    if waits_for_device(gaps) is not None:
        return 0
    return statistics.median(min(gap.backlog_ns, gap.ours_ns) if gap.ends_idle else 0 for gap in gaps)


class Queue:
    """Follows a device's backlog from mark to mark, to tell what the loop would take without our own work."""

    def __init__(self, may_share_cores: bool) -> None:
        self._may_share_cores = may_share_cores
        #: Since the device was last idle: our work that its backlog hid, and the most of that backlog.
        self._hidden_ns = self._most_backlog_ns = 0

    def time_of(self, gap: Gap, only_loads: bool, waits: bool) -> int:
        """If the script `waits` for the device there, our work beside the backlog only shortened that wait."""
        first, last = (max(each.host_ns, each.reached_ns) for each in (gap.before, gap.after))
        ours_ns, backlog_ns = gap.ours_ns, gap.backlog_ns
        # Our own work costs only the idle time that it adds, once the backlog is gone.
        beside_ns = 0 if self._may_share_cores or waits else gap.script_ns
        added_ns = max(0, ours_ns + beside_ns - backlog_ns) - max(0, beside_ns - backlog_ns)
        self._hidden_ns += ours_ns - added_ns
        self._most_backlog_ns = max(self._most_backlog_ns, backlog_ns)
        if gap.ends_idle:
            # Without us the host would be further ahead. Only a loader is known not to wait for the device, which
            # would lose that lead. So would a queue that is full, and so it is taken to be small.
            if only_loads and not self._may_share_cores:
                added_ns += min(self._hidden_ns, self._most_backlog_ns // 4)
            self._hidden_ns = self._most_backlog_ns = 0
        return max(0, last - first - added_ns)


def retimed(on_host: StepTimes, stretches: Sequence[Stretch], clock: Clock) -> StepTimes:
    times = StepTimes()
    for key, each in on_host.ranges.items():
        times.ranges[key] = replace(each, duration_ns=0, self_ns=0, host_ns=None if key == REST else each.duration_ns)
    for stretch in stretches:
        times.add(clock.between(stretch.start_ns, stretch.end_ns), stretch.ranges, stretch.is_in_model)
        if stretch.ranges and not stretch.is_in_model:
            innermost = times.of(stretch.ranges[-1])
            innermost.launched_ns = (innermost.launched_ns or 0) + clock.launched_ns(stretch.start_ns, stretch.end_ns)
    return times


def exposed(samples: Sequence[Sample], clock: Clock) -> list[Sample]:
    """Each with the part of its time in which the device was idle.

    One that was due while the device was idle counts in full, since it also stands for short gaps that no tick met.
    """
    found = []
    for each in samples:
        idle_ns = max(0, each.end_ns - clock.busy_until(each.end_ns))
        exposed_ns = each.duration_ns if idle_ns > each.late_ns else min(each.duration_ns, idle_ns)
        found.append(replace(each, duration_ns=exposed_ns, host_ns=each.duration_ns))
    return found


def uncover_waits_for_workers(on_host: Sequence[StepTimes], on_device: Sequence[StepTimes]) -> None:
    """Of consecutive steps. A device may still be working off the batches that workers made before the loop began.

    That backlog hides a wait for them which will show once it is gone. What it shrank by in these steps is added to
    their wait for data.
    """
    shrank_ns = sum(host.duration_ns - device.duration_ns for host, device in zip(on_host, on_device))
    waits: list[tuple[StepTimes, RangeTime, int]] = [
        (device, device.ranges[key], max(0, each.self_ns - device.ranges[key].self_ns))
        for host, device in zip(on_host, on_device)
        for key, each in host.ranges.items()
        if each.kind is RangeKind.DATA
    ]
    hidden_ns = sum(each for _, _, each in waits)
    if shrank_ns > 0 and hidden_ns > 0:
        for step, wait, each in waits:
            step.add(round(each * min(1, shrank_ns / hidden_ns)), [(wait.name, wait.kind)], is_in_model=False)
