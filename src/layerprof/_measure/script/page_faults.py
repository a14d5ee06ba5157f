"""Tells when a loop's time hangs on whether the C library gives its memory back in each step."""

import os
import platform
import statistics
from collections.abc import Iterator, Sequence

from layerprof_probe.protocol.messages import Turn
from layerprof_probe.protocol.notes import Note

from .notes import steps_fault_pages, steps_may_fault_pages

#: About what a fault costs, with clearing its page, and the share of a step from which that matters.
FAULT_NS, NOTABLE_SHARE = 500, 0.05
FIRST_TURNS = 2
#: Plain loops fault in up to about their peak in each step, and in a virtual machine a fault costs this much.
SLOW_FAULT_NS, PAGE_BYTES, POSSIBLE_SHARE, LEAST_PEAK_BYTES = 1000, 4096, 0.15, 2**20


def notes(turns: Sequence[Turn], peak_bytes: int = 0) -> Iterator[Note]:
    """The first turns come before any profiler. What that leaves in the heap may keep it from shrinking afterwards."""
    plain = [each for each in turns if each.has_step and not each.is_profiled and not each.shares]
    if len(plain) <= FIRST_TURNS:
        return
    first = min(each.page_faults for each in plain[:FIRST_TURNS])
    later = round(statistics.median(each.page_faults for each in plain[FIRST_TURNS:]))
    step_ns = statistics.median(each.duration_ns for each in plain)
    if FAULT_NS * max(first, later) > NOTABLE_SHARE * step_ns:
        yield steps_fault_pages(first, later)
    elif peak_bytes >= LEAST_PEAK_BYTES and _may_give_back():
        # One lasting allocation of ours at the top of the heap prevents every fault, from the first step on.
        share = SLOW_FAULT_NS * peak_bytes / PAGE_BYTES / step_ns
        if share > POSSIBLE_SHARE:
            yield steps_may_fault_pages(100 * share)


def _may_give_back() -> bool:
    """The script has had this process's environment."""
    return platform.libc_ver()[0] == "glibc" and "MALLOC_TRIM_THRESHOLD_" not in os.environ
