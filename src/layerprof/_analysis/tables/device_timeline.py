"""What a step's timeline needs besides its own spans, so that a device's tracks are blank only where it was idle."""

from collections.abc import Iterator
from contextlib import suppress

import polars as pl

from ..._model.errors import MissingData
from ..._model.kernel_names import GRAPH_LAUNCH
from ..._model.recording import Recording
from ..._model.schema import DEVICE_KINDS
from ..._model.trace import end_ns, named
from ..measures import device
from . import relations
from .modules import name_tree

STEP, IDLE, OTHER_STEP, REPLAYED = "step", "idle", "other step", "replayed module"
#: Shorter gaps than this share of the step could not be seen.
LEAST_IDLE_SHARE = 1e-4


def additions(recording: Recording, step: int, spans: pl.DataFrame) -> Iterator[pl.DataFrame]:
    if not device.has_device_clock(recording) or not (window := device.windows(recording).filter(step=step)).height:
        return
    begin, end, process, rank = window.select("begin", "end", "process", "rank").row(0)
    work = spans.filter(pl.col("kind").is_in(DEVICE_KINDS))
    yield _bars(STEP, "step", [(begin, end)])
    first, last = spans.select(pl.col("start_ns").min().clip(None, begin), end_ns.max().clip(end)).row(0)
    if work.height:
        busiest = work.group_by("lane").agg(pl.col("duration_ns").sum()).sort("duration_ns", "lane")["lane"][-1]
        yield _bars(OTHER_STEP, "(time before this step, no kernel)", [(first, begin)]).with_columns(
            lane=pl.lit(busiest)
        )
        yield _bars(OTHER_STEP, "(time after this step, no kernel)", [(end, last)]).with_columns(lane=pl.lit(busiest))
    others = device.device_work(recording).filter(pl.col("step") != step, process=process, rank=rank)
    start, until = pl.col("start_ns").clip(first), end_ns.clip(None, last)
    yield others.filter(start < until).select(
        start, pl.col("name", "lane").cast(pl.String), duration_ns=until - start, kind=pl.lit(OTHER_STEP)
    )
    yield _idle(recording, step, end - begin)
    with suppress(MissingData):
        yield _replayed_modules(recording, work)


def _bars(kind: str, name: str, extents: list[tuple[int, int]]) -> pl.DataFrame:
    rows = [(kind, name, start, end - start) for start, end in extents if end > start]
    schema = {"kind": pl.String, "name": pl.String, "start_ns": pl.Int64, "duration_ns": pl.Int64}
    return pl.DataFrame(rows, schema=schema, orient="row")


def _idle(recording: Recording, step: int, length_ns: int) -> pl.DataFrame:
    stretches = relations.idle_pairs(recording).filter(step=step).sort("start_ns")
    follows = (pl.col("start_ns") == (pl.col("start_ns") + pl.col("ns")).shift()) & (
        pl.col("idle") == pl.col("idle").shift()
    )
    joined = stretches.group_by(run=(~follows.fill_null(False)).cum_sum()).agg(
        pl.col("start_ns", "idle").first(),
        name=pl.concat_str("cause", pl.coalesce("operator", "range"), separator=": ", ignore_nulls=True).first(),
        duration_ns=pl.col("ns").sum(),
    )
    return (
        joined.filter(pl.col("duration_ns") > LEAST_IDLE_SHARE * length_ns).drop("run").with_columns(kind=pl.lit(IDLE))
    )


def _replayed_modules(recording: Recording, work: pl.DataFrame) -> pl.DataFrame:
    """A module in a graph takes no time on the host, so it is drawn from its first kernel to its last."""
    spans = recording["spans"]
    replays = spans["span"].filter(spans.select(named(spans, GRAPH_LAUNCH)).to_series())
    is_instant = spans["duration_ns"].gather(work["launched_by"]) == 0
    replayed = work.filter(pl.col("launched_by").is_in(replays.implode()) | is_instant).drop_nulls("layer_name")
    parents = dict(name_tree(recording).select("name", "parent").rows())
    extents: dict[str, tuple[int, int]] = {}
    for name, start, end in replayed.group_by("layer_name").agg(pl.col("start_ns").min(), end_ns.max()).rows():
        while (name := parents.get(name)) and parents.get(name):
            known = extents.get(name, (start, end))
            extents[name] = min(start, known[0]), max(end, known[1])
    return pl.concat(
        [_bars(REPLAYED, "", []), *(_bars(REPLAYED, name, [each]) for name, each in sorted(extents.items()))]
    )
