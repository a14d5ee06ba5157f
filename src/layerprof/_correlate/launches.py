"""The common path of traces whose host spans say by themselves which of them are layers."""

from typing import Any

import polars as pl

from .._model.manifest import Manifest
from .._model.recording import Recording
from .._model.schema import Kind
from . import nesting, steps
from .assemble import assemble

#: A row for `from_rows`. `layer` is a name, on the host spans that are executions of layers.
SCHEMA: dict[str, Any] = {
    "kind": Kind, "name": pl.String, "lane": pl.String, "start_ns": pl.Int64, "duration_ns": pl.Int64,
    "correlation": pl.Int64, "layer": pl.String,
}  # fmt: skip
Row = tuple[str, str, str, int, int, int | None, str | None]


def from_rows(manifest: Manifest, rows: list[Row], marks: list[tuple[int, int]], phase: pl.Expr) -> Recording:
    """`marks` has the start and duration of each step. `phase` gives a layer's from its `name` and `type`."""
    spans = nesting.link(pl.DataFrame(rows, schema=SCHEMA, orient="row"), holds_others=pl.col("kind") == "operator")
    manifest.device = manifest.device or ("cuda" if nesting.mask(spans, nesting.on_device).any() else "cpu")
    times = pl.DataFrame(marks, schema={"start_ns": pl.Int64, "duration_ns": pl.Int64}, orient="row")
    step_table, spans = steps.divide(spans, times)
    runs = spans.drop_nulls("layer").select("span", name="layer", type="name", kind=pl.lit("node"))
    return assemble(manifest, step_table, spans, runs.with_columns(phase=phase))
