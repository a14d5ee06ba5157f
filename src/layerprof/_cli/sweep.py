"""layerprof sweep"""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from .._model.errors import InputError, ModelError
from . import flags
from .flags import option, switch

if TYPE_CHECKING:
    from .._model.manifest import Manifest

_OWN = ("context", "models", "output", "scheduler", "each_machine", "retry_failed", "budget")


def sweep(
    context: typer.Context,
    models: Annotated[list[str], typer.Argument(metavar="MODEL...|PLAN.toml", show_default=False)],
    output: Annotated[Path, option("DIR", "The folder of profiles.", "-o", "--output")],
    batch: Annotated[str | None, option("1,2,4", "Batch sizes.")] = None,
    threads: Annotated[str | None, option("1,2", "Thread counts. Default: all the machine's cores.")] = None,
    device: Annotated[str | None, option("cpu,cuda", "Devices.")] = None,
    sequence_length: Annotated[str | None, option("64,128", "Lengths of made-up text inputs.")] = None,
    dtype: Annotated[str | None, option("float32,bfloat16", "Precisions, for PyTorch.")] = None,
    shapes: Annotated[
        list[str] | None, option("[NAME=]SHAPE", "An input shape to try. Repeat it for each.", "--shape")
    ] = None,
    input: flags.Input = None,
    seed: flags.Seed = 0,
    runs: flags.Runs = None,
    warmup: flags.Warmup = None,
    processes: flags.Processes = 1,
    python: flags.Python = None,
    timeout: flags.Timeout = None,
    mode: flags.Mode = "infer",
    new_tokens: flags.NewTokens = 16,
    compile: flags.Compile = False,
    trust_remote_code: flags.TrustRemoteCode = False,
    allow_pickle: flags.AllowPickle = False,
    budget: flags.Budget = None,
    retry_failed: Annotated[bool, switch("--retry-failed", "Try again the cells that failed before.")] = False,
    scheduler: Annotated[str | None, option("ADDRESS", "Run the cells on this dask.distributed scheduler.")] = None,
    each_machine: Annotated[bool, switch("--each-machine", "Repeat each cell on each machine of the cluster.")] = False,
) -> None:
    """Profile a grid of models, batch sizes, shapes, threads and devices. Run again, it does only what is missing."""
    given = {name: value for name, value in locals().items() if name not in _OWN}
    from .._api.sources import open_sources
    from .._api.sweeps import Sweep
    from .._capture.sweep import plan
    from . import output as out

    settings = {
        name: _axis(name, value, plan.AXES[name]) if name in plan.AXES else value
        for name, value in given.items()
        if (source := context.get_parameter_source(name)) and source.name != "DEFAULT"
    }
    if each_machine and not scheduler:
        raise InputError("--each-machine needs a cluster. Give --scheduler ADDRESS.")
    if len(models) > 1 and any(model.lower().endswith(".toml") for model in models):
        raise InputError("Give either one plan or some models, not both.")
    is_plan = models[0].lower().endswith(".toml")
    jobs = plan.read_plan(Path(models[0]), settings) if is_plan else plan.expand({"models": models}, settings)
    with out.progress() as progress:
        running = Sweep(output, retry_failed, progress, _announce)
        running.run_on(scheduler, jobs, each_machine) if scheduler else running.run_here(jobs)
    table = open_sources(running.files).with_budget(budget).table("sweep")
    out.table(table, explain=False)
    out.remark(f"Ran {running.measured} of {len(running.files)} cells. For charts: layerprof report {output} -o site")
    if not (table.frame["status"] == "ok").any():
        raise ModelError(f"No cell could be measured. The first said: {table.frame['error'][0]}")


def _axis(name: str, text: str, kind: type) -> list[Any]:
    try:
        return [kind(word.strip()) for word in text.split(",")]
    except ValueError:
        raise InputError(f"--{name.replace('_', '-')} {text} is not a list of whole numbers, such as 1,2,4.") from None


def _announce(manifest: "Manifest") -> None:
    from . import output

    assert manifest.cell
    reason = f" ({manifest.cell.reason})" if manifest.cell.reason else ""
    output.remark(f"{manifest.model}, batch {manifest.batch_size or 'as given'}: {manifest.cell.status}{reason}")
