"""A site's pages on how its profiles change with batch size."""

from collections.abc import Mapping, Sequence
from typing import Any

import polars as pl

from ..._analysis import layers, summary, sweep
from ..._model.columns import COLUMNS
from ..._model.recording import Recording
from ..._model.table import Table
from . import charts
from .blocks import Block, Chart, Grid, Page

MOST_SERIES = 28
_DASHES = ("solid", "dash", "dot", "dashdot")
_MARKS = ("optimal", "highest_throughput", "best_in_budget")


def pages(table: Table, recordings: Mapping[str, Recording], links: Mapping[str, str]) -> list[Page]:
    measured = charts.with_rows(table.frame).drop_nulls("throughput_per_s").sort("series", "batch_size")
    if measured.height < 2 and (table.frame["status"] == "ok").all():
        return []
    every = sweep.labelled(measured).partition_by("series", maintain_order=True)
    series = every[:MOST_SERIES]
    thinning = f" Thinned: the first {MOST_SERIES} series of {len(every)}." if len(every) > MOST_SERIES else ""
    titles = {"throughput_per_s": "Throughput", "latency_us": "Latency", "peak_memory_bytes": "Peak memory"}
    blocks: list[Block] = [
        _by_batch(title, series, column) for column, title in titles.items() if measured[column].count()
    ]
    shown = [*table.brief, "runtime", "host", "highest_throughput", "error"]
    blocks.append(
        Grid(
            Table(table.name, table.frame, shown),
            filters=["model", "host", "status"],
            links=[links.get(source, "") for source in table.frame["source"]],
        )
    )
    intro = "A star marks the optimal batch size: the smallest at which doubling raises throughput by no more than 5%."
    found = [Page("sweep", "Batch Size", intro + thinning, blocks)]
    if scaled := [each for each in series if each.height > 1]:
        blocks = [_type_shares(each, recordings) for each in scaled]
        blocks += [
            _roofline_paths(scaled, recordings),
            Grid(sweep.scaling(table, recordings), "The layers that scale worst", filters=["model"]),
        ]
        found.append(Page("scaling", "Scaling", "How the work shifts as the batch grows.", blocks))
    return found


def _line(number: int, rows: pl.DataFrame, x: Sequence[Any], y: Sequence[Any]) -> dict[str, Any]:
    style = {"color": charts.PALETTE[number % len(charts.PALETTE)], "dash": _DASHES[number // len(charts.PALETTE)]}
    return {
        "type": "scatter",
        "mode": "lines+markers",
        "name": charts.text(rows["label"][0], 50),
        "x": list(x),
        "y": list(y),
        "line": style,
        "marker": {
            "symbol": ["star" if best else "circle" for best in rows["optimal"]],
            "size": [14 if best else 6 for best in rows["optimal"]],
        },
        "hovertext": charts.hovers(
            rows, "label", ["batch_size", "latency_us", "throughput_per_s", "peak_memory_bytes", *_MARKS]
        ),
        "hoverinfo": "text",
        "customdata": rows["row"].to_list(),
    }


def _by_batch(title: str, series: list[pl.DataFrame], column: str) -> Chart:
    together = pl.concat(series)
    size, unit = charts.scale(together[column], COLUMNS[column].unit)
    traces = [
        _line(number, rows, rows["batch_size"].to_list(), (rows[column] / size).to_list())
        for number, rows in enumerate(series)
    ]
    layout = {
        "height": 300 + 19 * len(series),
        "showlegend": True,
        "xaxis": {
            "type": "log",
            "title": {"text": "batch size"},
            "tickvals": together["batch_size"].unique().to_list(),
        },
        "yaxis": {
            "type": "log",
            "dtick": "D2",
            "minorloglabels": "complete",
            "title": {"text": "per second" if unit == "/s" else unit},
        },
    }
    return Chart(title, traces, layout, "sweep", width="third")


def _type_shares(series: pl.DataFrame, recordings: Mapping[str, Recording]) -> Chart:
    tables = [
        layers.types(recordings[source]).frame.with_columns(batch=pl.lit(f"{batch}"))
        for source, batch in series.select("source", "batch_size").rows()
    ]
    palette = charts.colours(tables[-1]["type"].drop_nulls().to_list())
    traces = []
    for trace, rows in charts.by_type(charts.with_rows(pl.concat(tables)), palette):
        shares = rows.group_by("batch", maintain_order=True).agg(pl.col("share_pct").sum())
        traces.append(
            {
                "type": "bar",
                "name": trace["name"],
                "marker": trace["marker"],
                "x": shares["batch"].to_list(),
                "y": shares["share_pct"].to_list(),
            }
        )
    layout = {
        "height": 360,
        "barmode": "stack",
        "xaxis": {"type": "category", "title": {"text": "batch size"}},
        "yaxis": {"title": {"text": "% of layer time"}},
    }
    return Chart(f"Share by type: {series['label'][0]}", traces, layout, width="third")


def _roofline_paths(series: list[pl.DataFrame], recordings: Mapping[str, Recording]) -> Chart:
    traces = []
    for number, rows in enumerate(series):
        figures = [summary.figures(recordings[source]) for source in rows["source"]]
        trace = _line(number, rows, *([each[name] for each in figures] for name in ("intensity", "gflops_per_s")))
        labels = [
            f"{each['batch_size']}: {each['pct_of_roof']:.0f}%" if each["pct_of_roof"] else str(each["batch_size"])
            for each in figures
        ]
        labels = [label if place in (0, len(labels) - 1) else "" for place, label in enumerate(labels)]
        traces.append(trace | {"mode": "lines+markers+text", "text": labels, "textposition": "top center"})
    layout = {
        "height": 380,
        "showlegend": True,
        "xaxis": {"title": {"text": "FLOPs per byte"}},
        "yaxis": {"title": {"text": "GFLOP/s"}, "rangemode": "tozero"},
    }
    return Chart(
        "The whole model on the roofline",
        traces,
        layout,
        "sweep",
        "Each end has its batch size and its share of the roof.",
    )
