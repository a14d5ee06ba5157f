"""layerprof tune"""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from . import flags, scripts
from .flags import Form, option
from .model_options import with_model_options

if TYPE_CHECKING:
    from .._analysis.tuning.result import Tuning


@with_model_options()
def tune(
    model: Annotated[str, typer.Argument(metavar="MODEL|SCRIPT.py", show_default=False)],
    arguments: Annotated[list[str] | None, typer.Argument(metavar="[-- ARG...]", show_default=False)] = None,
    dataset: flags.Dataset = None,
    processor: flags.Processor = None,
    metric: flags.Metric = None,
    fail_on: Annotated[
        list[str] | None, option("RULE", "Reject a variant that breaks it. Repeat it for each rule.")
    ] = None,
    seconds: Annotated[float | None, option("SECONDS", "The most time to spend. Default: 300.", "--time")] = None,
    steps: scripts.Steps = None,
    yes: scripts.Yes = False,
    form: flags.Format = Form.table,
    output: Annotated[
        Path | None,
        option("DIR", "For the winner, its recipe and its page. Default for a model: NAME-tuned.", "-o", "--output"),
    ] = None,
    **settings: Any,
) -> None:
    """Find the fastest form of a model, or of a script, that is still right.

    MODEL is as for run. It is exported, quantised and timed in many ways, and the winner is checked on examples that
    the search never saw. Nothing that loses precision is tried without --dataset. --runtime lists, with commas, the
    runtimes that the winner may use.

    RULE is 'top1<PCT', 'cosine<X', 'sqnr<DB', 'metric<X' or 'tokens<PCT', as for compare. With none, the outputs must
    be close, and class scores must keep 99% of their labels.

    A SCRIPT.py is run for a few steps with each change that could help it. You get the lines to edit for those that
    are faster and leave its losses and gradients as they were.
    """
    from .._api.tunings import tuned, tuning_question
    from .._storage import tuning as stored
    from . import output as out

    if scripts.is_script(model):
        for_models = {"dataset": dataset, "processor": processor, "metric": metric, "fail_on": fail_on}
        scripts.check([model], steps, settings | for_models, allowed=("python", "threads"))
        tuning_question(None, None, None, seconds, ())
        if output:
            stored.check(output, [Path(model)])
        scripts.ask_first([model], yes)
        present(scripts.tuned([model, *(arguments or ())], steps, seconds, settings, output), form, Path())
        if output:
            out.remark(f"Wrote tune.html and tune.json in {output}.")
        return
    scripts.check_unused(arguments or (), steps)
    asked = tuning_question(dataset, processor, metric, seconds, fail_on or ())
    try:
        with out.progress() as progress:
            tuning, folder = tuned(model, settings, asked, output, progress)
    except SystemExit:
        out.remark("Stopped. Run the same command again to go on from the last variant that was tried.")
        raise
    present(tuning, form, folder)
    names = [*filter(None, [tuning.model_file]), "recipe.py", "tune.html", "tune.json"]
    out.remark(f"Wrote {', '.join(names)} in {folder}.")


def present(tuning: "Tuning", form: Form, folder: Path) -> None:
    from dataclasses import replace

    import polars as pl

    from .._analysis.tuning import answer, result
    from .._render.cells import printable
    from .._render.comparison import tuning_markdown
    from . import output

    table = result.table(tuning)
    if form == Form.markdown:
        output.write(tuning_markdown(tuning, table))
        return
    if form != Form.table:
        output.remark(answer.sentence(tuning))
        output.table(table, form)
        output.notes(tuning.notes)
        return
    output.labelled(answer.lines(tuning))
    output.write("\n")
    status = pl.when("chosen").then(pl.lit("chosen")).otherwise("status")
    tried = table.frame.filter(pl.col("status") != "skipped").with_columns(status=status)
    brief = [name for name in table.brief if name != "chosen"]
    output.table(replace(table, frame=tried.select(brief), brief=brief), explain=False)
    output.write("\n")
    for names, why in answer.reasons(tuning):
        output.write(output.wrapped(f"{names} {why}"))
    if tuning.winner:
        output.write("\n")
        output.heading("What to change" if tuning.is_script else "To use it")
        lines = answer.code(tuning, folder)
        output.write("".join(f"  {printable(line)}\n" for line in lines if line))
    output.notes(tuning.notes)
