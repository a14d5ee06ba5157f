"""Which layers add the error, and which of them are quantised."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import polars as pl

from layerprof_probe.protocol.examination import RowError
from layerprof_probe.protocol.notes import Note

from ..._model.recording import Recording
from ..._runtimes import runtime
from ..tables.layers import is_quantised

#: Float32's own rounding leaves a layer at least this close.
ROUNDING_DB = 125
#: A row stands out if its local error is this far below the middle row's.
STANDS_OUT_DB = 12
#: A layer whose error is as large as its signal has other weights, if nearly all such layers are so.
UNRELATED_DB, UNRELATED_SHARE = 3, 0.8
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
    figures = dict.fromkeys(("sqnr_db", "local_sqnr_db", "channel_sqnr_db", "effect_db"), pl.Float64)
    schema: dict[str, Any] = {"row": pl.Int64, **figures, "float_nodes": pl.List(pl.String)}
    results = pl.DataFrame([vars(each) for each in rows], schema=schema)
    return results.group_by("row").agg(
        pl.col("sqnr_db", "float_nodes").last(),
        pl.col("effect_db").min(),
        local_sqnr_db=pl.col("channel_sqnr_db" if by_channel else "local_sqnr_db").min(),
    )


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


def float_nodes(b: Recording, b_layers: pl.DataFrame, rounded: Mapping[str, list[str]]) -> dict[int, list[str]]:
    """For each row that is quantised in B, the names to give the quantiser to leave it in float.

    `rounded` is what B's file says: a node that has no integer kernel runs in float, and is quantised all the same.
    """
    unquantised_name = runtime(b.manifest.runtime).unquantised_name
    working = b_layers.filter(~pl.col("inserted").fill_null(False), pl.col("category") != "conversion")
    weighted_first = working.drop_nulls("name").sort(~pl.col("category").is_in(WEIGHTED), maintain_order=True)
    own: dict[int, list[str]] = defaultdict(list)
    for row, name, sources, is_integer in weighted_first.select("row", "name", "sources", is_quantised()).iter_rows():
        in_file = [node for node in map(unquantised_name, sources or []) if node in rounded]
        if in_file or is_integer:
            own[row] += in_file or [unquantised_name(name)]
    return {
        row: list(dict.fromkeys([*nodes, *(reader for node in nodes for reader in rounded.get(node, []))]))
        for row, nodes in own.items()
    }
