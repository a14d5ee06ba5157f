"""What the charts with two axes share, as Plotly's JSON."""

import html
from collections.abc import Sequence
from typing import Any

import polars as pl

from layerprof_probe.protocol import amounts

from ..._model.columns import COLUMNS
from ..cells import cell, elide, printable
from .blocks import Chart, Key
from .colours import GREY, PHASES, Colours

#: Past this many marks a chart is slow and no clearer, so it is thinned, and says so.
MOST_MARKS = 1000

_LARGER_UNITS: dict[str, list[tuple[float, str]]] = {
    "µs": [(1e6, "s"), (1e3, "ms")],
    "bytes": [(2**30, "GiB"), (2**20, "MiB"), (2**10, "KiB")],
}


def text(value: object, width: int = 110) -> str:
    """Plotly reads a subset of HTML in its labels."""
    return html.escape(elide(printable(str(value)), width), quote=False)


def amount(value: Any, column: str) -> str:
    declared = COLUMNS[column]
    if value is not None and declared.unit in ("µs", "bytes"):
        return amounts.duration(value) if declared.unit == "µs" else amounts.size(value)
    unit = {"%": "%", "dB": " dB", "/s": " /s"}.get(declared.unit, "") if value is not None else ""
    return cell(value, declared) + unit


def hovers(frame: pl.DataFrame, title: str, columns: Sequence[str]) -> list[str]:
    if "phase" in frame and frame["phase"].count():
        columns = [*columns, "phase"]

    def lines(row: dict[str, Any]) -> list[str]:
        known = (name for name in columns if row[name] is not None and name != title)
        figures = (f"{COLUMNS[name].label}: {text(amount(row[name], name))}" for name in known)
        return [f"<b>{text(row[title])}</b>", *figures]

    return ["<br>".join(lines(row)) for row in frame.select(list(dict.fromkeys([title, *columns]))).to_dicts()]


def scale(values: pl.Series, unit: str) -> tuple[float, str]:
    """What to divide an axis by so that its numbers are short, and the unit that they then have."""
    most = max(values.drop_nulls().abs().to_list(), default=0)
    return next(((size, name) for size, name in _LARGER_UNITS.get(unit, []) if most >= 2 * size), (1, unit))


def with_rows(frame: pl.DataFrame) -> pl.DataFrame:
    """Each row's number in its table, by which a mark selects it."""
    return frame if "row" in frame else frame.with_row_index("row")


def by_type(frame: pl.DataFrame, palette: Colours) -> list[tuple[Key, pl.DataFrame]]:
    """The rows of each type that has a colour, and of all the others together."""
    named = [name for name, colour in palette.items() if colour != GREY]
    parts = [(Key(elide(name, 60), palette[name]), frame.filter(type=name)) for name in named]
    parts.append((Key("other types", GREY), frame.filter(~pl.col("type").is_in(named).fill_null(False))))
    return [(key, rows) for key, rows in parts if rows.height]


def marks(rows: pl.DataFrame, title: str, columns: Sequence[str]) -> dict[str, Any]:
    """What lets a trace's marks be read and selected."""
    return {"hovertext": hovers(rows, title, columns), "hoverinfo": "text", "customdata": rows["row"].to_list()}


def per_layer(title: str, layers: pl.DataFrame, value: str, palette: Colours, caption: str = "") -> Chart:
    """A bar for each layer in the order of execution. Time gets its 95% interval."""
    shown, width, thinning = thinned(with_rows(layers).drop_nulls(value), value)
    size, unit = scale(shown[value], COLUMNS[value].unit)
    traces, parts = [], by_type(shown, palette)
    for key, rows in parts:
        trace = {"type": "bar", "x": rows["x"].to_list(), "y": (rows[value] / size).to_list(), "width": 0.85 * width}
        trace |= {"marker": {"color": key.colour}} | marks(rows, "name", ["index", "type", value, "output_shapes"])
        if value == "duration_us" and rows["high_us"].count():
            above, below = ((rows[end] - rows[value]).abs() / size for end in ("high_us", "low_us"))
            trace["error_y"] = {"array": above.to_list(), "arrayminus": below.to_list(), "width": 0, "thickness": 1}
        traces.append(trace)
    layout, phases = along_layers(shown, width, unit)
    legend = [*(key for key, _ in parts), *phases]
    return Chart(
        title, traces, layout | {"barmode": "overlay"}, "layers", f"{caption} {thinning}".strip(), legend=legend
    )


def along_layers(shown: pl.DataFrame, width: int, unit: str) -> tuple[dict[str, Any], list[Key]]:
    """The layout for `thinned` layers, with a strip above them for their phases, and any legend that this needs."""
    layout: dict[str, Any] = {
        "height": 270,
        "hovermode": "closest",
        "xaxis": {
            "title": {"text": "layer, in the order of execution"},
            "showgrid": False,
            # Plotly would pad the axis by the gap between two bars of one type.
            "range": [min(shown["x"], default=0) - width, max(shown["x"], default=0) + width],
            **({"dtick": 1} if shown.height < 8 else {}),
        },
        "yaxis": {"title": {"text": unit}, "rangemode": "tozero"},
    }
    phased = shown.drop_nulls("phase")
    if phased["phase"].n_unique() < 2:
        return layout, []
    stretches = phased.group_by(run=pl.col("phase").rle_id(), maintain_order=True).agg(
        pl.col("phase").first(), first=pl.col("x").min() - width / 2, last=pl.col("x").max() + width / 2
    )
    whole, named = shown.height * width, set()
    layout |= {"shapes": [], "margin": {"t": 26}}
    for _, phase, first, last in stretches.rows():
        strip = {"type": "rect", "x0": first, "x1": last, "yref": "paper", "y0": 1.01, "y1": 1.1, "line": {"width": 0}}
        if last - first > whole / 4:
            strip["label"] = {"text": text(phase), "font": {"color": "#fff"}}
            named.add(phase)
        layout["shapes"].append(strip | {"fillcolor": PHASES.get(phase, GREY)})
    every = stretches["phase"].unique(maintain_order=True)
    return layout, [] if named == set(every) else [Key(f"{each} (top strip)", PHASES.get(each, GREY)) for each in every]


def thinned(layers: pl.DataFrame, value: str) -> tuple[pl.DataFrame, int, str]:
    """The layers to draw, each at `x`; how many each stands for; and the words that say so."""
    layers = layers.with_columns(x=pl.col("index"))
    width = -(-layers.height // MOST_MARKS)
    if width <= 1:
        return layers, 1, ""
    layers = layers.with_columns(x=pl.col("x").first().over(pl.int_range(pl.len()) // width))
    largest = layers.sort(value, descending=True, maintain_order=True).unique("x", keep="first").sort("x")
    return largest, width, f"Thinned: each mark is the largest of {width} neighbouring layers, of {layers.height:,}."
