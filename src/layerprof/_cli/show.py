"""layerprof show"""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from .._model.errors import InputError
from . import flags
from .flags import Form, option, switch

if TYPE_CHECKING:
    from .._api.sources import Sources
    from .._model.recording import Recording
    from .._model.table import Table

SLOWEST = 10
LARGE_ACTIVITY_PCT = 10
#: Tables whose figures could be taken for a step's, as those of the summary above them are.
TOTALS = ("collectives", "shapes")


def show(
    source: Annotated[Path, typer.Argument(metavar="SOURCE", show_default=False)],
    table: Annotated[str | None, option("NAME", "The table to print. Default: layers.")] = None,
    form: flags.Format = Form.table,
    sort: Annotated[
        str | None, option("COLUMN", "Sort, with figures largest first. Add :asc or :desc to choose.")
    ] = None,
    top: flags.Top = None,
    search: Annotated[str | None, option("TEXT", "Keep the rows that contain the text, in any letter case.")] = None,
    fold: Annotated[
        bool, switch("--fold", "Fold repeated blocks of layers into one row each, with their spread.")
    ] = False,
    activity: Annotated[str | None, option("NAME", "Show a row of a script's loop table, such as validation.")] = None,
    budget: flags.Budget = None,
    gpu: flags.Gpu = None,
    peak_tflops: flags.PeakTflops = None,
    peak_gbps: flags.PeakGbps = None,
) -> None:
    """Print a table of a profile, a trace, or a folder of them.

    \b
    Tables: summary, layers, types, modules, loop, ranges, operators,
    kernels, kernel-names, shapes, device-time, devices, idle, collectives,
    memory, holders, growth, roofline, phases, counters, findings,
    folded, sweep, xsp-layers, xsp-types
    """
    from .._analysis.tuning import answer
    from .._api import sources
    from . import output

    if fold and table not in (None, "layers", "folded"):
        raise InputError(f"--fold is for the layers table, not for {table}. Leave one of them out.")
    with output.progress() as progress:
        opened = sources.open_sources([source], progress).with_peaks(gpu, peak_tflops, peak_gbps)
        opened = opened if activity is None else opened.activity(activity)
        shown = opened.with_budget(budget).table("folded" if fold else table)
    shown = shown if search is None else shown.search(search)
    shown = shown if sort is None else shown.sort(sort)
    is_cut_unsorted = top is not None and sort is None and _leaves_out_slower(shown, top)
    shown = shown if top is None else shown.top(top)
    if form == Form.table and len(opened.tunings) == 1 and not opened.recordings:
        output.labelled(answer.lines(*opened.tunings.values()))
        output.write("\n")
    elif form == Form.table and shown.name not in ("summary", "sweep") and not opened.is_collection:
        print_summary(opened.single)
        output.write("\n")
    else:
        print_warnings(opened)
    output.table(shown, form)
    if form == Form.table and is_cut_unsorted:
        output.remark("These are the first rows, and not the slowest. For those, add --sort duration_us.")
    if form == Form.table and shown.name in TOTALS and shown.frame.height:
        output.remark("These are totals over all that was recorded, and not for one step.")
    is_first_look = form == Form.table and not (table or fold or search or sort) and top is None
    if is_first_look and not opened.is_collection and (findings := opened.table("findings")).frame.height:
        output.write("\n")
        output.heading("Findings")
        output.table(findings)


def _leaves_out_slower(shown: "Table", top: int) -> bool:
    if "duration_us" not in shown.frame or not 0 < top < shown.frame.height:
        return False
    times = shown.frame["duration_us"].fill_null(0).to_list()
    return bool(max(times[top:]) > min(times[:top]))


def print_warnings(opened: "Sources") -> None:
    from .._analysis.text import warnings
    from .._analysis.text.notes import profile_left_out
    from . import output

    if not opened.is_collection and opened.single["timings"].height:
        output.notes(note for note in warnings.notes(opened.single) if note.warning)
        return
    output.notes(warnings.warnings_of(opened.recordings))
    output.notes(profile_left_out(reason) for reason in (opened.failures | opened.left_out).values())


def print_result(recording: "Recording") -> None:
    """After a measurement: the summary, and the head of each table that matters."""
    from layerprof_probe.protocol.amounts import plural

    from .._analysis.tables import catalogue
    from .._analysis.tables.loop import steps_pct

    print_summary(recording)
    if recording.manifest.has_only_memory:
        _print_tables(_of_memory(recording), catalogue.table(recording, "findings"))
        return
    whole, findings = (catalogue.table(recording, name) for name in ("loop", "findings"))
    tables = [("The whole loop", whole)] if whole.frame.height > 1 else []
    shares = dict(whole.frame.select("name", "loop_pct").rows())
    parts = [each for each in recording.activities if shares[each.manifest.activity] >= LARGE_ACTIVITY_PCT]
    for part in sorted([recording, *parts], key=lambda each: -shares.get(each.manifest.activity, steps_pct(recording))):
        ranges, layers = (catalogue.table(part, name) for name in ("ranges", "layers"))
        where = f", in {part.manifest.activity or 'a step'}" if parts else ""
        most = SLOWEST // 2 if part.manifest.activity else SLOWEST
        tables.append((f"Slowest outside models{where}", _telling(ranges).top(SLOWEST // 2 + 3 * (part is recording))))
        slowest = layers.sort("duration_us").top(most)
        tables.append((f"Slowest of {plural(layers.frame.height, 'layer')}{where}", slowest))
    _print_tables([*tables, *_of_memory(recording)], findings)


def _of_memory(recording: "Recording") -> list[tuple[str, "Table"]]:
    from .._analysis.tables import catalogue

    tables = [("Memory that grows", catalogue.table(recording, "growth").top(SLOWEST))]
    if recording.manifest.memory and recording.manifest.memory.ran_out:
        tables.append(("Held when memory ran out", catalogue.table(recording, "holders").top(SLOWEST)))
    return tables


def _print_tables(tables: list[tuple[str, "Table"]], findings: "Table") -> None:
    from . import output

    for heading, shown in (*tables, ("Findings", findings)):
        if shown.frame.height:
            output.write("\n")
            output.heading(heading)
            output.table(shown, explain=shown is findings)


def _telling(ranges: "Table") -> "Table":
    """Without trifles that have a little time of their own, which would come before what a loader does."""
    import polars as pl

    is_large = pl.max_horizontal("step_pct", 100 * pl.col("host_us") / pl.col("host_us").sum()) >= 1
    frame = ranges.frame.filter(is_large.fill_null(True) | (pl.int_range(pl.len()) == 0))
    brief = ["name", "self_us", "duration_us", "host_us", *ranges.brief]
    return replace(ranges, frame=frame, brief=brief)


def print_summary(recording: "Recording") -> None:
    from .._analysis.text import headline, warnings
    from . import output

    output.heading(headline.title(recording))
    output.labelled((each.label, each.text) for each in [*headline.figures(recording), *headline.phases(recording)])
    if recording.manifest.inputs:
        output.labelled([("Inputs", ", ".join(recording.manifest.inputs[:6]))])
    output.notes(warnings.notes(recording))
