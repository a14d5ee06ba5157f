"""The command line. Each command imports what it needs when it runs, so that --help is quick."""

import atexit
import functools
import gc
import os
import sys
from typing import Annotated

import typer

from .._model.errors import InputError, ModelError
from .._model.version import __version__
from . import compare, diff, doctor, files, fit, record, run, show, sweep, tune
from .help import Command
from .stopping import stopped_quietly

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
command = functools.partial(app.command, cls=Command)
command("record", context_settings={"allow_interspersed_args": False})(record.record)
command("run", help=run.help_text())(run.run)
command("compare")(compare.compare)
command("tune")(tune.tune)
command("fit")(fit.fit)
command("show")(show.show)
command("report")(files.report)
command("import")(files.import_traces)
command("diff")(diff.diff)
command("sweep")(sweep.sweep)
command("export")(files.export)
command("doctor")(doctor.doctor)


@app.callback(invoke_without_command=True)
def _root(
    context: typer.Context,
    version: Annotated[bool, typer.Option("--version", help="Print the version and exit.")] = False,
) -> None:
    """Show where a neural network spends its time and memory, layer by layer.

    Start with: layerprof record train.py, or layerprof run demo
    """
    if version:
        print(f"layerprof {__version__}")
        raise typer.Exit
    # NumPy's threads spin for a while on every core as they start. Only a model, which inherits this, needs them.
    if context.invoked_subcommand not in ("compare", "fit", "record", "run", "sweep", "tune"):
        os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")


def main() -> None:
    # A command is short and makes few cycles, so collecting as often as usual, or at its end, only slows it.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    for stream in (sys.stdout, sys.stderr):
        stream.reconfigure(errors="replace")  # type: ignore[union-attr]
    try:
        with stopped_quietly():
            try:
                app(prog_name="layerprof")
            finally:
                sys.stdout.flush()
    except (InputError, ModelError) as error:
        _fail(error.message, 2 if isinstance(error, InputError) else 3, error.failure.details)
    except OSError as error:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        if not isinstance(error, BrokenPipeError):
            _fail(f"{error.strerror or error}{f': {error.filename}' if error.filename else ''}.", 2)


def _fail(message: str, status: int, details: str = "") -> None:
    from .output import error

    error(message, details)
    sys.exit(status)
