"""layerprof sweep"""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from .._model.errors import InputError, ModelError
from . import flags
from .flags import option, switch
from .model_options import listed_values, with_model_options

if TYPE_CHECKING:
    from .._model.manifest import Manifest


@with_model_options(axes_take_lists=True)
def sweep(
    models: Annotated[list[str], typer.Argument(metavar="MODEL...|PLAN.toml", show_default=False)],
    output: Annotated[Path, option("DIR", "The folder of profiles.", "-o", "--output")],
    shapes: Annotated[
        list[str] | None, option("[NAME=]SHAPE", "An input shape to try. Repeat it for each.", "--shape")
    ] = None,
    budget: flags.Budget = None,
    retry_failed: Annotated[bool, switch("--retry-failed", "Try again the cells that failed before.")] = False,
    scheduler: Annotated[str | None, option("ADDRESS", "Run the cells on this dask.distributed scheduler.")] = None,
    each_machine: Annotated[bool, switch("--each-machine", "Repeat each cell on each machine of the cluster.")] = False,
    **options: Any,
) -> None:
    """Profile a grid of models, runtimes, batch sizes and shapes.

    Where an option takes a list, each value is tried. A second run does only what is missing.

    Without --threads, a cell uses all the machine's cores.
    """
    from layerprof_probe.protocol.notes import Note

    from .._analysis.tables.sweep import profile_names
    from .._analysis.text.warnings import warnings_of
    from .._api.sources import open_sources
    from .._api.sweeps import Sweep
    from .._measure.sweep import plan
    from . import output as out

    given = {name: value for name, value in {**options, "shapes": shapes}.items() if value is not None}
    settings = {name: listed_values(name, value) if name in plan.AXES else value for name, value in given.items()}
    if each_machine and not scheduler:
        raise InputError("--each-machine needs a cluster. Give --scheduler ADDRESS.")
    if len(models) > 1 and any(model.lower().endswith(".toml") for model in models):
        raise InputError("Give either one plan or some models, not both.")
    if models[0].lower().endswith(".toml"):
        settings, notes = plan.from_working_folder(settings, Path(models[0]).parent)
        out.notes(map(Note, notes))
        jobs = plan.read_plan(Path(models[0]), settings)
    else:
        jobs = plan.expand({"models": models}, settings)
    with out.progress() as progress:
        running = Sweep(output, retry_failed, progress, _announce)
        if scheduler:
            running.run_on(scheduler, jobs, each_machine)
        else:
            running.run_here(jobs)
    opened = open_sources(running.files).with_budget(budget)
    table = opened.table("sweep")
    out.table(table, explain=False)
    names = profile_names(table.frame, opened.recordings)
    cells = {name: opened.recordings[source] for name, source in zip(names, table.frame["source"], strict=True)}
    out.notes(warnings_of(cells))
    out.remark(f"Ran {running.measured} of {len(running.files)} cells. For charts: layerprof report {output} -o site")
    if not (table.frame["status"] == "ok").any():
        raise ModelError(f"No cell could be measured. The first said: {table.frame['error'][0]}")


def _announce(manifest: "Manifest") -> None:
    from .._analysis.tables.sweep import settings_of
    from . import output

    assert manifest.cell
    reason = f" ({manifest.cell.reason})" if manifest.cell.reason else ""
    words = [manifest.model, settings_of(manifest), f"batch {manifest.batch_size or 'as given'}"]
    output.remark(f"{', '.join(filter(None, words))}: {manifest.cell.status}{reason}")
