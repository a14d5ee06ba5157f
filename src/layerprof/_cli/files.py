"""layerprof import, layerprof report and layerprof export"""

from pathlib import Path
from typing import Annotated

import typer

from . import flags
from .flags import option
from .show import print_summary, print_warnings


def import_traces(
    traces: Annotated[list[Path], typer.Argument(metavar="TRACE...", show_default=False)],
    output: Annotated[Path, option("FILE.lprof", "Where to save the profile.", "-o", "--output")],
    skip: Annotated[int | None, option("N", "Leave the first N steps out of the per-step figures.")] = None,
    gpu: flags.Gpu = None,
    peak_tflops: flags.PeakTflops = None,
    peak_gbps: flags.PeakGbps = None,
) -> None:
    """Save a trace as a profile, which is smaller and reopens at once.

    Several files make one profile if they are the ranks of a job, a timed trace and a file of counters, or a
    graph's replay and its capture.
    """
    from .._api.listing import files_on_disk
    from .._api.sources import import_sources
    from .._correlate.steps import without_first
    from .._storage import guard, lprof
    from . import output as out

    guard.check(output, guard.Output.PROFILE, list(files_on_disk(traces)))
    with out.progress() as progress:
        recording = import_sources(traces, progress).with_peaks(gpu, peak_tflops, peak_gbps).single
        recording = recording if skip is None else without_first(recording, skip)
        progress("Saving", 0, 0)
        lprof.save(recording, output)
    print_summary(recording)
    out.remark(f"Saved {output}.")


def report(
    sources: Annotated[list[Path], typer.Argument(metavar="SOURCE...", show_default=False)],
    output: Annotated[Path, option("FILE.html|DIR", "One offline file, or a folder for a site.", "-o", "--output")],
    budget: flags.Budget = None,
    gpu: flags.Gpu = None,
    peak_tflops: flags.PeakTflops = None,
    peak_gbps: flags.PeakGbps = None,
) -> None:
    """Write the web report of a profile, or a site for several."""
    from .._api.reports import is_emptied_site, write_report
    from .._api.sources import Sources, open_sources
    from . import output as out

    with out.progress() as progress:
        if is_emptied_site(sources, output):
            opened = Sources("No profiles", {}, is_collection=True)
        else:
            opened = open_sources(sources, progress).with_peaks(gpu, peak_tflops, peak_gbps)
        page = write_report(opened.with_budget(budget), output, progress)
    print_warnings(opened)
    out.remark(f"Wrote {page}. Open it in a browser.")


def export(
    source: Annotated[Path, typer.Argument(metavar="SOURCE", show_default=False)],
    output: Annotated[Path, option("FILE.json", "Where to write the trace.", "-o", "--output")],
) -> None:
    """Write a Chrome trace with layer names, for Perfetto."""
    from .._api.reports import write_export
    from .._api.sources import open_sources
    from .._storage import guard
    from . import output as out

    guard.check(output, guard.Output.EXPORT, [source])
    with out.progress() as progress:
        opened = open_sources([source], progress)
        write_export(opened, output)
    print_warnings(opened)
    out.remark(f"Wrote {output}. Open it in Perfetto.")
