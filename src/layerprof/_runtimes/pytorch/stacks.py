"""Names the pause between operators that a trace's Python stacks show."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import polars as pl

from ..._model.schema import SpanKind

#: Only calls that are this long are kept, since a trace with stacks has millions.
LONG_US = 1000
#: A function is named from this share of the time between the first operator and the last.
NOTABLE_SHARE = 0.1
#: As in "train.py(10): augment", "<built-in function sleep>" and "<built-in method read of _io.File object at 0x7f>".
_FUNCTION = re.compile(r"(?:.*\(\d+\): |<built-in (?:function|method) )(<\w+>|\w+)")


class LongCall(NamedTuple):
    start_ns: int
    duration_ns: int
    lane: str
    name: str


def longest_pause(calls: Sequence[LongCall], events: pl.DataFrame) -> tuple[str, int] | None:
    """Of the outermost calls in which no operator began, the function with the most time, and that time."""
    if not calls:
        return None
    operators = events.select("kind", "start_ns", "lane").filter(kind=SpanKind.OPERATOR)
    starts, lanes = operators["start_ns"].sort().to_numpy(), set(operators["lane"].unique())
    times_ns: Counter[str] = Counter()
    ends_ns: dict[str, int] = {}
    for call in sorted(calls, key=lambda each: (each.start_ns, -each.duration_ns)):
        before, after = starts.searchsorted([call.start_ns, call.start_ns + call.duration_ns])
        is_outermost = call.start_ns >= ends_ns.get(call.lane, call.start_ns)
        if 0 < before == after < len(starts) and call.lane in lanes and is_outermost:
            ends_ns[call.lane] = call.start_ns + call.duration_ns
            if function := _FUNCTION.match(call.name):
                times_ns[function[1]] += call.duration_ns
    name, time_ns = (times_ns.most_common(1) or [("", 0)])[0]
    return (name, time_ns) if time_ns and time_ns > NOTABLE_SHARE * (starts[-1] - starts[0]) else None
