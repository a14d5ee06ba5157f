"""Which span lies inside which, and what follows from that. Arrays use -1 for none."""

import numpy as np
import numpy.typing as npt
import polars as pl

from .._model.schema import DEVICE_KINDS, numbered

Indexes = npt.NDArray[np.int32]
Mask = npt.NDArray[np.bool_]

on_device = pl.col("kind").is_in(DEVICE_KINDS)
end_ns = (pl.col("start_ns") + pl.col("duration_ns")).alias("end_ns")


def link(spans: pl.DataFrame, holds_others: pl.Expr = ~on_device) -> pl.DataFrame:
    """Number the spans, and add `parent` by containment on a lane and `launched_by` by `correlation`.

    `order`, where present, settles which of two spans with the same start and length is the parent.
    """
    ties = [name for name in ("order", "name") if name in spans.columns]
    lane = pl.col("lane").cast(pl.Categorical).to_physical()
    spans = numbered(spans.sort(lane, "start_ns", -pl.col("duration_ns"), "kind", *ties), "span")
    lanes, start, duration, holds = spans.select(lane, "start_ns", "duration_ns", holds_others.alias("holds"))
    parent = _parents(lanes.to_numpy(), start.to_numpy(), duration.to_numpy(), holds.to_numpy())
    spans = spans.with_columns(parent=nullable(parent), launched_by=pl.lit(None, pl.Int32))
    if "correlation" not in spans.columns:
        return spans
    launches = spans.filter(~on_device, pl.col("correlation").is_not_null()).select("correlation", "span")
    launches = launches.unique("correlation", keep="first", maintain_order=True)
    launch = pl.col("correlation").replace_strict(*launches, default=None, return_dtype=pl.Int32)
    return spans.with_columns(launched_by=pl.when(on_device).then(launch))


def _parents(
    lane: npt.NDArray[np.uint32], start: npt.NDArray[np.int64], duration: npt.NDArray[np.int64], holds: Mask
) -> Indexes:
    """Each span starts with its predecessor as candidate, and climbs that one's candidates until one holds it."""
    end = np.where(holds & (duration > 0), start + duration, np.iinfo(np.int64).min)
    # Clocks let a child overrun its parent a little, so it is enough that the parent reaches its middle.
    reach = start + (duration + 1) // 2
    parent = np.arange(-1, len(start) - 1, dtype=np.int32)
    parent[1:][lane[1:] != lane[:-1]] = -1
    open_ = np.flatnonzero(parent >= 0)
    while len(open_):
        open_ = open_[end[parent[open_]] < reach[open_]]
        parent[open_] = parent[parent[open_]]
        open_ = open_[parent[open_] >= 0]
    return parent


def nearest(parent: Indexes, wanted: Mask) -> Indexes:
    """For each span, itself if it is wanted, else its closest wanted ancestor."""
    found = np.where(wanted, np.arange(len(parent), dtype=np.int32), parent)
    open_ = np.flatnonzero(found >= 0)
    while len(open_):
        open_ = open_[~wanted[found[open_]]]
        found[open_] = found[found[open_]]
        open_ = open_[found[open_] >= 0]
    return found


def enclosing(parent: Indexes, wanted: Mask) -> Indexes:
    """For each span, its closest wanted ancestor."""
    return take(nearest(parent, wanted), parent)


def holding(parent: Indexes, wanted: Mask) -> Mask:
    """Which spans have a wanted span somewhere inside them."""
    holds = np.zeros(len(parent), dtype=bool)
    above = parent[wanted]
    while len(above := np.unique(above[above >= 0])):
        above = above[~holds[above]]
        holds[above] = True
        above = parent[above]
    return holds


def self_ns(spans: pl.DataFrame, counted: Mask) -> npt.NDArray[np.int64]:
    """Each span's duration less that of the counted spans directly inside it."""
    duration = spans["duration_ns"].to_numpy()
    above = enclosing(indexes(spans["parent"]), counted)
    inner = counted & (above >= 0)
    own = duration.copy()
    np.subtract.at(own, above[inner], duration[inner])
    return np.maximum(own, 0)


def take(values: Indexes, at: Indexes) -> Indexes:
    return np.where(at >= 0, values[at], np.int32(-1))


def indexes(column: pl.Series) -> Indexes:
    return column.fill_null(-1).to_numpy()


def nullable(values: Indexes) -> pl.Series:
    series = pl.Series(values, dtype=pl.Int32)
    return series.set(series < 0, None) if len(series) else series


def mask(spans: pl.DataFrame, condition: pl.Expr) -> Mask:
    return spans.select(condition.fill_null(False)).to_series().to_numpy()


def named(spans: pl.DataFrame, pattern: str) -> pl.Expr:
    """Whether a span's name matches. The pattern is tried once for each distinct name."""
    names = spans["name"].unique().cast(pl.String)
    return pl.col("name").is_in(names.filter(names.str.contains(pattern)).to_list())


def starts_layer(spans: pl.DataFrame) -> pl.Expr:
    """Whether a span is the outermost one of an execution of a layer."""
    return (
        ~on_device & pl.col("layer").is_not_null() & pl.col("layer").ne_missing(spans["layer"].gather(spans["parent"]))
    )


def busy_ns(spans: pl.DataFrame, by: list[str]) -> pl.DataFrame:
    """The length of the union of each group's intervals: time in which at least one was running."""
    ordered = spans.select(*by, "start_ns", end_ns).sort(*by, "start_ns")
    covered = pl.col("end_ns").cum_max().shift().over(by)
    fresh = (pl.col("end_ns") - pl.max_horizontal("start_ns", covered)).clip(0)
    return ordered.with_columns(busy_ns=fresh).group_by(by).agg(pl.col("busy_ns").sum())
