"""Memory over a step, its peak, and who holds it then."""

from typing import Any

import polars as pl

from layerprof_probe.protocol.amounts import size

from ..._analysis.tables import layers, memory
from ..._model.recording import Recording
from ..._model.table import Table
from . import bars, charts
from .blocks import Block, Chart, Grid, Key, Lead, Page, Ref, linked
from .colours import SLATE, SLOWER, Colours


def memory_page(recording: Recording, palette: Colours) -> Page:
    table, peak = memory.memory(recording), memory.peak(recording)
    frame = charts.with_rows(table.frame.with_columns(layers.all_layers(recording)["output_shapes"]))
    blocks: list[Block] = []
    if peak:
        blocks.append(Lead([linked(peak.sentence, [Ref(peak.layer, "layers", peak.row)])]))
    if frame["in_use_bytes"].count():
        blocks.append(_in_use(frame, peak))
    if (frame["live_at_peak_bytes"] > 0).any():
        blocks += _holders(recording, frame, palette)
    value = "allocated_bytes" if frame["allocated_bytes"].count() else "output_bytes"
    title = "Newly allocated by each layer" if value == "allocated_bytes" else "Size of each layer's outputs"
    shown = [name for name in table.frame.columns if name != "phase"]
    grid = Grid(Table(table.name, table.frame, shown), "Layer", "name", value, colours=palette, selects="layers")
    blocks += [charts.per_layer(title, frame, value, palette), grid]
    return Page("memory", "Memory", "" if peak else "Weights and inputs are left out.", blocks)


def _holders(recording: Recording, frame: pl.DataFrame, palette: Colours) -> list[Block]:
    held, rest = "live_at_peak_bytes", memory.unowned(recording)
    by_module = memory.held_by_module(recording)
    rankings = [
        ("Held at the peak, by phase", memory.held_by_phase(recording), "phase", "", None),
        ("Held at the peak, by module", by_module, "name", "modules", None),
        ("Held at the peak, by layer", frame.filter(pl.col(held) > 0), "name", "layers", palette),
    ]
    return [
        bars.ranking(title, rows, label, held, table, colours, caption=rest, width="third")
        for title, rows, label, table, colours in rankings
        if rows.height and (label != "phase" or layers.has_phases(recording))
    ]


def _in_use(frame: pl.DataFrame, peak: memory.Peak | None) -> Chart:
    shown, width, thinning = charts.thinned(frame.drop_nulls("in_use_bytes"), "in_use_bytes")
    scale, unit = charts.scale(shown["in_use_bytes"], "bytes")
    curve = {
        "type": "scatter",
        "mode": "lines",
        "fill": "tozeroy",
        "line": {"shape": "hvh", "color": SLATE, "width": 1.5},
        "x": shown["x"].to_list(),
        "y": (shown["in_use_bytes"] / scale).to_list(),
    }
    traces: list[dict[str, Any]] = [curve | charts.marks(shown, "name", ["index", "in_use_bytes", "allocated_bytes"])]
    legend = [Key("in use at the end of each layer", SLATE)]
    layout, phases = charts.along_layers(shown, width, unit)
    if peak:
        level = peak.bytes / scale
        line = {"color": SLOWER, "dash": "dot", "width": 1}
        rule = {"type": "line", "xref": "paper", "x0": 0, "x1": 1, "y0": level, "y1": level, "line": line}
        layout["shapes"] = [*layout.get("shapes", ()), rule]
        layout["yaxis"]["range"] = [0, 1.2 * max([level, *(shown["in_use_bytes"] / scale)])]
        legend.append(Key(f"peak, {size(peak.bytes)}", SLOWER, "dot"))
        if peak.row is not None:
            traces.append(_peak_mark(frame[peak.row], level, f"peak, {size(peak.bytes)}", frame))
    layout["hovermode"] = "x"
    return Chart("In use over the step", traces, layout, "layers", thinning, legend=[*legend, *phases])


def _peak_mark(layer: pl.DataFrame, level: float, label: str, every: pl.DataFrame) -> dict[str, Any]:
    return {
        "type": "scatter",
        "mode": "markers+text",
        "x": layer["index"].to_list(),
        "y": [level],
        "text": [label],
        "textposition": "top left" if layer["row"][0] > every.height / 2 else "top right",
        "marker": {"color": SLOWER, "size": 11, "symbol": "diamond"},
    } | charts.marks(layer, "name", ["index", "peak_bytes"])
