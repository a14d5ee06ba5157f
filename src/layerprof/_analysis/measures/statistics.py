"""The 20% trimmed mean, its 95% interval, and Student's t distribution."""

import functools
import math

import polars as pl

TRIM = 0.2


def trimmed(samples: pl.DataFrame, by: list[str], value: str, trim: float = TRIM) -> pl.DataFrame:
    """For each group: `mean`, the number of samples `n`, and `margin`, half the width of the 95% interval.

    The interval is Tukey and McLaughlin's. It is null for a single sample. Each `rank` is trimmed by itself and counts
    equally, since a rank that is always slow is no outlier.
    """
    if "rank" in samples and "rank" not in by and samples["rank"].n_unique() > 1:
        margin = pl.when(pl.col("margin").null_count() == 0).then((pl.col("margin") ** 2).sum().sqrt() / pl.len())
        ranks = trimmed(samples, [*by, "rank"], value, trim).sort(*by, "rank")
        return ranks.group_by(by).agg(pl.col("mean").mean(), pl.col("n").sum(), margin=margin)
    values, n = pl.col(value), pl.len().over(by)
    place, dropped = pl.int_range(pl.len()).over(by), (n * trim).floor()
    kept = pl.col("kept")
    groups = (
        samples.select(*by, values.cast(pl.Float64))
        .drop_nulls(value)
        .sort(*by, value)
        .with_columns(kept=pl.when((place >= dropped) & (place < n - dropped)).then(values))
        .with_columns(values.clip(kept.min().over(by), kept.max().over(by)))
        .group_by(by)
        .agg(mean=kept.mean(), n=pl.len(), kept=kept.count(), spread=values.std())
    )
    error = pl.col("spread") * pl.col("n").sqrt() / kept
    return groups.select(*by, "mean", "n", margin=error * t_critical(groups["kept"].cast(pl.Int64) - 1))


def estimate(samples: pl.DataFrame, by: list[str], value: str, trim: float = TRIM) -> pl.DataFrame:
    """As `trimmed`, for samples with a `process`.

    Steps in one process are not independent samples. With several processes, the interval is at least as wide as
    their means imply.
    """
    whole = trimmed(samples, by, value, trim)
    if samples["process"].n_unique() < 2:
        return whole
    means = (
        trimmed(samples, [*by, "process"], value, trim).group_by(by).agg(spread=pl.col("mean").std(), count=pl.len())
    )
    between = pl.col("spread") / pl.col("count").sqrt() * t_critical(means["count"].cast(pl.Int64) - 1)
    return whole.join(means.select(*by, between=between), on=by).select(
        *by, "mean", "n", margin=pl.max_horizontal("margin", "between")
    )


def t_critical(degrees: pl.Series) -> pl.Series:
    known = {each: _t_critical(each) for each in degrees.unique() if each > 0}
    return degrees.replace_strict(known, default=None, return_dtype=pl.Float64)


@functools.cache
def _t_critical(degrees: int) -> float:
    low, high = 1.9, 13.0
    while high - low > 1e-6:
        middle = (low + high) / 2
        low, high = (middle, high) if t_tails(middle, degrees) > 0.05 else (low, middle)
    return high


def t_tails(t: float, degrees: int) -> float:
    """The chance of a t this far from 0 on either side (Abramowitz and Stegun, 26.7.3 and 26.7.4)."""
    degrees = min(degrees, 1000)
    angle = math.atan(abs(t) / math.sqrt(degrees))
    odd = degrees % 2
    term, series = (math.cos(angle) if odd else 1.0), 0.0
    for power in range(odd, degrees - 1, 2):
        series += term
        term *= math.cos(angle) ** 2 * (power + 1) / (power + 2)
    inside = 2 / math.pi * (angle + math.sin(angle) * series) if odd else math.sin(angle) * series
    return max(0.0, 1 - inside)
