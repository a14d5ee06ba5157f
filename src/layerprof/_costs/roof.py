"""Places work on a device's roofline."""

import math

import polars as pl

from .._model.manifest import ANY_PRECISION, Peaks

#: Timing is noisy and peaks are nominal, so only past this is a figure flagged as above its roof.
ABOVE_ROOF_PCT = 110


def least_compute_us(peaks: Peaks | None) -> pl.Expr:
    """The time that `flops` take at the peak of their `precision`."""
    rates = peaks.flops_per_s if peaks else {}
    precision = pl.col("precision").replace("uint8", "int8")
    rate = precision.replace_strict(rates, default=None, return_dtype=pl.Float64).fill_null(
        pl.lit(rates.get(ANY_PRECISION), pl.Float64)
    )
    return pl.when(pl.col("flops") == 0).then(0.0).otherwise(pl.col("flops") / rate * 1e6)


def bandwidth(peaks: Peaks | None, moved: pl.Expr) -> pl.Expr:
    """On a CPU less data can come from a faster cache: the rate is that of the largest sweep not above it."""
    sweeps = sorted(peaks.bytes_per_s, reverse=True) if peaks else []
    slowest_first = [pl.when(moved >= size).then(rate) for size, rate in sweeps]
    return pl.coalesce(*slowest_first, pl.lit(sweeps[-1][1] if sweeps else None, pl.Float64))


def least_memory_us(peaks: Peaks | None, weights: pl.Expr, streamed: pl.Expr, calls: pl.Expr) -> pl.Expr:
    """Of `moved_bytes`, the `weights` were last read a whole step ago, and all that was `streamed` has passed since."""
    rest = pl.col("moved_bytes") - weights
    own = pl.col("moved_bytes") / calls
    return (weights / bandwidth(peaks, pl.max_horizontal(streamed, own)) + rest / bandwidth(peaks, own)) * 1e6


def only_streams(peaks: Peaks | None, weights: pl.Expr) -> pl.Expr:
    """A product that uses each weight once, and would wait for them from main memory, though a cache may keep up."""
    moved = pl.col("moved_bytes")
    from_main_memory = moved / bandwidth(peaks, pl.lit(math.inf)) * 1e6
    return (weights > moved / 2) & (pl.col("flops") <= 2 * weights) & (from_main_memory > least_compute_us(peaks))


def placed(
    work: pl.DataFrame, peaks: Peaks | None, compute_us: pl.Expr | None = None, memory_us: pl.Expr | None = None
) -> pl.DataFrame:
    """`work` has `flops`, `moved_bytes`, `precision` and `duration_us`. Nothing is clamped to the roof.

    For a sum of layers, `compute_us` is their least time at their several precisions.
    """
    moved, duration = pl.col("moved_bytes"), pl.when(pl.col("duration_us") > 0).then("duration_us")
    compute = least_compute_us(peaks) if compute_us is None else compute_us
    memory = moved / bandwidth(peaks, moved) * 1e6 if memory_us is None else memory_us
    least = pl.when(compute + memory > 0).then(pl.max_horizontal(compute, memory))
    return work.with_columns(
        intensity=pl.when(moved > 0).then(pl.col("flops") / moved),
        gflops_per_s=pl.col("flops") / duration / 1e3,
        gb_per_s=moved / duration / 1e3,
        bound=pl.when(least == compute).then(pl.lit("compute")).when(least == memory).then(pl.lit("memory")),
        pct_of_roof=100 * least / duration,
        above_roof=100 * least / duration > ABOVE_ROOF_PCT,
    )
