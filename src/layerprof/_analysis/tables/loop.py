"""The `loop` table: all of a script's recorded time, by activity."""

import polars as pl

from layerprof_probe.protocol.messages import UNNAMED

from ..._model.recording import Recording, derived
from ..._model.schema import LoopKind
from ..._model.table import Table
from ..measures.times import counted_steps
from .ranges import range_times

LOOP_COLUMNS = ["name", "kind", "calls", "total_us", "loop_pct", "duration_us", "function", "location"]
#: The summary leads with the loop where its steps have less of it than this.
MOSTLY_STEPS_PCT = 90


def loop(recording: Recording) -> Table:
    brief = ["name", "loop_pct", "total_us", "calls", "function", "location", "duration_us"]
    lack = "Only a recording of a script has a loop. Use layerprof record."
    return Table.of("loop", activities(recording), LOOP_COLUMNS, brief, lack)


@derived
def activities(recording: Recording) -> pl.DataFrame:
    """The largest first. With several ranks, the mean of theirs."""
    ranks = max(1, recording["loop"]["rank"].n_unique())
    rows = recording["loop"].group_by("name", "kind", maintain_order=True)
    frame = rows.agg(
        pl.col("function", "location").drop_nulls().first(),
        recurs=pl.col("recurs").fill_null(pl.col("calls") > 1).any(),
        calls=(pl.col("calls").sum() / ranks).ceil().cast(pl.Int64),
        total_us=pl.col("total_ns").sum() / 1000 / ranks,
        duration_us=pl.col("total_ns").sum() / 1000 / pl.col("calls").sum(),
    )
    functions = {each.manifest.activity: _main_function(each) for each in recording.activities}
    return frame.with_columns(
        pl.col("function").fill_null(pl.col("name").replace_strict(functions, default=None, return_dtype=pl.String)),
        loop_pct=(100 * pl.col("total_us") / pl.col("total_us").sum()).fill_nan(None),
    ).sort("total_us", descending=True, maintain_order=True)


def steps_pct(recording: Recording) -> float:
    rows = activities(recording).filter(kind=LoopKind.STEPS).drop_nulls("loop_pct")
    return float(rows["loop_pct"].sum()) if rows.height else 100


def step_count(recording: Recording) -> int:
    return max(1, int(activities(recording).filter(kind=LoopKind.STEPS)["calls"].sum()))


def _main_function(activity: Recording) -> str | None:
    rows = range_times(activity).filter(pl.col("name") != UNNAMED).drop_nulls("self_us")
    usual_us = counted_steps(activity).select(pl.col("duration_ns").median() / 1000).item()
    return rows["name"][0] if rows.height and usual_us and rows["self_us"][0] > usual_us / 2 else None
