"""layerprof show"""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from . import flags
from .flags import Form, option

if TYPE_CHECKING:
    from .._api.sources import Opened
    from .._model.recording import Recording


def show(
    source: Annotated[Path, typer.Argument(metavar="SOURCE", show_default=False)],
    table: Annotated[str | None, option("NAME", "The table to print. Default: layers.")] = None,
    form: flags.Format = Form.table,
    sort: Annotated[
        str | None, option("COLUMN", "Sort, with figures largest first. Add :asc or :desc to choose.")
    ] = None,
    top: flags.Top = None,
    search: Annotated[str | None, option("TEXT", "Keep the rows that contain the text, in any letter case.")] = None,
    gpu: flags.Gpu = None,
    peak_tflops: flags.PeakTflops = None,
    peak_gbps: flags.PeakGbps = None,
) -> None:
    """Print a table of a profile, a trace, or a folder of them.

    \b
    Tables: summary, layers, types, modules, operators, kernels, kernel-names,
    device-time, memory, roofline, phases, counters, findings, xsp-layers, xsp-types
    """
    from .._api import sources
    from . import output

    with output.progress() as progress:
        opened = sources.open_sources([source], progress).with_peaks(gpu, peak_tflops, peak_gbps)
        shown = opened.table(table)
    shown = shown if search is None else shown.search(search)
    shown = shown if sort is None else shown.sort(sort)
    shown = shown if top is None else shown.top(top)
    if form == Form.table and shown.name != "summary" and not opened.is_collection:
        print_summary(opened.single)
        output.write("\n")
    else:
        print_warnings(opened)
    output.table(shown, form)


def print_warnings(opened: "Opened") -> None:
    from .._analysis import summary
    from .._model.manifest import Note
    from . import output

    if not opened.is_collection:
        output.notes(note for note in summary.notes(opened.single) if note.warning)
        return
    for source, recording in opened.recordings.items():
        output.notes(Note(f"{source}: {note.text}", warning=True) for note in recording.manifest.notes if note.warning)
    output.notes(Note(f"Left out: {reason}", warning=True) for reason in opened.failures.values())


def print_summary(recording: "Recording") -> None:
    from .._analysis import summary
    from .._render import headline
    from . import output

    setting = headline.setting(recording.manifest)
    output.heading(recording.manifest.model + (f"  ({setting})" if setting else ""))
    inputs = [("Inputs", ", ".join(recording.manifest.inputs[:6]))] if recording.manifest.inputs else []
    output.labelled([*headline.lines(recording.manifest, summary.figures(recording)), *inputs])
    output.notes(summary.notes(recording))
