"""Printing: data to stdout, and progress and notes to stderr."""

import os
import shutil
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import TextIO

from layerprof_probe.protocol.notes import Note

from .._model.errors import readable
from .._model.table import Table
from .._render import formats, terminal
from .._render.cells import printable

BOLD, RED, YELLOW = "1", "1;31", "33"
#: Where stderr is a log, progress is a plain line this often.
LOG_EVERY_SECONDS = 10


def width() -> int:
    return shutil.get_terminal_size().columns


def styled(text: str, style: str, stream: TextIO) -> str:
    plain = not stream.isatty() or os.environ.get("NO_COLOR") or os.environ.get("TERM") == "dumb"
    return text if plain else f"\x1b[{style}m{text}\x1b[0m"


def write(text: str) -> None:
    """A reader that has closed the pipe, as `head` does, has had all that it wants: that is no failure."""
    try:
        sys.stdout.write(text)
        sys.stdout.flush()
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def wrapped(text: str) -> str:
    return terminal.wrap(printable(text), width()) + "\n"


def heading(text: str) -> None:
    write(styled(terminal.wrap(printable(text), width()), BOLD, sys.stdout) + "\n")


def labelled(lines: Iterable[tuple[str, str]]) -> None:
    for label, text in lines:
        write(terminal.wrap(f"  {label:<13} {printable(text)}", width(), " " * 16) + "\n")


def remark(text: str, style: str = "") -> None:
    wrapped = terminal.wrap(printable(readable(text)), width())
    print(styled(wrapped, style, sys.stderr) if style else wrapped, file=sys.stderr)


def notes(listed: Iterable[Note]) -> None:
    for note in listed:
        if note.warning:
            remark(f"Warning: {note.text}", YELLOW)
        else:
            remark(f"Note: {note.text}")


def error(message: str, details: str = "") -> None:
    """`details` are the model's own traceback or output."""
    for line in readable(details).splitlines():
        print(printable(line.expandtabs()), file=sys.stderr)
    print(styled("Error:", RED, sys.stderr), printable(readable(message)), file=sys.stderr)


def table(shown: Table, form: str = "table", explain: bool = True) -> None:
    if shown.lack:
        remark(f"Note: {shown.lack}")
    if form != "table":
        if form != "markdown":
            sys.stdout.reconfigure(encoding="utf-8")  # type: ignore[union-attr]
        write({"csv": formats.as_csv, "json": formats.as_json, "markdown": formats.as_markdown}[form](shown))
        return
    drawn = terminal.draw(shown, width())
    header = [styled(drawn.header, BOLD, sys.stdout)] if drawn.header else []
    write("".join(f"{line}\n" for line in header + drawn.rows))
    if "estimated" in shown.frame and shown.frame["estimated"].any():
        remark("~ marks an estimate: an operator outside leaf modules, timed by the profiler.")
    if "sampled" in shown.frame and shown.frame["sampled"].any():
        remark("~ marks a time that comes from sampling the stack.")
    if "odd_block" in shown.frame and len(odd := shown.frame["odd_block"].drop_nulls()):
        remark(f"! marks a row in which one block is far slower than the rest: {', '.join(odd[:5])}.")
    if explain and drawn.hidden:
        remark(f"{len(drawn.hidden)} more column(s) did not fit. Widen the terminal, or use --format csv.")


@contextmanager
def progress() -> Iterator[Callable[[str, int, int], None]]:
    """A bar in a terminal, which leaves nothing behind; an occasional line elsewhere."""
    if not sys.stderr.isatty():
        yield _logged()
        return
    from rich import progress as bars
    from rich.console import Console

    columns = [
        bars.TextColumn("{task.description}", markup=False),
        bars.BarColumn(24),
        bars.TaskProgressColumn(),
        bars.TimeElapsedColumn(),
    ]
    with bars.Progress(
        *columns, console=Console(stderr=True), transient=True, refresh_per_second=4, redirect_stdout=False
    ) as bar:
        task = bar.add_task("Starting", total=None)

        def update(stage: str, done: int, total: int) -> None:
            bar.tasks[task].total = total or None
            bar.tasks[task].finished_time = None
            bar.update(task, description=printable(stage), completed=done)

        yield update


def _logged() -> Callable[[str, int, int], None]:
    last = time.monotonic()

    def update(stage: str, done: int, total: int) -> None:
        nonlocal last
        if time.monotonic() - last > LOG_EVERY_SECONDS:
            last = time.monotonic()
            remark(f"{stage}: {done / total:.0%}" if total else stage)

    return update
