"""A diff's summary in words, for the terminal, Markdown and the web page alike."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import polars as pl

from ..._model.amounts import duration, quantity, size
from ..._model.manifest import Note
from .. import headline
from . import answer
from .accuracy import Accuracy
from .compare import WHOLE_COVERAGE_PCT, Comparison
from .conditions import labels

FIGURES: dict[str, tuple[str, Callable[[Any], str]]] = {
    "Latency": ("latency_us", duration),
    "Layer time": ("layer_sum_us", duration),
    "Peak memory": ("peak_memory_bytes", size),
    "Weights": ("parameter_bytes", size),
    "FLOPs": ("flops", quantity),
    "Layers": ("layers", "{:,}".format),
}


def titles(comparison: Comparison) -> list[tuple[str, str]]:
    return [(letter, headline.title(side)) for letter, side in zip("AB", comparison.sides, strict=True)]


def short_titles(comparison: Comparison) -> list[str]:
    """Each side by what sets it apart."""
    words = labels(*comparison.sides)
    return [f"{letter} ({label})" if label else letter for letter, label in zip("AB", words, strict=True)]


def changes(comparison: Comparison) -> list[tuple[str, str, str]]:
    """Each figure that both sides have: its label, its change, and from what to what."""
    found = []
    for label, (name, written) in FIGURES.items():
        before, after = (figures[name] for figures in comparison.figures)
        if before is not None and after is not None:
            change = "no change" if before == after else f"{after / before - 1:+.1%}" if before else "from nothing"
            coverages = [figures["flops_coverage_pct"] or 0 for figures in comparison.figures]
            if name == "flops" and min(coverages) < WHOLE_COVERAGE_PCT:
                change = f"known for only {min(coverages):.0f}% of layer time"
            verdict = f": {comparison.latency_verdict}" if name == "latency_us" else ""
            label = "One call each" if name == "layer_sum_us" and comparison.is_per_call else label
            found.append((label, change + verdict, f"{written(before)} → {written(after)}"))
    return found


def matched(comparison: Comparison) -> str:
    a, b = comparison.matched_pct
    return f"{a:.1f}% of A's layer time and {b:.1f}% of B's, inserted layers apart"


def lines(comparison: Comparison) -> list[tuple[str, str]]:
    figures = [(label, f"{span}  ({change})") for label, change, span in changes(comparison)]
    differing = [("Differing", " against ".join(short_titles(comparison)))] if any(labels(*comparison.sides)) else []
    if not (sentence := answer.sentence(comparison)):
        return [("Matched", matched(comparison)), *titles(comparison), *differing, *figures]
    closeness = [
        (label, f"{value}  ({detail})") for label, value, detail in (*speed_up(comparison), *answer.figures(comparison))
    ]
    return [
        ("Answer", sentence),
        *closeness,
        *figures,
        *titles(comparison),
        *differing,
        ("Matched", matched(comparison)),
    ]


def speed_up(comparison: Comparison) -> list[tuple[str, str, str]]:
    a, b = (figures["latency_us"] for figures in comparison.figures)
    interval = comparison.speed_up
    detail = (
        f"95% interval {interval[0]:.2f} to {interval[1]:.2f}×" if interval else "too few processes for an interval"
    )
    return [("Speed-up", f"{a / b:.2f}×", detail)] if a and b else []


def notes(comparison: Comparison) -> list[Note]:
    accuracy = comparison.accuracy or Accuracy()
    return [*(Note(text, warning=True) for text in accuracy.faults[1:]), *accuracy.notes, *comparison.notes]


@dataclass(frozen=True)
class Bridge:
    """From A's total to B's, in microseconds."""

    #: What the totals are.
    name: str
    start: float
    end: float
    #: The table's first rows, and then whatever else changed.
    rows: list[tuple[str, float]]
    rest: list[tuple[str, float]]


def bridge(comparison: Comparison, most_rows: int) -> Bridge:
    a, b = comparison.figures
    parts = ["name", "phase"] if "phase" in comparison.table.brief else ["name"]
    deltas = comparison.table.frame.select(
        pl.concat_str(parts, separator=" · ", ignore_nulls=True), "delta_us"
    ).drop_nulls("delta_us")
    rows, rest = deltas.head(most_rows).rows(), []
    if deltas.height > most_rows:
        rest.append((f"{deltas.height - most_rows:,} other rows", float(deltas["delta_us"][most_rows:].sum())))
    if a["latency_us"] is None or b["latency_us"] is None:
        return Bridge("layer time", a["layer_sum_us"], b["layer_sum_us"], rows, rest)
    if a["layer_sum_us"] is None or b["layer_sum_us"] is None:
        untimed = b["latency_us"] - a["latency_us"] - float(deltas["delta_us"].sum())
        return Bridge("latency", a["latency_us"], b["latency_us"], rows, [*rest, ("too quick to time", untimed)])
    for label, name in (("framework", "framework_us"), ("remainder", "unattributed_us")):
        rest.append((label, (b[name] or 0) - (a[name] or 0)))
    return Bridge("latency", a["latency_us"], b["latency_us"], rows, rest)
