"""Which layers of a quantised variant to leave in float: those that harm the outputs most, and those that it slows."""

from collections.abc import Sequence
from dataclasses import dataclass

import polars as pl

from ..._analysis.diff import float_advice
from ..._analysis.diff.compare import aligned
from ..._analysis.tuning.result import Trial
from ..._model.ideas import Idea
from ..._model.recording import Recording
from ..compare.values import layer_errors, quantised_rows
from ..runner import Plan
from ..variant import Variant
from .bench import Bench

PROFILE_SECONDS = 5
#: A layer is slower if it takes this many times as long, and such layers matter from this share of the time.
SLOWER, LEAST_LOST_SHARE = 1.2, 0.05


@dataclass(frozen=True)
class Harmful:
    """A quantised layer."""

    #: Its own name, and then those that its maker's runtime needs left in float along with it.
    nodes: list[str]
    #: Its share of the error's power, and the share by which the time would grow if it were in float.
    noise: float
    cost: float


def ranking(bench: Bench, idea: Idea, trial: Trial) -> list[Harmful]:
    """The first removes the most error for its cost."""
    sides, (a, b) = _profiles(bench, idea)
    files = [bench.split.search[place].file for place in trial.worst_examples or [0]]
    choices = float_advice.ranking(a, b, layer_errors(bench.runner, sides, (a, b), files, trial.sqnr_db))
    noise, time_us = sum(each.noise for each in choices), float(aligned(a, b)[1]["weight_us"].sum())
    return [Harmful(each.nodes, each.noise / noise, each.cost_us / (time_us or 1)) for each in choices]


def slowed(bench: Bench, idea: Idea) -> list[Harmful]:
    """Empty unless they lose enough time together to be worth a variant."""
    sides, (a, b) = _profiles(bench, idea)
    layers = aligned(a, b)
    before, after = (dict(each.group_by("row").agg(pl.col("weight_us").sum()).rows()) for each in layers)
    found = [
        Harmful(nodes, 0, (before[row] - after[row]) / sum(after.values()))
        for row, nodes in quantised_rows(sides[1], b, layers[1]).items()
        if before.get(row) and after[row] > SLOWER * before[row]
    ]
    return found if -sum(each.cost for each in found) >= LEAST_LOST_SHARE else []


def count_for(ranked: Sequence[Harmful], in_float: int, allowed_noise: float) -> int:
    """How many of the first must be in float, for the error with `in_float` of them to shrink to that share."""
    wanted = allowed_noise * sum(each.noise for each in ranked[in_float:])
    counts = range(in_float + 1, len(ranked) + 1)
    return next((count for count in counts if sum(each.noise for each in ranked[count:]) <= wanted), len(ranked))


def cost_of(layers: Sequence[Harmful]) -> float:
    return sum(each.cost for each in layers)


def nodes_of(layers: Sequence[Harmful], idea: Idea) -> list[str]:
    """Another runtime than the maker's takes the file at its word, and needs no neighbours."""
    is_makers = idea.runtime == idea.builds[idea.quantisers[0]].runtime
    return list(dict.fromkeys(node for each in layers for node in (each.nodes if is_makers else each.nodes[:1])))


def _profiles(bench: Bench, idea: Idea) -> tuple[list[Variant], list[Recording]]:
    """Of its file before and after quantising, in the quantiser's own runtime."""
    first, last = idea.quantisers[0], idea.quantisers[-1]
    maker = idea.builds[first].runtime
    forms = [Idea("in float", maker, idea.builds[:first]), Idea(idea.name, maker, idea.builds[: last + 1])]
    sides = [bench.workshop.variant(form) for form in forms]
    examples = [each.file for each in bench.split.calibration]
    plan = Plan(
        latency=True,
        layers=True,
        examples=examples,
        seconds=PROFILE_SECONDS,
        has_peaks=False,
        title=f"{idea.title}: Profiling",
    )
    return sides, bench.runner.measure(sides, plan)
