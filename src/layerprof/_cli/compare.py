"""layerprof compare"""

from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer

from .._model.errors import InputError
from . import flags, scripts
from .diff import By, present
from .flags import Form, option
from .model_options import parsed_settings, with_model_options

KEPT = ("a.lprof", "b.lprof", "compare.html")


class Only(StrEnum):
    speed = "speed"
    outputs = "outputs"


@with_model_options()
def compare(
    a: Annotated[str, typer.Argument(metavar="A", show_default=False)],
    b: Annotated[str | None, typer.Argument(metavar="[B]", show_default=False)] = None,
    arguments: Annotated[list[str] | None, typer.Argument(metavar="[-- ARG...]", show_default=False)] = None,
    changes: Annotated[
        list[str] | None, option("OPTION=VALUE", "An option for B only. Repeat it for each.", "--with")
    ] = None,
    dataset: flags.Dataset = None,
    processor: flags.Processor = None,
    metric: flags.Metric = None,
    only: Annotated[Only | None, typer.Option(case_sensitive=False, help="Compare nothing else.")] = None,
    seconds: Annotated[float | None, option("SECONDS", "The most time to spend timing. Default: 60.", "--time")] = None,
    steps: scripts.Steps = None,
    yes: scripts.Yes = False,
    by: Annotated[By, typer.Option(case_sensitive=False, help="What a row is.")] = By.layers,
    fail_on: Annotated[
        list[str] | None, option("RULE", "Exit with 1 if it is broken. Repeat it for each rule.")
    ] = None,
    form: flags.Format = Form.table,
    top: flags.Top = None,
    html: Annotated[Path | None, option("FILE", "Also write the comparison as a web page.")] = None,
    output: Annotated[Path | None, option("DIR", "Keep a.lprof, b.lprof and the page here.", "-o", "--output")] = None,
    **settings: Any,
) -> None:
    """Run two models, or two scripts: is the second faster, and still right?

    A and B are MODELs, as for run. Both get the same inputs, and A is the reference. With no B, B is A with the options
    of --with. They take turns, in fresh processes, until the answer is clear or --time runs out. Two scripts, OLD.py
    and NEW.py, are recorded in turns with the same seed, and their losses are compared.

    RULE is 'top1<PCT' (labels that stay), 'tokens<PCT' (before the first that differs), 'metric<X', 'cosine<X' or
    'sqnr<DB' (of the outputs' worst part), or one of diff's. One that cannot be judged gives status 2.
    """
    from .._analysis.diff import rules
    from .._analysis.diff.verdicts import FEWEST_PROCESSES
    from .._api.diffs import OF_OUTPUTS, compared, question, table_of
    from .._storage import guard, lprof
    from . import output as out

    gates, only_b = [rules.parse(text) for text in fail_on or ()], parsed_settings(changes or ())
    paths = [a, b] if b and scripts.is_script(a) and scripts.is_script(b) else []
    if paths:
        for_models = {"with": changes, "dataset": dataset, "processor": processor, "metric": metric, "only": only}
        scripts.check(paths, steps, settings | for_models, allowed=("python", "threads", "processes", "timeout"))
        if by in OF_OUTPUTS or any(rule.is_on_outputs for rule in gates):
            raise InputError("Scripts are compared by their losses, so they take no rule or table of outputs.")
    elif scripts.is_script(a) and (b is None or b.startswith("-")):
        raise InputError(f"Give two scripts to compare, or name a model in this one, as {a}:NAME.")
    else:
        scripts.check_unused(arguments or (), steps)
    if b is None and not only_b:
        raise InputError("There is nothing to compare A with. Name a second model, or use --with OPTION=VALUE.")
    for rule in gates:
        if rule.metric == "tokens" and settings["mode"] != "generate":
            raise InputError(f"The rule {rule} needs --mode generate.")
        if rule.metric in ("latency", "layer") and (settings["processes"] or FEWEST_PROCESSES) < FEWEST_PROCESSES:
            raise InputError(f"The rule {rule} needs {FEWEST_PROCESSES} processes a side. Raise --processes.")
    asked = question(dataset, processor, metric, only, seconds, gates)
    kept = [output / name for name in KEPT] if output else []
    pages = [*kept[2:], *filter(None, [html])]
    for file in kept[:2]:
        guard.check(file, guard.Output.PROFILE)
        if html and html.resolve() == file.resolve():
            raise InputError(f"-o saves a profile as {file}. Choose another name for --html.")
    for page in pages:
        guard.check(page, guard.Output.PAGE)
    if paths:
        scripts.ask_first(paths, yes)
        commands = [[path, *(arguments or ())] for path in paths]
        comparison = scripts.compared(commands, steps, seconds, settings, gates, by)
    else:
        with out.progress() as progress:
            comparison = compared([a, b or a], settings, only_b, asked, by, progress)
    for side, file in zip(comparison.sides, kept, strict=False):
        lprof.save(side, file)
    present(comparison, table_of(comparison, by, asked), gates, form, top, pages)
