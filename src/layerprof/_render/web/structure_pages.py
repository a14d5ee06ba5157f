"""The name tree, the user's ranges, the operators, and the timeline of one step."""

from contextlib import suppress
from typing import Any

import polars as pl

from ..._analysis import folded, modules, operators, ranges, shapes, timeline
from ..._model.errors import MissingData
from ..._model.recording import Recording
from ..._model.schema import SpanKind
from ..._model.table import Table
from . import charts
from .blocks import Block, Chart, Grid, Page

BRANCH = "#c3cbd6"


def modules_page(recording: Recording, palette: charts.Colours) -> Page:
    table, tree = modules.modules(recording), charts.with_rows(modules.name_tree(recording))
    timed = tree.filter(pl.col("duration_us") > 0)
    # A parent is never shorter than its child, so the longest nodes still form a tree.
    shown = timed.sort(-pl.col("duration_us"), "depth", maintain_order=True).head(charts.MOST_MARKS).sort("row")
    rows = dict(shown.select("name", pl.col("row").cast(pl.String)).rows())
    beneath = dict(shown.group_by("parent").agg(pl.col("duration_us").sum()).rows())
    nodes = shown.select("name", "parent", "type", "duration_us").rows()
    trace = {
        "type": "icicle",
        "ids": shown["row"].cast(pl.String).to_list(),
        "parents": [rows.get(parent, "") for _, parent, _, _ in nodes],
        "labels": [
            charts.text(name.removeprefix(parent or "").lstrip("./") or name, 40) for name, parent, _, _ in nodes
        ],
        "values": [max(0.0, whole - beneath.get(name, 0)) for name, _, _, whole in nodes],
        "marker": {
            "colors": [BRANCH if name in beneath else palette.get(kind, charts.GREY) for name, _, kind, _ in nodes]
        },
        "hovertext": charts.hovers(shown, "name", ["type", "duration_us", "self_us", "share_pct", "parameter_bytes"]),
        "hoverinfo": "text",
        "customdata": shown["row"].to_list(),
        "textfont": {"color": ["#1b2129" if name in beneath else None for name, *_ in nodes]},
        "tiling": {"orientation": "v"},
        "leaf": {"opacity": 1},
        "root": {"color": BRANCH},
        "textposition": "middle center",
        "sort": False,
    }
    caption = "Width is time. Click a branch to zoom in, and the bar above to zoom out."
    if timed.height > shown.height:
        caption += f" Thinned: the {shown.height:,} longest of {timed.height:,} nodes."
    height = 70 + 42 * (min(max(shown["depth"], default=0), 11) + 1)
    layout = {"height": height, "margin": {"t": 28}, "uniformtext": {"minsize": 11, "mode": "hide"}}
    grid = Grid(Table(table.name, table.frame, [*table.brief]), colours=palette)
    intro = "The tree of names, per step. A parent's own time is the framework's."
    return Page("modules", "Modules", intro, [Chart("Time by module", [trace], layout, "modules", caption), grid])


def ranges_page(recording: Recording, palette: charts.Colours) -> Page | None:
    table = ranges.ranges(recording)
    if not table.frame.height:
        return None
    is_own = table.frame["self_us"].sum() > 0
    title, column = ("Own time, outside models", "self_us") if is_own else ("Time", "duration_us")
    chart = charts.ranking(title, table.frame, "name", column, {}, "ranges")
    intro = "Data loading, your ranges and your functions, per step. The times of functions are sampled."
    return Page("ranges", "Your Code", intro, [chart, Grid(table)])


def operators_page(recording: Recording, palette: charts.Colours) -> Page:
    table = operators.operators(recording).required()
    title = "Device time launched" if table.brief[1] == "device_us" else "Own time on the host"
    chart = charts.ranking(title, table.frame, "name", table.brief[1], {}, "operators")
    blocks: list[Block] = [chart, Grid(table)]
    with suppress(MissingData):
        blocks.append(Grid(shapes.shapes(recording), "By input shapes"))
    return Page("operators", "Operators", "Totals over everything recorded, not per step.", blocks)


def timeline_page(recording: Recording, palette: charts.Colours) -> Page:
    step = timeline.typical_step(recording)
    if not step.height:
        raise MissingData("This source has no start times. Profile the model with layerprof run to get them.")
    tracks = step["track"].unique(maintain_order=True).to_list()
    shown = step.sort("duration_us", descending=True, maintain_order=True).head(2 * charts.MOST_MARKS)
    size, unit = charts.scale(step["start_us"] + step["duration_us"], "µs")
    parents = shown.filter(kind=SpanKind.MODULE)
    parts: list[tuple[dict[str, Any], pl.DataFrame]] = []
    if parents.height:
        parts.append(({"name": "modules", "marker": {"color": BRANCH}, "hoverinfo": "text"}, parents))
    traces = []
    for trace, rows in parts + charts.by_type(shown.filter(pl.col("kind") != SpanKind.MODULE), palette):
        trace |= {
            "type": "bar",
            "orientation": "h",
            "base": (rows["start_us"] / size).to_list(),
            "x": (rows["duration_us"] / size).to_list(),
            "y": rows["track"].replace_strict(tracks, range(len(tracks))).to_list(),
            "width": 0.85,
            "hovertext": charts.hovers(
                rows.with_columns(layer_name=pl.when(pl.col("group") == 2).then("layer_name")),
                "name",
                ["layer_name", "type", "duration_us"],
            ),
            "text": [charts.text(name, 36) for name in rows["name"]],
            "textposition": "inside",
            "insidetextanchor": "middle",
            "textangle": 0,
        }
        trace["marker"]["line"] = {"width": 0.5, "color": "#8893a1"} if rows is parents else {"width": 0}
        traces.append(trace)
    layout = {
        "height": 120 + 32 * min(len(tracks), 24),
        "barmode": "overlay",
        "hovermode": "closest",
        "showlegend": True,
        "uniformtext": {"minsize": 10, "mode": "hide"},
        "xaxis": {"title": {"text": f"{unit} from the start of the step"}},
        "yaxis": {
            "tickvals": list(range(len(tracks))),
            "ticktext": [charts.text(each, 30) for each in tracks],
            "autorange": "reversed",
            "fixedrange": True,
            "showgrid": False,
            "zeroline": False,
            "ticklabelstandoff": 6,
        },
    }
    caption = "Drag to zoom, and double-click to reset. For every operator and step, use layerprof export and Perfetto."
    if step.height > shown.height:
        caption += f" Thinned: the {shown.height:,} longest of {step.height:,} spans."
    intro = "The step of middle length, as it was traced. Kernels have the colour of the layer that launched them."
    return Page("timeline", "Timeline", intro, [Chart("One step", traces, layout, "layers", caption)])


def folded_page(recording: Recording, palette: charts.Colours) -> Page | None:
    table = folded.folded(recording)
    if not (table.frame["blocks"] > 2).any():
        return None
    chart = charts.ranking("Time of all repeats together", table.frame, "name", "duration_us", palette, "folded")
    shown = [*table.brief, "mean_us"]
    if table.frame["phase"].n_unique() > 1:
        shown.append("phase")
    intro = "Layers whose names differ only in their numbers, and whose shapes agree, as one row with their spread."
    return Page("folded", "Folded Blocks", intro, [chart, Grid(Table(table.name, table.frame, shown), colours=palette)])
