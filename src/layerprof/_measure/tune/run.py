"""The order of a tuning: the original's profile, the search, and then the winner's check."""

import math
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import polars as pl

from layerprof_probe.protocol.commands import Environment
from layerprof_probe.protocol.notes import Note
from layerprof_probe.protocol.transforms import Call, Origin
from layerprof_probe.runtimes import specs
from layerprof_probe.runtimes.base import Live

from ..._analysis.diff import gates, speed
from ..._analysis.diff.rules import Rule
from ..._analysis.tables import summary
from ..._analysis.tables.layers import all_layers, is_quantised, precision
from ..._analysis.text import tuning_notes as says
from ..._analysis.tuning.criteria import USUAL_RULE, Criteria
from ..._analysis.tuning.result import ORIGINAL, Trial, Tuning
from ..._costs.roof import ABOVE_ROOF_PCT
from ..._model.errors import InputError, readable, unknown
from ..._model.ideas import Idea, Subject
from ..._model.paths import in_project
from ..._model.recording import Recording
from ..._runtimes import NAMES, runtime
from .. import dataset as datasets
from ..compare.run import Question, with_examples
from ..options import checked
from ..runner import Plan, Runner
from ..variant import Variant
from . import final
from .bench import Bench
from .budget import Budget
from .examples import FEWEST, MOST_WITHOUT_COUNTS, Examples, Sizes, Split, sample_of
from .reference import Reference
from .resuming import Notebook, key_of
from .search import Scope, Search
from .workshop import Workshop

USUAL_SECONDS = 300
#: The shares of the time that the original may spend on the search's examples and on the held-out ones.
SEARCH_SHARE, HELD_OUT_SHARE = 0.1, 0.12
#: The original's outputs wait on disk, for each of the two sets.
MOST_OUTPUT_BYTES = 2**30
#: The estimate for checking the winner is generous, and must leave time in which to find one.
MOST_RESERVED = 0.5
PROFILE_SECONDS, FIRST_EXAMPLES = 8, 3
TUNERS = {name: tuner for name in NAMES if (tuner := runtime(name).tuner)}


@dataclass(frozen=True)
class Tuned:
    """Its files last as long as the runner."""

    tuning: Tuning
    origin: Origin
    #: What makes the winner's file, and that file, with those that hold its weights after it.
    calls: list[Call]
    suffixes: list[str]
    files: list[Path]


def original_and_runtimes(model: str | Live, settings: Mapping[str, Any]) -> tuple[Variant, list[str]]:
    """Refuses what is known to be bad usage without loading the model."""
    given = {name: value for name, value in settings.items() if value is not None}
    allowed = [name.strip().lower() for name in given.pop("runtime", ",".join(TUNERS)).split(",")]
    for name in allowed:
        if name not in TUNERS:
            raise unknown("runtime to tune for named", name, TUNERS)
    if given.get("mode") == "train":
        raise InputError("tune speeds up a model's inference, and --mode train has no outputs to check. Leave it out.")
    if isinstance(model, Live) and {"python", "timeout"} & set(given):
        raise InputError("python and timeout need the model to be named, as FILE.py:NAME or a file.")
    # A file that several runtimes can run is timed in the first of them that the winner may use.
    is_graph = isinstance(model, str) and any(
        spec.name == allowed[0] and (model in spec.built_in or model.lower().endswith(spec.suffixes))
        for spec in specs()
    )
    original = Variant(model, checked({**given, "runtime": allowed[0] if is_graph else None}))
    original.check()
    return original, [name for name in TUNERS if name in allowed]


def tune(
    runner: Runner, budget: Budget, original: Variant, runtimes: Sequence[str], asked: Question, script_folder: Path
) -> Tuned:
    dataset = _dataset(runner, original, asked)
    (original,), listed = with_examples(runner, [original], dataset, asked.processor)
    loaded = runner.loaded(original)
    origin = runner.ask(original, Origin | None, "origin", str(script_folder))  # type: ignore[arg-type]
    if origin is None:
        able = " and ".join(runtime(name).title for name in TUNERS)
        raise InputError(f"tune takes the models of {able}, and this is one of {runtime(loaded.runtime).title}.")
    examples = Examples.of(listed)
    files = [each.file for each in examples.in_fair_order]
    # An example of a shape that the model refuses is named here, as it would not be while it is timed.
    folder = runner.new_folder()
    runner.write_outputs(original, examples.extremes, [folder / f"{n}.npz" for n in range(len(examples.extremes))])
    began = time.monotonic()
    plan = Plan(
        latency=True,
        layers=True,
        examples=files if dataset else [],
        seconds=PROFILE_SECONDS,
        title="Profiling the original",
    )
    (profile,) = runner.measure([original], plan)
    profile_seconds = time.monotonic() - began
    runner.processes.kept.add(original)
    runner.processes.alone_if_needed(original)
    load_seconds = time.monotonic() - began - profile_seconds

    reference = Reference(runner, original, examples.in_fair_order[:FIRST_EXAMPLES], asked)
    subject = _subject(profile, original)
    real = len(files) if dataset else 0
    rules, notes = _rules(asked.rules, reference)
    criteria = Criteria(rules, must_be_lossless=real < FEWEST and not subject.is_half)
    environment = runner.ask(original, Environment, "environment")
    # The first answer shows a change of weights, wherever those are kept.
    content = examples.digest, reference.digest(examples.in_fair_order[:1]), list(map(str, rules)), list(runtimes)
    key = key_of(original, environment, runner.processes.dependencies[original], asked.metric, *content)
    notebook = Notebook(key, _sizes(reference, criteria, budget))
    criteria = replace(criteria, floors=notebook.learnt.floors)
    split = Split.of(examples, notebook.learnt.sizes)
    original_us = speed.mean_us(profile["bursts"])
    workshop = Workshop(runner, original, subject, origin, split.calibration, examples.extremes)
    bench = Bench(runner, original, workshop, reference, split, criteria, budget, original_us / 1e6)
    budget.reserved = min(final.seconds_needed(bench, load_seconds, profile_seconds), MOST_RESERVED * budget.left)

    obstacles = _Obstacles(environment, reference, loaded.runtime, real)
    scope = Scope(subject, runtimes, TUNERS, origin.file is not None, _float32_ceiling(profile), obstacles.of)
    notes += notebook.notes
    search = Search(bench, scope, notebook.learnt, notebook.save)
    winner, found = final.winner_of(search, bench)
    notebook.close()

    idea = search.ideas[winner.name if winner else ORIGINAL]
    calls = workshop.calls(idea)
    if split.held_out and dataset:
        notes.append(says.examples_used(len((asked.dataset or dataset).items), len(split.search), len(split.held_out)))
    if len(listed) > len(files):
        notes.append(says.repeats_left_out(len(listed) - len(files)))
    notes += [*(dataset.notes if dataset else ()), *reference.own_accuracy.notes, *found]
    notes += [note for call in calls for note in call.notes]
    notes += [] if origin.lines else [says.recipe_needs_the_model()]
    tuning = Tuning(
        model=in_project(readable(original.title)),
        machine=profile.manifest.machine_title(idea.options.get("threads")),
        rules=list(map(str, rules)),
        original_us=winner.speed.a_us if winner else original_us,
        trials=_in_order(search),
        winner=winner,
        notes=notes,
        code=TUNERS[idea.runtime].loading(idea, workshop.options(idea)),
    )
    built = workshop.built(idea.builds) if idea.builds else None
    made = sorted(built.files, key=lambda file: file != built.file) if built else []
    return Tuned(tuning, origin, calls, [each.suffix for each in idea.builds], made)


def _dataset(runner: Runner, original: Variant, asked: Question) -> datasets.Dataset | None:
    has_inputs = original.options.input or original.options.example
    if asked.dataset and has_inputs:
        raise InputError("--dataset gives the inputs. Leave out --input and --example.")
    if asked.dataset:
        return sample_of(asked.dataset)
    folder = runner.new_folder()
    if isinstance(original.model, str) and not has_inputs:
        for tuner in TUNERS.values():
            if tuner.write_examples(original.model, folder):
                return datasets.read(folder)
    return None


def _subject(profile: Recording, original: Variant) -> Subject:
    layers = all_layers(profile).with_columns(us=pl.coalesce("duration_us", "raw_us", 0))
    in_float = layers.filter(~is_quantised().fill_null(False))
    total_us = float(layers["us"].sum()) or 1
    is_convolution = pl.col("category").eq_missing("convolution")
    # A module of the user's own is known by its arithmetic.
    is_matmul = ~is_convolution & (pl.col("category").is_in(["matmul", "recurrent"]) | (pl.col("product_flops") > 0))
    attending = layers.filter((pl.col("category") == "attention") | pl.col("type").str.contains("(?i)softmax"))
    return Subject(
        profile.manifest,
        original.options,
        precision(profile),
        convolutions=float(in_float.filter(is_convolution)["us"].sum()) / total_us,
        matmuls=float(in_float.filter(is_matmul)["us"].sum()) / total_us,
        has_attention=attending.height > 1 or "attention" in attending["category"],
    )


def _float32_ceiling(profile: Recording) -> float:
    peak = profile.manifest.peaks.flops_per_s.get("float32") if profile.manifest.peaks else None
    flops, latency_us = all_layers(profile)["product_flops"].sum(), summary.figures(profile).latency_us
    if not peak or not flops or not latency_us:
        return math.inf
    return ABOVE_ROOF_PCT / 100 * latency_us / (float(flops) / peak * 1e6)


def _rules(asked: Sequence[Rule], reference: Reference) -> tuple[list[Rule], list[Note]]:
    own = reference.own_accuracy
    if not asked:
        return [USUAL_RULE] if own.worst_labels() and not own.tokens else [], []
    notes = []
    for outcome in (gates.of_accuracy(rule, own) for rule in asked):
        if outcome.status is gates.Status.UNDECIDED and not own.unchecked:
            raise InputError(f"The rule {outcome.rule} cannot be judged: {outcome.note.text}")
        if outcome.status is gates.Status.BROKEN:
            notes.append(says.original_breaks_rule(str(outcome.rule), outcome.note.text))
    return list(asked), notes


def _sizes(reference: Reference, criteria: Criteria, budget: Budget) -> Sizes:
    def affordable(share: float) -> int:
        by_time = share * budget.seconds / reference.example_seconds
        return int(min(by_time, MOST_OUTPUT_BYTES / reference.example_bytes))

    searched = affordable(SEARCH_SHARE)
    if not criteria.counts_labels and not any(rule.metric == "metric" for rule in criteria.rules):
        searched = min(searched, MOST_WITHOUT_COUNTS)
    return Sizes.of(searched, affordable(HELD_OUT_SHARE), reference.example_seconds)


@dataclass(frozen=True)
class _Obstacles:
    environment: Environment
    reference: Reference
    original_runtime: str
    real_examples: int

    def of(self, idea: Idea) -> Note | None:
        own = self.reference.own_accuracy
        if why := [*own.faults, *own.unchecked]:
            return says.original_cannot_be_checked(why[0].text)
        if self.reference.is_random and idea.runtime != self.original_runtime:
            return says.seed_does_not_carry()
        if idea.loses_precision and self.real_examples < FEWEST:
            return says.needs_real_inputs(self.real_examples, FEWEST)
        installed = self.environment.packages
        used = {idea.runtime, *(each.runtime for each in idea.builds)} - {self.original_runtime}
        for package in (spec.packages[0] for spec in specs() if spec.name in used):
            if not any(name.startswith(package.distributions) for name in installed if "telemetry" not in name):
                return says.needs_package(package.install)
        lacking = [name for name in idea.needs if name not in installed]
        return says.needs_package(f"pip install {' '.join(lacking)}") if lacking else None


def _in_order(search: Search) -> list[Trial]:
    """Those of earlier passes stay if they were tried."""
    names = [name for name, trial in search.trials.items() if name in search.ideas or trial.speedup or trial.reason]
    return [search.trials[name] for name in sorted(names, key=lambda name: name != ORIGINAL)]
