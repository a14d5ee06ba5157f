"""layerprof record"""

import math
import os
import signal
import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import Annotated

import typer

from layerprof_probe.protocol.messages import ScriptRequest

from .._model.errors import InputError
from . import flags, saving
from .flags import option, switch


def record(
    command: Annotated[list[str], typer.Argument(metavar="(SCRIPT.py | -m MODULE) [ARG]...", show_default=False)],
    is_module: Annotated[bool, switch("-m", "Run a module, as python -m does.")] = False,
    skip: Annotated[int | None, option("N", "Steps to leave out at the start. Default: 2.")] = None,
    steps: Annotated[int | None, option("N", "Steps to record, and no more. Default: 60, or 20 on a GPU.")] = None,
    seconds: Annotated[
        float | None, option("SECONDS", "The longest to record for. Default: 120, unless --steps is given.", "--time")
    ] = None,
    stop: Annotated[bool, switch("--stop", "End the script once the steps are recorded.")] = False,
    python: flags.Python = None,
    output: Annotated[
        str | None, option("FILE.lprof|DIR", "Where to save. Ranks need a folder.", "-o", "--output")
    ] = None,
    no_report: flags.NoReport = False,
) -> None:
    """Profile your own script, unmodified.

    It times the script's models, its data loading and its other code. The script's output and exit status are its own,
    and the summary goes to stderr. Options go before the script.
    """
    from .._measure.options import check_whole_number
    from .._measure.scratch import scratch_folder
    from .._measure.script import process
    from .recording import Keeper, Narrator

    check_whole_number("--skip", skip, 0)
    check_whole_number("--steps", steps, 1)
    if seconds is not None and not 0 < seconds < math.inf:
        raise InputError(f"--time must be a number of seconds above 0, not {seconds:g}.")
    if not is_module and not Path(command[0]).exists():
        hint = "Leave out python." if Path(command[0]).name.startswith("python") else "For a module, use -m."
        raise InputError(f"There is no script {command[0]}. {hint}")
    rank = _rank()
    saving.check(_destination(output, command[0], rank), command[0], with_report=not no_report and rank is None)
    with scratch_folder() as folder:
        keeper = Keeper(folder, command[0], lambda: _destination(output, command[0], rank), rank, not no_report)
        request = ScriptRequest(skip, steps, stop, command, is_module, seconds)
        status = process.run_script(request, python, folder, Narrator(keeper, stop, is_quiet=bool(rank)).hear)
        with redirect_stdout(sys.stderr):
            keeper.save_at_end(status)
    _exit_with(status)


def _rank() -> int | None:
    """As a launcher of several ranks sets it."""
    rank, size = (os.environ.get(name, "") for name in ("RANK", "WORLD_SIZE"))
    return int(rank) if rank.isdecimal() and size.isdecimal() and int(size) > 1 else None


def _destination(output: str | None, script: str, rank: int | None) -> Path:
    if rank is not None:
        if output is None or output.lower().endswith(".lprof"):
            raise InputError("Each rank saves a profile of its own. Name a folder for them, with -o DIR.")
        return Path(output, f"rank-{rank}.lprof")
    is_folder = output is None or Path(output).is_dir() or not Path(output).suffix
    return saving.unused_name(script, Path(output or "")) if is_folder else Path(output or "")


def _exit_with(status: int) -> None:
    """A shell or a launcher must see the signal that ended the script."""
    if status < 0:
        if -status != signal.SIGKILL:
            signal.signal(-status, signal.SIG_DFL)
        os.kill(os.getpid(), -status)
    raise typer.Exit(status)
