"""Divides a trace into steps."""

import numpy as np
import polars as pl

from layerprof_probe.protocol.amounts import plural
from layerprof_probe.protocol.messages import OUTSIDE, Pass

from .._model.errors import InputError
from .._model.manifest import Manifest, StartUp
from .._model.recording import Recording
from .._model.schema import SpanKind, numbered
from .._model.trace import SERVING_FACTS, end_ns, on_device
from . import notes, step_notes
from .nesting import Indexes, Mask, flagged, indexes, mask, take

#: A pause after the last inferred step is worth a warning from this share of all the steps' time.
NOTABLE_PAUSE = 0.1


def divide(spans: pl.DataFrame, marks: pl.DataFrame) -> tuple[pl.DataFrame, pl.DataFrame]:
    """The steps, and the spans with their `step`. `marks` has each step's start, duration, and maybe `lane`
    or `closes_ns`.

    Device work belongs to the step that launched it, however late it ran. With no marks, the trace is one step.
    Whatever lies outside the marks, or is left from before the recording, goes to a last step that is not complete,
    so it counts only in totals.
    """
    marks = marks.sort("start_ns") if marks.height else _whole_stretch(spans)
    closes = pl.col("closes_ns") if "closes_ns" in marks else end_ns
    begins, ends = (column.to_numpy() for column in marks.select("start_ns", closes))
    start = spans["start_ns"].to_numpy()
    outside = len(begins)
    step = np.searchsorted(begins, start, side="right").astype(np.int32) - 1
    step[(step < 0) | (start > ends[step])] = outside
    if "lane" in marks and (begins[1:] < ends[:-1]).any():
        step = _by_lane(spans, marks, step)

    device, launch = mask(spans, on_device), indexes(spans["launched_by"])
    launched, orphan = device & (launch >= 0), device & (launch < 0)
    step[launched] = take(step, launch)[launched]
    # Where the device lags behind the host, a step begins there with the first work that it launched.
    first, last = np.full(outside + 1, np.iinfo(np.int64).max), np.full(outside + 1, np.iinfo(np.int64).min)
    np.minimum.at(first, step[launched], start[launched])
    np.maximum.at(last, step[launched], start[launched] + spans["duration_ns"].to_numpy()[launched])
    lags = np.append(False, last[: outside - 1] > begins[1:]) & (first[:-1] != np.iinfo(np.int64).max)
    turns = np.where(lags, first[:-1], begins)
    place = np.searchsorted(np.maximum.accumulate(turns), start[orphan], side="right") - 1
    step[orphan] = np.where(place < 0, outside, place)
    step[_backlog(spans, launched, orphan)] = outside

    steps = marks.select("start_ns", "duration_ns", *(name for name in SERVING_FACTS if name in marks), complete=True)
    if (step == outside).any():
        steps = pl.concat([steps, pl.DataFrame({"complete": [False]})], how="diagonal")
    return plain_steps(steps), spans.with_columns(step=step)


def warn_of_last_pause(marks: pl.DataFrame, spans: pl.DataFrame, stopped_ns: int, manifest: Manifest) -> None:
    """Nothing tells whether a pause before the profiler stops is the loop's own, so no inferred step takes it."""
    last_ns = max(each.select(end_ns.max()).item() for each in (marks, spans))
    if stopped_ns - last_ns > NOTABLE_PAUSE * int(marks["duration_ns"].sum()):
        manifest.notes.append(step_notes.pause_after_steps((stopped_ns - last_ns) / 1000))


def _whole_stretch(spans: pl.DataFrame) -> pl.DataFrame:
    """A profiler goes on recording calls of the device's API for a while after it is stopped."""
    is_work = mask(spans, pl.col("kind") != SpanKind.LAUNCH)
    start, end = pl.col("start_ns").min(), (end_ns.filter(pl.Series(is_work)) if is_work.any() else end_ns).max()
    return spans.select(start, duration_ns=end - start)


def _backlog(spans: pl.DataFrame, launched: Mask, orphan: Mask) -> Mask:
    """Device work that was launched before the recording began."""
    if not launched.any() or not orphan.any():
        return np.zeros(spans.height, dtype=bool)
    start = spans["start_ns"].to_numpy()
    lane = spans["lane"].cast(pl.Categorical).to_physical().to_numpy()
    first_of_lane = np.full(lane.max() + 1, np.iinfo(np.int64).max)
    np.minimum.at(first_of_lane, lane[launched], start[launched])
    # One stream may still be at it when another has begun the recorded work.
    early = orphan & ((start < start[launched].min()) | (flagged(spans, "is_early") & (start < first_of_lane[lane])))
    # Copies alone are a step's own inputs, whose launches some runtimes do not record.
    return early & (early & mask(spans, pl.col("kind") == SpanKind.KERNEL)).any()


def _by_lane(spans: pl.DataFrame, marks: pl.DataFrame, by_time: Indexes) -> Indexes:
    """Steps that run at once, as a server's do, each have the spans on their own thread."""
    lane = pl.col("lane").cast(pl.String)
    windows = numbered(marks.select("start_ns", lane, end_ns), "step")
    found = (
        numbered(spans.select("start_ns", lane), "row")
        .sort("start_ns")
        .join_asof(windows, on="start_ns", by="lane", check_sortedness=False)
        .filter(pl.col("start_ns") <= pl.col("end_ns"))
    )
    by_time[found["row"].to_numpy()] = found["step"].to_numpy()
    return by_time


def plain_steps(steps: pl.DataFrame) -> pl.DataFrame:
    """Steps of a trace, which has one pass and one process, and does not say what was warm-up."""
    defaults = {"pass": Pass.LAYERS, "process": 0, "rank": 0, "warmup": False, "complete": True}
    absent = {name: pl.lit(value) for name, value in defaults.items() if name not in steps.columns}
    return numbered(steps.with_columns(**absent), "step")


def with_time_outside(steps: pl.DataFrame, phases: pl.DataFrame) -> pl.DataFrame:
    """Adds `outside_ns`: the time in which a script was in no model."""
    if not phases.height or not (phases["phase"] == OUTSIDE).any():
        return steps.with_columns(outside_ns=0)
    windows = steps.drop_nulls("start_ns").select("step", "start_ns", end_ns)
    placed = phases.sort("start_ns").join_asof(windows, on="start_ns").filter(pl.col("start_ns") <= pl.col("end_ns"))
    until = pl.col("start_ns").shift(-1).fill_null(pl.col("end_ns"))
    inside = placed.group_by("step").agg(inside=(until - pl.col("start_ns")).filter(pl.col("phase") != OUTSIDE).sum())
    steps = steps.join(inside, on="step", how="left", maintain_order="left")
    return steps.with_columns(outside_ns=pl.col("duration_ns") - pl.col("inside").fill_null(0))


def without_unfinished(steps: pl.DataFrame, spans: pl.DataFrame, manifest: Manifest, cut_short: bool) -> pl.DataFrame:
    """Mark as not complete the steps that the profiler, or the file, stopped in the middle of."""
    work = spans.group_by("step").agg(events=pl.len() - 1)
    counts = (
        steps.join(work, on="step", how="left", maintain_order="left")
        .with_columns(pl.col("events").fill_null(0))
        .filter("complete")
    )
    events = pl.col("events")
    usual = events.median().over("phase") if "phase" in counts else events.median()
    is_stub = (pl.col("step") == pl.col("step").max()) & (events < usual / 2)
    whole = (events > 0) & ~is_stub
    if cut_short:
        # A file lists its events kind by kind, so a step is whole only if each kind goes on past its end.
        kinds = (
            spans.filter(pl.col("kind").is_in([SpanKind.OPERATOR, SpanKind.LAUNCH]))
            .group_by("kind")
            .agg(pl.col("start_ns").max())
        )
        launched = spans["start_ns"].gather(spans["launched_by"].drop_nulls())
        whole &= end_ns <= pl.concat([kinds["start_ns"], launched.sort().tail(1)]).min()
        whole &= pl.lit(not manifest.on_accelerator or not launched.is_empty())
    kept = counts.filter(whole)["step"]
    if len(kept) == counts.height:
        return steps
    if kept.is_empty():
        manifest.notes.append(notes.no_complete_step())
        kept = counts["step"].head(1)
    else:
        manifest.notes.append(notes.unfinished_steps(counts.height - len(kept)))
    return steps.with_columns(complete=pl.col("step").is_in(kept.implode()))


def without_first(recording: Recording, count: int) -> Recording:
    """The first steps of each rank become warm-up."""
    steps = recording["steps"]
    if recording.manifest.is_live:
        raise InputError("--skip is for traces. This profile has had its warm-up left out already.")
    fewest = min(steps.filter("complete")["rank"].value_counts()["count"], default=0)
    if not 0 <= count < fewest:
        raise InputError(f"--skip {count} must be from 0 to {fewest - 1}: the trace has {plural(fewest, 'step')}.")
    if count:
        recording.manifest.notes.append(notes.first_steps_skipped(count, fewest))
    place = pl.col("complete").cum_sum().over("rank")
    steps = steps.with_columns(warmup=pl.col("complete") & (place <= count))
    own, earlier = steps.filter(rank=steps["rank"][0]), recording.manifest.start_up
    if not (earlier and earlier.is_in_steps):
        length_ns = own.select(pl.col("start_ns").filter("complete", ~pl.col("warmup")).min()).item()
        causes = earlier.causes if earlier else {}
        recording.manifest.start_up = StartUp(length_ns, causes) if count and length_ns else None
    return recording.replace(steps=steps)
