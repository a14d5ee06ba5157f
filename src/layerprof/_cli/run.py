"""layerprof run"""

from pathlib import Path
from typing import Annotated, Any

import typer

from layerprof_probe.loading import models

from .._model.errors import ModelError
from . import flags, saving
from .flags import option
from .model_options import with_model_options
from .show import print_result


def help_text() -> str:
    forms = "\n".join(f"  {form:<23}{meaning}" for form, meaning in models.forms().items())
    return f"Profile a model, layer by layer.\n\n\b\nMODEL is one of:\n{forms}"


@with_model_options()
def run(
    model: Annotated[str, typer.Argument(metavar="MODEL", show_default=False)],
    output: Annotated[
        Path | None, option("FILE.lprof", "Where to save. Default: a name not in use.", "-o", "--output")
    ] = None,
    no_report: flags.NoReport = False,
    **settings: Any,
) -> None:
    from .._measure.options import checked
    from .._measure.ran_out import without_steps
    from .._measure.run import measure
    from .._storage import lprof
    from . import output as out

    options = checked(settings)
    saving.check(output, model, with_report=not no_report)
    try:
        with out.progress() as progress:
            recording = measure(model, options, progress)
    except ModelError as error:
        if error.failure.memory is None:
            raise
        out.error(error.message, error.failure.details)
        file = models.local_path(model)
        recording = without_steps(model, "run", error.failure.memory, file.absolute().parent if file else Path.cwd())
    path = output or saving.unused_name(model)
    lprof.save(recording, path)
    print_result(recording)
    saving.announce(recording, path, with_report=not no_report)
    if recording.manifest.has_only_memory:
        raise typer.Exit(3)
