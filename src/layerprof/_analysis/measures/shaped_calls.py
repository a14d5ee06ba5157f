"""The calls of operators whose shapes were recorded."""

import polars as pl

from ..._model.recording import Recording, derived
from ..._model.schema import SpanKind
from ..._runtimes import runtime


@derived
def shaped_calls(recording: Recording) -> pl.DataFrame:
    """In order. A call `is_outermost` if no operator is around it."""
    spans = recording["spans"]
    calls = spans.select("span", "step", "layer", "name", "kind", "call", "parent", "start_ns", "duration_ns")
    calls = calls.filter(pl.col("kind") == SpanKind.OPERATOR).drop_nulls(["call", "layer"])
    category = runtime(recording.manifest.runtime).category
    categories = {name: category(name) for name in calls["name"].unique().drop_nulls()}
    calls = calls.with_columns(
        is_outermost=spans["kind"].gather(calls["parent"]).ne_missing(SpanKind.OPERATOR),
        category=pl.col("name").cast(pl.String).replace_strict(categories, default=None, return_dtype=pl.String),
    )
    return calls.join(recording["calls"].select("call", "input_shapes"), on="call").sort("step", "start_ns", "span")


def input_ranges(recording: Recording, layers: pl.Series) -> dict[int, str]:
    """Of those of the layers whose first operator has an input that varies, such as 1×2..100×256."""
    if not len(layers):
        return {}
    calls = shaped_calls(recording).filter("is_outermost", pl.col("layer").is_in(layers.implode()))
    calls = calls.filter(pl.col("name") == pl.col("name").first().over("layer")).unique(["layer", "call"])
    varying = calls.group_by("layer").agg("input_shapes").filter(pl.col("input_shapes").list.len() > 1)
    ranges = {layer: _first_range(shapes) for layer, shapes in varying.rows()}
    return {layer: text for layer, text in ranges.items() if text}


def _first_range(calls: list[list[list[int] | None] | None]) -> str | None:
    for shapes in zip(*(each or [] for each in calls), strict=False):
        distinct = {tuple(shape or ()) for shape in shapes}
        if len(distinct) > 1 and len(set(map(len, distinct))) == 1:
            axes = zip(*distinct, strict=True)
            return "×".join(f"{min(sizes)}..{max(sizes)}" if len(set(sizes)) > 1 else str(sizes[0]) for sizes in axes)
    return None
