"""XSP's two pages, and memory."""

import polars as pl

from ..._analysis import layers, memory, xsp
from ..._model.columns import XSP_LAYERS, XSP_TYPES
from ..._model.recording import Recording
from ..._model.table import Table
from . import charts
from .blocks import Block, Chart, Grid, Page

#: Our columns that XSP's already hold.
_IN_XSP = ["index", "name", "type", "duration_us", "allocator", "temp_bytes", "persistent_bytes"]


def layer_information(recording: Recording, palette: charts.Colours) -> Page:
    own = layers.layers(recording).frame
    theirs = xsp.xsp_layers(recording).frame.with_columns(own["duration_us"].alias("layer_duration (us)"))
    ours = own.drop(*_IN_XSP, "share_pct").with_columns(layers.contents(recording).get_columns())
    frame = pl.concat([theirs[:, :5], own.select("share_pct"), theirs[:, 5:], ours], how="horizontal")
    shown = _shown_first(recording, own)
    spread = "Thin lines are 95% intervals." if own["high_us"].count() else ""
    blocks: list[Block] = [
        charts.per_layer("Time per layer", own, "duration_us", palette, "layers", spread),
        Grid(Table("layers", frame, shown), colours=palette, filters=["phase"] if "phase" in shown else []),
    ]
    return Page(
        "layers",
        "Layer Information",
        "Each layer in the order of execution, per step. Select one to see all about it.",
        blocks,
    )


def _shown_first(recording: Recording, own: pl.DataFrame) -> list[str]:
    if recording.manifest.origin == "xsp-table":
        shown = [*XSP_LAYERS, "share_pct"]
    else:
        shown = [*XSP_LAYERS[:5], "share_pct", "layer_allocated_bytes", "allocated_bytes", "flops"]
        if not own["output_shapes"].count():
            shown.append("input_shapes")
    if recording.manifest.on_accelerator:
        shown += ["host_us", "kernel_count"]
    if own["phase"].n_unique() > 1:
        shown.append("phase")
    return shown


def layer_aggregated_information(recording: Recording, palette: charts.Colours) -> Page:
    own = layers.types(recording).frame.drop("occurrences")
    frame = xsp.xsp_types(recording).frame.join(own, on="type", maintain_order="left", nulls_equal=True)
    titles = {"duration_us": "Time by type", "occurrences": "Count by type", XSP_TYPES[5]: "Memory by type"}
    plotted = frame.drop("share_pct")
    blocks: list[Block] = [
        charts.ranking(title, plotted, "type", column, palette, "types")
        for column, title in titles.items()
        if frame[column].count()
    ]
    frame = frame.with_columns(pl.col("duration_us").alias("duration (us)")).drop("duration_us", "share_pct")
    blocks.append(Grid(Table("types", frame, [*XSP_TYPES, "category", "flops"]), colours=palette))
    return Page("types", "Layer Aggregated Information", "The layers of each type together, per step.", blocks)


def memory_page(recording: Recording, palette: charts.Colours) -> Page:
    table = memory.memory(recording)
    frame = table.frame.with_columns(layers.all_layers(recording)["output_shapes"])
    blocks: list[Block] = []
    if frame["in_use_bytes"].count():
        blocks.append(_in_use(frame))
    value = "allocated_bytes" if frame["allocated_bytes"].count() else "output_bytes"
    title = "Newly allocated by each layer" if value == "allocated_bytes" else "Size of each layer's outputs"
    blocks.append(charts.per_layer(title, frame, value, palette, "memory"))
    owners = charts.with_rows(frame).filter(pl.col("live_at_peak_bytes") > 0)
    if owners.height:
        blocks.append(
            charts.ranking("Who holds the memory at the peak", owners, "name", "live_at_peak_bytes", palette, "memory")
        )
    grid = Grid(Table(table.name, table.frame, table.frame.columns), colours=palette)
    return Page("memory", "Memory", "Weights and inputs are left out.", [*blocks, grid])


def _in_use(frame: pl.DataFrame) -> Chart:
    shown, _, thinning = charts.thinned(charts.with_rows(frame).drop_nulls("in_use_bytes"), "in_use_bytes")
    size, unit = charts.scale(shown["in_use_bytes"], "bytes")
    trace = {
        "type": "scatter",
        "mode": "lines",
        "fill": "tozeroy",
        "line": {"shape": "hvh", "color": "#7389a8", "width": 1.5},
        "x": shown["x"].to_list(),
        "y": (shown["in_use_bytes"] / size).to_list(),
        "hovertext": charts.hovers(shown, "name", ["in_use_bytes", "allocated_bytes"]),
        "hoverinfo": "text",
        "customdata": shown["row"].to_list(),
    }
    layout = {
        "height": 250,
        "hovermode": "x",
        "xaxis": {"title": {"text": "layer, in the order of execution"}, "showgrid": False},
        "yaxis": {"title": {"text": unit}},
    }
    return Chart("In use over the step", [trace], layout, "memory", f"At the end of each layer. {thinning}".strip())
