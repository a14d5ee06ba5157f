"""Tells steps that differ from a machine that is noisy."""

from __future__ import annotations

import statistics
from collections import defaultdict
from collections.abc import Mapping, Sequence

from ..protocol.messages import Pass, Pattern, Step, Variation
from ..runtimes.base import Work

#: A shared machine can change speed by half from one step to the next. More than this is worth a look.
JUMP_RATIO, JUMP_NS = 2.5, 100_000
#: Among fewer steps than this, one smaller jump may be the only heavy step that was met.
MANY_STEPS, SMALL_JUMP_RATIO = 30, 1.5
#: Times repeat if some place in the period is this much slower, and the period leaves this little unexplained.
LEAST_CONTRAST, MOST_RESIDUAL = 1.25, 0.25
LONGEST_PERIOD = 32


def times_are_suspect(steps: Sequence[Step], is_finished: bool) -> bool:
    """Whether consecutive steps, of any passes, differ in time by more than a noisy machine explains."""
    timed = {
        pass_: [step.duration_ns for step in steps if step.pass_ is pass_] for pass_ in (Pass.LATENCY, Pass.LAYERS)
    }
    if sum(_jumps(durations, JUMP_RATIO) for durations in timed.values()) >= 3:
        return True
    if not is_finished:
        return False
    if sum(map(len, timed.values())) < MANY_STEPS:
        return any(_jumps(durations, SMALL_JUMP_RATIO) for durations in timed.values())
    means = {pass_: max(1, statistics.fmean(durations)) for pass_, durations in timed.items()}
    relative = {place: step.duration_ns / means[step.pass_] for place, step in enumerate(steps) if step.pass_ in means}
    return _period_in_time(relative, 2 * MOST_RESIDUAL) is not None


def _jumps(durations: Sequence[int], ratio: float) -> int:
    pairs = map(sorted, zip(durations, durations[1:]))
    return sum(long > ratio * short and long - short > JUMP_NS for short, long in pairs)


def classify(work: Sequence[Work], durations: Sequence[int]) -> Variation:
    """Of consecutive steps. Work that grew and then settled counts as the same."""
    fingerprints, sizes = [each.fingerprint for each in work], [each.size for each in work]
    period = _period(fingerprints)
    if period == 1:
        period = _period_in_time(dict(enumerate(durations)), MOST_RESIDUAL, JUMP_NS)
        return Variation(Pattern.PERIODIC, period, in_time_only=True) if period else Variation(Pattern.SAME)
    if period:
        return Variation(Pattern.PERIODIC, period)
    if sizes == sorted(sizes) and sizes[0] < sizes[-1]:
        has_settled = len(set(fingerprints[len(work) // 2 :])) == 1
        return Variation(Pattern.SAME if has_settled else Pattern.GROWING)
    return Variation(Pattern.IRREGULAR)


def _period(values: Sequence[int]) -> int | None:
    """The shortest that was seen twice."""
    return next((period for period in range(1, len(values) // 2 + 1) if values[period:] == values[:-period]), None)


def _period_in_time(times: Mapping[int, float], most_residual: float, least_gap: float = 0) -> int | None:
    """The shortest that was seen three times, in times by their place. Neither drift nor a few spikes fit one."""
    mean = statistics.fmean(times.values())
    spread = sum(abs(each - mean) for each in times.values())
    for period in range(2, min(LONGEST_PERIOD, len(times) // 3) + 1):
        groups = defaultdict(list)
        for place, time in times.items():
            groups[place % period].append(time)
        usual = {place: statistics.median_low(group) for place, group in groups.items()}
        residual = sum(abs(time - usual[place % period]) for place, time in times.items())
        quickest, slowest = min(usual.values()), max(usual.values())
        if slowest > max(LEAST_CONTRAST * quickest, quickest + least_gap) and residual < most_residual * spread:
            return period
    return None
