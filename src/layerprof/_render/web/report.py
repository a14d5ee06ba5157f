"""The pages of one profile's report, and the index of a site."""

from collections.abc import Callable, Mapping

from ..._analysis import headline, layers, tables
from ..._model.amounts import plural
from ..._model.errors import MissingData
from ..._model.manifest import Note
from ..._model.recording import Recording
from ..._model.table import Table
from . import charts, device_pages, findings_page, layer_pages, overview, roofline_page, structure_pages
from .blocks import Document, Grid, Notes, Page

#: A page whose function raises MissingData is left out, and the overview gives the message. None leaves it out
#: where there is nothing to capture.
PAGES: dict[str, Callable[[Recording, charts.Colours], Page | None]] = {
    "Findings": findings_page.findings_page,
    "Your Code": structure_pages.ranges_page,
    "Layer Information": layer_pages.layer_information,
    "Layer Aggregated Information": layer_pages.layer_aggregated_information,
    "Folded Blocks": structure_pages.folded_page,
    "Modules": structure_pages.modules_page,
    "Memory": layer_pages.memory_page,
    "Roofline": roofline_page.roofline_page,
    "Operators": structure_pages.operators_page,
    "Kernels": device_pages.kernels_page,
    "Device Time": device_pages.device_page,
    "Timeline": structure_pages.timeline_page,
}


def of_profile(recording: Recording) -> Document:
    tables.check_measured(recording)
    palette = charts.colours(layers.types(recording).frame["type"].drop_nulls().to_list())
    pages, missing = [], {}
    for title, build in PAGES.items():
        try:
            pages.append(build(recording, palette))
        except MissingData as error:
            missing[title] = error
    manifest = recording.manifest
    return Document(
        manifest.model, headline.setting(recording), [overview.page(recording, palette, missing), *filter(None, pages)]
    )


def index(
    title: str, summaries: Table, links: Mapping[str, str], failures: Mapping[str, str], more: list[Page]
) -> Document:
    """`links` has the address of each source's page."""
    filters = ["model", "runtime", "host", "batch_size"]
    shown = ["source", *filters, "device", "latency_us", "throughput_per_s", "layer_sum_us", "peak_memory_bytes"]
    rows = summaries.frame.sort("model", "batch_size", "source")
    grid = Grid(Table("profiles", rows, shown), filters=filters, links=[links[source] for source in rows["source"]])
    unread = Notes([Note(reason, warning=True) for reason in failures.values()], "Files with no report")
    return Document(title, plural(len(links), "profile"), [Page("profiles", "Profiles", "", [grid, unread]), *more])
