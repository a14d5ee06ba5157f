"""Writes reports, sites and exports."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from urllib.parse import quote

from .._analysis.diff import gates
from .._analysis.diff.compare import compare
from .._analysis.tables import timeline
from .._decode.source import Progress
from .._model.errors import InputError
from .._render import chrome_trace
from .._render.web import diff_page, document, private, report, sweep_pages, tuning_page
from .._render.web.blocks import Document, Ref
from .._storage.atomic import replacing, write_page
from .._storage.guard import Output
from .._storage.site import INDEX, INVENTORY, Site
from . import listing
from .sources import Sources


def write_report(opened: Sources, path: Path, progress: Progress | None = None) -> Path:
    """One file if the path ends in .html, else a site in that folder. Returns the file to open."""
    if path.suffix.lower() not in Output.PAGE.suffixes:
        return _write_site(opened, path, progress)
    if len(opened.tunings) == 1 and not opened.recordings:
        write_page(path, document.html(tuning_page.document(*opened.tunings.values())), opened.files)
        return path
    if len(opened.recordings) == 2 and not opened.tunings and (found := _comparisons(opened)):
        write_page(path, document.html(next(iter(found.values()))), opened.files)
        return path
    if (count := len(opened.recordings) + len(opened.tunings)) > 1:
        raise InputError(f"{count} profiles make a site, not one file. Name a folder: -o {path.with_suffix('')}")
    write_page(path, document.html(report.of_profile(opened.single)), opened.files)
    return path


def is_emptied_site(sources: Sequence[Path], output: Path) -> bool:
    """Whether a site is built again from folders that no longer hold anything."""
    return (output / INVENTORY).is_file() and all(path.is_dir() and not listing.in_folder(path) for path in sources)


def write_export(opened: Sources, path: Path) -> None:
    recording = opened.single
    events = timeline.events(recording)
    if not events.height:
        raise InputError("This profile has no layers or operators to export.")
    with replacing(path, Output.EXPORT, opened.files) as file:
        chrome_trace.write(file, recording.manifest.model, events, recording["steps"])


def _comparisons(opened: Sources) -> dict[str, Document]:
    """The page of each comparison whose two sides are among the profiles, by B's name."""
    sides_a = {each.manifest.pairing: each for each in opened.recordings.values() if not each.manifest.comparison}
    pages = {}
    for name, b in opened.recordings.items():
        if b.manifest.comparison and b.manifest.pairing and b.manifest.pairing in sides_a:
            comparison = compare(sides_a[b.manifest.pairing], b, "layers")
            pages[name] = diff_page.document(comparison, gates.outcomes(comparison))
    return pages


def _write_site(opened: Sources, folder: Path, progress: Progress | None) -> Path:
    site = Site(folder, document.assets())
    comparisons = {f"{name} compared": page for name, page in _comparisons(opened).items()}
    tunings = {name: tuning_page.document(each) for name, each in opened.tunings.items()}
    names = (*opened.recordings, *comparisons, *tunings)
    addresses = site.addresses({source: opened.origins.get(source) for source in names})
    links: dict[str, str] = {}
    opened.left_out = {}
    for done, (source, recording) in enumerate(opened.recordings.items()):
        if progress:
            progress("Writing pages", done, len(opened.recordings))
        try:
            page = document.html(report.of_profile(recording), shared=True)
        except InputError as error:
            opened.left_out[source] = str(error)
            continue
        site.write(addresses[source], page)
        links[source] = quote(addresses[source])
    if opened.left_out and not links and not tunings:
        raise InputError(f"No report could be made. {next(iter(opened.left_out.values()))}")
    others = {
        heading: [Ref(page.title, address=quote(addresses[name])) for name, page in pages.items()]
        for heading, pages in (("Comparisons", comparisons), ("Tunings", tunings))
    }
    hidden = private.of_values(names) | private.of_manifests(each.manifest for each in opened.recordings.values())
    index = replace(_index(opened, links, others), private=hidden)
    for name, other in (comparisons | tunings).items():
        site.write(addresses[name], document.html(other, shared=True))
    for name, content in document.assets().items():
        site.write(f"assets/{name}", content)
    site.write(INDEX, document.html(index, shared=True, index=True))
    site.remove_the_rest()
    return folder / INDEX


def _index(opened: Sources, links: dict[str, str], others: dict[str, list[Ref]]) -> Document:
    unread = opened.failures | opened.left_out
    if not links:
        return report.index_without_profiles(opened.title, unread, others)
    listed = replace(opened, recordings={source: opened.recordings[source] for source in links}, is_collection=True)
    # A cell of a sweep that failed has no page, but has its row.
    whole = {source: each for source, each in opened.recordings.items() if source in links or each.manifest.cell}
    hosts = [each.manifest.host for each in whole.values()]
    cells = private.with_numbered_machines(replace(opened, recordings=whole).table("sweep"), hosts)
    summaries = private.with_numbered_machines(listed.table("summary"), hosts)
    sweeps = sweep_pages.pages(cells, whole, links, opened.budget_us)
    return report.index(opened.title, summaries, links, unread, sweeps, others)
