"""A diff's summary in words, for the terminal, Markdown and the web page alike."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import polars as pl

from layerprof_probe.protocol.amounts import duration, plural, quantity, size
from layerprof_probe.protocol.note_kinds import chat_template_applied, input_left_out, input_matched
from layerprof_probe.protocol.notes import Note

from ..text import headline
from . import answer, layer_errors
from .accuracy import Accuracy, Closeness
from .compare import WHOLE_COVERAGE_PCT, Comparison
from .conditions import labels
from .verdicts import LEAST_WHOLE_CHANGE, WHOLE_ALPHA

#: The verdicts that claim a change.
CHANGED = ("slower", "faster", "added", "removed")
#: For a row to have a bar of its own: how many times less a doubtful change counts, and its least share of the largest.
DOUBT, LEAST_SHOWN = 3, 0.03
FIGURES: dict[str, tuple[str, Callable[[Any], str]]] = {
    "Layer time": ("layer_sum_us", duration),
    "Peak memory": ("peak_memory_bytes", size),
    "Weights": ("parameter_bytes", size),
    "FLOPs": ("flops", quantity),
    "Layers": ("layers", "{:,}".format),
}


def titles(comparison: Comparison) -> list[tuple[str, str]]:
    found = []
    for letter, file, side in zip("AB", comparison.files or ("", ""), comparison.sides, strict=True):
        title, model = headline.title(side), side.manifest.model
        if file:
            # A trace's model is named after its file.
            title = file + title.removeprefix(model) if Path(file).name == model else f"{file}: {title}"
        found.append((letter, title))
    return found


def names(comparison: Comparison) -> tuple[str, str]:
    """A short name for each side, which tells it from the other if anything does."""
    a, b = (side.manifest.model for side in comparison.sides)
    if comparison.files:
        first, second = (Path(file).name for file in comparison.files)
        return (first, second) if first != second else comparison.files
    if a != b:
        return a, b
    first, second = (f"{a} ({label})" if label else a for label in labels(*comparison.sides))
    return first, second


def short_titles(comparison: Comparison) -> list[str]:
    """Each side by what sets it apart."""
    words = labels(*comparison.sides)
    return [f"{letter} ({label})" if label else letter for letter, label in zip("AB", words, strict=True)]


def changes(comparison: Comparison) -> list[tuple[str, str, str]]:
    """Each figure that both sides have: its label, its change, and from what to what."""
    found = []
    if pace := comparison.speed:
        change = "no change" if pace.a_us == pace.b_us else f"{pace.b_us / pace.a_us - 1:+.1%}"
        verdict = "for less output" if comparison.missing_output_pct else pace.verdict
        over = f", the mean of {plural(pace.examples, 'example')}" if pace.examples else ""
        found.append(("Latency", f"{change}: {verdict}{over}", f"{duration(pace.a_us)} → {duration(pace.b_us)}"))
    if pace and pace.p95_us:
        before, after = pace.p95_us
        found.append(("Latency, p95", f"{after / before - 1:+.1%}", f"{duration(before)} → {duration(after)}"))
    for part in comparison.script_parts:
        change = f"{part.b_us / part.a_us - 1:+.1%}" if part.a_us else "from nothing"
        each = ", for each step" if part.is_whole_loop else ""
        verdict = "slight beside a step" if part.verdict == "same" and part.a_us != part.b_us else part.verdict
        found.append((part.label, f"{change}: {verdict}{each}", f"{duration(part.a_us)} → {duration(part.b_us)}"))
    for label, (name, written) in FIGURES.items():
        before, after = (figures[name] for figures in comparison.figures)
        if before is not None and after is not None:
            change = "no change" if before == after else f"{after / before - 1:+.1%}" if before else "from nothing"
            coverages = [figures["flops_coverage_pct"] or 0 for figures in comparison.figures]
            if name == "flops" and min(coverages) < WHOLE_COVERAGE_PCT:
                change = f"known for only {min(coverages):.0f}% of layer time"
            label = "One call each" if name == "layer_sum_us" and comparison.is_per_call else label
            found.append((label, change, f"{written(before)} → {written(after)}"))
    return found


def matched(comparison: Comparison) -> str:
    a, b = comparison.matched_pct
    return f"{a:.1f}% of A's layer time and {b:.1f}% of B's (excluding inserted layers)"


def lines(comparison: Comparison) -> list[tuple[str, str]]:
    figures = [(label, f"{span}  ({change})") for label, change, span in changes(comparison)]
    differing = [("Differing", " against ".join(short_titles(comparison)))] if any(labels(*comparison.sides)) else []
    if not (sentence := answer.sentence(comparison)):
        return [("Matched", matched(comparison)), *titles(comparison), *differing, *figures]
    of_values = [
        (label, f"{value}  ({detail})")
        for label, value, detail in (
            *answer.task_figures(comparison),
            *speed_up(comparison),
            *answer.figures(comparison),
        )
    ]
    return [
        ("Answer", sentence),
        *of_values,
        *figures,
        *titles(comparison),
        *differing,
        *([("Matched", matched(comparison))] if comparison.layers else []),
    ]


def speed_up(comparison: Comparison) -> list[tuple[str, str, str]]:
    if (pace := comparison.speed) is None or comparison.missing_output_pct:
        return []
    detail = "too few processes for an interval"
    if pace.interval:
        low, high = pace.interval
        detail = f"95% interval {low:.2f} to {high:.2f}×, from {pace.processes} processes a side"
        if pace.verdict == "unsure" and not low <= 1 <= high:
            detail += f"; a verdict needs {1 - WHOLE_ALPHA:.0%} confidence and a change of {LEAST_WHOLE_CHANGE:.0%}"
    if any(part.is_whole_loop for part in comparison.script_parts):
        detail = f"of the step alone; {detail}"
    return [("Speed-up", f"{pace.speed_up:.2f}×", detail)]


def notes(comparison: Comparison) -> list[Note]:
    accuracy = comparison.accuracy or Accuracy()
    # The answer has the first fault, or else the first thing that was not checked.
    said = accuracy.faults[:1] or (accuracy.unchecked[:1] if accuracy.closeness is Closeness.UNCHECKED else [])
    listed = [*accuracy.faults, *accuracy.unchecked, *accuracy.notes, *_on_inputs(comparison), *comparison.notes]
    if accuracy.layers:
        listed += accuracy.layers.notes
    return [note for note in {each.text: each for each in listed}.values() if note not in said]


def _on_inputs(comparison: Comparison) -> list[Note]:
    """How each side took the inputs that they share."""
    return [
        replace(note, text=f"{letter}: {note.text}")
        for letter, side in zip("AB", comparison.sides, strict=True)
        for note in side.manifest.notes
        if comparison.accuracy and note.is_a(input_matched, input_left_out, chat_template_applied)
    ]


def sentences(comparison: Comparison) -> list[str]:
    """The whole, and then the rows that really changed."""
    a, b = comparison.figures
    if whole := answer.sentence(comparison):
        found = [whole]
    elif comparison.speed:
        found = [f"B {answer.speed(comparison)}."]
    elif a["layer_sum_us"] and b["layer_sum_us"]:
        found = [f"B's layers take {duration(b['layer_sum_us'])}, and A's {duration(a['layer_sum_us'])}."]
    else:
        found = []
    if not comparison.layers:
        return found
    counts = Counter(comparison.table.frame["verdict"])
    counted = ", ".join(f"{counts[each]:,} {each}" for each in (*CHANGED, "same", "unsure") if counts[each])
    return [*found, f"Of {plural(counts.total(), 'row')}: {counted}.", *_largest_change(comparison)]


def largest_row(comparison: Comparison) -> pl.DataFrame:
    """Of those that are clearly faster or slower, if any is. Empty where no row's time changed."""
    rows = comparison.table.frame.with_row_index("row").filter(pl.col("delta_us") != 0, pl.col("verdict") != "same")
    rows = rows.drop_nulls("name").sort(pl.col("verdict").is_in(["slower", "faster"]), pl.col("delta_us").abs())
    return rows.tail(1)


def _largest_change(comparison: Comparison) -> list[str]:
    for row in largest_row(comparison).to_dicts():
        name, time = row["name"], duration(abs(row["delta_us"]))
        what = f"layer {name}" if comparison.table.frame["b_layers"].list.len().max() == 1 or name.isdigit() else name
        if row["verdict"] in ("added", "removed"):
            return [f"The largest change is {what}, which was {row['verdict']}: {time}."]
        share = "" if row["change_pct"] is None else f" ({row['change_pct']:+.0f}%)"
        how = f"{time} {'slower' if row['delta_us'] > 0 else 'faster'}{share}"
        if row["verdict"] != "unsure":
            return [f"The largest clear change is {what}: {how}."]
        if _is_mostly_unsure(comparison.table.frame):
            return [f"The largest change is {what}, which seems {how}."]
    return []


def _is_mostly_unsure(rows: pl.DataFrame) -> bool:
    """As with one run a side, where only a row's size can tell."""
    return not rows["verdict"].is_in(["slower", "faster", "same"]).any()


class Step(NamedTuple):
    label: str
    delta_us: float
    #: For one row of the table: its number, its verdict, its phase where there are several, and its change.
    row: int | None = None
    verdict: str | None = None
    phase: str | None = None
    change_pct: float | None = None
    #: In a comparison of values: the error that it adds, and whether that stands out.
    local_sqnr_db: float | None = None
    is_blamed: bool = False


@dataclass(frozen=True)
class Bridge:
    """From A's total to B's, in microseconds."""

    #: What the totals are.
    name: str
    start: float
    end: float
    #: The rows that changed most, real changes first, and then whatever else changed.
    steps: list[Step]
    explanation: str = ""


def bridge(comparison: Comparison, most_rows: int) -> Bridge:
    a, b = comparison.figures
    steps = _row_steps(comparison, most_rows)
    if a["latency_us"] is None or b["latency_us"] is None:
        return Bridge("layer time", a["layer_sum_us"], b["layer_sum_us"], steps)
    pace = comparison.speed
    start, end = (pace.a_us, pace.b_us) if pace else (a["latency_us"], b["latency_us"])
    if a["layer_sum_us"] is None or b["layer_sum_us"] is None:
        untimed = Step("Too quick to time", end - start - sum(step.delta_us for step in steps))
        return Bridge("latency", start, end, [*steps, untimed])
    outside = {"Framework": "framework_us"}
    if a["busy_us"] is None and b["busy_us"] is None:
        outside |= {"Data": "data_us", "Your code": "code_us"}
    changes = {label: (b[name] or 0) - (a[name] or 0) for label, name in outside.items()}
    steps += [Step(label, change) for label, change in changes.items() if change]
    if abs(remainder := end - start - sum(step.delta_us for step in steps)) < 0.001:
        return Bridge("latency", start, end, steps)
    explanation = (
        f"Latency and layers are timed in separate steps{' and on other examples' if pace and pace.examples else ''}, "
        "so their changes do not add up exactly. "
        "The remainder is that difference, and belongs to no layer."
    )
    return Bridge("latency", start, end, [*steps, Step("Remainder", remainder)], explanation)


def _row_steps(comparison: Comparison, most_rows: int) -> list[Step]:
    rows = comparison.table.frame.with_row_index("row").drop_nulls("delta_us")
    if "phase" not in comparison.table.brief:
        rows = rows.with_columns(phase=None)
    if not comparison.accuracy or answer.has_other_weights(comparison):
        rows = rows.with_columns(local_sqnr_db=pl.lit(None, pl.Float64))
    blamed = layer_errors.blamed(rows).head(answer.MOST_BLAMED)["row"]
    rows = rows.with_columns(is_blamed=pl.col("row").is_in(blamed.implode()))
    is_real = pl.col("verdict").is_in(CHANGED)
    comes_first = is_real | _is_mostly_unsure(rows)
    change = pl.col("delta_us").abs()
    # A doubtful change must be several times as large as a real one to take its place.
    weight = pl.when(comes_first).then(change).when(verdict="unsure").then(change / DOUBT)
    shown = rows.filter(pl.col("is_blamed") | (weight > LEAST_SHOWN * weight.max()))
    shown = shown.sort("is_blamed", weight, descending=True, nulls_last=True, maintain_order=True).head(most_rows)
    shown = shown.sort("is_blamed", comes_first, change, descending=True, maintain_order=True)
    steps = [Step(*row) for row in shown.select(pl.col("name").fill_null("(no name)"), *Step._fields[1:]).rows()]
    rest = rows.join(shown, on="row", how="anti")
    for words, part in (("that changed", rest.filter(is_real)), ("with no clear change", rest.filter(~is_real))):
        if part.height:
            total = float(part["delta_us"].sum())
            verdict = None if words != "that changed" else "slower" if total > 0 else "faster"
            steps.append(
                Step(f"{plural(part.height, 'other row' if steps else 'row')} {words}", total, verdict=verdict)
            )
    return steps


def blamed_names(comparison: Comparison) -> list[str]:
    """The rows that the figures of error are about: those to blame, or else the one with the largest error."""
    rows = comparison.by_layers
    if rows is None or not rows["local_sqnr_db"].count():
        return []
    blamed = layer_errors.blamed(rows).head(answer.MOST_BLAMED)
    if not blamed.height:
        blamed = rows.drop_nulls("local_sqnr_db").sort("local_sqnr_db").head(1)
    return blamed["name"].drop_nulls().to_list()


def table_rows(comparison: Comparison, aligned: list[int]) -> list[int | None]:
    """For aligned rows, the table's rows that hold B's layers of them."""
    owners = comparison.table.frame.select(name="b_layers").with_row_index("place").explode("name")
    places = dict(owners.select("name", "place").reverse().rows())
    names = dict(comparison.layers[1].select("row", "name").rows())
    return [places.get(names[row]) for row in aligned]
