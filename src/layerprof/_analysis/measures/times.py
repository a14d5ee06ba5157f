"""Per-step times: of the whole model, of each layer, and of the framework between them."""

from dataclasses import dataclass
from typing import TypeVar

import polars as pl

from layerprof_probe.protocol.messages import Pass

from ..._model.manifest import Manifest
from ..._model.recording import Recording, derived
from ..._model.schema import LayerKind
from ..._runtimes import runtime
from .statistics import TRIM, estimate, trimmed

#: The passes whose layer times are used. Only operators outside leaf modules take theirs from the second.
TIMED_PASSES = [Pass.LAYERS, Pass.OPERATORS]
#: The share of the steps in which something ran. Rounding makes that of all the steps exactly 1.
RAN = pl.col("weight").sum().round(12)
#: Whether a step is in the figures.
IS_COUNTED = ~pl.col("warmup") & pl.col("complete") & pl.col("excluded_because").is_null()
#: Fewer samples than this have none trimmed.
FEWEST_TRIMMED = 5
#: A trimmed mean that is this many times the median still has a stall in it.
STALLED_RATIO = 1.5
#: A coarse clock is checked in a model of this many layers, for sums that are this far from the latency.
MANY_LAYERS, MOST_MISMATCH = 20, 0.25
#: A layer is resolved if it takes this many times the timer's cost, or the clock's tick if that is longer.
RESOLVED_TICKS = 4

Number = TypeVar("Number", float, pl.Expr)


@dataclass(frozen=True)
class Estimate:
    mean: float
    margin: float | None
    count: int


@derived
def counted_steps(recording: Recording) -> pl.DataFrame:
    return recording["steps"].filter(IS_COUNTED)


def memory_steps(recording: Recording) -> pl.DataFrame:
    """Some runtimes state memory only for their first run, which in a trace may be set aside as cold."""
    counted = counted_steps(recording)
    if recording.manifest.is_live or counted["peak_bytes"].count():
        return counted
    return recording["steps"].filter("complete")


@derived
def working_steps(recording: Recording) -> pl.DataFrame:
    """The counted steps, without those of ranks that have no device where others do."""
    steps = counted_steps(recording)
    if not recording.manifest.on_accelerator or steps["rank"].n_unique() < 2:
        return steps
    working = steps.join(recording["timings"].filter(pl.col("device_ns") > 0), on="step", how="semi")
    return steps.join(working, on="rank", how="semi") if working.height else steps


def trim(manifest: Manifest) -> float:
    """Where steps differ, a heavy one is no outlier."""
    return 0 if manifest.steps_differ else TRIM


def low_end(mean: Number, margin: Number) -> Number:
    """As far below the mean by ratio as the high end is above it, since no time is 0 or less."""
    return mean * mean / (mean + margin)


def step_us(recording: Recording, pass_: Pass, column: str = "duration_ns") -> Estimate | None:
    steps = counted_steps(recording).filter(pl.col("pass") == pass_)
    time, variation = pl.col(column) / 1000, recording.manifest.variation
    if variation and variation.period and steps.height >= 2 * variation.period * steps["process"].n_unique():
        # The differences within a period are no uncertainty, so each place in it is moved onto the mean. With only
        # one period, that would leave no scatter at all.
        in_order = pl.int_range(pl.len()).over("process") % variation.period
        steps = steps.with_columns(place=pl.coalesce("period_position", in_order))
        time += time.mean().over("process") - time.mean().over("process", "place")
    found = estimate(steps.with_columns(time), ["pass"], column, trim(recording.manifest))
    return Estimate(*found.select("mean", "margin", "n").row(0)) if found.height else None


def timed(recording: Recording, table: str) -> pl.DataFrame:
    """The table's rows in counted steps, with the `process`, `rank`, `pass` and `weight` of each step."""
    steps = working_steps(recording).filter(pl.col("pass").is_in(TIMED_PASSES))
    return recording[table].join(weighted(steps, "pass").select("step", "process", "rank", "pass", "weight"), on="step")


def weighted(steps: pl.DataFrame, *within: str) -> pl.DataFrame:
    """With weights that sum to 1, and are shared equally among the ranks."""
    return steps.with_columns(weight=1 / (pl.len().over("rank", *within) * steps["rank"].n_unique()))


@derived
def layer_samples(recording: Recording) -> pl.DataFrame:
    """Each layer's time in each step, as `ns`: on the device if the model ran on one, and less the timer's cost."""
    host = pl.col("host_ns") - pl.col("timer_ns").fill_null(0)
    return timed(recording, "timings").with_columns(
        ns=pl.col("device_ns") if recording.manifest.on_accelerator else host
    )


@derived
def layer_times(recording: Recording) -> pl.DataFrame:
    """Null for a layer that is too quick for the runtime's clock."""
    times = _times_as_read(recording)
    if recording.manifest.is_live and recording.manifest.launch_times:
        return times.with_columns(pl.when(False).then(pl.col("duration_us", "low_us", "high_us", "raw_us")))
    if _has_running_means(recording):
        is_timed = pl.col("raw_us") > 0
        times = times.with_columns(
            pl.when(is_timed).then(pl.col("duration_us", "host_us", "raw_us")),
            pl.when(False).then(pl.col("low_us", "high_us")),
        )
    if not clock_is_too_coarse(recording):
        return times
    is_resolved = pl.col("mean") >= RESOLVED_TICKS * pl.col("timer").clip(recording.manifest.clock_ns)
    return times.with_columns(pl.when(is_resolved).then(pl.col("duration_us", "low_us", "high_us", "host_us")))


def _has_running_means(recording: Recording) -> bool:
    return recording.manifest.is_live and runtime(recording.manifest.runtime).has_running_means


def has_layers_too_quick(recording: Recording) -> bool:
    """Whether a layer with no time was only quicker than the clock, so that the other layers' times still stand."""
    return _has_running_means(recording) or clock_is_too_coarse(recording)


@derived
def clock_is_too_coarse(recording: Recording) -> bool:
    """Whether what is left of the layers' times, once the timer's cost is subtracted, is mostly that cost's error."""
    latency = step_us(recording, Pass.LATENCY) if recording.manifest.clock_ns else None
    if latency is None or (times := _times_as_read(recording)).height < MANY_LAYERS:
        return False
    framework = framework_times(recording)
    explained = float(times["duration_us"].sum()) + float(framework["self_us"].sum())
    timers = float(times["raw_us"].sum()) + float(framework.select(pl.col("self_us") + pl.col("timer_us")).sum().item())
    cost = (timers - explained) / latency.mean
    # Past three times the latency, a sum that matches does so by chance.
    return cost > 3 or (cost > 0.5 and abs(explained / latency.mean - 1) > MOST_MISMATCH)


@derived
def _times_as_read(recording: Recording) -> pl.DataFrame:
    """A layer that ran in only some steps is weighted by their share, so that the layers still add up to a step."""
    samples, manifest = layer_samples(recording), recording.manifest
    times = samples.group_by("layer").agg(
        ran=RAN,
        estimated=(pl.col("pass") == Pass.OPERATORS).any(),
        timer=pl.col("timer_ns").mean().fill_null(0),
        kernel_count=pl.col("kernels").mean(),
        runs=pl.col("calls").median(),
        median=pl.col("ns").median(),
    )
    times = times.join(estimate(samples, ["layer"], "ns", trim(manifest)), on="layer", how="left")
    if not manifest.steps_differ:
        # The operators' pass may have too few steps to trim all its stalls, which would pass for a slow operator.
        has_stall = (pl.col("n") < 2 * FEWEST_TRIMMED) & (pl.col("mean") > STALLED_RATIO * pl.col("median"))
        is_few = pl.col("estimated") & ((pl.col("n") < FEWEST_TRIMMED) | has_stall)
        times = times.with_columns(mean=pl.when(is_few).then("median").otherwise("mean"))

    def microseconds(nanoseconds: pl.Expr) -> pl.Expr:
        return nanoseconds.clip(0) * pl.col("ran") / 1000

    mean = pl.col("mean")
    times = times.drop("median").with_columns(
        pl.col("kernel_count") * pl.col("ran"),
        duration_us=microseconds(mean),
        low_us=microseconds(low_end(mean.clip(0), pl.col("margin")).fill_nan(0)),
        high_us=microseconds(mean + pl.col("margin")),
        raw_us=microseconds(mean + pl.col("timer")),
        ran_pct=100 * pl.col("ran"),
    )
    if not recording.manifest.on_accelerator:
        return times.with_columns(host_us="duration_us")
    for name in ("host", "busy"):
        means = trimmed(samples, ["layer"], f"{name}_ns", trim(manifest)).select("layer", pl.col("mean").alias(name))
        times = times.join(means, on="layer", how="left").with_columns(microseconds(pl.col(name)).alias(f"{name}_us"))
    return times.with_columns(device_us="duration_us")


@derived
def framework_times(recording: Recording) -> pl.DataFrame:
    """Each parent module's own time on the host, less the operators in it that are layers. The model itself is ""."""
    gaps = timed(recording, "gaps").with_columns(ns=pl.col("host_ns") - pl.col("timer_ns"))
    own = gaps.group_by("module").agg(ran=RAN, calls=pl.col("calls").median(), timer=pl.col("timer_ns").mean())
    estimates = (
        _times_as_read(recording)
        .filter("estimated")
        .join(recording["layers"], on="layer")
        .group_by(module=pl.when(pl.col("kind") == LayerKind.OPERATOR).then("parent").otherwise(pl.lit("")))
        .agg(operators_us=pl.col("duration_us").sum())
    )
    means = trimmed(gaps, ["module"], "ns", trim(recording.manifest))
    own = own.join(means, on="module").join(estimates, on="module", how="left")
    own_us = pl.col("mean") * pl.col("ran") / 1000 - pl.col("operators_us").fill_null(0)
    timer_us = pl.col("timer") * pl.col("ran") / 1000
    return own.select("module", "calls", self_us=own_us.clip(0), timer_us=(own_us + timer_us).clip(0) - own_us.clip(0))
