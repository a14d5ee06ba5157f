"""Names what made a turn slow, from a few samples of its stack."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from types import CodeType
from typing import NamedTuple

from ..loading.frames import is_library, location
from ..protocol.messages import IN_CODE, RangeTime, Sighting
from .device_time import Clock
from .functions import Functions
from .sampler import Sample, Stack

#: Two functions share a turn's time only if each has this much more than a usual turn could give it.
CLEAR_NS = 12_000_000
#: A sample that comes this late was held up by native code, and is taken as that returns.
HELD_NS = 50_000_000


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


def sightings(
    glimpses: Sequence[Glimpse], usual_ns: int, loop: Collection[CodeType], in_activities: Collection[CodeType]
) -> Iterator[Sighting]:
    by_place: dict[str, list[Sample]] = defaultdict(list)
    for each in glimpses:
        by_place[each.place].append(Sample(each.stack, None, 0, each.span_ns))
    for place, samples in by_place.items():
        functions = Functions({*loop, *in_activities}, samples)
        times_ns: Counter[tuple[str, str | None, bool]] = Counter()
        counts: Counter[tuple[str, str | None, bool]] = Counter()
        for sample in samples:
            for row in functions.times([sample])[:1]:
                key = (
                    row.name,
                    _line(sample.stack, row, loop),
                    any(frame.code in in_activities for frame in sample.stack),
                )
                times_ns[key] += sample.duration_ns
                counts[key] += 1
        # A single sample may have come after the slow part.
        seen = {key: time_ns for key, time_ns in times_ns.items() if counts[key] > 1 or time_ns > HELD_NS + usual_ns}
        clear = {key: time_ns for key, time_ns in seen.items() if time_ns >= CLEAR_NS + usual_ns}
        if len(clear) < 2:
            clear = {key: time_ns for key, time_ns in seen.items() if 2 * time_ns > sum(times_ns.values())}
        for (name, line, is_in_activity), time_ns in clear.items():
            yield Sighting(place, name, line, time_ns / sum(clear.values()), is_in_activity)
