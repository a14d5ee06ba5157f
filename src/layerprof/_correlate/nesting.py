"""Which span lies inside which, and what follows from that. Arrays use -1 for none."""

import numpy as np
import numpy.typing as npt
import polars as pl

from .._model.schema import SpanKind, numbered
from .._model.trace import end_ns, on_device

Indexes = npt.NDArray[np.int32]
Mask = npt.NDArray[np.bool_]

_BLOCK = 2**15


def link(spans: pl.DataFrame) -> pl.DataFrame:
    """Number the spans, and add `parent` by containment on a lane and `launched_by` by `correlation`.

    The frame is emptied as it is sorted, so that a large trace is never held twice.
    """
    lane = spans["lane"].cast(pl.Categorical).to_physical().to_numpy()
    order = _parents_first(spans, lane)
    lane, rows = lane[order], pl.Series(order, dtype=pl.UInt32)
    del order
    spans = numbered(pl.DataFrame(spans.drop_in_place(name).gather(rows) for name in spans.columns), "span")
    holds = mask(spans, pl.col("holds") if "holds" in spans else ~on_device)
    parent = _parents(lane, spans["start_ns"].to_numpy(), spans["duration_ns"].to_numpy(), holds)
    launch = _launches(spans) if "correlation" in spans else np.full(spans.height, -1, np.int32)
    if "correlation" in spans:
        # Ids rise with time, so device work with a lower one than any launch's was launched before the recording.
        spans = spans.with_columns(is_early=pl.col("correlation") < pl.col("correlation").filter(~on_device).min())
    spans = spans.drop("order", "correlation", "holds", strict=False)
    return spans.with_columns(parent=nullable(parent), launched_by=nullable(launch))


def _parents_first(spans: pl.DataFrame, lane: npt.NDArray[np.uint32]) -> npt.NDArray[np.intp]:
    """By lane and start. Only the few spans that start together need the slower keys."""
    start = spans["start_ns"].to_numpy()
    order = np.lexsort((start, lane))
    same = (np.diff(start[order]) == 0) & (np.diff(lane[order]) == 0)
    tied = np.flatnonzero(np.append(same, False) | np.append(False, same))[: len(order)]
    keys = [pl.col("lane").cast(pl.Categorical).to_physical(), "start_ns", -pl.col("duration_ns"), "kind"]
    keys += [name for name in ("order", "name") if name in spans]
    order[tied] = spans[order[tied]].with_columns(place=order[tied]).sort(keys)["place"].to_numpy()
    return order


def _launches(spans: pl.DataFrame) -> Indexes:
    """For device work, the outermost host span with its correlation id."""
    ids = spans.select("span", "correlation", device=on_device).drop_nulls()
    hosts, work = ids.filter(~pl.col("device")).sort("correlation", maintain_order=True), ids.filter("device")
    launch = np.full(spans.height, -1, np.int32)
    if hosts.height:
        known, wanted = hosts["correlation"].to_numpy(), work["correlation"].to_numpy()
        place = np.searchsorted(known, wanted).clip(max=hosts.height - 1)
        launch[work["span"].to_numpy()] = np.where(known[place] == wanted, hosts["span"].to_numpy()[place], -1)
    return launch


def _parents(
    lane: npt.NDArray[np.uint32], start: npt.NDArray[np.int64], duration: npt.NDArray[np.int64], holds: Mask
) -> Indexes:
    """Each span starts with its predecessor as candidate, and climbs that one's candidates until one holds it."""
    end = np.where(holds & (duration > 0), start + duration, np.iinfo(np.int64).min)
    # Clocks let a child overrun its parent a little, so it is enough that the parent reaches its middle.
    reach = start + (duration + 1) // 2
    parent = np.arange(-1, len(start) - 1, dtype=np.int32)
    parent[1:][lane[1:] != lane[:-1]] = -1
    for first in range(0, len(start), _BLOCK):
        open_ = first + np.flatnonzero(parent[first : first + _BLOCK] >= 0)
        while len(open_):
            open_ = open_[end[parent[open_]] < reach[open_]]
            parent[open_] = parent[parent[open_]]
            open_ = open_[parent[open_] >= 0]
    return parent


def with_callers(spans: pl.DataFrame) -> pl.DataFrame:
    """Adds `caller`, where a thread with no ranges launched work while the one thread that has them was in one.

    That is how a backward pass runs.
    """
    launches = spans.select("span", "lane", "start_ns", "parent")[spans["launched_by"].drop_nulls().unique()]
    launches = launches.filter(pl.col("parent").is_null()).sort("start_ns")
    if not launches.height:
        return spans
    is_range = mask(spans, pl.col("kind").is_in([SpanKind.MODULE, SpanKind.ANNOTATION])) & ~flagged(spans, "is_frame")
    ranges = spans.select("span", "lane", "start_ns", end_ns).filter(is_range)
    if ranges["lane"].n_unique() != 1:
        return spans
    launches = launches.filter(pl.col("lane") != ranges["lane"][0])
    at, parent = launches["start_ns"].to_numpy(), indexes(spans["parent"])
    end = spans.select(end_ns).to_series().to_numpy()
    # The last range to have begun, or the first around it that has not ended.
    found = np.append(ranges["span"].to_numpy(), -1)[np.searchsorted(ranges["start_ns"], at, side="right") - 1]
    while (has_ended := (found >= 0) & (end[found] < at)).any():
        found[has_ended] = parent[found[has_ended]]
    caller = parent.copy()
    caller[launches["span"].to_numpy()] = found
    return spans.with_columns(caller=nullable(caller))


def callers(spans: pl.DataFrame) -> Indexes:
    return indexes(spans["caller" if "caller" in spans else "parent"])


def nearest(parent: Indexes, wanted: Mask) -> Indexes:
    """For each span, itself if it is wanted, else its closest wanted ancestor."""
    if not wanted.any():
        return np.full(len(parent), -1, np.int32)
    # A last slot stands for "none", and -1 indexes it, so many spans can jump together until nothing moves.
    found = np.arange(len(parent) + 1, dtype=np.int32)
    found[-1] = -1
    np.copyto(found[:-1], parent, where=~wanted)
    # Parents come first, so each block needs only those before it, and stays in the cache until it is settled.
    for start in range(0, len(parent), _BLOCK):
        block = found[start : start + _BLOCK]
        while not np.array_equal(further := found.take(block), block):
            block[:] = further
    return found[:-1]


def enclosing(parent: Indexes, wanted: Mask) -> Indexes:
    """For each span, its closest wanted ancestor."""
    return take(nearest(parent, wanted), parent)


def holding(parent: Indexes, wanted: Mask) -> Mask:
    """Which spans have a wanted span somewhere inside them."""
    holds = np.zeros(len(parent), dtype=bool)
    above = parent[wanted]
    while len(above := above[above >= 0]):
        above = pl.Series(above[~holds[above]]).unique().to_numpy()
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
    return np.append(values, np.int32(-1))[at]


def rows_at(frame: pl.DataFrame, at: pl.Series) -> pl.DataFrame:
    """A null gives a row of nulls."""
    return pl.DataFrame(column.gather(at) for column in frame)


def indexes(column: pl.Series) -> Indexes:
    return column.fill_null(-1).to_numpy()


def nullable(values: Indexes) -> pl.Series:
    series = pl.Series(values, dtype=pl.Int32)
    return pl.select(pl.when(series >= 0).then(series)).to_series()


def mask(spans: pl.DataFrame, condition: pl.Expr) -> Mask:
    return spans.select(condition.fill_null(False)).to_series().to_numpy()


def flagged(spans: pl.DataFrame, column: str) -> Mask:
    """A flag that the reader left out is nowhere set."""
    return mask(spans, pl.col(column)) if column in spans else np.zeros(spans.height, dtype=bool)


def among(spans: pl.DataFrame, chosen: pl.Series) -> Mask:
    found = np.zeros(spans.height, dtype=bool)
    found[chosen.to_numpy()] = True
    return found


def in_order(runs: pl.DataFrame, spans: pl.DataFrame) -> pl.DataFrame:
    """Rows that each have a `span`, with its step and start, in the order of execution."""
    times = spans.select("step", "start_ns")[runs["span"]]
    return runs.with_columns(times.get_columns()).sort("step", "start_ns", maintain_order=True)


def starts_layer(spans: pl.DataFrame) -> pl.Expr:
    """Whether a span is the outermost one of an execution of a layer."""
    return (
        ~on_device & pl.col("layer").is_not_null() & pl.col("layer").ne_missing(spans["layer"].gather(spans["parent"]))
    )


def busy_ns(spans: pl.DataFrame, by: list[str]) -> pl.DataFrame:
    """The length of the union of each group's intervals: time in which at least one was running."""
    ordered = spans.select(*by, "start_ns", end_ns).sort(*by, "start_ns")
    begins = pl.any_horizontal(pl.col(by).ne_missing(pl.col(by).shift()))
    # Each group's intervals are moved to start where the previous group's end, so one running maximum serves all.
    group = ordered.select(begins.cum_sum() - 1).to_series().to_numpy()
    first = np.flatnonzero(mask(ordered, begins))
    start, end = ordered["start_ns"].to_numpy(), ordered["end_ns"].to_numpy()
    extent = np.maximum.reduceat(end, first) - start[first]
    shift = (np.cumsum(extent) - extent - start[first])[group]
    covered = np.append(0, np.maximum.accumulate(end + shift))[:-1]
    fresh = (end + shift - np.maximum(start + shift, covered)).clip(0)
    return ordered[first].select(by).with_columns(busy_ns=pl.Series(np.add.reduceat(fresh, first), dtype=pl.Int64))
