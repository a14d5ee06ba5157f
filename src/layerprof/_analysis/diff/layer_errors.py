"""Which layers add the error, and which quantised ones to leave in float."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import polars as pl

from layerprof_probe.protocol.examination import RowError
from layerprof_probe.protocol.notes import Note

from ..._model.recording import Recording
from ..._runtimes import runtime
from ..tables.layers import is_quantised

#: Float32's own rounding leaves a layer at least this close.
ROUNDING_DB = 125
#: A row stands out if its local error is this far below the middle row's. Those within the second of the worst lead.
STANDS_OUT_DB, LEADS_DB = 12, 6
#: A layer whose error is as large as its signal has other weights, if nearly all such layers are so.
UNRELATED_DB, UNRELATED_SHARE = 3, 0.8
FEWEST_LISTED, MOST_LISTED = 4, 8
WEIGHTED = ["convolution", "matmul", "recurrent"]


@dataclass(frozen=True)
class LayerErrors:
    rows: list[RowError] = field(default_factory=list)
    notes: list[Note] = field(default_factory=list)
    #: By a side's letter: the first layer seen to have NaN or infinity, and the first to differ from run to run.
    first_not_finite: dict[str, str] = field(default_factory=dict)
    first_unsteady: dict[str, str] = field(default_factory=dict)


def has_quantised_weights(layers: pl.DataFrame) -> bool:
    return layers.filter(is_quantised(), pl.col("category").is_in(WEIGHTED)).height > 0


def errors(rows: Sequence[RowError], b_layers: pl.DataFrame) -> pl.DataFrame:
    """By `row`."""
    by_channel = has_quantised_weights(b_layers)
    listed = [(each.row, each.sqnr_db, each.channel_sqnr_db if by_channel else each.local_sqnr_db) for each in rows]
    schema = {"row": pl.Int64, "sqnr_db": pl.Float64, "local_sqnr_db": pl.Float64}
    results = pl.DataFrame(listed, schema=schema, orient="row")
    return results.group_by("row").agg(pl.col("sqnr_db").last(), pl.col("local_sqnr_db").min())


def have_other_weights(rows: pl.DataFrame) -> bool:
    local = rows.filter(pl.col("category").is_in(WEIGHTED))["local_sqnr_db"].drop_nulls()
    return len(local) > 0 and (local < UNRELATED_DB).sum() >= UNRELATED_SHARE * len(local)


def blamed(rows: pl.DataFrame) -> pl.DataFrame:
    """The rows whose local error stands out, worst first."""
    known = rows.drop_nulls("local_sqnr_db").sort("local_sqnr_db", "row")
    # Layers that only move values add no error, and would make every other layer stand out.
    working = known.filter(pl.col("category").is_in(WEIGHTED))
    usual = (working if working.height > 2 else known).select(pl.col("local_sqnr_db").quantile(0.5, "higher")).item()
    return known.filter(pl.col("local_sqnr_db") < min(usual or 0, ROUNDING_DB) - STANDS_OUT_DB)


def to_leave_in_float(b: Recording, rows: pl.DataFrame, b_layers: pl.DataFrame) -> pl.DataFrame:
    """B's quantised layers with the largest local errors, each with the time that it would cost in float."""
    quantised = b_layers.filter(is_quantised(), pl.col("category").is_in(WEIGHTED)).select("row", node="name")
    found = quantised.join(rows.drop_nulls("local_sqnr_db"), on="row").sort("local_sqnr_db", "row", "node")
    leads = pl.col("local_sqnr_db") <= pl.col("local_sqnr_db").min() + LEADS_DB
    found = found.filter(leads | (pl.int_range(pl.len()) < FEWEST_LISTED)).head(MOST_LISTED)
    names = pl.Series(map(runtime(b.manifest.runtime).unquantised_name, found["node"]), dtype=pl.String)
    return found.select("row", "local_sqnr_db", name=names, cost_us=-pl.col("delta_us") / pl.len().over("row"))
