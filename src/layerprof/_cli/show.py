"""layerprof show"""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from . import flags
from .flags import Form, option

if TYPE_CHECKING:
    from .._model.recording import Recording


def show(
    source: Annotated[Path, typer.Argument(metavar="SOURCE", show_default=False)],
    table: Annotated[str | None, option("NAME", "The table to print. Default: layers.")] = None,
    form: flags.Format = Form.table,
    sort: Annotated[str | None, option("COLUMN", "Sort, with figures largest first. Add :asc or :desc to choose.")] = None,
    top: flags.Top = None,
    search: Annotated[str | None, option("TEXT", "Keep the rows that contain the text, in any letter case.")] = None,
) -> None:
    """Print a table of a profile.

    \b
    Tables: summary, layers, types, modules, operators, xsp-layers, xsp-types
    """
    from .._analysis import summary, tables
    from .._api import sources
    from . import output

    with output.progress() as progress:
        recording = sources.read_file(source, progress)
        shown = tables.table(recording, table or tables.default(recording))
    shown = shown if search is None else shown.search(search)
    shown = shown if sort is None else shown.sort(sort)
    shown = shown if top is None else shown.top(top)
    if form == Form.table and shown.name != "summary":
        print_summary(recording)
        output.write("\n")
    else:
        output.notes(note for note in summary.notes(recording) if note.warning)
    output.table(shown, form)


def print_summary(recording: "Recording") -> None:
    from .._analysis import summary
    from .._render import headline
    from . import output

    setting = headline.setting(recording.manifest)
    output.heading(recording.manifest.model + (f"  ({setting})" if setting else ""))
    inputs = [("Inputs", ", ".join(recording.manifest.inputs[:6]))] if recording.manifest.inputs else []
    output.labelled([*headline.lines(summary.figures(recording)), *inputs])
    output.notes(summary.notes(recording))
