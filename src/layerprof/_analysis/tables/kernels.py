"""The `kernels` and `kernel-names` tables: totals over everything recorded."""

import polars as pl

from ..._correlate import nesting
from ..._costs import peaks, roof
from ..._model import kernel_names
from ..._model.columns import COLUMNS, known_sum
from ..._model.recording import Recording, derived
from ..._model.schema import LayerKind
from ..._model.table import Table
from ..._model.trace import on_device
from ..measures.device import backlog
from . import counters
from .layers import per_value, share
from .operators import launching_operators

KERNEL_COLUMNS = [
    "name",
    "kind",
    "layer",
    "operator",
    "start_us",
    "duration_us",
    "flops",
    "dram_bytes",
    "occupancy_pct",
    "short_name",
    "phase",
    "rank",
    "stream",
    "dram_read_bytes",
    "dram_write_bytes",
    "tensor_instructions",
    "precision",
    "intensity",
    "gflops_per_s",
    "bound",
    "pct_of_roof",
]
NAME_COLUMNS = [
    "name",
    "kind",
    "calls",
    "total_us",
    "share_pct",
    "flops",
    "dram_bytes",
    "short_name",
    "mean_us",
    "occupancy_pct",
]
NO_KERNELS = "This source records no kernels. They come from --device cuda, a GPU trace, or a CPU's math libraries."


@derived
def launches(recording: Recording) -> pl.DataFrame:
    """Each kernel, copy and memset, by rank and start."""
    spans = recording["spans"]
    is_work = nesting.mask(spans, on_device)
    work = spans.filter(is_work).with_columns(pl.col("name", "kind").cast(pl.String))
    layers = recording["layers"].select("phase", layer_name="name", layer_kind="kind")
    frame = work.with_columns(
        *(column.gather(work["layer"]) for column in layers),
        recording["steps"]["rank"].gather(work["step"]),
        operator=spans["name"].gather(nesting.nullable(launching_operators(recording)[is_work])),
        short_name=per_value(work["name"], kernel_names.short),
        stream="lane",
        start_us=pl.col("start_ns") / 1000,
        duration_us=pl.col("duration_ns") / 1000,
    )
    frame = frame.join(counters.by_kernel(recording), on="span", how="left").with_columns(
        # Where matrix units did some of the work, the counted FLOPs would place the kernel wrongly.
        flops=pl.when(pl.col("tensor_instructions").fill_null(0) == 0).then("counted_flops"),
        moved_bytes="dram_bytes",
        precision="counted_precision",
    )
    frame = roof.placed(frame, peaks.of(recording.manifest)).with_columns(flops="counted_flops")
    return frame.sort("rank", "start_ns", "span")


def attributed_pct(recording: Recording) -> float | None:
    """The share of device time that is tied to a layer."""
    spans = recording["spans"].select("span", "kind", "layer", "duration_ns").filter(on_device)
    spans = spans.join(backlog(recording), on="span", how="anti")
    kinds = recording["layers"]["kind"].gather(spans["layer"])
    if not recording.manifest.on_accelerator or not spans["duration_ns"].sum() or (kinds == LayerKind.KERNEL).any():
        return None
    return spans.select(
        100 * pl.col("duration_ns").filter(kinds != LayerKind.UNATTRIBUTED).sum() / pl.col("duration_ns").sum()
    ).item()


def kernels(recording: Recording) -> Table:
    frame = launches(recording).with_columns(layer="layer_name")
    brief = ["short_name", "duration_us", "layer", "operator", "kind", "start_us", "flops"]
    has_totals = recording["totals"].filter(on_device).height > 0
    lack = "This source has only totals. See --table kernel-names." if has_totals else NO_KERNELS
    return Table.of("kernels", frame, KERNEL_COLUMNS, brief, lack)


def by_name(recording: Recording) -> Table:
    stated = recording["totals"].filter(on_device).with_columns(pl.col("kind").cast(pl.String))
    # A summary's rows are different kernels, even where it cut their names to the same.
    stated = stated.with_row_index("row").with_columns(short_name=per_value(stated["name"], kernel_names.short))
    frame = (
        pl.concat([launches(recording).with_columns(calls=pl.lit(1, pl.Int64)), stated], how="diagonal")
        .group_by("name", "kind", "short_name", "row")
        .agg(
            COLUMNS["flops"].combined(),
            COLUMNS["dram_bytes"].combined(),
            calls=pl.col("calls").sum(),
            total_us=known_sum(pl.col("duration_ns")) / 1000,
            mean_us=known_sum(pl.col("duration_ns"))
            / 1000
            / pl.col("calls").filter(pl.col("duration_ns").is_not_null()).sum(),
            occupancy_pct=counters.weighted_occupancy("duration_us"),
        )
        .with_columns(share_pct=share("total_us"))
        .sort(-pl.col("total_us"), "name", "kind")
    )
    return Table.of(
        "kernel-names",
        frame,
        NAME_COLUMNS,
        ["short_name", "total_us", "share_pct", "calls", "kind", "flops"],
        NO_KERNELS,
    )
