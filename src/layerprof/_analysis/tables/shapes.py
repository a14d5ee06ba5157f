"""The `shapes` table: each operator by its input shapes, with totals over everything recorded."""

import numpy as np
import polars as pl

from ..._correlate import nesting
from ..._costs import peaks, roof
from ..._model.columns import known_sum
from ..._model.errors import MissingData
from ..._model.kernel_names import TF32
from ..._model.recording import Recording
from ..._model.table import Table
from ..._model.topics import Missing
from ..._model.trace import named
from ..measures.work import counted_operators, operator_costs
from ..text.advice import how_to_capture
from .operators import launching_operators

SHAPE_COLUMNS = [
    "operator",
    "input_shapes",
    "calls",
    "duration_us",
    "flops",
    "gflops_per_s",
    "pct_of_roof",
    "bound",
    "precision",
]


def shapes(recording: Recording) -> Table:
    """An operator with a formula has the time of all inside it. Any other has only its own, so none counts twice."""
    costs, spans = operator_costs(recording), recording["spans"]
    if not costs["call"].count():
        how = how_to_capture(recording, Missing.SHAPES, "Profile the model with layerprof run.")
        raise MissingData(f"This source has no operators with input shapes. {how}")
    is_priced = nesting.among(spans, costs.filter(pl.col("flops").is_not_null() & ~pl.col("free"))["span"])
    priced = nesting.nearest(nesting.indexes(spans["parent"]), is_priced)
    if recording.manifest.on_accelerator:
        operator, time = launching_operators(recording), spans["duration_ns"].fill_null(0).to_numpy()
    else:
        is_operator = counted_operators(recording)
        operator, time = np.where(is_operator, spans["span"].to_numpy(), -1), nesting.self_ns(spans, is_operator)
    owner = np.where(nesting.take(priced, operator) >= 0, nesting.take(priced, operator), operator)
    parts = spans.select(is_tf32=named(spans, TF32)).with_columns(span=nesting.nullable(owner), ns=time)
    times = parts.drop_nulls("span").group_by("span").agg(pl.col("ns").sum(), pl.col("is_tf32").any())
    calls = costs.join(times, on="span")
    on_matrix_units = pl.col("is_tf32") & (pl.col("precision") == "float32")
    calls = calls.with_columns(
        recording["calls"]["input_shapes"]
        .gather(calls["call"])
        .list.eval(pl.element().filter(pl.element().list.len() > 0)),
        operator=pl.col("name").cast(pl.String),
        precision=pl.when(on_matrix_units).then(pl.lit("tf32")).otherwise("precision"),
    )
    device = peaks.of(recording.manifest)
    calls = calls.with_columns(
        text=pl.col("input_shapes").list.eval(pl.element().cast(pl.List(pl.String)).list.join("x")).list.join(" ")
    )
    is_whole = pl.col("flops").null_count() == 0
    means = calls.group_by("operator", "text", "precision").agg(
        pl.col("input_shapes").first(),
        calls=pl.len(),
        total_us=pl.col("ns").sum() / 1000,
        duration_us=pl.col("ns").mean() / 1000,
        total_flops=pl.when(is_whole).then(known_sum(pl.col("flops"))),
        flops=pl.when(is_whole).then(pl.col("flops").mean()),
        moved_bytes=pl.when(pl.col("moved_bytes").null_count() == 0).then(pl.col("moved_bytes").mean()),
    )
    frame = roof.placed(means, device).with_columns(duration_us="total_us", flops="total_flops")
    frame = frame.sort(-pl.col("duration_us"), "operator", "text", "precision")
    brief = ["operator", "duration_us", "input_shapes", "pct_of_roof", "calls", "gflops_per_s", "flops"]
    return Table.of("shapes", frame, SHAPE_COLUMNS, brief)
