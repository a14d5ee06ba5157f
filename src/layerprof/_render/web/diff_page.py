"""A diff or a comparison as a web page: the answer, the rows that really changed, and the aligned table."""

from collections.abc import Sequence

import polars as pl

from layerprof_probe.protocol.amounts import duration
from layerprof_probe.protocol.examination import EQUAL_DB

from ..._analysis.diff import answer, float_advice, headline, output_tables
from ..._analysis.diff.accuracy import Closeness
from ..._analysis.diff.compare import Comparison
from ..._analysis.diff.gates import Outcome, Status
from ..._analysis.tables import relations
from ..._model.table import Table
from ..cells import elide
from . import charts, private
from .bars import LONGEST_NAME
from .blocks import (
    Bar,
    Bars,
    Block,
    Chart,
    Document,
    Facts,
    Figures,
    Grid,
    Key,
    Lead,
    Link,
    Measure,
    Notes,
    Page,
    Ref,
    Segment,
    Text,
    linked,
)
from .colours import ERROR, FASTER, GREY, SLOWER

MOST_ROWS = 10
#: From this change, in percent, a row with no verdict has the colour of its direction, hatched.
LARGE_PCT = 20
#: An error's bar is full at 0 dB, and empty from here up, where it is smaller than float16's rounding.
NEGLIGIBLE_DB = 80
_KEYS = {
    "slower": Key("slower, or added", SLOWER),
    "faster": Key("faster, or removed", FASTER),
    "unsure": Key("no clear change", GREY, "hatched"),
}
_DIRECTION = {"slower": "slower", "added": "slower", "faster": "faster", "removed": "faster"}


def document(comparison: Comparison, outcomes: Sequence[Outcome]) -> Document:
    accuracy, table = comparison.accuracy, comparison.table

    blamed = headline.blamed_names(comparison)

    def with_links(text: str, subjects: Sequence[str]) -> Text:
        rows = relations.first_rows(subjects, table.frame["name"]) if comparison.layers else []
        return linked(text, [Ref(name, table.name, row) for name, row in rows])

    largest = headline.largest_row(comparison)["name"].to_list() if comparison.layers else []
    key, lesser = _figures(comparison)
    notes = [(with_links(each.text, relations.subjects_of(each)), each.warning) for each in headline.notes(comparison)]
    rules = [
        (with_links(f"{each.status.value}: {each}", relations.subjects_of(each.note)), each.status is not Status.KEPT)
        for each in outcomes
    ]
    rules += [(with_links(each.warning.text, []), True) for each in outcomes if each.warning]
    is_doubtful = accuracy is not None and accuracy.closeness not in (Closeness.SAME, Closeness.CLOSE)
    blocks: list[Block] = [
        Lead([with_links(each, largest) for each in headline.sentences(comparison)], is_warning=is_doubtful),
        Notes(rules),
        Figures([(label, with_links(value, blamed), with_links(detail, blamed)) for label, value, detail in key]),
        *([_changes(comparison)] if comparison.layers else []),
        Notes(notes),
    ]
    if comparison.layers:
        blocks += [*_time_and_error(comparison), _rows(table)]
    if accuracy and accuracy.outputs:
        blocks.append(Grid(output_tables.outputs(accuracy), "Output", "name", "sqnr_db", "Outputs"))
    if accuracy and (len(accuracy.examples) > 1 or accuracy.tokens):
        examples = output_tables.examples(accuracy, comparison.sides, texts={})
        blocks.append(Grid(examples, "Example", "name", "sqnr_db", "Examples, most changed first"))
    if advice := float_advice.advice(comparison):
        rows = pl.Series(headline.table_rows(comparison, advice.rows), dtype=pl.Int64)
        related = [Link(table.name, relations.as_lists(rows), "Its row in the comparison")]
        grid = Grid(advice.table, "Layer", "name", "effect_db", "To leave in float", advice.text, related=related)
        blocks += [grid, Facts("To paste into the quantiser's call", [], advice.code or "")]
    more = [(label, with_links(f"{value} ({detail})", blamed)) for label, value, detail in lesser]
    matched = [("Matched", headline.matched(comparison))] if comparison.layers else []
    blocks.append(Facts("The two sides", [*headline.titles(comparison), *matched, *more]))
    a, b = headline.names(comparison)
    subtitle = "What changed from {} to {}".format(*headline.short_titles(comparison))
    page = Page("diff", "Comparison" if accuracy else "Diff", "", blocks)
    return Document(f"A: {a} → B: {b}", subtitle, [page], private.of_recordings(comparison.sides))


def _figures(comparison: Comparison) -> tuple[list[tuple[str, str, str]], list[tuple[str, str, str]]]:
    """Those to show large, and the rest."""
    every = [
        *answer.task_figures(comparison),
        *headline.speed_up(comparison),
        *answer.figures(comparison),
        *headline.changes(comparison),
    ]
    large = [
        "Labels",
        "Tokens",
        "Divergence",
        "Your metric",
        "Speed-up",
        "Worst output",
        "To blame",
        "Latency",
        "Peak memory",
    ]
    large += ["Weights"] if comparison.accuracy else ["Layer time", "One call each", "Layers"]
    return [each for each in every if each[0] in large], [each for each in every if each[0] not in large]


def _rows(table: Table) -> Grid:
    first = ["name", "phase", "verdict", "a_us", "b_us", "delta_us", "change_pct", "local_sqnr_db", "sqnr_db"]
    first = [name for name in first if name in table.frame]
    return Grid(
        Table(table.name, table.frame.select(*first, pl.exclude(first)), table.brief),
        "Row",
        "name",
        "delta_us",
        "Aligned rows, largest change first",
        filters=["verdict", "category"],
        basis="Per step. A change is B's time less A's.",
        key_figures=["verdict", "delta_us", "change_pct", "local_sqnr_db"],
    )


def _changes(comparison: Comparison) -> Bars:
    """Bars grow from a line, to the left for less time. A comparison's rows have their error beside that."""
    bridge = headline.bridge(comparison, MOST_ROWS)
    changes = [0, *(step.delta_us for step in bridge.steps)]
    span = (max(changes) - min(changes)) or 1
    zero = -100 * min(changes) / span
    has_errors = any(step.local_sqnr_db is not None for step in bridge.steps)

    def total(letter: str, time: float | None) -> Bar:
        measures = [Measure("unknown" if time is None else duration(time)), *([Measure("")] if has_errors else [])]
        return Bar(Ref(f"{letter}'s {bridge.name}"), measures, style="strong")

    bars = []
    for step in bridge.steps:
        direction = _DIRECTION.get(step.verdict or "", "unsure")
        width = 100 * abs(step.delta_us) / span
        start = zero if step.delta_us > 0 else zero - width
        segments = [
            Segment(zero, 0, GREY),
            Segment(start, width, _colour(step, direction), is_doubtful=direction == "unsure"),
        ]
        share = "" if step.change_pct is None or step.verdict == "removed" else f" ({step.change_pct:+.0f}%)"
        measures = [Measure(f"{'+' if step.delta_us > 0 else ''}{duration(step.delta_us)}{share}", segments)]
        if has_errors:
            measures.append(_error(step.local_sqnr_db))
        name = Ref(elide(step.label, LONGEST_NAME), comparison.table.name, step.row)
        tags = [each for each in (step.phase, step.verdict, "to blame" if step.is_blamed else None) if each]
        bars.append(
            Bar(name, measures, tags, "faint" if _colour(step, direction) == GREY and not step.is_blamed else "")
        )
    used = {_DIRECTION.get(step.verdict or "", "unsure") for step in bridge.steps}
    legend = [key for direction, key in _KEYS.items() if direction in used]
    for word, colour in (("slower", SLOWER), ("faster", FASTER)):
        if any(step.verdict == "unsure" and _colour(step, "unsure") == colour for step in bridge.steps):
            legend.append(Key(f"seems {word}", colour, "hatched"))
    headings = ["Change in time"]
    if has_errors:
        headings.append("Its own error")
        legend.append(Key("error: a longer bar is a lower local SQNR", ERROR))
    every = [total("A", bridge.start), *bars, total("B", bridge.end)]
    return Bars(f"From A's {bridge.name} to B's", every, legend, bridge.explanation, "whole", "columns", headings)


def _colour(step: headline.Step, direction: str) -> str:
    if direction == "unsure" and abs(step.change_pct or 0) >= LARGE_PCT:
        return SLOWER if step.delta_us > 0 else FASTER
    return _KEYS[direction].colour


def _error(sqnr_db: float | None) -> Measure:
    if sqnr_db is None or sqnr_db >= EQUAL_DB:
        return Measure("" if sqnr_db is None else "none")
    width = 100 * min(1, max(0, 1 - sqnr_db / NEGLIGIBLE_DB))
    return Measure(f"{sqnr_db:.1f} dB", [Segment(0, width, ERROR)])


def _time_and_error(comparison: Comparison) -> list[Chart]:
    if not comparison.accuracy:
        return []
    rows = charts.with_rows(comparison.table.frame).drop_nulls(["local_sqnr_db", "delta_us"])
    rows = rows.filter(pl.col("local_sqnr_db") < EQUAL_DB).sort("local_sqnr_db").head(charts.MOST_MARKS)
    if rows.height <= MOST_ROWS:
        return []
    size, unit = charts.scale(rows["delta_us"].abs(), "µs")
    rows = rows.with_columns(direction=pl.col("verdict").replace_strict(_DIRECTION, default="unsure"))
    traces, legend = [], []
    for direction, key in _KEYS.items():
        if (own := rows.filter(direction=direction)).height:
            symbol = "circle-open" if direction == "unsure" else "circle"
            trace = {
                "type": "scatter",
                "mode": "markers",
                "x": (own["delta_us"] / size).to_list(),
                "y": own["local_sqnr_db"].to_list(),
                "marker": {"size": 9, "opacity": 0.85, "color": key.colour, "symbol": symbol},
            }
            traces.append(trace | charts.marks(own, "name", ["delta_us", "verdict", "local_sqnr_db", "sqnr_db"]))
            legend.append(key._replace(dash=""))
    layout = {
        "height": 320,
        "hovermode": "closest",
        "xaxis": {"title": {"text": f"B's time less A's, {unit}"}},
        "yaxis": {"title": {"text": "local SQNR, dB"}, "autorange": "reversed"},
    }
    caption = "Higher adds more error, and further left saves more time."
    title = "Every row's change in time and its own error"
    return [Chart(title, traces, layout, comparison.table.name, caption, legend=legend)]
