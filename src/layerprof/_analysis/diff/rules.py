"""The rules of --fail-on. One that cannot be judged is an error, never a pass."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import polars as pl

from ..._model.errors import InputError, unknown
from .accuracy import Accuracy
from .compare import WHOLE_COVERAGE_PCT, Comparison
from .verdicts import FEWEST_PROCESSES

FIGURES = {
    "latency": "latency_us",
    "layer": "layer_sum_us",
    "memory": "peak_memory_bytes",
    "flops": "flops",
    "layers": "layers",
}
CLOSENESS = {"cosine": "cosine", "sqnr": "sqnr_db"}


@dataclass(frozen=True)
class Rule:
    metric: str
    #: In percent, but for a figure of closeness.
    limit: float

    def __str__(self) -> str:
        return f"{self.metric}<{self.limit:g}" if self.metric in CLOSENESS else f"{self.metric}>{self.limit:g}%"


def parse(text: str, with_accuracy: bool = False) -> Rule:
    if named := re.match(rf"\s*({'|'.join(CLOSENESS)})", text.lower()):
        if not with_accuracy:
            raise InputError(
                f"The rule {text!r} needs the models' outputs, which no profile has. Use layerprof compare."
            )
        limit = re.fullmatch(r"\s*<\s*(-?\d+\.?\d*|-?\.\d+)\s*(db)?\s*", text.lower()[named.end() :])
        if not limit or (named[1] == "cosine" and abs(float(limit[1])) > 1):
            raise InputError(f"The rule {text!r} is not like 'cosine<0.99' or 'sqnr<40'. Write it in quotes.")
        return Rule(named[1], float(limit[1]))
    found = re.fullmatch(r"\s*([a-z]+)\s*>\s*(\d+\.?\d*|\.\d+)\s*%\s*", text.lower())
    if not found:
        raise InputError(f"The rule {text!r} is not METRIC>N%. Write it in quotes, as --fail-on 'latency>5%'.")
    if found[1] not in FIGURES:
        raise unknown("metric", found[1], [*FIGURES, *(CLOSENESS if with_accuracy else ())])
    return Rule(found[1], float(found[2]))


def breach(rule: Rule, comparison: Comparison) -> str | None:
    """How the rule is broken, or None if it holds."""
    if rule.metric in CLOSENESS:
        return _further_off(rule, comparison.accuracy or Accuracy())
    if comparison.is_per_call and rule.metric in ("flops", "layers"):
        raise InputError(f"The rule {rule} cannot be judged, since the traces mark no steps and differ in length.")
    for letter, side, figures in zip("AB", comparison.sides, comparison.figures, strict=True):
        if figures[FIGURES[rule.metric]] is None:
            remedy = (
                "Gate on another figure"
                if side.manifest.is_live
                else "Gate on a figure that its file has, such as layers"
            )
            raise InputError(f"The rule {rule} cannot be judged: {letter} has no {rule.metric} figure. {remedy}.")
        if rule.metric in ("latency", "layer") and figures["processes"] < FEWEST_PROCESSES:
            remedy = (
                "Profile each side with --processes 5"
                if side.manifest.origin == "run"
                else "One recording cannot tell a change in time from chance: gate on another figure, such as layers"
            )
            has = f"{letter} has {figures['processes']}"
            raise InputError(f"The rule {rule} needs {FEWEST_PROCESSES} processes a side, and {has}. {remedy}.")
        if rule.metric == "flops" and (coverage := figures["flops_coverage_pct"] or 0) < WHOLE_COVERAGE_PCT:
            raise InputError(
                f"The rule {rule} cannot be judged: only {coverage:.0f}% of {letter}'s layer time has known FLOPs. "
                "Gate on latency or layers instead."
            )
    if rule.metric == "layer":
        return _slower_layer(rule, comparison)
    before, after = (figures[FIGURES[rule.metric]] for figures in comparison.figures)
    if after <= before * (1 + rule.limit / 100) or (
        rule.metric == "latency" and comparison.speed is not None and comparison.speed.verdict != "slower"
    ):
        return None
    return f"{rule}: it rose {f'by {100 * (after / before - 1):.1f}%' if before else 'from 0'}."


def not_broken(asked: Sequence[Rule], comparison: Comparison) -> list[str]:
    """A slowdown that may be chance breaks no rule, and is no clean pass either."""
    a, b = (figures["latency_us"] for figures in comparison.figures)
    found = []
    for rule in (rule for rule in asked if not breach(rule, comparison)):
        is_doubtful = rule.metric == "latency" and b > a * (1 + rule.limit / 100)
        found.append(f"{rule} (it rose by {100 * (b / a - 1):.1f}%, which may be chance)" if is_doubtful else str(rule))
    return found


def _further_off(rule: Rule, accuracy: Accuracy) -> str | None:
    if accuracy.faults:
        return f"{rule}: {accuracy.faults[0]}"
    figure = CLOSENESS[rule.metric]
    if (worst := accuracy.worst(figure)) is None:
        why = next((note.text for note in accuracy.notes if note.warning), "No outputs were compared.")
        raise InputError(f"The rule {rule} cannot be judged. {why}")
    value = getattr(worst, figure)
    return f"{rule}: it is {value:.6g} for {worst.name}." if value < rule.limit else None


def _slower_layer(rule: Rule, comparison: Comparison) -> str | None:
    if comparison.by_layers is None:
        raise InputError(
            f"The rule {rule} cannot be judged, since the models' layers do not line up. Use latency instead."
        )
    slower = comparison.by_layers.filter(pl.col("verdict") == "slower", pl.col("adjusted_pct") > rule.limit)
    if not slower.height:
        return None
    name, change, adjusted = slower.sort("delta_us").select("name", "change_pct", "adjusted_pct").row(-1)
    others = f", and {slower.height - 1} more" if slower.height > 1 else ""
    if change is None or change <= rule.limit:
        return f"{rule}: {name} is {adjusted:.0f}% slower once noise and drift are allowed for (adjusted_pct){others}."
    return f"{rule}: {name} is {change:.0f}% slower{others}."
