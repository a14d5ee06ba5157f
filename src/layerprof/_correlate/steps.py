"""Divides a trace into steps."""

import numpy as np
import polars as pl

from .._model.schema import numbered
from .nesting import end_ns, indexes, mask, on_device, take


def divide(spans: pl.DataFrame, marks: pl.DataFrame) -> tuple[pl.DataFrame, pl.DataFrame]:
    """The steps, and the spans with their `step`. `marks` has each step's start and duration.

    Device work belongs to the step that launched it, however late it ran. With no marks, the trace is one step.
    Whatever lies outside the marks goes to a last step that is not complete, so it counts only in totals.
    """
    whole = spans.select(pl.col("start_ns").min(), duration_ns=end_ns.max() - pl.col("start_ns").min())
    marks = marks.select("start_ns", "duration_ns").sort("start_ns") if marks.height else whole
    begins, ends = (column.to_numpy() for column in marks.select("start_ns", end_ns))
    start = spans["start_ns"].to_numpy()
    outside = len(begins)
    step = np.searchsorted(begins, start, side="right").astype(np.int32) - 1
    step[(step < 0) | (start > ends[step])] = outside

    device, launch = mask(spans, on_device), indexes(spans["launched_by"])
    launched, orphan = device & (launch >= 0), device & (launch < 0)
    step[launched] = take(step, launch)[launched]
    # The device may lag behind the host, so there a step begins with the first work that it launched.
    first = np.full(outside + 1, np.iinfo(np.int64).max)
    np.minimum.at(first, step[launched], start[launched])
    turns = np.where(first[:-1] == np.iinfo(np.int64).max, begins, first[:-1])
    turns[0] = begins[0]
    place = np.searchsorted(np.maximum.accumulate(turns), start[orphan], side="right") - 1
    step[orphan] = np.where(place < 0, outside, place)

    steps = marks.with_columns(complete=True)
    if (step == outside).any():
        steps = pl.concat([steps, pl.DataFrame({"complete": [False]})], how="diagonal")
    return plain_steps(steps), spans.with_columns(step=step)


def plain_steps(steps: pl.DataFrame) -> pl.DataFrame:
    """Steps of a trace, which has one pass and one process, and does not say what was warm-up."""
    defaults = {"pass": "layers", "process": 0, "rank": 0, "warmup": False, "complete": True}
    absent = {name: pl.lit(value) for name, value in defaults.items() if name not in steps.columns}
    return numbered(steps.with_columns(**absent), "step")
