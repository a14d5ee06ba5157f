"""The steps of a trace that do not stand for the others: those that lost kernels, and one that stalled."""

import polars as pl

from .._model.kernel_names import BEGIN_CAPTURE, END_CAPTURE, GRAPH_LAUNCH, KERNEL_LAUNCH
from .._model.manifest import Manifest
from .._model.schema import SpanKind
from .._model.trace import end_ns, named, on_device
from . import nesting, step_notes
from .start_up import JITTER_NS, has_other_shapes
from .step_choice import STALL_RATIO, Exclusion

#: So many steps that lost nothing are enough to stand for the others.
ENOUGH_STEPS = 3
#: From this share of the counted steps' launches, lost kernels leave no figure of the device to trust.
LOST_SHARE = 0.1
#: No clock is wrong by this much.
SKEW_NS = 10**9


def without_timeless_work(events: pl.DataFrame) -> pl.DataFrame:
    """A profiler writes the time 0 for a kernel whose record it could not complete. Its launch then has none."""
    began = pl.col("start_ns").filter(~on_device).min()
    is_timeless = (
        on_device & (pl.col("start_ns") <= 0) & ((began > SKEW_NS) | (pl.col("duration_ns") == 0) & (began > 0))
    )
    return events.filter(~is_timeless.fill_null(False)) if events.select(is_timeless.any()).item() else events


def without_lossy(steps: pl.DataFrame, spans: pl.DataFrame, manifest: Manifest) -> pl.DataFrame:
    """Steps with launches that have no kernel are set aside, if enough have none such."""
    is_launch = nesting.mask(
        spans, (pl.col("kind") == SpanKind.LAUNCH) & named(spans, f"{KERNEL_LAUNCH}|{GRAPH_LAUNCH}")
    )
    has_work = nesting.among(spans, spans["launched_by"].drop_nulls())
    if not (is_launch & ~has_work).any():
        return steps
    parent = nesting.indexes(spans["parent"])
    # The runtime's call and the driver's inside it are one launch.
    is_answered = (nesting.nearest(parent, has_work & is_launch) >= 0) | nesting.holding(parent, has_work) | has_work
    empty = spans.filter(is_launch & ~is_answered)
    if captured := empty.filter(in_capture(spans, empty)).height:
        if captured > has_work.sum():
            manifest.launch_times = True
            manifest.notes.append(step_notes.most_launches_captured(captured))
        else:
            manifest.notes.append(step_notes.launches_captured(captured))
    lost = empty.filter(~in_capture(spans, empty))
    if not lost.height:
        return steps
    is_lossy = pl.col("step").is_in(lost["step"].implode())
    lossy, whole = steps.filter("complete", is_lossy).height, steps.filter("complete", ~is_lossy).height
    left_out = lossy if whole >= min(lossy, ENOUGH_STEPS) else 0
    manifest.notes.append(step_notes.kernels_lost(lost.height, int(is_launch.sum()), left_out))
    if left_out:
        return steps.with_columns(pl.col("complete") & ~is_lossy)
    is_counted = pl.col("step").is_in(steps.filter("complete")["step"].implode())
    launches = spans.select("step").filter(pl.Series(is_launch) & is_counted)
    if whole + lossy == 1:
        # A profiler that stops with work still queued has all that the device did until then.
        last_answered = spans["start_ns"].filter(has_work).max()
        device_end = spans.select(end_ns.filter(on_device).max()).item()
        lost = lost.filter(~pl.col("start_ns").is_between(last_answered, device_end).fill_null(False))
    manifest.lost_kernels |= lost.filter(is_counted).height > LOST_SHARE * launches.height
    return steps


def in_capture(spans: pl.DataFrame, launches: pl.DataFrame) -> pl.Series:
    begins, ends = (spans.filter(named(spans, name))["start_ns"].sort() for name in (BEGIN_CAPTURE, END_CAPTURE))
    return begins.search_sorted(launches["start_ns"]) > ends.search_sorted(launches["start_ns"])


def without_stall(steps: pl.DataFrame, spans: pl.DataFrame, manifest: Manifest) -> pl.DataFrame:
    """Of three or four steps none is trimmed, so one pause of the machine would pass for a slow layer."""
    counted = steps.filter("complete", ~pl.col("warmup")).drop_nulls("duration_ns").sort("duration_ns")
    if manifest.on_accelerator or counted.height not in (3, 4) or "phase" in counted:
        return steps
    quickest, *_, next_slowest, slowest = counted["duration_ns"]
    is_alone = slowest > STALL_RATIO * next_slowest + JITTER_NS and next_slowest < STALL_RATIO * quickest
    events = spans["step"].value_counts().join(counted, on="step").sort("duration_ns")["count"]
    if not is_alone or events[-1] != events[0] or has_other_shapes(spans, counted["step"][-1], counted["step"][0]):
        return steps
    manifest.notes.append(step_notes.stalled_steps_left_out(1))
    return steps.with_columns(excluded_because=pl.when(step=counted["step"][-1]).then(pl.lit(Exclusion.STALLED.value)))
