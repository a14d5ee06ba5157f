"""Tuning a model."""

import inspect
import re
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import polars as pl

from layerprof_probe.loading import models
from layerprof_probe.protocol.messages import Progress
from layerprof_probe.runtimes.base import Live

from .._analysis.diff import rules
from .._analysis.tuning import answer, result
from .._analysis.tuning.result import Tuning
from .._measure.compare.run import Question
from .._measure.metric import Metric
from .._measure.runner import running
from .._measure.scratch import scratch_folder
from .._measure.tune import run
from .._measure.tune.budget import Budget
from .._model.errors import InputError
from .._render import recipe
from .._render.web import document, tuning_page
from .._storage import tuning as stored
from .diffs import as_model, question
from .profiles import StrPath, as_files, as_setting, silent, with_options
from .sources import is_source


def tune(
    model: Any,
    inputs: Any = None,
    *,
    dataset: StrPath | None = None,
    fail_on: str | Sequence[str] = (),
    output: StrPath | None = None,
    processor: StrPath | None = None,
    metric: str | Metric | None = None,
    time: float | None = None,
    **options: Any,
) -> pl.DataFrame:
    """Find the fastest form of a model that is still right: the rows that `layerprof tune` prints.

    `model` is a live model or a MODEL string. The winner, its recipe and its page are written in `output`, by default
    NAME-tuned. The other keywords are the options of `layerprof tune`. Reasons for care are raised as warnings.
    """
    if not isinstance(options.get("runtime") or "", str):
        options["runtime"] = ",".join(options["runtime"])
    settings = {name: as_setting(name, value, "tune") for name, value in options.items() if value is not None}
    given = as_model(model, inputs)
    asked = tuning_question(dataset, processor, metric, time, [fail_on] if isinstance(fail_on, str) else fail_on)
    with scratch_folder() as folder:
        if isinstance(given, str) and inputs is not None:
            settings["input"] = [*settings.get("input", ()), *as_files(inputs, folder)]
        tuning, _ = tuned(given, settings, asked, None if output is None else Path(output), silent)
    if not tuning.winner:
        warnings.warn(answer.sentence(tuning), stacklevel=2)
    for note in tuning.notes:
        if note.warning:
            warnings.warn(note.text, stacklevel=2)
    return result.table(tuning).frame


tune.__signature__ = with_options(inspect.signature(tune))  # type: ignore[attr-defined]


def tuning_question(
    dataset: StrPath | None,
    processor: StrPath | None,
    metric: str | Metric | None,
    seconds: float | None,
    fail_on: Sequence[str],
) -> Question:
    parsed = [rules.parse(text) for text in fail_on]
    for rule in parsed:
        if not rule.is_on_outputs:
            raise InputError(f"tune takes rules on the outputs ({', '.join(rules.FLOORS)}), and {rule} is not one.")
    return question(dataset, processor, metric, None, seconds, parsed)


def tuned(
    model: str | Live, settings: Mapping[str, Any], asked: Question, output: Path | None, progress: Progress
) -> tuple[Tuning, Path]:
    """With the folder that it was saved in."""
    budget = Budget(asked.seconds or run.USUAL_SECONDS, progress)
    if isinstance(model, str) and is_source(Path(model)):
        raise InputError(f"{model} is a profile or a trace, and tune runs a model. Give the model itself.")
    if any(rule.metric == "tokens" for rule in asked.rules) and settings.get("mode") != "generate":
        raise InputError("A rule on tokens needs --mode generate.")
    original, runtimes = run.original_and_runtimes(model, settings)
    folder = output or Path(f"{_short_name(original.title)}-tuned")
    read = list(filter(None, [models.local_path(model) if isinstance(model, str) else None]))
    stored.check(folder, read)
    with running(budget.report, tracks_files=True) as runner:
        found = run.tune(runner, budget, original, runtimes, asked, folder.resolve())
        tuning = found.tuning
        tuning.recipe = recipe.script(found.origin, found.calls, found.suffixes, tuning.code)
        tuning.model_file = found.files[0].name if found.files else None
        needed = [*found.origin.files, *(file for call in found.calls for file in call.files)]
        files = {file.name: file for file in [*found.files, *map(Path, needed)]}
        runner.report("Saving", 0, 0)
        stored.save(folder, tuning, document.html(tuning_page.document(tuning)), files, read)
    return tuning, folder


def _short_name(title: str) -> str:
    """Of a file, a function or a repository."""
    last = re.split(r"[:/\\]", title.rstrip("/\\").partition("@")[0])[-1]
    return re.sub(r"[^\w.-]+", "-", Path(last).stem if models.has_model_suffix(last) else last).strip("-.") or "model"
