"""The `idle` table: why a device ran nothing, and where the host was meanwhile."""

import numpy as np
import polars as pl

from layerprof_probe.protocol.messages import RangeKind

from ..._correlate.nesting import mask, rows_at
from ..._model.kernel_names import SYNC, WAIT_FOR_RESULTS
from ..._model.recording import Recording, derived
from ..._model.schema import SpanKind
from ..._model.table import Table
from ..._model.trace import end_ns, named
from ..measures import device
from ..measures.intervals import Intervals, Times, bounds
from ..measures.marked_ranges import user_marks
from ..measures.pauses import PAUSE_US
from ..measures.times import trim, weighted

IDLE_COLUMNS = ["cause", "range", "duration_us", "step_pct", "operator"]
_KEY = {"cause": pl.String, "range": pl.String, "operator": pl.String, "sync": pl.String, "is_pause": pl.Boolean}
CAUSE = ["cause", "range", "operator"]
_STRETCHES = {"step": pl.Int32, "rank": pl.Int32, **_KEY, "start_ns": pl.Int64, "ns": pl.Int64, "layer": pl.Int32}


def idle(recording: Recording) -> Table:
    device.require_device_clock(recording)
    frame = idle_times(recording).group_by("cause", "range", "operator").agg(pl.col("duration_us").sum())
    frame = frame.with_columns(step_pct=100 * pl.col("duration_us") / device.device_means(recording)["traced_us"])
    return Table.of(
        "idle", frame.sort(-pl.col("duration_us"), "cause", "range", "operator"), IDLE_COLUMNS, IDLE_COLUMNS
    )


@derived
def by_rank(recording: Recording) -> Table:
    """Each rank's own, as shares of its own step."""
    steps = device.device_steps(recording).group_by("rank").agg(pl.col("traced_us").mean())
    frame = idle_times(recording).group_by("rank", *CAUSE).agg(pl.col("duration_us").sum() * steps.height)
    frame = frame.join(steps, on="rank").with_columns(step_pct=100 * pl.col("duration_us") / pl.col("traced_us"))
    columns = [*IDLE_COLUMNS, "rank"]
    return Table.of("idle", frame.sort(-pl.col("duration_us"), "rank", *CAUSE), columns, IDLE_COLUMNS)


@derived
def stretches(recording: Recording) -> pl.DataFrame:
    """Each stretch of idle time that has one cause, with the `layer` whose work ended its gap."""
    parts = [_of_rank(recording, steps, work) for steps, work in device.by_clock(recording)]
    return pl.concat([pl.DataFrame(schema=_STRETCHES), *parts])


@derived
def idle_times(recording: Recording) -> pl.DataFrame:
    """Means over the steps that the summary's trimmed mean keeps, so that they add up to its idle time.

    `sync` is the layer or the call whose wait for the device emptied its queue. `is_pause` marks long gaps.
    """
    place, count = pl.col("idle_us").rank("ordinal").over("rank"), pl.len().over("rank")
    dropped = (count * trim(recording.manifest)).floor()
    kept = weighted(device.device_steps(recording).filter(place > dropped, place <= count - dropped))
    samples = stretches(recording).group_by("step", *_KEY).agg(pl.col("ns").sum()).join(kept, on="step")
    frame = samples.group_by("rank", *_KEY).agg(duration_us=pl.col("ns").dot("weight") / 1000)
    return frame.sort(-pl.col("duration_us"), "rank", *_KEY)


def _of_rank(recording: Recording, steps: pl.DataFrame, work: pl.DataFrame) -> pl.DataFrame:
    """Time is cut wherever anything begins or ends, so that each piece has one step, one cause and one range."""
    work = work.sort("start_ns")
    launches = rows_at(recording["spans"].select("lane", "start_ns", "duration_ns"), work["launched_by"])
    # A launch that stalls, as on loading its kernel, has queued nothing until it ends.
    stalls = pl.col("duration_ns") >= PAUSE_US * 1000
    queued = pl.min_horizontal(end_ns, work["start_ns"])
    launches = launches.with_columns(start_ns=pl.when(stalls).then(queued).otherwise("start_ns"))
    lanes = launches["lane"].drop_nulls().unique().cast(pl.String)
    marks = user_marks(recording).join(steps, on="step", how="semi")
    marks = marks.filter(pl.col("lane").is_in(lanes.implode()) | lanes.is_empty())
    syncs = _syncs(recording).filter(
        pl.col("lane").is_in(lanes.implode()) | (pl.col("operator") == WAIT_FOR_RESULTS),
        process=steps["process"][0],
        rank=steps["rank"][0],
    )
    slow_calls = _slow_calls(recording).join(steps, on="step", how="semi").filter(pl.col("lane").is_in(lanes.implode()))
    busy, starts = Intervals.of(work), work["start_ns"].to_numpy()
    # Work with no launch in the file was launched earlier, or elsewhere.
    launched = np.append(launches["start_ns"].fill_null(np.iinfo(np.int64).min).to_numpy(), np.iinfo(np.int64).max)
    begins, ends = steps["begin"].to_numpy(), steps["end"].to_numpy()
    edges = [
        begins,
        ends,
        busy.starts,
        busy.ends,
        launches["start_ns"].drop_nulls().to_numpy(),
        *bounds(marks),
        *bounds(syncs),
        *bounds(slow_calls),
        _caught_up(syncs),
    ]
    cuts = np.unique(np.concatenate(edges))
    at, until = cuts[:-1], cuts[1:]
    step = np.searchsorted(begins, at, side="right") - 1
    is_idle = (step >= 0) & (at < ends[step]) & (busy.within(at, until) == 0)
    at, until, step = at[is_idle], until[is_idle], step[is_idle]
    following = np.searchsorted(starts, at, side="right")
    is_queued = launched[following] <= at
    in_sync = Intervals.of(syncs).within(at, until) > 0
    in_data = Intervals.of(marks.filter(kind=RangeKind.DATA)).within(at, until) > 0
    cause = np.select([is_queued, in_sync, in_data], [0, 1, 2], 3)
    pieces = pl.DataFrame(
        {
            "step": steps["step"].gather(step),
            "cause": pl.Series(["queued", "sync", "data", "host"]).gather(cause),
            "range": _innermost(marks, at),
            "operator": _innermost(slow_calls, at),
            "sync": _draining(syncs, busy, at),
            "start_ns": at,
            "ns": until - at,
            "layer": recording["spans"]["layer"].gather(work["span"].extend_constant(None, 1).gather(following)),
        }
    )
    pieces = pieces.with_columns(pl.when(cause="host").then("operator"))
    gap = np.searchsorted(busy.ends, at, side="right")
    pieces = pieces.with_columns(gap=gap).with_columns(is_pause=pl.col("ns").sum().over("gap") >= PAUSE_US * 1000)
    return pieces.with_columns(rank=pl.lit(steps["rank"][0], pl.Int32)).select(*_STRETCHES)


@derived
def _slow_calls(recording: Recording) -> pl.DataFrame:
    """Operators and calls of the device's API that are long enough to be most of a pause, in time of their own."""
    spans = recording["spans"]
    is_call = pl.col("kind").is_in([SpanKind.OPERATOR, SpanKind.LAUNCH])
    is_slow = mask(spans, is_call & (pl.col("duration_ns") >= PAUSE_US * 500))
    slow = spans.select("span", "step", "start_ns", "duration_ns", "name", "lane").filter(is_slow)
    inner = spans.select("parent", "duration_ns").filter(pl.col("parent").is_in(slow["span"].implode()))
    inner = inner.group_by(span="parent").agg(inner_ns=pl.col("duration_ns").sum())
    slow = slow.join(inner, on="span", how="left").filter(2 * pl.col("inner_ns").fill_null(0) < pl.col("duration_ns"))
    return slow.with_columns(pl.col("name", "lane").cast(pl.String))


def _caught_up(syncs: pl.DataFrame) -> Times:
    """Without a wait, the host would be ahead by its length. Any idle time past that is not the wait's fault."""
    return bounds(syncs)[1] + syncs["duration_ns"].to_numpy()


def _draining(syncs: pl.DataFrame, busy: Intervals, times: Times) -> pl.Series:
    """For each idle time, what the host was waiting in when the device ran out of work, if anything."""
    syncs, last = syncs.sort("start_ns"), np.searchsorted(busy.ends, times, side="right") - 1
    if not syncs.height or not len(busy.ends):
        return pl.Series([None] * len(times), dtype=pl.String)
    starts, ends = bounds(syncs)
    call = np.searchsorted(starts, busy.ends[last], side="right") - 1
    is_drained = (last >= 0) & (call >= 0) & (busy.ends[last] <= ends[call]) & (times < _caught_up(syncs)[call])
    return syncs["operator"].gather(pl.Series(np.where(is_drained, call, -1)).replace(-1, None))


@derived
def _syncs(recording: Recording) -> pl.DataFrame:
    """Calls in which the host waits for the device. An asynchronous copy does, if it outlasts the copy itself."""
    spans = recording["spans"]
    copies = device.device_work(recording).filter(kind=SpanKind.COPY).drop_nulls("launched_by")
    outlasts = spans[copies["launched_by"]].select(end_ns).to_series() >= copies.select(end_ns).to_series()
    is_waiting = named(spans, f"{SYNC}|{WAIT_FOR_RESULTS}") | pl.col("span").is_in(
        copies["launched_by"].filter(outlasts).implode()
    )
    calls = spans.filter(pl.col("kind") == SpanKind.LAUNCH, is_waiting)
    if recording.manifest.origin == "run":
        # The wait that ends each step is ours. The model's own are within its call.
        calls = calls.drop_nulls("parent")
    clocks = recording["steps"].select("process", "rank")[calls["step"]]
    layer = recording["layers"]["name"].gather(calls["layer"])
    operator = pl.coalesce(layer, pl.col("name").cast(pl.String))
    return calls.select("start_ns", "duration_ns", pl.col("lane").cast(pl.String), operator=operator).hstack(clocks)


def _innermost(marks: pl.DataFrame, times: Times) -> pl.Series:
    """The name of the shortest range around each time, which are in order."""
    marks = marks.sort("duration_ns", descending=True)
    found = np.full(len(times), -1)
    for place, (first, last) in enumerate(zip(*(np.searchsorted(times, each) for each in bounds(marks)), strict=True)):
        found[first:last] = place
    return marks["name"].gather(pl.Series(found).replace(-1, None))
