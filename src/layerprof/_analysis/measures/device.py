"""What accelerators did in each step, with overlapping streams counted once."""

from collections.abc import Iterator
from typing import Any

import polars as pl

from layerprof_probe.protocol.messages import Pass

from ..._model.errors import MissingData
from ..._model.kernel_names import COMMUNICATION
from ..._model.recording import Recording, derived
from ..._model.schema import SpanKind
from ..._model.trace import end_ns, named, on_device
from .intervals import Intervals
from .statistics import trimmed
from .times import trim, working_steps

#: From the columns of `device_steps`, the parts that a step's time divides into.
STEP_PARTS = {
    "compute": pl.col("compute_us"),
    "communication alone": pl.col("exposed_communication_us"),
    "copies alone": pl.col("busy_us") - pl.col("compute_us") - pl.col("exposed_communication_us"),
    "idle": pl.col("idle_us"),
}
#: Work that starts this long after its launch has ended was queued behind other work.
QUEUED_NS = 100_000
_CLOCK = ["process", "rank"]


@derived
def device_work(recording: Recording) -> pl.DataFrame:
    """Each piece with its `process` and `rank`, and whether it `communicates` or `computes`."""
    columns = ["span", "step", "kind", "name", "lane", "device", "start_ns", "duration_ns", "launched_by"]
    work = recording["spans"].select(columns).filter(on_device, pl.col("start_ns").is_not_null())
    is_kernel = pl.col("kind") == SpanKind.KERNEL
    work = work.with_columns(
        *recording["steps"].select(_CLOCK)[work["step"]], communicates=is_kernel & named(work, COMMUNICATION)
    )
    return work.with_columns(computes=is_kernel & ~pl.col("communicates"))


@derived
def backlog(recording: Recording) -> pl.DataFrame:
    """Device work that was launched before the recording, and so is in no step."""
    work = device_work(recording).filter(pl.col("launched_by").is_null())
    return work.join(recording["steps"].filter(pl.col("start_ns").is_null()), on="step", how="semi")


@derived
def windows(recording: Recording) -> pl.DataFrame:
    """The `begin` and `end` of each counted step on the device. No two of a rank overlap.

    A step runs on until its last work ends, and the next one begins no earlier. So where the device lags behind the
    host, a step's time is the period of its work.
    """
    work = device_work(recording)
    extents = work.group_by("step").agg(first=pl.col("start_ns").min(), last=end_ns.max())
    steps = (
        recording["steps"]
        .drop_nulls("start_ns")
        .filter(pl.col("pass") == Pass.LAYERS)
        .join(extents, on="step", how="left")
        .sort(*_CLOCK, "start_ns")
        .with_columns(end=pl.max_horizontal(end_ns, "last").cum_max().over(_CLOCK))
    )
    steps = steps.with_columns(
        before=pl.col("end").shift().over(_CLOCK), next_first=pl.col("first").shift(-1).over(_CLOCK)
    )
    # A step that lost its kernels does not show how long the next one had to wait for them.
    firsts = steps.filter(~pl.col("complete").shift(fill_value=False).over(_CLOCK))
    own = work.join(firsts, on="step", how="semi").partition_by("step", as_dict=True)
    starts = {
        step["step"]: _first_begin(recording, step, own[step["step"],])
        for step in firsts.iter_rows(named=True)
        if (step["step"],) in own
    }
    stated = pl.col("step").replace_strict(starts, default=None, return_dtype=pl.Int64)
    steps = steps.with_columns(begin=pl.max_horizontal(pl.coalesce(stated, "start_ns"), "before"))
    return steps.join(working_steps(recording), on="step", how="semi", maintain_order="left").select(
        "step", *_CLOCK, "begin", "end", place=pl.int_range(pl.len()).over("rank")
    )


def _first_begin(recording: Recording, step: dict[str, Any], own: pl.DataFrame) -> int:
    """The wait for earlier work, which the file may lack, is no part of the first step.

    Nor is the device's lag behind the host, which each later step has at both of its ends.
    """
    lag = step["end"] - step["start_ns"] - step["duration_ns"] if step["next_first"] is not None else 0
    begin = min(step["start_ns"] + lag, step["first"])
    launch = own.sort("start_ns")["launched_by"][0]
    if launch is not None and step["first"] - recording["spans"][launch].select(end_ns).item() > QUEUED_NS:
        begin = step["first"]
    earlier = backlog(recording).filter(process=step["process"], rank=step["rank"])
    if earlier.height:
        lanes = own.group_by("lane").agg(pl.col("start_ns").min(), pl.len()).sort("len", "start_ns")
        begin = max(begin, min(earlier.select(end_ns.max()).item(), lanes["start_ns"][-1]))
    if step["next_first"] is not None and step["next_first"] < step["last"]:
        longest = max(step["duration_ns"], step["next_first"] - begin, Intervals.of(own).length)
        begin = max(begin, step["end"] - longest)
    return begin


def by_clock(recording: Recording) -> Iterator[tuple[pl.DataFrame, pl.DataFrame]]:
    """The windows and all the device work of each rank, in each process."""
    work = device_work(recording)
    own = work.partition_by(_CLOCK, as_dict=True)
    for clock, steps in windows(recording).partition_by(_CLOCK, as_dict=True).items():
        yield steps, own.get(clock, work.clear())


def _divided(steps: pl.DataFrame, work: pl.DataFrame) -> pl.DataFrame:
    """Whatever runs in a step's window makes the device busy, whichever step launched it."""
    begins, ends = steps["begin"].to_numpy(), steps["end"].to_numpy()
    is_kernel = pl.col("kind") == SpanKind.KERNEL
    parts = {
        "busy": pl.lit(True),
        "compute": pl.col("computes"),
        "copy": ~is_kernel,
        "communication": pl.col("communicates"),
    }
    times = work.select("start_ns", "duration_ns", "kind", "computes", "communicates")
    found = {name: Intervals.of(times.filter(wanted)).within(begins, ends) for name, wanted in parts.items()}
    found["exposed_communication"] = Intervals.of(times.filter(is_kernel)).within(begins, ends) - found["compute"]
    found |= {"traced": ends - begins, "idle": ends - begins - found["busy"]}
    launched = work.group_by("step").agg(device_us=pl.col("duration_ns").sum() / 1000)
    steps = steps.with_columns(pl.Series(f"{name}_us", time / 1000) for name, time in found.items())
    return steps.join(launched, on="step", how="left", maintain_order="left").with_columns(
        pl.col("device_us").fill_null(0)
    )


@derived
def device_steps(recording: Recording) -> pl.DataFrame:
    parts = [_divided(steps, work) for steps, work in by_clock(recording)]
    return pl.concat(parts) if parts else _divided(windows(recording), device_work(recording))


@derived
def device_means(recording: Recording) -> dict[str, Any]:
    steps = device_steps(recording).with_columns(all=0)
    names = ("traced_us", "busy_us", "idle_us")
    return {name: trimmed(steps, ["all"], name, trim(recording.manifest))["mean"].first() for name in names}


def devices_in_a_rank(recording: Recording) -> int:
    return device_work(recording).select(pl.col("device").n_unique().over("rank").max()).item() or 1


def has_device_clock(recording: Recording) -> bool:
    return recording.manifest.on_accelerator and bool(recording["spans"]["start_ns"].count())


def require_device_clock(recording: Recording) -> None:
    if not has_device_clock(recording):
        raise MissingData("This source has no GPU timeline. Record a trace with the device's activity on.")


def steps_by_device(recording: Recording) -> pl.DataFrame:
    """As `device_steps`, with a row for each `device_index`."""
    index = pl.col("device").cast(pl.String).str.extract(r"(\d{1,9})\D*$").cast(pl.Int64)
    parts = [
        _divided(steps, of_device).with_columns(device_index=pl.lit(number, pl.Int64))
        for steps, work in by_clock(recording)
        for (number,), of_device in work.group_by(index)
    ]
    return pl.concat(parts).sort("rank", "place", "device_index") if parts else device_steps(recording).clear()
