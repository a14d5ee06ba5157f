"""Tells steps that differ from a machine that is noisy. The probe's loop and layerprof's readers both use this."""

from __future__ import annotations

import statistics
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence

from .messages import Pass, Pattern, Step, Variation

#: A shared machine can change speed by half from one step to the next. More than this is worth a look.
JUMP_RATIO, JUMP_NS = 2.5, 100_000
#: Among fewer steps than this, one smaller jump may be the only heavy step that was met.
MANY_STEPS, SMALL_JUMP_RATIO = 30, 1.5
#: Times repeat if some place in the period is this much slower, and the period leaves this little unexplained.
LEAST_CONTRAST, MOST_RESIDUAL = 1.25, 0.25
LONGEST_PERIOD = 32
#: A step is heavy if it takes this many times the median.
HEAVY_RATIO = 2
#: Heavy steps are outliers up to this count, or up to this share of the steps.
MOST_OUTLIERS = 2
OUTLIER_SHARE = 0.05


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


def classify(
    work: Mapping[int, Hashable],
    times_ns: Mapping[int, float],
    sizes: Sequence[int] = (),
    inputs_vary: bool = False,
) -> Variation:
    """Decides how steps differ. `work` and `times_ns` are by the step's number, and may have gaps.

    `work` is equal for steps that ran the same things. With each step's size, work that grows is recognised, and work
    that grew and then settled counts as the same. Where the inputs vary, frequent slow steps are work and not noise.
    """
    if len(set(work.values())) <= 1:
        return _in_time(times_ns, inputs_vary)
    if period := _period_in_work(work):
        return Variation(Pattern.PERIODIC, period)
    if sizes and list(sizes) == sorted(sizes) and sizes[0] < sizes[-1]:
        later_half = list(work.values())[len(work) // 2 :]
        return Variation(Pattern.SAME if len(set(later_half)) == 1 else Pattern.GROWING)
    return Variation(Pattern.IRREGULAR)


def is_heavy(time_ns: float, usual_ns: float) -> bool:
    return time_ns > HEAVY_RATIO * usual_ns + JUMP_NS


def _in_time(times_ns: Mapping[int, float], inputs_vary: bool) -> Variation:
    if not times_ns:
        return Variation(Pattern.SAME)
    period = _period_in_time(times_ns, MOST_RESIDUAL, JUMP_NS)
    if period and _was_seen_twice(period, times_ns):
        return Variation(Pattern.PERIODIC, period, in_time_only=True)
    usual_ns = statistics.median(times_ns.values())
    heavy = sum(is_heavy(time_ns, usual_ns) for time_ns in times_ns.values())
    if inputs_vary and heavy > max(MOST_OUTLIERS, OUTLIER_SHARE * len(times_ns)):
        return Variation(Pattern.IRREGULAR, in_time_only=True)
    return Variation(Pattern.SAME)


def _period_in_work(work: Mapping[int, Hashable]) -> int | None:
    """The shortest that was seen twice."""
    for period in range(2, len(work) // 2 + 1):
        first: dict[int, Hashable] = {}
        repeats = all(first.setdefault(number % period, ran) == ran for number, ran in work.items())
        if repeats and _was_seen_twice(period, work):
            return period
    return None


def _was_seen_twice(period: int, numbers: Iterable[int]) -> bool:
    counts = Counter(number % period for number in numbers)
    return all(counts[position] >= 2 for position in range(period))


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


def sizes_vary(steps_by_size: Counter[int]) -> bool:
    """Whether a loop's inputs do so by more than an epoch's short last batch."""
    counts = steps_by_size.values()
    return len(counts) > 2 or (len(counts) == 2 and 6 * min(counts) > sum(counts))
