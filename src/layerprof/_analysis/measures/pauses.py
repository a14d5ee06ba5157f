"""The stretches of a traced step in which no operator and no range of the user's is running."""

import polars as pl

from ..._model.recording import Recording
from ..._model.schema import SpanKind
from ..._model.trace import end_ns
from .marked_ranges import user_marks
from .statistics import trimmed
from .times import counted_steps, trim

#: Calling an operator or launching a kernel takes tens of microseconds, so a gap this long is other work.
PAUSE_US = 2000


def host_pauses_us(recording: Recording) -> float:
    """In a step."""
    times = ["step", "start_ns", "duration_ns"]
    operators = recording["spans"].filter(kind=SpanKind.OPERATOR).select(times).drop_nulls()
    steps = counted_steps(recording).drop_nulls(["start_ns", "duration_ns"])
    if not steps.height or not operators.height:
        return 0
    edges = [steps.select("step", start_ns=edge, duration_ns=0) for edge in (pl.col("start_ns"), end_ns)]
    work = pl.concat([operators, user_marks(recording).select(times), *edges], how="vertical_relaxed")
    work = work.join(steps, on="step", how="semi").sort("step", "start_ns")
    gap_ns = pl.col("start_ns") - end_ns.cum_max().shift()
    by_step = work.group_by("step").agg(ns=gap_ns.filter(gap_ns > 1000 * PAUSE_US).sum(), all=pl.lit(0))
    return float(trimmed(by_step, ["all"], "ns", trim(recording.manifest))["mean"].item()) / 1000
