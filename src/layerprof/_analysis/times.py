"""Per-step times: of the whole model, of each layer, and of the framework between them."""

from dataclasses import dataclass

import polars as pl

from layerprof_probe.protocol import Pass

from .._model.recording import Recording, derived
from .._model.schema import LayerKind
from .statistics import estimate, trimmed

#: The passes whose layer times are used. Only operators outside leaf modules take theirs from the second.
TIMED_PASSES = [Pass.LAYERS, Pass.OPERATORS]
#: The share of the steps in which something ran. Rounding makes that of all the steps exactly 1.
RAN = pl.col("weight").sum().round(12)


@dataclass(frozen=True)
class Estimate:
    mean: float
    margin: float | None
    count: int


@derived
def counted_steps(recording: Recording) -> pl.DataFrame:
    return recording["steps"].filter(~pl.col("warmup") & pl.col("complete"))


def step_us(recording: Recording, pass_: Pass, column: str = "duration_ns") -> Estimate | None:
    steps = counted_steps(recording).filter(pl.col("pass") == pass_)
    found = estimate(steps.with_columns(pl.col(column) / 1000), ["pass"], column)
    return Estimate(*found.select("mean", "margin", "n").row(0)) if found.height else None


def timed(recording: Recording, table: str) -> pl.DataFrame:
    """The table's rows in counted steps, with the `process`, `rank`, `pass` and `weight` of each step."""
    steps = counted_steps(recording).filter(pl.col("pass").is_in(TIMED_PASSES))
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
    """A layer that ran in only some steps is weighted by their share, so that the layers still add up to a step."""
    samples = layer_samples(recording)
    times = samples.group_by("layer").agg(
        ran=RAN,
        estimated=(pl.col("pass") == Pass.OPERATORS).any(),
        timer=pl.col("timer_ns").mean().fill_null(0),
        kernel_count=pl.col("kernels").mean(),
    )
    times = times.join(estimate(samples, ["layer"], "ns"), on="layer", how="left")

    def microseconds(nanoseconds: pl.Expr) -> pl.Expr:
        return nanoseconds.clip(0) * pl.col("ran") / 1000

    mean = pl.col("mean")
    times = times.with_columns(
        pl.col("kernel_count") * pl.col("ran"),
        duration_us=microseconds(mean),
        low_us=microseconds(mean - pl.col("margin")),
        high_us=microseconds(mean + pl.col("margin")),
        raw_us=microseconds(mean + pl.col("timer")),
        ran_pct=100 * pl.col("ran"),
    )
    if not recording.manifest.on_accelerator:
        return times.with_columns(host_us="duration_us")
    for name in ("host", "busy"):
        means = trimmed(samples, ["layer"], f"{name}_ns").select("layer", pl.col("mean").alias(name))
        times = times.join(means, on="layer", how="left").with_columns(microseconds(pl.col(name)).alias(f"{name}_us"))
    return times.with_columns(device_us="duration_us")


@derived
def framework_times(recording: Recording) -> pl.DataFrame:
    """Each parent module's own time on the host, less the operators in it that are layers. The model itself is ""."""
    gaps = timed(recording, "gaps").with_columns(ns=pl.col("host_ns") - pl.col("timer_ns"))
    own = gaps.group_by("module").agg(ran=RAN, calls=pl.col("calls").median(), timer=pl.col("timer_ns").mean())
    estimates = (
        layer_times(recording)
        .filter("estimated")
        .join(recording["layers"], on="layer")
        .group_by(module=pl.when(pl.col("kind") == LayerKind.OPERATOR).then("parent").otherwise(pl.lit("")))
        .agg(operators_us=pl.col("duration_us").sum())
    )
    own = own.join(trimmed(gaps, ["module"], "ns"), on="module").join(estimates, on="module", how="left")
    own_us = pl.col("mean") * pl.col("ran") / 1000 - pl.col("operators_us").fill_null(0)
    timer_us = pl.col("timer") * pl.col("ran") / 1000
    return own.select("module", "calls", self_us=own_us.clip(0), timer_us=(own_us + timer_us).clip(0) - own_us.clip(0))
