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

from .._analysis.diff import answer, headline
from .._analysis.diff.compare import Comparison
from .._analysis.diff.compare import compare as side_by_side
from .._analysis.text.comparison_notes import live_models_share_a_process, too_few_processes
from .._measure.compare.run import Only, Question, measure_both
from .._measure.scratch import scratch_folder
from .._model.errors import InputError, unknown
from .._model.table import Table
from .profiles import Profile, StrPath, as_files, as_setting, load, silent, with_options
from .sources import is_source

GROUPINGS = ("layers", "modules", "categories")


def diff(a: Profile | StrPath, b: Profile | StrPath, by: str = "layers") -> pl.DataFrame:
    """What changed from `a` to `b`, largest change first: the rows that `layerprof diff` prints.

    Reasons for care, such as unrelated models or different machines, are raised as warnings.
    """
    if by not in GROUPINGS:
        raise unknown("grouping", by, GROUPINGS)
    first, second = (side if isinstance(side, Profile) else load(side) for side in (a, b))
    comparison = side_by_side(first._recording, second._recording, by)
    _warn(comparison)
    return comparison.table.frame


def compare(
    a: Any,
    b: Any,
    inputs: Any = None,
    *,
    by: str = "layers",
    dataset: StrPath | None = None,
    only: str | None = None,
    time: float | None = None,
    **options: Any,
) -> pl.DataFrame:
    """Run two models on the same inputs: the rows that `layerprof compare` prints, with each one's time and error.

    Each is a live model or a MODEL string. `by` is as for `diff`, or "outputs". `only` and `time` are as on the
    command line. The other keywords are the options of
    `layerprof run`. Outputs that differ, and reasons for care, are raised as warnings.
    """
    if by not in (*GROUPINGS, "outputs"):
        raise unknown("grouping", by, (*GROUPINGS, "outputs"))
    settings = {name: as_setting(name, value, "compare") for name, value in options.items() if value is not None}
    models = [_model(side, inputs) for side in (a, b)]
    with scratch_folder() as folder:
        if isinstance(models[0], str) and inputs is not None:
            settings["input"] = [*settings.get("input", ()), *as_files(inputs, folder)]
        comparison = compared(models, settings, {}, question(dataset, only, time), by, silent)
    if comparison.accuracy and not comparison.accuracy.are_close:
        warnings.warn(str(answer.sentence(comparison)), stacklevel=2)
    _warn(comparison)
    for note in comparison.notes:
        if note.is_a(live_models_share_a_process, too_few_processes):
            warnings.warn(note.text, stacklevel=2)
    return table_of(comparison, by).frame


compare.__signature__ = with_options(inspect.signature(compare))  # type: ignore[attr-defined]


def question(dataset: StrPath | None, only: str | None, seconds: float | None) -> Question:
    if only is not None and only not in list(Only):
        raise unknown("part to compare named", only, Only)
    if seconds is not None and not 0 < seconds < math.inf:
        raise InputError(f"--time must be a number of seconds above 0, not {seconds}.")
    return Question(None if dataset is None else Path(dataset), Only(only) if only else None, seconds)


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
    first, second, accuracy = measure_both(models, both, only_b, asked, progress)
    return side_by_side(first, second, "layers" if by == "outputs" else by, accuracy)


def table_of(comparison: Comparison, by: str) -> Table:
    return comparison.accuracy.table() if by == "outputs" and comparison.accuracy else comparison.table


def _model(side: Any, inputs: Any) -> str | Live:
    if isinstance(side, Profile):
        raise InputError("A Profile has no model to run. Use layerprof.diff for two profiles.")
    return os.fspath(side) if isinstance(side, str | os.PathLike) else Live(side, inputs)


def _warn(comparison: Comparison) -> None:
    for note in headline.notes(comparison):
        if note.warning:
            warnings.warn(note.text, stacklevel=3)
