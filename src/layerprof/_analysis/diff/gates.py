"""Judges each rule on a comparison."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import Enum

import polars as pl

from layerprof_probe.protocol.notes import Note

from ..text import rule_notes as says
from .accuracy import Accuracy, Basis, Closeness, Estimate
from .compare import WHOLE_COVERAGE_PCT, Comparison, is_any_quantised
from .rules import Rule, parse, rows_over
from .verdicts import FAR_APART, FEWEST_PROCESSES

_FIGURES = {"memory": "peak_memory_bytes", "flops": "flops", "layers": "layers"}


class Status(Enum):
    KEPT = "Rule not broken"
    BROKEN = "Rule broken"
    UNDECIDED = "Rule not judged"


@dataclass(frozen=True)
class Outcome:
    rule: Rule
    status: Status
    #: What was found, or why nothing could be.
    note: Note
    #: Where an estimate was judged, and its interval crosses the limit, or some examples are far below it.
    warning: Note | None = None
    #: The figure of the outputs that was held against the limit.
    value: float | None = None

    def __str__(self) -> str:
        return f"{self.rule}: {self.note.text}"


def outcomes(comparison: Comparison, asked: Sequence[Rule] = ()) -> list[Outcome]:
    """Of the rules that are asked now, or else of those that the comparison was made with."""
    return [judge(rule, comparison) for rule in asked or map(parse, comparison.checked.rules)]


def judge(rule: Rule, comparison: Comparison) -> Outcome:
    if rule.is_on_outputs:
        outcome = of_accuracy(rule, comparison.accuracy)
        if outcome.status is Status.KEPT and _may_be_flattered(comparison):
            return Outcome(rule, Status.UNDECIDED, says.random_inputs_show_nothing())
        return outcome
    if rule.metric == "latency":
        return _of_latency(rule, comparison)
    if not comparison.layers:
        return Outcome(rule, Status.UNDECIDED, says.layers_not_measured())
    return _of_layer_times(rule, comparison) if rule.metric == "layer" else _of_count(rule, comparison)


def _may_be_flattered(comparison: Comparison) -> bool:
    """A quantised model's error depends on its inputs' ranges. Without layers, any lossy model may be quantised."""
    accuracy = comparison.accuracy
    if accuracy is None or accuracy.basis is not Basis.RANDOM or accuracy.closeness is Closeness.SAME:
        return False
    return not comparison.layers or is_any_quantised(comparison.layers)


def of_accuracy(rule: Rule, accuracy: Accuracy | None) -> Outcome:
    if accuracy is None:
        return Outcome(rule, Status.UNDECIDED, says.outputs_not_compared())
    if rule.metric == "metric":
        # It is the user's own measure of outputs that may differ in any way, but it too must have seen them.
        if accuracy.metric is None:
            return Outcome(rule, Status.UNDECIDED, next(iter(accuracy.unchecked), says.no_metric()))
        return _of_estimate(rule, accuracy.metric, says.metric_is(accuracy.metric.value))
    if accuracy.faults:
        return Outcome(rule, Status.BROKEN, accuracy.faults[0])
    outcome = _of_figure(rule, accuracy)
    if accuracy.unchecked and outcome.status is not Status.BROKEN:
        return Outcome(rule, Status.UNDECIDED, accuracy.unchecked[0])
    return outcome


def _of_figure(rule: Rule, accuracy: Accuracy) -> Outcome:
    if rule.metric == "tokens":
        if (tokens := accuracy.tokens) is None:
            return Outcome(rule, Status.UNDECIDED, says.nothing_generated())
        return _of_estimate(rule, tokens.pct, says.tokens_kept(tokens.same, tokens.count))
    if rule.metric == "top1":
        output = accuracy.worst_labels(may_guess=True)
        if output is None or output.labels is None:
            return Outcome(rule, Status.UNDECIDED, says.no_labels())
        if (lost := output.lost_class) and rule.limit > 100 * lost.kept / lost.count:
            found = says.class_lost(output.name, lost.label, lost.kept, lost.count)
            return _of_estimate(rule, Estimate(100 * lost.kept / lost.count), found)
        if output.has_one_label and output.labels.count > 1 and output.closeness is Closeness.DIFFERENT:
            return Outcome(rule, Status.UNDECIDED, says.one_label_for_all(output.name))
        where = f"{output.name} ({output.reading})" if output.reading else output.name
        found = says.labels_kept(where, output.labels.same, output.labels.count)
        outcome = _of_estimate(rule, output.labels.pct, found)
        others = [each for each in accuracy.outputs if each.labels and each.labels.pct.value < rule.limit]
        if outcome.status is Status.KEPT and others:
            return replace(outcome, warning=says.outputs_not_taken_for_scores([each.name for each in others]))
        return outcome
    return _of_closeness(rule, accuracy)


def _of_closeness(rule: Rule, accuracy: Accuracy) -> Outcome:
    figure = "sqnr_db" if rule.metric == "sqnr" else "cosine"
    if (worst := accuracy.worst(figure)) is None:
        return Outcome(rule, Status.UNDECIDED, says.outputs_not_compared())
    value = getattr(worst, figure)
    if value < rule.limit:
        return Outcome(rule, Status.BROKEN, says.worst_part_is(worst.title, value), value=value)
    if (hidden := accuracy.worst("hidden_db")) and hidden.hidden_db is not None:
        # Two signals of equal size whose difference is this far below them have this cosine.
        about_mean = hidden.hidden_db if figure == "sqnr_db" else max(-1, 1 - 10 ** (-hidden.hidden_db / 10) / 2)
        if about_mean < rule.limit:
            return Outcome(
                rule, Status.BROKEN, says.mean_hides_error(hidden.title, value, about_mean), value=about_mean
            )
    ruined = [each for each in accuracy.examples if not each.is_close and (getattr(each, figure) or 0) < rule.limit]
    warning = None
    if ruined and len(accuracy.examples) > 1:
        example = min(ruined, key=lambda each: getattr(each, figure) or 0)
        warning = says.examples_below_limit(str(rule), len(ruined), example.name, getattr(example, figure) or 0)
    return Outcome(rule, Status.KEPT, says.worst_part_is(worst.title, value), warning, value)


def _of_estimate(rule: Rule, estimate: Estimate, found: Note) -> Outcome:
    warning = None
    if estimate.interval and estimate.interval[0] < rule.limit < estimate.interval[1]:
        warning = says.interval_crosses_limit(str(rule), *estimate.interval)
    return Outcome(rule, Status.BROKEN if estimate.value < rule.limit else Status.KEPT, found, warning, estimate.value)


def _of_latency(rule: Rule, comparison: Comparison) -> Outcome:
    speed = comparison.speed
    if speed is None:
        return Outcome(rule, Status.UNDECIDED, says.figure_lacking("latency", _is_from_a_file(comparison)))
    whole = next((part for part in comparison.script_parts if part.is_whole_loop), None)
    whole_pct = 100 * (whole.b_us / whole.a_us - 1) if whole else 0
    if whole and whole_pct > rule.limit and whole.verdict == "slower":
        return Outcome(rule, Status.BROKEN, says.whole_loop_rose(whole_pct))
    if speed.change is None and speed.verdict == "slower" and rule.limit < 100 * (FAR_APART - 1):
        return Outcome(rule, Status.BROKEN, says.rose(100 * (speed.b_us / speed.a_us - 1)))
    if speed.change is None:
        return _too_few_processes(rule, comparison, speed.processes)
    change_pct, (_, high_pct) = 100 * (speed.b_us / speed.a_us - 1), speed.change_interval_pct
    if change_pct > rule.limit and speed.change.is_real:
        return Outcome(rule, Status.BROKEN, says.rose(change_pct))
    if change_pct > rule.limit:
        return Outcome(
            rule, Status.UNDECIDED, says.rise_may_be_chance("latency", change_pct, comparison.were_timed_together)
        )
    if whole and whole_pct > rule.limit:
        together = comparison.were_timed_together
        return Outcome(rule, Status.UNDECIDED, says.rise_may_be_chance("the whole loop", whole_pct, together))
    if comparison.missing_output_pct:
        return Outcome(rule, Status.UNDECIDED, says.less_output(comparison.missing_output_pct))
    return Outcome(rule, Status.KEPT, says.latency_held(change_pct, high_pct))


def _of_layer_times(rule: Rule, comparison: Comparison) -> Outcome:
    if (processes := min(each["processes"] for each in comparison.figures)) < FEWEST_PROCESSES:
        return _too_few_processes(rule, comparison, processes)
    if comparison.by_layers is None:
        return Outcome(rule, Status.UNDECIDED, says.layers_do_not_line_up())
    if any(each["layer_sum_us"] is None for each in comparison.figures):
        return Outcome(rule, Status.UNDECIDED, says.figure_lacking("time of layers", _is_from_a_file(comparison)))
    over = rows_over(rule, comparison.by_layers).sort("delta_us", descending=True)
    if (broken := over.filter("is_broken")).height:
        name, change_pct, adjusted_pct = broken.select("name", "change_pct", "adjusted_pct").row(0)
        is_plain = change_pct is not None and change_pct > rule.limit
        slower = says.layer_slower(name, change_pct if is_plain else adjusted_pct, not is_plain, broken.height - 1)
        return Outcome(rule, Status.BROKEN, slower)
    if over.height:
        name, change_pct = over.select("name", pl.max_horizontal("adjusted_pct", "unadjusted_pct")).row(0)
        return Outcome(
            rule, Status.UNDECIDED, says.rise_may_be_chance(name, change_pct, comparison.were_timed_together)
        )
    large = comparison.by_layers.filter(pl.col("least_pct") <= max(rule.limit, 100)).drop_nulls("high_pct")
    if not large.height:
        return Outcome(rule, Status.UNDECIDED, says.layers_do_not_line_up())
    missable = pl.max_horizontal("high_pct", "least_pct").alias("missable")
    least_sure = large.select("name", missable).sort("missable").row(-1)
    return Outcome(
        rule, Status.KEPT, says.layers_held(large.height, large.select(missable.median()).item(), *least_sure)
    )


def _of_count(rule: Rule, comparison: Comparison) -> Outcome:
    if comparison.is_per_call and rule.metric in ("flops", "layers"):
        return Outcome(rule, Status.UNDECIDED, says.traces_differ_in_length())
    before, after = (figures[_FIGURES[rule.metric]] for figures in comparison.figures)
    if before is None or after is None:
        return Outcome(rule, Status.UNDECIDED, says.figure_lacking(rule.metric, _is_from_a_file(comparison)))
    for letter, figures in zip("AB", comparison.figures, strict=True):
        if rule.metric == "flops" and (coverage := figures["flops_coverage_pct"] or 0) < WHOLE_COVERAGE_PCT:
            return Outcome(rule, Status.UNDECIDED, says.flops_partly_known(letter, coverage))
    if after > before * (1 + rule.limit / 100):
        return Outcome(rule, Status.BROKEN, says.rose(100 * (after / before - 1) if before else None))
    return Outcome(rule, Status.KEPT, says.changed_by(100 * (after / before - 1) if before else 0))


def _too_few_processes(rule: Rule, comparison: Comparison, processes: int) -> Outcome:
    can_repeat = all(side.manifest.origin == "run" for side in comparison.sides)
    return Outcome(
        rule, Status.UNDECIDED, says.rule_needs_processes(processes, can_repeat, comparison.were_timed_together)
    )


def _is_from_a_file(comparison: Comparison) -> bool:
    return not all(side.manifest.is_live for side in comparison.sides)
