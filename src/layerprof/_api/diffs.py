"""Comparing two profiles, or two models."""

import inspect
import math
import os
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import polars as pl

from layerprof_probe.protocol.messages import Progress
from layerprof_probe.runtimes.base import Live

from .._analysis.diff import answer, headline, output_tables
from .._analysis.diff.accuracy import Closeness
from .._analysis.diff.compare import Comparison
from .._analysis.diff.compare import compare as side_by_side
from .._analysis.diff.rules import Rule
from .._analysis.text.comparison_notes import live_models_share_a_process, too_few_processes
from .._measure import dataset as datasets
from .._measure import metric as metrics
from .._measure.compare.run import Only, Question, measure_both
from .._measure.metric import Metric
from .._measure.scratch import scratch_folder
from .._model.errors import InputError, unknown
from .._model.table import Table
from .profiles import Profile, StrPath, as_files, as_setting, load, silent, with_options
from .sources import is_source

GROUPINGS = ("layers", "modules", "categories")
OF_OUTPUTS = ("outputs", "examples")


def diff(a: Profile | StrPath, b: Profile | StrPath, by: str = "layers") -> pl.DataFrame:
    """What changed from `a` to `b`, largest change first: the rows that `layerprof diff` prints.

    Reasons for care, such as unrelated models or different machines, are raised as warnings.
    """
    if by not in (*GROUPINGS, *OF_OUTPUTS):
        raise unknown("grouping", by, (*GROUPINGS, *OF_OUTPUTS))
    first, second = (side if isinstance(side, Profile) else load(side) for side in (a, b))
    comparison = side_by_side(first._recording, second._recording, "layers" if by in OF_OUTPUTS else by)
    _warn(comparison)
    return table_of(comparison, by).frame


def compare(
    a: Any,
    b: Any,
    inputs: Any = None,
    *,
    by: str = "layers",
    dataset: StrPath | None = None,
    processor: StrPath | None = None,
    metric: str | Metric | None = None,
    only: str | None = None,
    time: float | None = None,
    **options: Any,
) -> pl.DataFrame:
    """Run two models on the same inputs: the rows that `layerprof compare` prints, with each one's time and error.

    Each is a live model or a MODEL string. `by` is as for `diff`, or "outputs" or "examples". `metric` may be the
    function itself. The other keywords are the options of `layerprof compare`. Outputs that differ, and reasons for
    care, are raised as warnings.
    """
    if by not in (*GROUPINGS, *OF_OUTPUTS):
        raise unknown("grouping", by, (*GROUPINGS, *OF_OUTPUTS))
    settings = {name: as_setting(name, value, "compare") for name, value in options.items() if value is not None}
    models, asked = [as_model(side, inputs) for side in (a, b)], question(dataset, processor, metric, only, time)
    with scratch_folder() as folder:
        if isinstance(models[0], str) and inputs is not None:
            settings["input"] = [*settings.get("input", ()), *as_files(inputs, folder)]
        comparison = compared(models, settings, {}, asked, by, silent)
    _warn(comparison)
    for note in comparison.notes:
        if note.is_a(live_models_share_a_process, too_few_processes):
            warnings.warn(note.text, stacklevel=2)
    return table_of(comparison, by, asked).frame


compare.__signature__ = with_options(inspect.signature(compare))  # type: ignore[attr-defined]


def question(
    dataset: StrPath | None,
    processor: StrPath | None,
    metric: str | Metric | None,
    only: str | None,
    seconds: float | None,
    rules: Sequence[Rule] = (),
) -> Question:
    """Checked before any model is loaded."""
    if only is not None and only not in list(Only):
        raise unknown("part to compare named", only, Only)
    if seconds is not None and not 0 < seconds < math.inf:
        raise InputError(f"--time must be a number of seconds above 0, not {seconds}.")
    if metric is not None and only == Only.speed:
        raise InputError("--metric measures the outputs, which --only speed leaves out. Give one or the other.")
    for rule in rules:
        if rule.metric == "metric" and metric is None:
            raise InputError(f"The rule {rule} needs --metric FILE.py:NAME.")
        needed = Only.outputs if rule.is_on_outputs else Only.speed if rule.metric == "latency" else None
        if only is not None and only != needed:
            raise InputError(f"The rule {rule} needs what --only {only} leaves out.")
    return Question(
        None if dataset is None else datasets.read(Path(dataset)),
        None if processor is None else os.fspath(processor),
        None if metric is None else metrics.load(metric),
        Only(only) if only else None,
        seconds,
        rules,
    )


def compared(
    models: Sequence[str | Live],
    both: Mapping[str, Any],
    only_b: Mapping[str, Any],
    asked: Question,
    by: str,
    progress: Progress,
) -> Comparison:
    for model in models:
        if isinstance(model, str) and is_source(Path(model)):
            raise InputError(f"{model} is a profile or a trace, and compare runs models. Use layerprof diff for it.")
    if asked.only is Only.speed and by in OF_OUTPUTS:
        raise InputError(f"--by {by} needs the outputs, which --only speed leaves out.")
    first, second = measure_both(models, both, only_b, asked, progress)
    return side_by_side(first, second, "layers" if by in OF_OUTPUTS else by)


def table_of(comparison: Comparison, by: str, asked: Question | None = None) -> Table:
    if by not in OF_OUTPUTS:
        return comparison.table
    if comparison.accuracy is None:
        raise InputError(f"Only the a.lprof and b.lprof that compare -o saves, in that order, have {by}.")
    if by == "outputs":
        return output_tables.outputs(comparison.accuracy)
    return output_tables.examples(
        comparison.accuracy, comparison.sides, asked.dataset.texts if asked and asked.dataset else {}
    )


def as_model(side: Any, inputs: Any) -> str | Live:
    if isinstance(side, Profile):
        raise InputError("A Profile has no model to run. Use layerprof.diff for two profiles.")
    return os.fspath(side) if isinstance(side, str | os.PathLike) else Live(side, inputs)


def _warn(comparison: Comparison) -> None:
    if comparison.accuracy and comparison.accuracy.closeness not in (Closeness.SAME, Closeness.CLOSE):
        warnings.warn(str(answer.sentence(comparison)), stacklevel=3)
    for note in headline.notes(comparison):
        if note.warning:
            warnings.warn(note.text, stacklevel=3)
