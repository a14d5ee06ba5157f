"""A diff's summary in words, for the terminal, Markdown and the web page alike."""

from collections.abc import Callable, Sequence
from typing import Any

from .._analysis.diff.compare import WHOLE_COVERAGE_PCT, Comparison
from .._model.amounts import duration, quantity, size
from .._model.table import Table
from . import headline
from .cells import printable
from .formats import as_markdown, escape_markdown

FIGURES: dict[str, tuple[str, Callable[[Any], str]]] = {
    "Latency": ("latency_us", duration),
    "Layer time": ("layer_sum_us", duration),
    "Peak memory": ("peak_memory_bytes", size),
    "FLOPs": ("flops", quantity),
    "Layers": ("layers", "{:,}".format),
}


def titles(comparison: Comparison) -> list[tuple[str, str]]:
    manifests = [side.manifest for side in comparison.sides]
    return [
        (letter, each.model + (f"  ({setting})" if (setting := headline.setting(each)) else ""))
        for letter, each in zip("AB", manifests, strict=True)
    ]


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
            found.append((label, change + verdict, f"{written(before)} → {written(after)}"))
    return found


def matched(comparison: Comparison) -> str:
    a, b = comparison.matched_pct
    return f"{a:.1f}% of A's layer time and {b:.1f}% of B's, inserted layers apart"


def lines(comparison: Comparison) -> list[tuple[str, str]]:
    figures = [(label, f"{span}  ({change})") for label, change, span in changes(comparison)]
    return [("Matched", matched(comparison)), *titles(comparison), *figures]


def markdown(comparison: Comparison, shown: Table, breaches: Sequence[str]) -> str:
    """For a pull request: the summary, then only the columns that a reviewer needs."""

    def text(value: str) -> str:
        return escape_markdown(printable(value))

    listed = [f"- **Rule broken:** {text(breach)}" for breach in breaches]
    listed += [f"- **{label}:** {text(value)}" for label, value in lines(comparison)]
    listed += [f"- **{'Warning' if note.warning else 'Note'}:** {text(note.text)}" for note in comparison.notes]
    columns = [name for name in shown.frame.columns if name in shown.brief]
    hidden = comparison.table.frame.height - shown.frame.height
    rest = f"\n{hidden:,} smaller row(s) are not shown.\n" if hidden else ""
    return (
        "### Profile diff\n\n"
        + "\n".join(listed)
        + "\n\n"
        + as_markdown(Table(shown.name, shown.frame[columns]))
        + rest
    )
