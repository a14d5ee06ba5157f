"""The `device-time` table: what an accelerator did in each step, with overlapping streams counted once."""

import polars as pl

from layerprof_probe.protocol import Pass

from .._correlate import nesting
from .._model.errors import MissingData
from .._model.kernel_names import COMMUNICATION
from .._model.recording import Recording, derived
from .._model.schema import SpanKind
from .._model.table import Table
from .._model.trace import end_ns, named, on_device
from .times import counted_steps

DEVICE_COLUMNS = [
    "rank",
    "step",
    "traced_us",
    "busy_us",
    "idle_us",
    "compute_us",
    "copy_us",
    "communication_us",
    "exposed_communication_us",
    "device_us",
]
#: From the table's columns, the parts that a step's time divides into.
STEP_PARTS = {
    "compute": pl.col("compute_us"),
    "communication alone": pl.col("exposed_communication_us"),
    "copies alone": pl.col("busy_us") - pl.col("compute_us") - pl.col("exposed_communication_us"),
    "idle": pl.col("idle_us"),
}


@derived
def device_steps(recording: Recording) -> pl.DataFrame:
    """A step's window on the device runs on until its last kernel ends, and the next one's begins after that."""
    work = recording["spans"].filter(on_device).drop_nulls("start_ns")
    communicates = (pl.col("kind") == SpanKind.KERNEL) & named(work, COMMUNICATION)
    computes = (pl.col("kind") == SpanKind.KERNEL) & ~communicates
    parts = {
        "busy": pl.lit(True),
        "compute": computes,
        "copy": pl.col("kind") != SpanKind.KERNEL,
        "communication": communicates,
        "kernels": pl.col("kind") == SpanKind.KERNEL,
    }
    extents = work.group_by("step").agg(
        first=pl.col("start_ns").min(), last=end_ns.max(), device_us=pl.col("duration_ns").sum() / 1000
    )
    steps = (
        recording["steps"]
        .drop_nulls("start_ns")
        .filter(pl.col("pass") == Pass.LAYERS)
        .join(extents, on="step", how="left")
        .sort("process", "rank", "start_ns")
    )
    for name, condition in parts.items():
        union = nesting.busy_ns(work.filter(condition), ["step"]).select(
            "step", (pl.col("busy_ns") / 1000).alias(f"{name}_us")
        )
        steps = steps.join(union, on="step", how="left", maintain_order="left")
    end = pl.max_horizontal(end_ns, "last")
    begin = pl.min_horizontal("first", pl.max_horizontal("start_ns", end.cum_max().shift().over("process", "rank")))
    steps = steps.with_columns(pl.col("^.*_us$").fill_null(0), traced_us=(end - begin).clip(0) / 1000)
    return steps.join(counted_steps(recording), on="step", how="semi", maintain_order="left").with_columns(
        idle_us=(pl.col("traced_us") - pl.col("busy_us")).round(3),
        exposed_communication_us=(pl.col("kernels_us") - pl.col("compute_us")).round(3),
        step=pl.int_range(pl.len()).over("rank"),
    )


def has_device_clock(recording: Recording) -> bool:
    return recording.manifest.on_accelerator and bool(recording["spans"]["start_ns"].count())


def device_time(recording: Recording) -> Table:
    if not has_device_clock(recording):
        raise MissingData("This source has no GPU timeline. Use --device cuda, or record with CUDA activity on.")
    return Table.of("device-time", device_steps(recording), DEVICE_COLUMNS, DEVICE_COLUMNS)
