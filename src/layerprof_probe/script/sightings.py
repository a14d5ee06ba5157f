"""Names what made a turn slow, from a few samples of its stack."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from types import CodeType
from typing import NamedTuple

from ..protocol.messages import Sighting
from .functions import Functions
from .sampler import Sample, Stack

#: Two functions share a turn's time only if each has this many samples more than a usual turn would.
CLEAR_SAMPLES = 3


class Glimpse(NamedTuple):
    time_ns: int
    place: str
    stack: Stack


def sightings(
    glimpses: Sequence[Glimpse], usual_samples: float, loop: Collection[CodeType], in_activities: Collection[CodeType]
) -> Iterator[Sighting]:
    by_place: dict[str, list[Sample]] = defaultdict(list)
    for each in glimpses:
        by_place[each.place].append(Sample(each.stack, None, 0, 1))
    for place, samples in by_place.items():
        functions = Functions({*loop, *in_activities}, samples)
        counts: Counter[tuple[str, str | None, bool]] = Counter()
        for sample in samples:
            for row in functions.times([sample])[:1]:
                counts[row.name, row.hottest_line, any(frame.code in in_activities for frame in sample.stack)] += 1
        clear = {key: count for key, count in counts.items() if count >= CLEAR_SAMPLES + usual_samples}
        if len(clear) < 2:
            # A single sample may have come after the slow part.
            clear = {key: count for key, count in counts.items() if count > max(1, len(samples) / 2)}
        for (name, line, is_in_activity), count in clear.items():
            yield Sighting(place, name, line, count / sum(clear.values()), is_in_activity)
