"""What `compare` and `tune` do with scripts."""

import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from layerprof_probe.protocol.options import flag

from .._model.errors import InputError
from .flags import option, switch

if TYPE_CHECKING:
    from .._analysis.diff.compare import Comparison
    from .._analysis.diff.rules import Rule
    from .._analysis.tuning.result import Tuning

Steps = Annotated[int | None, option("N", "For a script: the steps to time in each run.")]
Yes = Annotated[bool, switch("--yes", "For a script: run it without asking first.")]


def is_script(word: str) -> bool:
    return word.lower().endswith(".py")


def check_unused(arguments: Sequence[str], steps: int | None) -> None:
    """By a command that was given models."""
    if arguments:
        raise InputError(
            f"{arguments[0]} is one argument too many. Only a script takes arguments of its own, after --."
        )
    if steps is not None:
        raise InputError("--steps is for scripts. For a model, use --runs.")


def check(scripts: Sequence[str], steps: int | None, given: Mapping[str, Any], allowed: Sequence[str]) -> None:
    from .._measure.options import check_whole_number

    check_whole_number("--steps", steps, 4)
    for name, value in given.items():
        if value and name not in allowed:
            raise InputError(
                f"{flag(name)} is for a model, and {scripts[0]} is a script. Give the script's own arguments after --, "
                f"or name a model in it, as {scripts[0]}:NAME."
            )
        if name in ("threads", "processes"):
            check_whole_number(flag(name), value, 1)
    for script in scripts:
        if not Path(script).is_file():
            raise InputError(f"There is no script {script}.")


def ask_first(scripts: Sequence[str], yes: bool) -> None:
    from .._analysis.text.script_notes import before_trials
    from . import output

    words = before_trials(list(dict.fromkeys(scripts)))
    if not yes and not (sys.stdin.isatty() and sys.stderr.isatty()):
        raise InputError(f"{words} To go on, add --yes. For a model in the file, write {scripts[0]}:NAME.")
    output.remark(words)
    if not yes:
        print("Go on? [y/N] ", end="", file=sys.stderr, flush=True)
        if sys.stdin.readline().strip().lower() not in ("y", "yes"):
            raise InputError("Nothing was run.")


def compared(
    commands: Sequence[Sequence[str]],
    steps: int | None,
    seconds: float | None,
    settings: Mapping[str, Any],
    rules: Sequence["Rule"],
    by: str,
) -> "Comparison":
    from .._analysis.diff.compare import compare
    from .._measure.script import compare as measuring
    from .._measure.script.trials import trials
    from . import output

    limits = measuring.Limits(steps, seconds, settings["processes"], settings["timeout"])
    with output.progress() as progress, trials(settings["python"], settings["threads"]) as running:
        return compare(*measuring.measure_both(running, commands, limits, rules, progress), by)


def tuned(
    command: Sequence[str], steps: int | None, seconds: float | None, settings: Mapping[str, Any], folder: Path | None
) -> "Tuning":
    from .._measure.script import tune
    from .._measure.script.trials import trials
    from .._measure.tune.budget import Budget
    from .._measure.tune.run import USUAL_SECONDS
    from .._render.web import document, tuning_page
    from .._storage import tuning as stored
    from . import output

    with output.progress() as progress, trials(settings["python"], settings["threads"]) as running:
        tuning = tune.tune(running, command, steps, Budget(seconds or USUAL_SECONDS, progress))
    if folder:
        stored.save(folder, tuning, document.html(tuning_page.document(tuning)), {}, [Path(command[0])])
    return tuning
