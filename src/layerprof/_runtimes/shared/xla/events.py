"""An XSpace's events, in one form whether they came from the protobuf or from the JSON that is made from it."""

import re
from bisect import bisect
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

#: The stats that are kept. Many events share their kind's stats, so keeping all could take far more than the file.
EVENT_STATS = frozenset({
    "correlation_id", "kernel_details", "memcpy_details", "memset_details",
    "tf_op", "annotation", "level 0", "shape", "eager_op", "is_func", "id",
    "hlo_op", "hlo_module", "hlo_category", "name", "program_id", "run_id", "flops", "model_flops", "bytes_accessed",
    "device_ordinal", "step_num", "step_name", "group_id",
    "allocator_name", "allocation_bytes", "bytes_allocated", "addr", "region_type", "data_type",
})  # fmt: skip
#: Many events share a name, too, so a longer one is cut.
MOST_TEXT = 10_000
_WHOLE_NUMBER = re.compile(r"\d{1,18}")


class Event(NamedTuple):
    name: str
    #: Unique within the file.
    lane: str
    start_ns: int
    duration_ns: int
    #: As text, which is how the JSON has them.
    stats: dict[str, str]
    display_name: str = ""

    @property
    def end_ns(self) -> int:
        return self.start_ns + self.duration_ns

    def amount(self, stat: str) -> int | None:
        """None if the stat is absent, or is not a count."""
        value = self.stats.get(stat, "")
        return int(value) if _WHOLE_NUMBER.fullmatch(value) else None


class Line(NamedTuple):
    name: str
    events: list[Event]


@dataclass
class Plane:
    name: str
    lines: list[Line] = field(default_factory=list)
    stats: dict[str, str] = field(default_factory=dict)


@dataclass
class Space:
    planes: list[Plane]
    #: Each compiled program's HloProto, by a title such as jit_f(17).
    programs: dict[str, bytes] = field(default_factory=dict)


def in_order(events: Iterable[Event]) -> list[Event]:
    """By start, and each before those inside it."""
    return sorted(events, key=lambda event: (event.start_ns, -event.duration_ns))


def running_at(events: list[Event], time_ns: int) -> Event | None:
    """Of events that are in order and do not nest."""
    place = bisect(events, time_ns, key=lambda event: event.start_ns)
    return events[place - 1] if place and time_ns <= events[place - 1].end_ns else None
