"""The rules of --fail-on. One that cannot be judged is an error, never a pass."""

import re
from dataclasses import dataclass

import polars as pl

from ..._model.errors import InputError, unknown
from .compare import WHOLE_COVERAGE_PCT, Comparison
from .verdicts import FEWEST_PROCESSES

FIGURES = {
    "latency": "latency_us",
    "layer": "layer_sum_us",
    "memory": "peak_memory_bytes",
    "flops": "flops",
    "layers": "layers",
}


@dataclass(frozen=True)
class Rule:
    metric: str
    limit_pct: float

    def __str__(self) -> str:
        return f"{self.metric}>{self.limit_pct:g}%"


def parse(text: str) -> Rule:
    found = re.fullmatch(r"\s*([a-z]+)\s*>\s*(\d+\.?\d*|\.\d+)\s*%\s*", text.lower())
    if not found:
        raise InputError(f"The rule {text!r} is not METRIC>N%. Write it in quotes, as --fail-on 'latency>5%'.")
    if found[1] not in FIGURES:
        raise unknown("metric", found[1], FIGURES)
    return Rule(found[1], float(found[2]))


def breach(rule: Rule, comparison: Comparison) -> str | None:
    """How the rule is broken, or None if it holds."""
    for letter, figures in zip("AB", comparison.figures, strict=True):
        if figures[FIGURES[rule.metric]] is None:
            remedy = "Gate on another figure" if figures["latency_us"] else "Profile it with layerprof run"
            raise InputError(f"The rule {rule} cannot be judged: {letter} has no {rule.metric} figure. {remedy}.")
        if rule.metric in ("latency", "layer") and figures["processes"] < FEWEST_PROCESSES:
            raise InputError(
                f"The rule {rule} needs {FEWEST_PROCESSES} processes a side, and {letter} has {figures['processes']}. "
                "Profile each side with --processes 5."
            )
        if rule.metric == "flops" and (coverage := figures["flops_coverage_pct"] or 0) < WHOLE_COVERAGE_PCT:
            raise InputError(
                f"The rule {rule} cannot be judged: only {coverage:.0f}% of {letter}'s layer time has known FLOPs. "
                "Gate on latency or layers instead."
            )
    if rule.metric == "layer":
        return _slower_layer(rule, comparison)
    before, after = (figures[FIGURES[rule.metric]] for figures in comparison.figures)
    if after <= before * (1 + rule.limit_pct / 100) or (
        rule.metric == "latency" and comparison.latency_verdict != "slower"
    ):
        return None
    return f"{rule}: it rose {f'by {100 * (after / before - 1):.1f}%' if before else 'from 0'}."


def _slower_layer(rule: Rule, comparison: Comparison) -> str | None:
    if comparison.by_layers is None:
        raise InputError(
            f"The rule {rule} cannot be judged, since the models' layers do not line up. Use latency instead."
        )
    slower = comparison.by_layers.filter(pl.col("verdict") == "slower", pl.col("adjusted_pct") > rule.limit_pct)
    if not slower.height:
        return None
    name, change = slower.sort("delta_us").select("name", "adjusted_pct").row(-1)
    others = f", and {slower.height - 1} more" if slower.height > 1 else ""
    return f"{rule}: {name} is {change:.0f}% slower{others}."
