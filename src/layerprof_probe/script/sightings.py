"""Names what made a turn slow, from a few samples of its stack."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from types import CodeType
from typing import NamedTuple

from ..loading.frames import is_library, location
from ..protocol.messages import IN_CODE, RangeTime, Sighting, Turn
from .device_time import Clock
from .functions import Functions
from .sampler import Sample, Stack

#: Two functions share a turn's time only if each has this much more than a usual turn could give it.
CLEAR_NS = 12_000_000
#: A sample that comes this late was held up by native code, and is taken as that returns.
HELD_NS = 50_000_000
#: Turns have the same work if their times are within this ratio. Its name has the functions with this share of it.
ALIKE_RATIO, LEAST_SHARE, MOST_NAMES = 1.7, 0.1, 4
MOSTLY_DIVIDED = 0.8


class Spot(NamedTuple):
    function: str
    line: str | None
    is_in_activity: bool


#: The time that each sample stands for.
Spans = dict[Spot, list[int]]


class Glimpse(NamedTuple):
    time_ns: int
    #: The time before it that it stands for.
    span_ns: int
    place: str
    stack: Stack
    #: The time that the user's code has had in the turn so far.
    code_ns: int = 0


def beyond_usual_code(glimpses: Sequence[Glimpse], whole_ns: int, usual_ns: int) -> Iterator[Glimpse]:
    """The code's usual work may come before the rare work or after it, so a sample near either end may be of that."""
    before_ns = usual_ns
    for each in glimpses:
        if each.place != IN_CODE:
            yield each
        elif each.code_ns > before_ns:
            span_ns, before_ns = each.code_ns - before_ns, each.code_ns
            if whole_ns - each.code_ns >= usual_ns or span_ns > HELD_NS + usual_ns:
                yield each._replace(span_ns=span_ns)


def with_device_idle(glimpses: Sequence[Glimpse], clock: Clock) -> Sequence[Glimpse]:
    """A function that only waits for a device is not the cause. Work that the device hides whole keeps its name."""
    idle = [
        each._replace(span_ns=min(each.span_ns, each.time_ns - clock.busy_until(each.time_ns))) for each in glimpses
    ]
    idle = [each for each in idle if each.span_ns > 0]
    return idle if sum(each.span_ns for each in idle) > CLEAR_NS else glimpses


def _line(stack: Stack, row: RangeTime, loop: Collection[CodeType]) -> str | None:
    """A library's work goes by the user's line that asked for it, unless that line runs the whole loop."""
    own = [frame for frame in stack if not is_library(frame.code)]
    is_called_back = (
        any(is_library(frame.code) for frame in stack[stack.index(own[0]) : stack.index(own[-1])]) if own else False
    )
    return location(own[-1].code, own[-1].line) if is_called_back and own[-1].code in loop else row.hottest_line


def sampled_times(
    glimpses: Sequence[Glimpse], loop: Collection[CodeType], in_activities: Collection[CodeType]
) -> dict[str, Spans]:
    """By place."""
    by_place: dict[str, list[Sample]] = defaultdict(list)
    for each in glimpses:
        by_place[each.place].append(Sample(each.stack, None, 0, each.span_ns))
    found: dict[str, Spans] = {}
    for place, samples in by_place.items():
        functions, found[place] = Functions({*loop, *in_activities}, samples), defaultdict(list)
        for sample in samples:
            for row in functions.times([sample])[:1]:
                is_in_activity = any(frame.code in in_activities for frame in sample.stack)
                found[place][Spot(row.name, _line(sample.stack, row, loop), is_in_activity)].append(sample.duration_ns)
    return found


def sightings(by_place: Mapping[str, Spans], usual_ns: int) -> Iterator[Sighting]:
    for place, spans in by_place.items():
        times_ns = {spot: sum(each) for spot, each in spans.items()}
        # A single sample may have come after the slow part.
        seen = {spot: time for spot, time in times_ns.items() if len(spans[spot]) > 1 or time > HELD_NS + usual_ns}
        clear = {spot: time for spot, time in seen.items() if time >= CLEAR_NS + usual_ns}
        if len(clear) < 2:
            clear = {spot: time for spot, time in seen.items() if 2 * time > sum(times_ns.values())}
        for spot, time_ns in clear.items():
            yield Sighting(place, spot.function, spot.line, time_ns / sum(clear.values()), spot.is_in_activity)


def name_together(turns: Sequence[tuple[Turn, Spans]]) -> None:
    """Short jobs that follow each other have too few samples to divide their time, and are one piece of work."""
    for group in _alike([(turn, spans) for turn, spans in turns if spans]):
        times_ns = sum((_by_function(spans) for _, spans in group), Counter[str]())
        counts = Counter(name for _, spans in group for name in _by_function(spans))
        least_ns = LEAST_SHARE * sum(times_ns.values())
        names = [name for name, time_ns in times_ns.most_common(MOST_NAMES) if time_ns > least_ns and counts[name] > 1]
        divided = sum({each.function for each in turn.sightings} >= set(names) for turn, _ in group)
        if len(names) < 2 or divided >= MOSTLY_DIVIDED * len(group):
            continue
        spot = next(spot for _, spans in group for spot in spans if spot.function == names[0])
        joined = Sighting(IN_CODE, f"{', '.join(names[:-1])} and {names[-1]}", spot.line, 1, spot.is_in_activity)
        for turn, _ in group:
            turn.sightings = [*(each for each in turn.sightings if each.place != IN_CODE), joined]


def _alike(turns: Sequence[tuple[Turn, Spans]]) -> list[list[tuple[Turn, Spans]]]:
    """Groups of those that took about as long, and whose main function has a real part in the others."""
    groups: list[list[tuple[Turn, Spans]]] = []
    pools: list[Counter[str]] = []
    for turn, spans in turns:
        times_ns = _by_function(spans)
        for group, pool in zip(groups, pools):
            ratio = sum(times_ns.values()) * len(group) / sum(pool.values())
            is_shared = _main(times_ns) in pool or _main(pool) in times_ns
            if is_shared and 1 / ALIKE_RATIO < ratio < ALIKE_RATIO:
                group.append((turn, spans))
                pool.update(times_ns)
                break
        else:
            groups.append([(turn, spans)])
            pools.append(times_ns)
    return groups


def _by_function(spans: Spans) -> Counter[str]:
    times_ns: Counter[str] = Counter()
    for spot, each in spans.items():
        times_ns[spot.function] += sum(each)
    return times_ns


def _main(times_ns: Counter[str]) -> str:
    return times_ns.most_common(1)[0][0]
