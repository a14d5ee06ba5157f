"""XSP's two pages."""

from contextlib import suppress

import polars as pl

from ..._analysis.findings import findings
from ..._analysis.tables import layers, relations, roofline, xsp
from ..._analysis.tables.source import with_code
from ..._analysis.text import conclusion, layer_causes
from ..._model.columns import XSP_LAYERS, XSP_TYPES
from ..._model.errors import MissingData
from ..._model.recording import Recording
from ..._model.table import Table
from . import bars, charts, related
from .blocks import Block, Grid, Link, Page
from .colours import Colours

#: Our columns that XSP's already hold.
_IN_XSP = ["index", "name", "type", "duration_us", "allocator", "temp_bytes", "persistent_bytes"]
_PLACE = ["bound", "pct_of_roof", "gflops_per_s", "intensity"]
_TIME = "layer_duration (us)"


def layer_information(recording: Recording, palette: Colours) -> Page:
    own = layers.layers(recording).frame
    theirs = xsp.xsp_layers(recording).frame.with_columns(own["duration_us"].alias(_TIME))
    ours = own.drop(*_IN_XSP, "share_pct").with_columns(layers.contents(recording).get_columns())
    more = roofline.layer_roofline(recording).select(*_PLACE, "live_at_peak_bytes")
    frame = pl.concat([theirs[:, :5], own.select("share_pct"), theirs[:, 5:], ours, more], how="horizontal")
    if tokens := conclusion.decoded_tokens(recording):
        frame = frame.with_columns(per_token_us=pl.when(phase="decode").then(pl.col(_TIME) / tokens))
    grid = Grid(
        Table("layers", with_code(frame, recording), [*_shown_first(recording, own), "per_token_us"]),
        "Layer",
        "layer_name",
        _TIME,
        colours=palette,
        links={"layer_type": Link("types", relations.type_pairs(recording)["types"]), **_module_link(recording)},
        sentences=layer_causes.sentences(recording),
        basis=layer_causes.basis(recording),
        key_figures=[_TIME, *(["per_token_us"] if tokens else []), "share_pct", "bound", "pct_of_roof"],
        related=_related(recording, own.height),
    )
    spread = "Thin lines are 95% intervals." if own["high_us"].count() else ""
    chart = charts.per_layer("Time per layer", own, "duration_us", palette, spread)
    intro = f"Each layer in the order of execution, {conclusion.basis(recording)}. Select one to see all about it."
    intro = f"{intro} {conclusion.of_decoding(recording)}".strip()
    return Page("layers", "Layer Information", intro, [chart, grid])


def _shown_first(recording: Recording, own: pl.DataFrame) -> list[str]:
    if recording.manifest.origin == "xsp-table":
        shown = [*XSP_LAYERS, "share_pct"]
    else:
        shown = [*XSP_LAYERS[:5], "share_pct", "layer_allocated_bytes", "allocated_bytes", "flops"]
        if not own["output_shapes"].count():
            shown.append("input_shapes")
    if recording.manifest.on_accelerator:
        shown += ["host_us", "kernel_count"]
    return shown


def _module_link(recording: Recording) -> dict[str, Link]:
    with suppress(MissingData):
        return {"module": Link("modules", relations.module_pairs(recording)["module"])}
    return {}


def _related(recording: Recording, height: int) -> list[Link]:
    def link(title: str, table: str, pairs: pl.DataFrame) -> Link:
        return related.of_pairs(title, pairs, "layers", table, height)

    def timed(title: str, table: str, pairs: pl.DataFrame, measure: str) -> Link:
        return related.with_times(title, pairs, "layers", table, height, measure)

    found = (
        [link("Findings", "findings", relations.finding_pairs(recording))] if findings(recording).frame.height else []
    )
    with suppress(MissingData):
        found.append(link("Module", "modules", relations.module_pairs(recording).rename({"module": "modules"})))
    return [
        *found,
        link("Repeated as", "folded", relations.fold_pairs(recording)),
        timed("Operators", "operators", relations.operator_pairs(recording), "all recorded calls, on the host"),
        timed("Kernels", "kernels", relations.launch_pairs(recording), "all recorded launches"),
    ]


def layer_aggregated_information(recording: Recording, palette: Colours) -> Page:
    own = layers.types(recording).frame.drop("occurrences")
    frame = xsp.xsp_types(recording).frame.join(own, on="type", maintain_order="left", nulls_equal=True)
    pairs = relations.type_pairs(recording)
    by_phase = relations.time_by_phase(recording, pairs, "types", frame.height)
    together = conclusion.phases_together(recording)
    blocks: list[Block] = [
        bars.ranking("Time by type", frame.hstack(by_phase), "type", "duration_us", "types", palette, width="third")
    ]
    blocks += [
        bars.ranking(title, frame, "type", column, "types", palette, caption=together, width="third")
        for column, title in {"occurrences": "Count by type", XSP_TYPES[5]: "Memory by type"}.items()
        if frame[column].count()
    ]
    frame = frame.with_columns(pl.col("duration_us").alias("duration (us)")).drop("duration_us", "share_pct")
    shown = [*XSP_TYPES, *(each.name for each in by_phase), "category", "flops"]
    grid = Grid(
        Table("types", frame.hstack(by_phase), shown),
        "Type",
        "type",
        "duration (us)",
        colours=palette,
        key_figures=["duration (us)", "duration percentage (%)", "occurrences"],
        related=[related.of_pairs("Layers", pairs, "types", "layers", frame.height)],
        basis=f"All layers of the type, {conclusion.basis(recording)}.",
    )
    intro = f"The layers of each type together, {conclusion.basis(recording)}."
    return Page("types", "Layer Aggregated Information", intro, [*blocks, grid])
