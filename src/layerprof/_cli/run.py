"""layerprof run"""

import itertools
from pathlib import Path
from typing import Annotated, Any

import typer

from layerprof_probe import models

from .._model.errors import InputError
from .flags import option, switch
from .model_options import with_model_options

SLOWEST = 10


def help_text() -> str:
    forms = "\n".join(f"  {form:<24}{meaning}" for form, meaning in models.forms().items())
    return f"Profile a model, layer by layer.\n\n\b\nMODEL is one of:\n{forms}"


@with_model_options()
def run(
    model: Annotated[str, typer.Argument(metavar="MODEL", show_default=False)],
    output: Annotated[
        Path | None, option("FILE.lprof", "Where to save. Default: a name not in use.", "-o", "--output")
    ] = None,
    no_report: Annotated[bool, switch("--no-report", "Do not write the web report beside the profile.")] = False,
    **settings: Any,
) -> None:
    from .._analysis import tables
    from .._capture.options import checked
    from .._capture.run import measure
    from .._storage import atomic, lprof
    from . import output as out
    from .show import print_summary

    options = checked(settings)
    if output and output.suffix.lower() == ".html":
        raise InputError(f"-o names the profile, and the report goes beside it. Use -o {output.with_suffix('.lprof')}.")
    if output:
        atomic.check_not_source(output, [Path(model)])
    atomic.check_writable(output or _unused_name(model))
    with out.progress() as progress:
        recording = measure(model, options, progress)
    path = output or _unused_name(model)
    lprof.save(recording, path)
    print_summary(recording)
    layers = tables.table(recording, "layers")
    out.write("\n")
    out.heading(f"Slowest of {layers.frame.height:,} layers")
    out.table(layers.sort("duration_us").top(SLOWEST), explain=False)
    if (findings := tables.table(recording, "findings")).frame.height:
        out.write("\n")
        out.heading("Findings")
        out.table(findings)
    if no_report:
        out.remark(f"Saved {path}.")
        return
    from .._api.reports import write_report
    from .._api.sources import Sources

    out.remark(f"Saved {path}, and its report {write_report(Sources.of(recording), path.with_suffix('.html'))}.")


def _unused_name(model: str) -> Path:
    from .._capture.run import file_stem

    stem = file_stem(model)
    names = (stem if number == 1 else f"{stem}-{number}" for number in itertools.count(1))
    return next(
        Path(f"{name}.lprof") for name in names if not any(Path(name + end).exists() for end in (".lprof", ".html"))
    )
