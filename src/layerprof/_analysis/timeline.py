"""The recorded spans in time, with the layers among them."""

import polars as pl

from layerprof_probe.protocol import Pass

from .._correlate.nesting import starts_layer
from .._model.recording import Recording
from .._model.schema import SpanKind
from .._model.trace import on_device
from .layers import single_layers
from .times import counted_steps

_COLUMNS = [
    "span",
    "step",
    "kind",
    "name",
    "lane",
    "start_ns",
    "duration_ns",
    "launched_by",
    "row",
    "layer_name",
    "type",
]


def events(recording: Recording) -> pl.DataFrame:
    """Every span, and one more of the kind `layer` for each execution of a layer. `row` is its row in `layers`.

    A source with no clock, such as an XSP table, gives its layers end to end.
    """
    layers = single_layers(recording).select(
        "layer", "type", "duration_us", layer_name="name", row=pl.int_range(pl.len())
    )
    spans = recording["spans"]
    if not spans["start_ns"].count():
        duration = (pl.col("duration_us") * 1000).round().cast(pl.Int64).fill_null(0)
        return layers.with_columns(
            span=None,
            step=0,
            kind=pl.lit("layer"),
            name="layer_name",
            lane=pl.lit("layers, end to end"),
            launched_by=None,
            start_ns=duration.cum_sum() - duration,
            duration_ns=duration,
        ).select(_COLUMNS)
    spans = spans.with_columns(pl.col("kind", "name", "lane").cast(pl.String), is_run=starts_layer(spans))
    spans = spans.join(layers, on="layer", how="left", maintain_order="left")
    runs = spans.filter("is_run").with_columns(kind=pl.lit("layer"), name=pl.coalesce("layer_name", "name"))
    rest = spans.filter(~pl.col("is_run") | (pl.col("kind") != SpanKind.MODULE))
    return pl.concat([runs, rest]).sort("span", maintain_order=True).select(_COLUMNS)


def typical_step(recording: Recording) -> pl.DataFrame:
    """The modules, layers and device work of the step of middle length, timed from its start, each on a `track`."""
    spans = recording["spans"].drop_nulls("start_ns")
    with_layers = spans.filter(~on_device, pl.col("layer").is_not_null())
    steps = (
        counted_steps(recording)
        .filter(pl.col("pass") != Pass.KERNELS)
        .join(with_layers if with_layers.height else spans, on="step", how="semi")
    )
    if not steps.height:
        return pl.DataFrame()
    step = steps.sort("duration_ns", "step")["step"][steps.height // 2]
    shown = events(recording).filter(
        pl.col("step") == step, ~pl.col("kind").is_in([SpanKind.OPERATOR, SpanKind.LAUNCH, SpanKind.ANNOTATION])
    )
    group = pl.when(pl.col("kind") == SpanKind.MODULE).then(0).when(pl.col("kind") == "layer").then(1).otherwise(2)
    shown = shown.with_columns(depth=_module_depths(shown), group=group)
    lane = pl.when(pl.col("lane").n_unique().over("group") > 1).then(pl.format(" {}", "lane")).otherwise(pl.lit(""))
    track = (
        pl.when(pl.col("group") == 0).then(pl.format("modules, level {}", "depth"))
        .when(pl.col("group") == 1).then(pl.format("layers{}", lane)).otherwise(pl.format("kernels{}", lane))
    )  # fmt: skip
    return shown.sort("group", "depth", "lane", "start_ns").with_columns(
        track=track,
        start_us=(pl.col("start_ns") - pl.col("start_ns").min()) / 1000,
        duration_us=pl.col("duration_ns") / 1000,
    )


def _module_depths(shown: pl.DataFrame) -> pl.Series:
    """How many modules are open around each module. Spans come lane by lane, parents first."""
    depths = []
    open_ends: list[tuple[str, int]] = []
    for kind, lane, start, duration in shown.select("kind", "lane", "start_ns", "duration_ns").iter_rows():
        if kind == SpanKind.MODULE:
            open_ends = [(each, end) for each, end in open_ends if each == lane and end > start] + [
                (lane, start + duration)
            ]
        depths.append(len(open_ends) - 1 if kind == SpanKind.MODULE else 0)
    return pl.Series(depths, dtype=pl.Int32)
