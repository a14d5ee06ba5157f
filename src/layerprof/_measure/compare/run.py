"""The order of a comparison: the outputs, then the two sides' times in turns, then their layers' errors."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from enum import StrEnum
from typing import Any

import msgspec

from layerprof_probe.loading import model_code
from layerprof_probe.protocol.messages import Progress
from layerprof_probe.protocol.options import DECLARED, flag
from layerprof_probe.runtimes.base import Live

from ..._analysis.diff import rules
from ..._analysis.diff.accuracy import Accuracy, Basis, Checked
from ..._analysis.diff.compare import compare
from ..._analysis.diff.rules import Rule
from ..._analysis.diff.speed import between
from ..._analysis.text import comparison_notes as notes
from ..._model.errors import InputError
from ..._model.recording import Recording
from ..._runtimes import runtime
from .. import dataset as datasets
from ..metric import Metric
from ..options import checked, parse_input
from ..runner import Example, Need, Plan, Runner, running
from ..turns import fair_order
from ..variant import Variant
from .outputs import judged
from .values import layer_errors

USUAL_SECONDS = 60
#: With another value of one of these, B makes inputs of its own.
INPUT_OPTIONS = ("input", "example", "batch", "sequence_length")
#: Where only the speed is asked for, this many examples show whether B makes as much output.
SIZED_EXAMPLES = 4


class Only(StrEnum):
    speed = "speed"
    outputs = "outputs"


@dataclass(frozen=True)
class Question:
    """What a comparison is asked, besides its models and their options."""

    dataset: datasets.Dataset | None = None
    processor: str | None = None
    metric: Metric | None = None
    only: Only | None = None
    seconds: float | None = None
    rules: Sequence[Rule] = ()

    def need(self, recordings: list[Recording]) -> Need:
        a, b = recordings
        speed = between(a, b)
        if speed is None or speed.change is None:
            return Need.LATENCY
        layer_rules = [rule for rule in self.rules if rule.metric == "layer"]
        if layer_rules and any(rules.awaits_layers(rule, compare(a, b, "layers")) for rule in layer_rules):
            return Need.LAYERS
        is_open = not speed.is_clear or any(rules.awaits_latency(rule, speed) for rule in self.rules)
        return Need.LATENCY if is_open else Need.NOTHING


def measure_both(
    models: Sequence[str | Live],
    both: Mapping[str, Any],
    only_b: Mapping[str, Any],
    asked: Question,
    progress: Progress,
) -> list[Recording]:
    """B's has all that was checked."""
    a, b = _sides(models, both, only_b)
    differing = [flag(name) for name in INPUT_OPTIONS if getattr(a.options, name) != getattr(b.options, name)]
    if asked.dataset and (a.options.input or a.options.example):
        raise InputError("--dataset gives the inputs. Leave out --input and --example.")
    if differing and asked.dataset:
        raise InputError(f"--dataset gives both sides their inputs, so B cannot have its own {differing[0]}.")
    plan = Plan(
        latency=asked.only is not Only.outputs,
        layers=asked.only is None,
        processes=1 if asked.only is Only.outputs else both.get("processes"),
        need=asked.need,
        seconds=asked.seconds or USUAL_SECONDS,
        may_overrun=asked.seconds is None,
    )
    with running(progress) as runner:
        if differing:
            recordings = runner.measure([a, b], plan)
            found = Checked(Accuracy(unchecked=[notes.inputs_differ(differing[0])]))
        else:
            recordings, found = _on_shared_inputs(runner, a, b, asked, plan)
    accuracy = None if asked.only is Only.speed else found.accuracy
    found = Checked(accuracy, found.output_share, list(map(str, asked.rules)), a.is_live or b.is_live)
    recordings[1].manifest.comparison = msgspec.to_builtins(found)
    return recordings


def _sides(models: Sequence[str | Live], both: Mapping[str, Any], only_b: Mapping[str, Any]) -> tuple[Variant, Variant]:
    given = {name: value for name, value in both.items() if value is not None}
    if any(isinstance(model, Live) for model in models) and {"processes", "python", "timeout"} & {*given, *only_b}:
        raise InputError("processes, python and timeout need both models to be named, as FILE.py:NAME or a file.")
    for name in ("processes", "runs"):
        if name in only_b:
            raise InputError(f"The sides take turns, so both have as many {name}. Use {flag(name)}.")
    optional = tuple(name for name in given if name == "arg" or (DECLARED[name].needs_support and name != "mode"))
    a = Variant(models[0], checked(given), "A", optional)
    b = Variant(models[1], checked({**given, **only_b}), "B", tuple(name for name in optional if name not in only_b))
    a.check()
    b.check()
    return a, b


def _on_shared_inputs(
    runner: Runner, a: Variant, b: Variant, asked: Question, plan: Plan
) -> tuple[list[Recording], Checked]:
    # A step of training has no outputs, and steps of two modes have none in common.
    is_timed_as_judged = a.options.mode == b.options.mode != "train"
    sides = (
        [a, b]
        if is_timed_as_judged
        else [replace(each, options=replace(each.options, mode="infer")) for each in (a, b)]
    )
    sides, examples = with_examples(runner, sides, asked.dataset, asked.processor)
    lacking = [runner.loaded(side) for side in sides if not runner.loaded(side).has_values]
    if lacking:
        runner.close_all()
        unread = notes.values_unreadable(runtime(lacking[0].runtime).title)
        return runner.measure([a, b], plan), Checked(Accuracy(unchecked=[unread]))
    files = [each.file for each in examples]
    sample = [examples[number] for number in fair_order(files)[:SIZED_EXAMPLES]]
    accuracy, output_share = judged(
        runner, sides, sample if asked.only is Only.speed else examples, asked.metric, asked.rules
    )
    more = list(asked.dataset.notes) if asked.dataset else []
    if is_timed_as_judged:
        recordings = runner.measure(sides, replace(plan, examples=files if asked.dataset else []))
    else:
        runner.close_all()
        recordings = runner.measure([a, b], plan)
        more.append(notes.outputs_of_one_inference())
    layers = None
    if plan.layers and a.options.mode == b.options.mode == "infer" and not _is_noise(accuracy):
        worst = accuracy.worst("sqnr_db")
        # Where an output has no counterpart, the rest say nothing of how far off a layer may be.
        closeness = None if worst is None or accuracy.faults or accuracy.unchecked else worst.sqnr_db
        layers = layer_errors(runner, sides, recordings, files, closeness)
    accuracy = replace(accuracy, basis=basis_of(a, asked), layers=layers, notes=[*accuracy.notes, *more])
    return recordings, Checked(accuracy, output_share)


def with_examples(
    runner: Runner, variants: Sequence[Variant], dataset: datasets.Dataset | None, processor: str | None
) -> tuple[list[Variant], list[Example]]:
    """The dataset's examples, or else the first variant's own inputs, and the variants that are loaded with them."""
    if dataset:
        return datasets.prepare(dataset, runner, variants, processor)
    first, *others = (replace(variant, processor=processor) for variant in variants)
    if not runner.loaded(first).has_values:
        return [first, *others], []
    own = runner.inputs(first)
    return [first, *(replace(variant, example=own) for variant in others)], [Example("", own)]


def _is_noise(accuracy: Accuracy) -> bool:
    return any(note.is_a(notes.a_is_random, notes.seed_fixed) for note in (*accuracy.unchecked, *accuracy.notes))


def basis_of(a: Variant, asked: Question) -> Basis:
    options = a.options
    if asked.dataset or options.example:
        return Basis.EXAMPLES
    if options.input:
        return Basis.GIVEN if all(parse_input(text).file for text in options.input) else Basis.RANDOM
    if isinstance(a.model, Live):
        return Basis.RANDOM if a.model.inputs is None else Basis.OWN
    return Basis.OWN if model_code.parse(a.model) else Basis.RANDOM
