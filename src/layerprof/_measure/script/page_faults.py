"""Tells when a loop's time hangs on whether the C library gives its memory back in each step."""

import statistics
from collections.abc import Iterator, Sequence

from layerprof_probe.protocol.messages import Turn
from layerprof_probe.protocol.notes import Note

from .notes import steps_fault_pages

#: About what a fault costs, with clearing its page, and the share of a step from which that matters.
FAULT_NS, NOTABLE_SHARE = 500, 0.05
FIRST_TURNS = 2


def notes(turns: Sequence[Turn]) -> Iterator[Note]:
    """The first turns come before any profiler. What that leaves in the heap may keep it from shrinking afterwards."""
    plain = [each for each in turns if each.has_step and not each.is_profiled and not each.shares]
    if len(plain) <= FIRST_TURNS:
        return
    first = min(each.page_faults for each in plain[:FIRST_TURNS])
    later = round(statistics.median(each.page_faults for each in plain[FIRST_TURNS:]))
    if FAULT_NS * max(first, later) > NOTABLE_SHARE * statistics.median(each.duration_ns for each in plain):
        yield steps_fault_pages(first, later)
