"""A site's pages on how its profiles change with batch size."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import polars as pl

from ..._analysis.tables import summary, sweep
from ..._analysis.text import conclusion
from ..._model.columns import COLUMNS
from ..._model.recording import Recording
from ..._model.table import Table
from . import charts, colours
from .blocks import Block, Chart, Grid, Key, Lead, Page
from .colours import PALETTE, Colours

MOST_SERIES = 28
_DASHES = ("solid", "dash", "dot", "dashdot")


@dataclass(frozen=True)
class SweepPages:
    #: For each source, in the order to list them, the name to list it by.
    names: dict[str, str]
    lead: Lead
    pages: list[Page]


def pages(
    table: Table, recordings: Mapping[str, Recording], links: Mapping[str, str], budget_us: float | None
) -> SweepPages:
    """There are none unless a series has several batch sizes, or a cell failed."""
    frame = table.frame.sort("series", "batch_size", "source")
    frame = frame.with_columns(
        sweep.profile_names(frame, recordings), series_name=sweep.series_names(frame, recordings)
    )
    names = dict(frame.select("source", "profile").rows())
    every = sweep.points(charts.with_rows(frame)).partition_by("series", maintain_order=True)
    scaled = [each for each in every if each.height > 1]
    if not scaled and (frame["status"] == "ok").all():
        return SweepPages(names, Lead([]), [])
    named = "{series}: {verdict}" if frame["series"].n_unique() > 1 else "{verdict}"
    verdicts = (sweep.verdict(each, frame.filter(series=each["series"][0]), budget_us) for each in scaled)
    lead = Lead(
        [named.format(series=each["series_name"][0], verdict=text) for each, text in zip(scaled, verdicts, strict=True)]
    )
    # A profile that is no part of a sweep would set the scale of its charts.
    swept = [each for each in every if each.height > 1 or recordings[each["source"][0]].manifest.cell]
    shown = sorted(swept, key=lambda each: each.height < 2)[:MOST_SERIES] if scaled else []
    titles = {"throughput_per_s": "Throughput", "latency_us": "Latency", "peak_memory_bytes": "Peak memory"}
    blocks: list[Block] = [
        _by_batch(title, shown, column)
        for column, title in titles.items()
        if any(each[column].count() for each in shown)
    ]
    intro = "A star marks the optimal batch size: the smallest at which doubling raises throughput by no more than 5%."
    if len(swept) > MOST_SERIES:
        intro += f" Thinned: the charts have {MOST_SERIES} series of {len(swept)}."
    if sum(each.height for each in every) < frame["throughput_per_s"].count():
        intro += " Where a batch size was run more than once, the charts have the middle run."
    found = [Page("sweep", "Batch Size", intro if scaled else "", [lead, *blocks, _grid(table, frame, links)])]
    if scaled:
        found.append(_scaling(table, scaled[:MOST_SERIES], recordings, links))
    return SweepPages(names, lead, found)


def _grid(table: Table, frame: pl.DataFrame, links: Mapping[str, str]) -> Grid:
    shown = ["profile", "batch_size", "latency_us", "throughput_per_s", "peak_memory_bytes", "optimal"]
    shown += ["highest_throughput", "best_in_budget"]
    if (frame["status"] != "ok").any():
        shown += ["status", "error"]
    return Grid(
        Table(table.name, frame.select("profile", pl.exclude("profile")), shown),
        "Profile",
        "profile",
        "throughput_per_s",
        filters=["series_name", "status"],
        addresses=[links.get(source, "") for source in frame["source"]],
    )


def _scaling(
    table: Table, series: list[pl.DataFrame], recordings: Mapping[str, Recording], links: Mapping[str, str]
) -> Page:
    shares = [sweep.type_shares(each, recordings) for each in series]
    largest = pl.concat(shares).group_by("type").agg(pl.col("share_pct").sum()).sort(-pl.col("share_pct"), "type")
    palette = colours.of_types(largest["type"].drop_nulls().to_list())
    blocks: list[Block] = [
        _type_shares(each, rows, palette, conclusion.phases_together(recordings[each["source"][-1]]))
        for each, rows in zip(series, shares, strict=True)
    ]
    if (paths := _roofline_paths(series, recordings)).traces:
        blocks.append(paths)
    worst = sweep.scaling(table, recordings)
    addresses = [
        f"{links[source]}#page=layers&select=layers:{index}" if source in links else ""
        for source, index in worst.frame.select("source", "index").rows()
    ]
    title, filters = "The layers that scale worst", ["series_name"]
    blocks.append(
        Grid(worst, "Layer", "name", "excess_us", title, filters=filters, colours=palette, addresses=addresses)
    )
    return Page("scaling", "Scaling", "How the work shifts as the batch grows.", blocks)


def _key(number: int, rows: pl.DataFrame) -> Key:
    return Key(rows["series_name"][0], PALETTE[number % len(PALETTE)], _DASHES[number // len(PALETTE)])


def _line(key: Key, rows: pl.DataFrame, x: Sequence[Any], y: Sequence[Any]) -> dict[str, Any]:
    figures = ["batch_size", "latency_us", "throughput_per_s", "peak_memory_bytes", "optimal"]
    return {
        "type": "scatter",
        "mode": "lines+markers",
        "x": list(x),
        "y": list(y),
        "cliponaxis": False,
        "line": {"color": key.colour, "dash": key.dash},
        "marker": {
            "symbol": ["star" if best else "circle" for best in rows["optimal"]],
            "size": [15 if best else 7 for best in rows["optimal"]],
            "opacity": 1,
            "line": {"width": 0},
        },
    } | charts.marks(rows, "series_name", figures)


def _from_zero(title: str, values: Sequence[float | None]) -> dict[str, Any]:
    """So that a small difference looks small."""
    return {"title": {"text": title}, "range": [0, 1.12 * max(filter(None, values), default=1)]}


def _by_batch(title: str, series: list[pl.DataFrame], column: str) -> Chart:
    together = pl.concat(series)
    size, unit = charts.scale(together[column], COLUMNS[column].unit)
    legend = [_key(number, rows) for number, rows in enumerate(series)]
    traces = [
        _line(key, rows, rows["batch_size"].to_list(), (rows[column] / size).to_list())
        for key, rows in zip(legend, series, strict=True)
    ]
    batches = together["batch_size"].unique().sort().to_list()
    layout = {
        "height": 280,
        "hovermode": "closest",
        "xaxis": {
            "type": "log",
            "title": {"text": "batch size"},
            "tickvals": batches,
            "ticktext": list(map(str, batches)),
        },
        "yaxis": _from_zero("per second" if unit == "/s" else unit, (together[column] / size).to_list()),
    }
    return Chart(title, traces, layout, "sweep", width="third", legend=legend)


def _type_shares(series: pl.DataFrame, shares: pl.DataFrame, palette: Colours, caption: str) -> Chart:
    traces, parts = [], charts.by_type(shares, palette)
    for key, rows in parts:
        summed = rows.group_by("batch_size", maintain_order=True).agg(pl.col("share_pct").sum())
        traces.append(
            {
                "type": "bar",
                "marker": {"color": key.colour},
                "x": summed["batch_size"].cast(pl.String).to_list(),
                "y": summed["share_pct"].to_list(),
                "hovertext": [f"{charts.text(key.label)}: {share:.1f}%" for share in summed["share_pct"]],
                "hoverinfo": "text",
            }
        )
    batches = series["batch_size"].cast(pl.String).to_list()
    layout = {
        "height": 280,
        "barmode": "stack",
        "xaxis": {"type": "category", "categoryarray": batches, "title": {"text": "batch size"}, "fixedrange": True},
        "yaxis": {"title": {"text": "% of layer time"}, "range": [0, 100], "fixedrange": True},
    }
    title = f"Share by type: {series['series_name'][0]}"
    return Chart(title, traces, layout, "", caption, "third", [key for key, _ in parts])


def _roofline_paths(series: list[pl.DataFrame], recordings: Mapping[str, Recording]) -> Chart:
    traces, legend = [], []
    for number, rows in enumerate(series):
        figures = [summary.figures(recordings[source]) for source in rows["source"]]
        x, y = [each.intensity for each in figures], [each.gflops_per_s for each in figures]
        if any(x) and any(y):
            legend.append(_key(number, rows))
            trace = _line(legend[-1], rows, x, y)
            reached = (f"<br>{each.pct_of_roof:.0f}% of the peak" if each.pct_of_roof else "" for each in figures)
            trace["hovertext"] = [text + more for text, more in zip(trace["hovertext"], reached, strict=True)]
            traces.append(trace)
    layout = {
        "height": 280,
        "hovermode": "closest",
        "xaxis": _from_zero("FLOPs per byte", [x for trace in traces for x in trace["x"]]),
        "yaxis": _from_zero("GFLOP/s", [y for trace in traces for y in trace["y"]]),
    }
    caption = "A mark for each batch size. A star is the optimal one."
    return Chart("The whole model on the roofline", traces, layout, "sweep", caption, "third", legend)
