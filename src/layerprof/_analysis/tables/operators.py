"""The `operators` table: totals over everything recorded after warm-up."""

import numpy as np
import polars as pl

from ..._correlate import nesting
from ..._model.columns import COLUMNS
from ..._model.recording import Recording, derived
from ..._model.schema import SpanKind
from ..._model.table import Table
from ..measures.work import counted_operators, operator_costs

OPERATOR_COLUMNS = ["name", "calls", "self_us", "total_us", "device_us", "flops"]


@derived
def launching_operators(recording: Recording) -> nesting.Indexes:
    """For each span of device work, the innermost operator around its launch."""
    spans = recording["spans"]
    innermost = nesting.nearest(
        nesting.indexes(spans["parent"]), nesting.mask(spans, pl.col("kind") == SpanKind.OPERATOR)
    )
    return nesting.take(innermost, nesting.indexes(spans["launched_by"]))


def operators(recording: Recording) -> Table:
    spans = recording["spans"].with_columns(pl.col("duration_ns").fill_null(0))
    is_operator = counted_operators(recording)
    launcher = launching_operators(recording)
    device_ns = np.zeros(spans.height, dtype=np.int64)
    np.add.at(device_ns, launcher[launcher >= 0], spans["duration_ns"].to_numpy()[launcher >= 0])
    calls = spans.select("name", "duration_ns").with_columns(
        self_ns=nesting.self_ns(spans, is_operator), device_ns=device_ns, again=_inside_namesake(spans, is_operator)
    )
    frame = calls.filter(is_operator).group_by("name").agg(
        calls=pl.len(),
        self_us=pl.col("self_ns").sum() / 1000,
        total_us=(pl.col("duration_ns") * ~pl.col("again")).sum() / 1000,
        device_us=pl.col("device_ns").sum() / 1000,
    )  # fmt: skip
    flops = operator_costs(recording).group_by("name").agg(COLUMNS["flops"].combined())
    frame = frame.join(flops, on="name", how="left")
    on_accelerator = recording.manifest.on_accelerator
    first = "device_us" if on_accelerator else "self_us"
    frame = frame.sort(-pl.col(first), -pl.col("self_us"), pl.col("name").cast(pl.String))
    return Table.of(
        "operators",
        frame if on_accelerator else frame.drop("device_us"),
        OPERATOR_COLUMNS,
        ["name", first, *OPERATOR_COLUMNS],
        "This source records no operators. Profile the model with layerprof run to get them.",
    )


def _inside_namesake(spans: pl.DataFrame, is_operator: nesting.Mask) -> nesting.Mask:
    """An operator that calls itself would otherwise have its time in the total twice."""
    parent, name = nesting.indexes(spans["parent"]), spans["name"].to_physical().to_numpy()
    again = np.zeros(spans.height, dtype=bool)
    inner = np.flatnonzero(is_operator & (parent >= 0))
    above = parent[inner]
    while len(inner):
        again[inner] = is_operator[above] & (name[above] == name[inner])
        above = parent[above]
        climbing = ~again[inner] & (above >= 0)
        inner, above = inner[climbing], above[climbing]
    return again
