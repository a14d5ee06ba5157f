"""A diff as a web page: a waterfall from A to B, and the aligned table."""

from collections.abc import Sequence

import polars as pl

from ..._analysis.diff.compare import Comparison
from ..._model.amounts import duration
from ..._model.manifest import Note
from .. import comparison as words
from . import charts
from .blocks import Block, Chart, Document, Facts, Figures, Grid, Notes, Page

STEPS = 12


def document(comparison: Comparison, breaches: Sequence[str]) -> Document:
    a, b = comparison.matched_pct
    notes = [Note(f"Rule broken: {text}", warning=True) for text in breaches] + comparison.notes
    blocks: list[Block] = [
        Figures([("Matched", f"{min(a, b):.1f}%", words.matched(comparison)), *words.changes(comparison)]),
        Notes(notes),
        _waterfall(comparison),
        Grid(comparison.table, "Aligned rows, largest change first", filters=["verdict", "category"]),
        Facts("The two sides", words.titles(comparison)),
    ]
    title = " → ".join(side.manifest.model for side in comparison.sides)
    return Document(title, "What changed from A to B", [Page("diff", "Diff", "", blocks)])


def _waterfall(comparison: Comparison) -> Chart:
    a, b = comparison.figures
    total, name = next(
        (each, name)
        for each, name in (("latency_us", "latency"), ("layer_sum_us", "layer time"))
        if a[each] is not None and b[each] is not None
    )
    parts = ["name", "phase"] if "phase" in comparison.table.brief else ["name"]
    deltas = comparison.table.frame.select(pl.concat_str(parts, separator=" · ", ignore_nulls=True), "delta_us")
    steps = deltas.head(STEPS).rows()
    found = len(steps)
    if deltas.height > STEPS:
        steps.append((f"{deltas.height - STEPS:,} other rows", deltas["delta_us"][STEPS:].sum()))
    if total == "latency_us":
        steps += [
            (label, (b[each] or 0) - (a[each] or 0))
            for label, each in (("framework", "framework_us"), ("remainder", "unattributed_us"))
        ]
    bars = [(f"A's {name}", a[total]), *steps, (f"B's {name}", b[total])]
    size, unit = charts.scale(pl.Series([a[total], b[total]]), "µs")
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
        "customdata": [None, *range(found)],
        "increasing": {"marker": {"color": "#d55e00"}},
        "decreasing": {"marker": {"color": "#0072b2"}},
        "totals": {"marker": {"color": charts.GREY}},
        "connector": {"line": {"color": charts.GREY, "width": 1}},
    }
    return Chart(f"From A's {name} to B's", [trace], charts.rows_layout([label for label, _ in bars], unit), "diff")
