"""A diff as a web page: a waterfall from A to B, and the aligned table."""

from collections.abc import Sequence

import polars as pl

from ..._analysis.diff import headline
from ..._analysis.diff.compare import Comparison
from ..._model.amounts import duration
from ..._model.manifest import Note
from . import charts
from .blocks import Block, Chart, Document, Facts, Figures, Grid, Notes, Page

MOST_ROWS = 12


def document(comparison: Comparison, breaches: Sequence[str]) -> Document:
    a, b = comparison.matched_pct
    notes = [Note(f"Rule broken: {text}", warning=True) for text in breaches] + comparison.notes
    blocks: list[Block] = [
        Figures([("Matched", f"{min(a, b):.1f}%", headline.matched(comparison)), *headline.changes(comparison)]),
        Notes(notes),
        _waterfall(comparison),
        Grid(comparison.table, "Aligned rows, largest change first", filters=["verdict", "category"]),
        Facts("The two sides", headline.titles(comparison)),
    ]
    title = " → ".join(side.manifest.model for side in comparison.sides)
    return Document(title, "What changed from A to B", [Page("diff", "Diff", "", blocks)])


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
        "increasing": {"marker": {"color": "#d55e00"}},
        "decreasing": {"marker": {"color": "#0072b2"}},
        "totals": {"marker": {"color": charts.GREY}},
        "connector": {"line": {"color": charts.GREY, "width": 1}},
    }
    return Chart(f"From A's {name} to B's", [trace], charts.rows_layout([label for label, _ in bars], unit), "diff")
