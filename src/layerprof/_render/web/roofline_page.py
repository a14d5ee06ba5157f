"""The roofline."""

from dataclasses import replace
from typing import Any

import polars as pl

from ..._analysis import kernels, roofline, summary
from ..._costs import peaks
from ..._model.manifest import ANY_PRECISION, Peaks
from ..._model.recording import Recording
from ..._model.table import Table
from . import charts
from .blocks import Block, Chart, Grid, Page


def roofline_page(recording: Recording, palette: charts.Colours) -> Page:
    table, device = roofline.roofline(recording), peaks.of(recording.manifest)
    blocks: list[Block] = [_chart("Layers", table.frame, palette, device, "roofline", summary.figures(recording))]
    if table.frame["phase"].n_unique() > 1:
        phases = table.frame.filter(pl.col("intensity") > 0)["phase"].drop_nulls().unique(maintain_order=True)
        rows = charts.with_rows(table.frame)
        blocks = [
            replace(
                _chart(phase.capitalize(), rows.filter(phase=phase), palette, device, "roofline", None), width="half"
            )
            for phase in phases
        ]
    launches = kernels.kernels(recording).frame
    if launches["intensity"].count():
        blocks.append(
            _chart(
                "Kernels, by counters",
                launches.with_columns(name="short_name", type=pl.lit("kernel")),
                {"kernel": charts.PALETTE[0]},
                device,
                "",
                None,
            )
        )
    shown = [*table.brief, "type", "moved_bytes"]
    if table.frame["above_roof"].any():
        shown.append("above_roof")
    roof = (
        f"Peaks: {device.source}."
        if device
        else "This device's peaks are unknown: give --gpu NAME, or --peak-tflops and --peak-gbps."
    )
    return Page(
        "roofline",
        "Roofline",
        f"How near each layer comes to what the device can do. {roof}",
        [*blocks, Grid(Table(table.name, table.frame, shown), colours=palette)],
    )


def _chart(
    title: str,
    work: pl.DataFrame,
    palette: charts.Colours,
    device: Peaks | None,
    finds: str,
    model: dict[str, Any] | None,
) -> Chart:
    placed = charts.with_rows(work).filter(pl.col("intensity") > 0, pl.col("gflops_per_s") > 0)
    shown = placed.sort("duration_us", descending=True, maintain_order=True).head(charts.MOST_MARKS)
    shown = shown.with_columns(size=5 + 19 * (pl.col("duration_us") / pl.col("duration_us").max()).sqrt())
    traces = []
    for trace, rows in charts.by_type(shown, palette):
        trace["marker"] |= {"size": rows["size"].to_list(), "opacity": 0.75, "line": {"width": 0}}
        trace |= {
            "type": "scatter",
            "mode": "markers",
            "x": rows["intensity"].to_list(),
            "y": rows["gflops_per_s"].to_list(),
        }
        traces.append(
            trace | {"hovertext": charts.hovers(rows, "name", ["duration_us", "bound", "pct_of_roof", "precision"])}
        )
    if model and model["intensity"] and model["gflops_per_s"]:
        marker = {"symbol": "star-open", "size": 16, "color": charts.GREY, "line": {"width": 2}}
        traces.append(
            {
                "type": "scatter",
                "mode": "markers",
                "name": "whole model",
                "x": [model["intensity"]],
                "y": [model["gflops_per_s"]],
                "marker": marker,
            }
        )
    if device and shown.height:
        traces += _roofs(device, shown)
    axes = {"xaxis": "FLOPs per byte", "yaxis": "GFLOP/s"}
    layout = {"height": 440, "showlegend": True, "hovermode": "closest"} | {
        axis: {"type": "log", "dtick": 1, "title": {"text": text}} for axis, text in axes.items()
    }
    caption = (
        "Area is time. A mark above its roof is shown where it is: it did less work than was counted, or found its "
        "data in a cache."
    )
    if placed.height > shown.height:
        caption += f" Thinned: the {shown.height:,} longest of {placed.height:,}."
    return Chart(title, traces, layout, finds, caption)


def _roofs(device: Peaks, shown: pl.DataFrame) -> list[dict[str, Any]]:
    """One for each precision in use, from memory; and on a CPU one more, from its fastest cache."""
    low, high = shown.select(low=pl.col("intensity").min() / 2, high=pl.col("intensity").max() * 2).row(0)
    rates = [rate for _, rate in sorted(device.bytes_per_s)]
    sources = [(rates[-1], "solid", "")]
    if len(rates) > 1:
        sources.append((rates[0], "dot", ", from cache"))
    lines = []
    for precision, peak in device.flops_per_s.items():
        if precision == ANY_PRECISION or precision in shown["precision"]:
            for rate, dash, where in sources:
                x = [min(low, peak / rate / 2), peak / rate, max(high, 2 * peak / rate)]
                y = [min(peak, each * rate) / 1e9 for each in x]
                line = {"color": charts.GREY, "dash": dash, "width": 1.5}
                lines.append(
                    {
                        "type": "scatter",
                        "mode": "lines",
                        "name": charts.text(f"{precision} roof{where}"),
                        "x": x,
                        "y": y,
                        "line": line,
                    }
                )
    return lines
