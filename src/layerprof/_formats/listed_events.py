"""Events that a reader lists one by one, where the source says which of them are executions of layers."""

from collections.abc import Sequence
from dataclasses import dataclass, fields

import polars as pl

from .._model.manifest import Manifest
from .._model.schema import LayerKind, SpanKind
from .._model.trace import EVENTS, Trace, on_device


@dataclass
class ListedEvent:
    kind: SpanKind
    #: Of a layer, its type.
    name: str
    lane: str
    start_ns: int
    duration_ns: int
    correlation: int | None = None
    #: The name of the layer that it is an execution of.
    layer: str | None = None
    device: str | None = None
    stream: str | None = None

    @property
    def end_ns(self) -> int:
        return self.start_ns + self.duration_ns


def as_trace(manifest: Manifest, listed: Sequence[ListedEvent], steps: list[tuple[int, int]], phase: pl.Expr) -> Trace:
    """`steps` has the start and duration of each. `phase` gives a layer's from its `name` and `type`."""
    schema = {each.name: EVENTS.get(each.name, pl.String) for each in fields(ListedEvent)}
    events = pl.DataFrame({name: [getattr(event, name) for event in listed] for name in schema}, schema=schema)
    manifest.device = manifest.device or ("cuda" if events.select(on_device.any()).item() else "cpu")
    subjects = events.drop_nulls("layer").select(name="layer", type=pl.col("name").cast(pl.String))
    is_layer = pl.col("layer").is_not_null()
    events = events.with_columns(
        subject=pl.when(is_layer).then(is_layer.cum_sum() - 1), holds=pl.col("kind") == SpanKind.OPERATOR
    )
    return Trace(
        manifest,
        events.drop("layer"),
        subjects.with_columns(kind=pl.lit(LayerKind.NODE), phase=phase, is_layer=True),
        steps=pl.DataFrame(steps, schema={"start_ns": pl.Int64, "duration_ns": pl.Int64}, orient="row"),
    )
