"""The few kinds of chart that pages share, as Plotly's JSON."""

import html
from collections.abc import Mapping, Sequence
from typing import Any

import polars as pl

from ..._model import amounts
from ..._model.amounts import duration
from ..._model.columns import COLUMNS
from ..cells import cell, elide, printable
from .blocks import Chart

#: Okabe and Ito's colours, which stay apart under each kind of colour blindness, and a grey for all else.
PALETTE = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#f0e442")
GREY = "#949ba5"
#: For marks that are of no type, since the palette's colours mean types.
SLATE = "#5d7290"
#: Past this many marks a chart is slow and no clearer, so it is thinned, and says so.
MOST_MARKS = 2000

_LARGER_UNITS: dict[str, list[tuple[float, str]]] = {
    "µs": [(1e6, "s"), (1e3, "ms")],
    "bytes": [(2**30, "GiB"), (2**20, "MiB"), (2**10, "KiB")],
}

Colours = Mapping[str, str]


def colours(names: Sequence[str]) -> dict[str, str]:
    """The first few names, which should be those that matter most, get a colour of their own."""
    return dict.fromkeys(names, GREY) | dict(zip(names, PALETTE, strict=False))


def text(value: object, width: int = 110) -> str:
    """Plotly reads a subset of HTML in its labels."""
    return html.escape(elide(printable(str(value)), width), quote=False)


def amount(value: Any, column: str) -> str:
    declared = COLUMNS[column]
    if value is not None and declared.unit in ("µs", "bytes"):
        return duration(value) if declared.unit == "µs" else amounts.size(value)
    return text(cell(value, declared)) + ("%" if declared.unit == "%" and value is not None else "")


def hovers(frame: pl.DataFrame, title: str, columns: Sequence[str]) -> list[str]:
    def lines(row: dict[str, Any]) -> list[str]:
        known = (name for name in columns if row[name] is not None and name != title)
        return [f"<b>{text(row[title])}</b>", *(f"{COLUMNS[name].label}: {amount(row[name], name)}" for name in known)]

    return [
        "<br>".join(lines(row)) for row in frame.select(dict.fromkeys([title, *columns]).keys()).iter_rows(named=True)
    ]


def scale(values: pl.Series, unit: str) -> tuple[float, str]:
    """What to divide an axis by so that its numbers are short, and the unit that they then have."""
    most = max(values.drop_nulls().abs().to_list(), default=0)
    return next(((size, name) for size, name in _LARGER_UNITS.get(unit, []) if most >= 2 * size), (1, unit))


def with_rows(frame: pl.DataFrame) -> pl.DataFrame:
    """Each row's number in its table, by which a mark finds it."""
    return frame if "row" in frame else frame.with_row_index("row")


def by_type(frame: pl.DataFrame, palette: Colours) -> list[tuple[dict[str, Any], pl.DataFrame]]:
    """The start of a trace, and its rows, for each type that has a colour and for all the others together."""
    named = [name for name, colour in palette.items() if colour != GREY]
    parts = [(text(name, 30), palette[name], frame.filter(type=name)) for name in named]
    parts.append(("other types", GREY, frame.filter(~pl.col("type").is_in(named).fill_null(False))))
    return [
        ({"name": name, "marker": {"color": colour}, "hoverinfo": "text", "customdata": rows["row"].to_list()}, rows)
        for name, colour, rows in parts
        if rows.height
    ]


def ranking(
    title: str, frame: pl.DataFrame, label: str, value: str, palette: Colours, finds: str, most: int = 12
) -> Chart:
    """The largest rows, as bars that lie under one another."""
    known = with_rows(frame).drop_nulls(value)
    top = known.sort(value, descending=True, maintain_order=True).head(most)
    size, unit = scale(top[value], COLUMNS[value].unit)
    kinds = top["type"] if "type" in top else [None] * top.height
    trace: dict[str, Any] = {
        "type": "bar",
        "orientation": "h",
        "x": (top[value] / size).to_list(),
        "y": list(range(top.height)),
        "marker": {"color": [palette.get(kind or "", GREY if palette else SLATE) for kind in kinds]},
        "text": [amount(each, value) for each in top[value]],
        "textposition": "outside",
        "cliponaxis": False,
        "hovertext": hovers(top, label, [name for name in dict.fromkeys(["type", value, "share_pct"]) if name in top]),
        "hoverinfo": "text",
        "customdata": top["row"].to_list(),
    }
    caption = f"The {top.height} largest of {known.height:,}." if known.height > top.height else ""
    return Chart(
        title,
        [trace],
        rows_layout(top[label].to_list(), unit),
        finds,
        caption,
        width="third" if label == "type" else "half",
    )


def rows_layout(labels: Sequence[object], unit: str) -> dict[str, Any]:
    """For bars that lie under one another, each at its own place whatever its label."""
    return {
        "height": 50 + 24 * max(len(labels), 3),
        "margin": {"r": 60},
        "xaxis": {"title": {"text": unit}, "fixedrange": True},
        "yaxis": {
            "tickvals": list(range(len(labels))),
            "ticktext": [text(each, 44) for each in labels],
            "autorange": "reversed",
            "fixedrange": True,
            "showgrid": False,
            "zeroline": False,
            "ticklabelstandoff": 6,
        },
        "meta": {"shortLabels": [text(each, 24) for each in labels]},
    }


def per_layer(title: str, layers: pl.DataFrame, value: str, palette: Colours, finds: str, caption: str = "") -> Chart:
    """A bar for each layer in the order of execution. Time gets its 95% interval."""
    shown, width, thinning = thinned(with_rows(layers).drop_nulls(value), value)
    size, unit = scale(shown[value], COLUMNS[value].unit)
    traces = []
    for trace, rows in by_type(shown, palette):
        trace |= {"type": "bar", "x": rows["x"].to_list(), "y": (rows[value] / size).to_list(), "width": 0.85 * width}
        trace["hovertext"] = hovers(rows, "name", ["type", value, "output_shapes"])
        if value == "duration_us" and rows["high_us"].count():
            above, below = ((rows[end] - rows[value]).abs() / size for end in ("high_us", "low_us"))
            trace["error_y"] = {"array": above.to_list(), "arrayminus": below.to_list(), "width": 0, "thickness": 1}
        traces.append(trace)
    layout = {
        "height": 300,
        "barmode": "overlay",
        "hovermode": "closest",
        "showlegend": True,
        "xaxis": {
            "title": {"text": "layer, in the order of execution"},
            "showgrid": False,
            # Plotly would pad the axis by the gap between two bars of one type.
            "range": [min(shown["x"], default=0) - width, max(shown["x"], default=0) + width],
        },
        "yaxis": {"title": {"text": unit}, "rangemode": "tozero"},
    }
    return Chart(title, traces, layout, finds, f"{caption} {thinning}".strip())


def thinned(layers: pl.DataFrame, value: str) -> tuple[pl.DataFrame, int, str]:
    """The layers to draw, each at `x`; how many each stands for; and the words that say so."""
    layers = layers.with_columns(x=pl.col("index"))
    width = -(-layers.height // MOST_MARKS)
    if width <= 1:
        return layers, 1, ""
    layers = layers.with_columns(x=pl.col("x").first().over(pl.int_range(pl.len()) // width))
    largest = layers.sort(value, descending=True, maintain_order=True).unique("x", keep="first").sort("x")
    return largest, width, f"Thinned: each mark is the largest of {width} neighbouring layers, of {layers.height:,}."
