"""Writes reports, sites and exports."""

import re
from dataclasses import replace
from pathlib import Path
from urllib.parse import quote

from .._analysis import timeline
from .._decode.source import Progress
from .._model.errors import InputError
from .._model.recording import Recording
from .._render import chrome_trace
from .._render.web import document, report, sweep_pages
from .._storage.atomic import replacing, write_text
from .sources import Sources


def write_report(opened: Sources, path: Path, progress: Progress | None = None) -> Path:
    """One file if the path ends in .html, else a site in that folder. Returns the file to open."""
    if path.suffix.lower() not in (".html", ".htm"):
        return _write_site(opened, path, progress)
    if len(opened.recordings) > 1:
        raise InputError(
            f"{len(opened.recordings)} profiles make a site, not one file. Name a folder: -o {path.with_suffix('')}"
        )
    write_text(path, document.html(report.of_profile(opened.single)))
    return path


def write_export(recording: Recording, path: Path) -> None:
    events = timeline.events(recording)
    if not events.height:
        raise InputError("This profile has no layers or operators to export.")
    with replacing(path) as file:
        chrome_trace.write(file, recording.manifest.model, events, recording["steps"])


def _write_site(opened: Sources, folder: Path, progress: Progress | None) -> Path:
    if folder.is_file():
        raise InputError(f"{folder} is a file. Name a folder for a site, or a file that ends in .html.")
    links: dict[str, str] = {}
    taken = {"index"}
    for done, (source, recording) in enumerate(opened.recordings.items()):
        if progress:
            progress("Writing pages", done, len(opened.recordings))
        try:
            page = document.html(report.of_profile(recording), shared=True)
        except InputError as error:
            opened.failures[source] = str(error)
            continue
        file = _unused(source, taken) + ".html"
        write_text(folder / file, page)
        links[source] = quote(file)
    listed = replace(opened, recordings={source: opened.recordings[source] for source in links}, is_collection=True)
    if not links:
        raise InputError(f"No report could be made. {next(iter(opened.failures.values()))}")
    # A cell of a sweep that failed has no page, but has its row.
    whole = {source: each for source, each in opened.recordings.items() if source in links or each.manifest.cell}
    sweeps = sweep_pages.pages(replace(opened, recordings=whole).table("sweep"), whole, links)
    index = report.index(opened.title, listed.table("summary"), links, opened.failures, sweeps)
    for name, content in document.assets().items():
        write_text(folder / "assets" / name, content)
    write_text(folder / "index.html", document.html(index, shared=True, index=True))
    return folder / "index.html"


def _unused(source: str, taken: set[str]) -> str:
    """A file name that is safe on any host, and differs from the others even where letter case does not count."""
    stem = re.sub(r"[^\w.-]+", "-", re.sub(r"(\.(lprof|json|gz|txt|csv))+$", "", source)).strip("-.")[-60:] or "profile"
    name, number = stem, 1
    while name.lower() in taken:
        number += 1
        name = f"{stem}-{number}"
    taken.add(name.lower())
    return name
