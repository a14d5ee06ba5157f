"""The roofline."""

from dataclasses import replace
from typing import Any

import polars as pl

from ..._analysis.tables import kernels, roofline, summary
from ..._analysis.tables.layers import by_phase
from ..._costs import peaks
from ..._model.manifest import ANY_PRECISION, Peaks
from ..._model.recording import Recording
from ..._model.table import Table
from . import charts
from .blocks import Block, Chart, Grid, Key, Page
from .colours import GREY, PALETTE, Colours
from .device_pages import MOST_LAUNCHES

_DASHES = ("solid", "dash", "dashdot", "longdash")


def roofline_page(recording: Recording, palette: Colours) -> Page:
    table, device = roofline.roofline(recording), peaks.of(recording.manifest)
    rows = charts.with_rows(table.frame)
    if rows["phase"].drop_nulls().n_unique() > 1:
        parts = by_phase(rows).partition_by("phase", as_dict=True, maintain_order=True).items()
        drawn = [
            replace(_chart((phase or "no phase").capitalize(), own, palette, device, "layers"), width="half")
            for (phase,), own in parts
        ]
    else:
        drawn = [_chart("Layers", rows, palette, device, "layers", summary.figures(recording))]
    launches = kernels.kernels(recording).frame.head(MOST_LAUNCHES)
    launches = launches.with_columns(name="short_name", type=pl.lit("kernel"))
    drawn.append(_chart("Kernels, by counters", launches, {"kernel": PALETTE[0]}, device, "launches"))
    shown = [*table.brief, "type", "moved_bytes"]
    if table.frame["above_roof"].any():
        shown.append("above_roof")
    grid = Grid(
        Table(table.name, table.frame, shown),
        "Layer",
        "name",
        "pct_of_roof" if table.frame["pct_of_roof"].count() else "gflops_per_s",
        filters=["bound"],
        colours=palette,
        selects="layers",
    )
    roof = (
        f"Peaks: {device.source}."
        if device
        else "This device's peaks are unknown: give --gpu NAME, or --peak-tflops and --peak-gbps."
    )
    blocks: list[Block] = [*(chart for chart in drawn if chart.traces), grid]
    return Page("roofline", "Roofline", f"How near each layer comes to what the device can do. {roof}", blocks)


def _chart(
    title: str,
    work: pl.DataFrame,
    palette: Colours,
    device: Peaks | None,
    selects: str,
    model: summary.Summary | None = None,
) -> Chart:
    placed = charts.with_rows(work).filter(pl.col("intensity") > 0, pl.col("gflops_per_s") > 0)
    shown = placed.sort("duration_us", descending=True, maintain_order=True).head(charts.MOST_MARKS)
    shown = shown.with_columns(size=5 + 19 * (pl.col("duration_us") / pl.col("duration_us").max()).sqrt())
    drawn = []
    for key, rows in charts.by_type(shown, palette):
        marker = {"color": key.colour, "size": rows["size"].to_list(), "opacity": 0.75, "line": {"width": 0}}
        trace = _points(rows["intensity"].to_list(), rows["gflops_per_s"].to_list(), marker)
        drawn.append((key, trace | charts.marks(rows, "name", ["duration_us", "bound", "pct_of_roof", "precision"])))
    if drawn and model and model.intensity and model.gflops_per_s:
        marker = {"symbol": "star-open", "size": 16, "color": GREY, "line": {"width": 2}}
        trace = _points([model.intensity], [model.gflops_per_s], marker)
        drawn.append((Key("whole model (star)", GREY), trace | {"hovertext": ["The whole model"], "hoverinfo": "text"}))
    if drawn and device:
        drawn += _roofs(device, shown)
    layout = {
        "height": 400,
        "hovermode": "closest",
        "xaxis": _log_axis("FLOPs per byte", [x for _, trace in drawn for x in trace["x"]]),
        "yaxis": _log_axis("GFLOP/s", [y for _, trace in drawn for y in trace["y"]]),
    }
    caption = "Area is time."
    if device:
        caption += " A mark above the hardware's peak did less work than was counted, or found its data in a cache."
    if placed.height > shown.height:
        caption += f" Thinned: the {shown.height:,} longest of {placed.height:,}."
    return Chart(
        title,
        [trace for _, trace in drawn],
        layout,
        selects,
        caption,
        legend=[key for key, _ in drawn],
        leads=selects == "layers",
    )


def _log_axis(title: str, values: list[float]) -> dict[str, Any]:
    """Powers of ten alone, where it has at least two of them. Otherwise 1, 2 and 5 times each."""
    is_wide = values and max(values) > 100 * min(values)
    return {
        "type": "log",
        "title": {"text": title},
        **({"dtick": 1} if is_wide else {"dtick": "D2", "minorloglabels": "complete"}),
    }


def _points(x: list[float], y: list[float], marker: dict[str, Any]) -> dict[str, Any]:
    return {"type": "scatter", "mode": "markers", "x": x, "y": y, "marker": marker}


def _roofs(device: Peaks, shown: pl.DataFrame) -> list[tuple[Key, dict[str, Any]]]:
    """One for each precision in use, from memory; and on a CPU one more, from its fastest cache."""
    low, high = shown.select(low=pl.col("intensity").min() / 2, high=pl.col("intensity").max() * 2).row(0)
    rates = [rate for _, rate in sorted(device.bytes_per_s)]
    used = [(name, peak) for name, peak in device.flops_per_s.items() if name in (ANY_PRECISION, *shown["precision"])]
    lines = []
    for number, (precision, peak) in enumerate(used):
        sources = [(rates[-1], _DASHES[number % len(_DASHES)], "")]
        if len(rates) > 1:
            sources.append((rates[0], "dot", ", from cache"))
        for rate, dash, where in sources:
            x = [min(low, peak / rate / 2), peak / rate, max(high, 2 * peak / rate)]
            y = [min(peak, each * rate) / 1e9 for each in x]
            key, line = Key(f"{precision} roof{where}", GREY, dash), {"color": GREY, "dash": dash, "width": 1.5}
            trace = {"type": "scatter", "mode": "lines", "x": x, "y": y, "line": line}
            lines.append((key, trace | {"hovertext": charts.text(key.label), "hoverinfo": "text"}))
    return lines
