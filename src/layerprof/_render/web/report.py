"""The pages of one profile's report, and the index of a site."""

from collections.abc import Callable, Mapping, Sequence

import polars as pl

from layerprof_probe.protocol.amounts import plural

from ..._analysis.tables import catalogue, layers, sweep
from ..._analysis.text import headline
from ..._model.errors import MissingData
from ..._model.recording import Recording
from ..._model.table import Table
from . import (
    colours,
    device_pages,
    findings_page,
    layer_pages,
    loop_page,
    memory_page,
    overview,
    private,
    roofline_page,
    span_pages,
    structure_pages,
)
from .blocks import Document, Grid, Notes, Page, Ref
from .sweep_pages import SweepPages

#: A page whose function raises MissingData is left out, and the overview gives the message. None leaves it out
#: where there is nothing to capture.
PAGES: dict[str, Callable[[Recording, colours.Colours], Page | None]] = {
    "Findings": findings_page.findings_page,
    "Whole Loop": loop_page.loop_page,
    "Your Code": structure_pages.ranges_page,
    "Layer Information": layer_pages.layer_information,
    "Layer Aggregated Information": layer_pages.layer_aggregated_information,
    "Folded Blocks": structure_pages.folded_page,
    "Modules": span_pages.modules_page,
    "Memory": memory_page.memory_page,
    "Roofline": roofline_page.roofline_page,
    "Operators": structure_pages.operators_page,
    "Kernels": device_pages.kernels_page,
    "Device Time": device_pages.device_page,
    "Collectives": device_pages.collectives_page,
    "Timeline": span_pages.timeline_page,
}


def of_profile(recording: Recording) -> Document:
    catalogue.check_measured(recording)
    hidden = private.of_recordings([recording])
    if recording.manifest.has_only_memory:
        return Document(
            recording.manifest.model, headline.setting(recording), [memory_page.memory_page(recording, {})], hidden
        )
    palette = colours.of_types(layers.types(recording).frame["type"].drop_nulls().to_list())
    pages, missing = [], {}
    for title, build in PAGES.items():
        try:
            pages.append(build(recording, palette))
        except MissingData as error:
            missing[title] = error
    manifest = recording.manifest
    own = sweep.settings_of(manifest) if manifest.cell else ""
    subtitle = ", ".join(filter(None, [headline.setting(recording), own]))
    return Document(
        manifest.model, subtitle, [overview.page(recording, palette, missing), *filter(None, pages)], hidden
    )


def index(
    title: str,
    summaries: Table,
    links: Mapping[str, str],
    failures: Mapping[str, str],
    sweeps: SweepPages,
    others: Mapping[str, Sequence[Ref]],
) -> Document:
    """`links` has the address of each source's page, and `others` the other pages, under their headings."""
    rows = summaries.frame.with_columns(profile=pl.col("source").replace(sweeps.names))
    label = "source" if (rows["profile"] == rows["source"]).all() else "profile"
    order = pl.col("source").replace_strict({source: place for place, source in enumerate(sweeps.names)})
    rows = rows.sort("model", order, "source").select(label, pl.exclude("profile", label))
    filters = ["model", "runtime", "host", "batch_size"]
    shown = [label, *filters, "device", "latency_us", "throughput_per_s", "layer_sum_us", "peak_memory_bytes"]
    grid = Grid(
        Table("profiles", rows, shown),
        "Profile",
        label,
        "latency_us" if rows["latency_us"].count() else "layer_sum_us",
        filters=filters,
        addresses=[links[source] for source in rows["source"]],
    )
    first = Page("profiles", "Profiles", "", [sweeps.lead, *_listed(others), grid, _unread(failures)])
    return Document(title, plural(len(links), "profile"), [first, *sweeps.pages])


def index_without_profiles(title: str, failures: Mapping[str, str], others: Mapping[str, Sequence[Ref]]) -> Document:
    return Document(title, "", [Page("profiles", "Pages", "", [*_listed(others), _unread(failures)])])


def _listed(others: Mapping[str, Sequence[Ref]]) -> list[Notes]:
    return [Notes([([each], False) for each in pages], heading) for heading, pages in others.items()]


def _unread(failures: Mapping[str, str]) -> Notes:
    return Notes([(reason, True) for reason in failures.values()], "Files with no report")
