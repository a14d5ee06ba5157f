"""Memory over a step, its peak, and who holds it then."""

from dataclasses import replace
from typing import Any

import polars as pl

from layerprof_probe.protocol.amounts import size
from layerprof_probe.protocol.memory import HolderKind

from ..._analysis.findings.memory import urgent
from ..._analysis.tables import holders, layers, memory
from ..._analysis.text import headline
from ..._analysis.text.memory_notes import KINDS
from ..._model.errors import MissingData
from ..._model.recording import Recording
from ..._model.table import Table
from . import bars, charts
from .blocks import Bar, Bars, Block, Chart, Figures, Grid, Key, Lead, Measure, Notes, Page, Ref, Segment, linked
from .colours import GREY, PALETTE, SLATE, SLOWER, Colours


def memory_page(recording: Recording, palette: Colours) -> Page:
    if recording.manifest.has_only_memory:
        listed = [(each.label, each.value, each.detail) for each in headline.figures(recording)]
        notes = Notes([(each.text, each.warning) for each in recording.manifest.notes])
        whole = [*_trouble(recording), Figures(listed), notes, *_over_events(recording), *_whole(recording)]
        return Page("memory", "Memory", "", [*whole, *_grids(recording)])
    try:
        table, peak = memory.memory(recording), memory.peak(recording)
    except MissingData:
        if not _trouble(recording):
            raise
        return Page("memory", "Memory", "", [*_trouble(recording), *_whole(recording), *_grids(recording)])
    frame = charts.with_rows(table.frame.with_columns(layers.all_layers(recording)["output_shapes"]))
    blocks: list[Block] = [*_trouble(recording)]
    if peak:
        blocks.append(Lead([linked(peak.sentence, [Ref(peak.layer, "layers", peak.row)])]))
    blocks += _whole(recording)
    if frame["in_use_bytes"].count():
        blocks.append(_in_use(frame, peak))
    if (frame["live_at_peak_bytes"] > 0).any():
        blocks += _holders(recording, frame, palette)
    value = "allocated_bytes" if frame["allocated_bytes"].count() else "output_bytes"
    title = "Newly allocated by each layer" if value == "allocated_bytes" else "Size of each layer's outputs"
    shown = [name for name in table.frame.columns if name != "phase"]
    grid = Grid(Table(table.name, table.frame, shown), "Layer", "name", value, colours=palette, selects="layers")
    blocks += [charts.per_layer(title, frame, value, palette), *_grids(recording), grid]
    return Page("memory", "Memory", "" if peak else "Weights and inputs are left out.", blocks)


def _trouble(recording: Recording) -> list[Lead]:
    return [Lead([each.evidence.text], each.advice, is_warning=True) for each in urgent(recording)]


def _whole(recording: Recording) -> list[Block]:
    totals, rows = holders.by_kind(recording), holders.holders(recording).frame
    if not totals:
        return []
    has_failed = recording.manifest.memory and recording.manifest.memory.ran_out
    when, total = "when memory ran out" if has_failed else "at the peak", sum(totals.values())
    colours = dict(zip(HolderKind, [*PALETTE[:5], GREY], strict=True))
    segments, start = [], 0.0
    for kind, own in totals.items():
        width = 100 * own / total
        label = size(own) if width >= bars.LEAST_LABELLED else ""
        segments.append(Segment(start, width, colours[kind], f"{KINDS[kind]}: {size(own)}", label))
        start += width
    legend = [Key(f"{KINDS[kind]} {size(own)}", colours[kind]) for kind, own in totals.items()]
    title = f"All that is held {when}: {size(total)}"
    divided = Bars(title, [Bar(Ref(""), [Measure("", segments)])], legend, "", "whole", "stacks")
    by_kind = {kind.value: colour for kind, colour in colours.items()}
    largest = bars.ranking(
        "Largest holders",
        rows.with_columns(pl.col("name").str.replace(r"^(\d[\d.]*)$", "layer $1"), type="kind"),
        "name",
        "bytes",
        "holders",
        by_kind,
    )
    return [divided, replace(largest, width="whole")]


def _grids(recording: Recording) -> list[Grid]:
    held, growing = holders.holders(recording), holders.growth(recording)
    rate = "bytes_per_step" if growing.frame["bytes_per_step"].count() else "grown_bytes"
    grids = [
        Grid(growing, "Growth", "holder", rate, "Memory that grows"),
        Grid(held, "Holder", "name", "bytes", "Holders", filters=["kind"]),
    ]
    return [each for each in grids if each.table.frame.height]


def _over_events(recording: Recording) -> list[Chart]:
    levels = recording.manifest.memory.levels if recording.manifest.memory else None
    if levels is None or len(levels.events) < 2:
        return []
    scale, unit = charts.scale(pl.Series(levels.reserved), "bytes")
    traces, legend = [], [Key("reserved by the allocator", GREY), Key("allocated", SLATE)]
    for key, values in zip(legend, (levels.reserved, levels.allocated), strict=True):
        trace = {"type": "scatter", "mode": "lines", "fill": "tozeroy", "line": {"shape": "hv", "color": key.colour}}
        hovers = [f"{key.label}: {size(each)}" for each in values]
        points = {"x": levels.events, "y": [each / scale for each in values], "hovertext": hovers, "hoverinfo": "text"}
        traces.append(trace | points)
    axes = {"xaxis": {"title": {"text": "the allocator's events, in order"}}, "yaxis": {"title": {"text": unit}}}
    caption = "Each point is the highest of the events around it."
    return [
        Chart("Memory over the snapshot", traces, {"height": 270, "hovermode": "x", **axes}, "", caption, legend=legend)
    ]


def _holders(recording: Recording, frame: pl.DataFrame, palette: Colours) -> list[Block]:
    held, rest = "live_at_peak_bytes", memory.unowned(recording)
    by_module = memory.held_by_module(recording)
    if "with_children" in by_module:
        is_parent = pl.col("with_children").is_not_null()
        by_module = by_module.with_columns(
            pl.coalesce("with_children", held).alias(held),
            name=pl.when(is_parent).then("module").otherwise("name"),
            type=pl.when(is_parent).then(pl.lit("with its children")),
        )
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
