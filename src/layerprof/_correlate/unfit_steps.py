"""The steps of a trace that do not stand for the others: those that lost kernels, and a cold first one."""

import polars as pl

from .._model.kernel_names import BEGIN_CAPTURE, END_CAPTURE, GRAPH_LAUNCH, KERNEL_LAUNCH
from .._model.manifest import Manifest
from .._model.schema import SpanKind
from .._model.trace import named, on_device
from . import nesting, step_notes

#: A first step is cold if it takes this many times the middle one of the rest, or the second figure where the evidence
#: is weak: only one step follows, or the difference is within a scheduler's jitter.
COLD_RATIO, CLEAR_COLD_RATIO, JITTER_NS = 2, 5, 1_000_000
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
    """Steps with launches that have no kernel are set aside, if at least half have none such."""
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
    left_out = lossy if whole >= lossy else 0
    manifest.notes.append(step_notes.kernels_lost(lost.height, int(is_launch.sum()), left_out))
    return steps.with_columns(pl.col("complete") & ~is_lossy) if whole >= lossy else steps


def in_capture(spans: pl.DataFrame, launches: pl.DataFrame) -> pl.Series:
    begins, ends = (spans.filter(named(spans, name))["start_ns"].sort() for name in (BEGIN_CAPTURE, END_CAPTURE))
    return begins.search_sorted(launches["start_ns"]) > ends.search_sorted(launches["start_ns"])


def without_cold(steps: pl.DataFrame, spans: pl.DataFrame, manifest: Manifest) -> pl.DataFrame:
    whole = steps.filter("complete").drop_nulls("duration_ns")
    if "phase" in whole and whole.height:
        whole = whole.filter(pl.col("phase").eq_missing(whole["phase"][0]))
    if whole.height < 2:
        return steps
    first, usual = whole["duration_ns"][0], whole.select(pl.col("duration_ns").slice(1).median()).item()
    ratio = COLD_RATIO if whole.height > 2 and first - usual > JITTER_NS else CLEAR_COLD_RATIO
    if first <= usual * ratio or _has_other_shapes(whole, spans):
        return steps
    manifest.notes.append(step_notes.cold_step_left_out(first, usual))
    return steps.with_columns(warmup=pl.col("step") == whole["step"][0])


def _has_other_shapes(steps: pl.DataFrame, spans: pl.DataFrame) -> bool:
    """A cold step may run more than a later one, but it runs all that the later one does."""
    if "call" not in spans:
        return False
    first, second = (set(spans.filter(step=step)["call"].drop_nulls()) for step in steps["step"][:2])
    return len(second - first) > len(second) / 4
