"""Runs two variants over the examples, and has their outputs judged."""

from collections.abc import Sequence
from dataclasses import replace

from layerprof_probe.inputs import shared_inputs
from layerprof_probe.protocol.examination import SAME_DB
from layerprof_probe.protocol.values import Steadiness

from ..._analysis.diff.accuracy import Accuracy, Output
from ..._analysis.diff.judge import Judge
from ..._analysis.diff.rules import Rule
from ..._analysis.text import comparison_notes as notes
from .. import metric as metrics
from ..runner import Example, Runner
from ..variant import Variant


def judged(
    runner: Runner,
    sides: Sequence[Variant],
    examples: Sequence[Example],
    metric: metrics.Metric | None,
    rules: Sequence[Rule],
) -> tuple[Accuracy, float | None]:
    """With the number of B's output values over A's."""
    a, b = runner.steadiness(sides[0], examples[0]), runner.steadiness(sides[1], examples[0].for_others)
    judge = judge_for(sides[0], rules)
    for example, files in zip(examples, runner.outputs(sides, examples), strict=True):
        inputs, ours, theirs = (shared_inputs.read(str(file)) for file in (example.file, *files))
        value = metrics.measured(metric, example.name, ours, theirs, inputs) if metric else None
        judge.add(example.name, ours, theirs, inputs, value)
    is_one_runtime = runner.loaded(sides[0]).runtime == runner.loaded(sides[1]).runtime
    accuracy = allowing_for_noise(judge.result(), a, b, is_one_runtime)
    names = (runner.ask(side, list[str], "label_names") for side in sides)
    return _with_label_names(accuracy, *names), judge.output_share


def _with_label_names(accuracy: Accuracy, a: Sequence[str], b: Sequence[str]) -> Accuracy:
    """Equal scores give other answers if the names have changed places."""
    ours, theirs = ([name.casefold() for name in side] for side in (a, b))
    changed = [place for place, (x, y) in enumerate(zip(ours, theirs, strict=False)) if x != y]
    if not changed:
        return accuracy
    moved = [place for place in changed if theirs[place] in ours and ours[place] in theirs]
    first = (moved or changed)[0]
    if moved:
        return replace(accuracy, faults=[notes.labels_moved(first, a[first], b[first]), *accuracy.faults])
    return replace(accuracy, notes=[*accuracy.notes, notes.labels_renamed(first, a[first], b[first])])


def judge_for(reference: Variant, rules: Sequence[Rule]) -> Judge:
    options = reference.options
    return Judge(options.mode == "generate", options.batch, has_labels=any(rule.metric == "top1" for rule in rules))


def allowing_for_noise(accuracy: Accuracy, a: Steadiness, b: Steadiness, is_one_runtime: bool) -> Accuracy:
    is_a_random, is_b_random = a.sqnr_db < SAME_DB, b.sqnr_db < SAME_DB
    if not is_a_random and is_b_random:
        return replace(accuracy, faults=[notes.only_b_is_random(b.sqnr_db, b.random_layers), *accuracy.faults])
    if not is_a_random:
        return accuracy
    # One seed gives other numbers in another runtime.
    if a.is_seeded and b.is_seeded and is_one_runtime:
        return replace(accuracy, notes=[notes.seed_fixed(a.random_layers), *accuracy.notes])
    return Accuracy(
        [Output(each.name, kind=each.kind) for each in accuracy.outputs],
        [type(each)(each.name, metric=each.metric) for each in accuracy.examples],
        faults=[fault for fault in accuracy.faults if fault.is_a(notes.output_not_finite)],
        unchecked=[notes.a_is_random(a.random_layers)],
        metric=accuracy.metric,
    )
