"""A diff as a web page: a waterfall from A to B, and the aligned table."""

from collections.abc import Sequence

import polars as pl

from layerprof_probe.accuracy.error import EQUAL_DB

from ..._analysis.diff import answer, headline
from ..._analysis.diff.compare import Comparison
from ..._model.amounts import duration
from ..._model.manifest import Note
from . import charts
from .blocks import Block, Chart, Document, Facts, Figures, Grid, Notes, Page

MOST_ROWS = 12
_COLOURS = {"slower": "#d55e00", "faster": "#0072b2"}


def document(comparison: Comparison, breaches: Sequence[str]) -> Document:
    accuracy, sentence = comparison.accuracy, answer.sentence(comparison)
    notes = [Note(f"Rule broken: {text}", warning=True) for text in breaches] + headline.notes(comparison)
    matched = ("Matched", f"{min(comparison.matched_pct):.1f}%", headline.matched(comparison))
    blocks: list[Block] = [Figures([matched, *headline.changes(comparison)]), Notes(notes)]
    if accuracy and sentence:
        closeness = list(answer.figures(comparison))
        large = [each for each in closeness if each[0] == "Worst output"]
        changes = [each for each in headline.changes(comparison) if each[0] in ("Latency", "Peak memory", "Weights")]
        lesser = [(label, f"{value} ({detail})") for label, value, detail in (*closeness[len(large) :], matched)]
        blocks = [
            Notes([Note(sentence, warning=not accuracy.are_close)]),
            Figures([*headline.speed_up(comparison), *large, *changes]),
            Facts("", lesser),
            Notes(notes),
            *_time_and_error(comparison),
        ]
    blocks += [
        _waterfall(comparison),
        Grid(comparison.table, "Aligned rows, largest change first", filters=["verdict", "category"]),
    ]
    if accuracy and accuracy.outputs:
        blocks.append(Grid(accuracy.table(), "Outputs"))
    if advice := answer.advice(comparison):
        blocks += [
            Grid(advice.table, "To leave in float"),
            Facts("", [("To paste", advice.code or ""), ("Cost", advice.text)][not advice.code :]),
        ]
    blocks.append(Facts("The two sides", headline.titles(comparison)))
    title = " → ".join(dict.fromkeys(side.manifest.model for side in comparison.sides))
    subtitle = "What changed from {} to {}".format(*headline.short_titles(comparison))
    return Document(title, subtitle, [Page("diff", "Comparison" if accuracy else "Diff", "", blocks)])


def _time_and_error(comparison: Comparison) -> list[Chart]:
    rows = charts.with_rows(comparison.table.frame).drop_nulls(["local_sqnr_db", "delta_us"])
    rows = rows.filter(pl.col("local_sqnr_db") < EQUAL_DB).sort("local_sqnr_db").head(charts.MOST_MARKS)
    if not rows.height:
        return []
    size, unit = charts.scale(rows["delta_us"].abs(), "µs")
    trace = {
        "type": "scatter",
        "mode": "markers",
        "x": (rows["delta_us"] / size).to_list(),
        "y": rows["local_sqnr_db"].to_list(),
        "marker": {"size": 9, "opacity": 0.8, "color": [_COLOURS.get(each, charts.GREY) for each in rows["verdict"]]},
        "hovertext": charts.hovers(rows, "name", ["delta_us", "verdict", "local_sqnr_db", "sqnr_db"]),
        "hoverinfo": "text",
        "customdata": rows["row"].to_list(),
    }
    layout = {
        "height": 340,
        "hovermode": "closest",
        "xaxis": {"title": {"text": f"B's time less A's, {unit}"}},
        "yaxis": {"title": {"text": "local SQNR, dB"}, "autorange": "reversed"},
    }
    caption = "Higher adds more error, and further left saves more time. Blue is faster, and orange slower."
    return [Chart("Each row's change in time and its own error", [trace], layout, "diff", caption)]


def _waterfall(comparison: Comparison) -> Chart:
    bridge = headline.bridge(comparison, MOST_ROWS)
    name, steps = bridge.name, bridge.rows + bridge.rest
    bars = [(f"A's {name}", bridge.start), *steps, (f"B's {name}", bridge.end)]
    size, unit = charts.scale(pl.Series([bridge.start, bridge.end]), "µs")
    places = list(range(len(bars)))
    trace = {
        "type": "waterfall",
        "orientation": "h",
        "measure": ["absolute", *["relative"] * len(steps), "absolute"],
        "x": [value / size for _, value in bars],
        "y": places,
        "text": [
            ("+" if value > 0 and 0 < place <= len(steps) else "") + duration(value)
            for place, (_, value) in enumerate(bars)
        ],
        "textposition": "outside",
        "cliponaxis": False,
        "hovertext": [charts.text(label) for label, _ in bars],
        "hoverinfo": "text",
        "customdata": [None, *range(len(bridge.rows))],
        "increasing": {"marker": {"color": _COLOURS["slower"]}},
        "decreasing": {"marker": {"color": _COLOURS["faster"]}},
        "totals": {"marker": {"color": charts.GREY}},
        "connector": {"line": {"color": charts.GREY, "width": 1}},
    }
    return Chart(f"From A's {name} to B's", [trace], charts.rows_layout([label for label, _ in bars], unit), "diff")
