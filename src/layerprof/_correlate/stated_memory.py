"""Memory from sources that give each node's own figures.

`placed` has the `subject`, `step`, `layer`, `call`, times and `is_layer` of each execution of a node, by subject.
"""

import polars as pl

from .._model.recording import Recording
from .._model.trace import end_ns


def from_arena(recording: Recording, stated: pl.DataFrame, placed: pl.DataFrame) -> Recording:
    """From the first run with the commonest shapes. Later ones take all their memory in one block, planned from it."""
    runs = placed.group_by("step").agg(calls=pl.col("call").first(), first=pl.col("start_ns").min(), last=end_ns.max())
    known = runs.join(placed.join(stated, on="subject", how="semi"), on="step", how="semi")
    chosen = known.sort(-pl.len().over("calls").cast(pl.Int64), "step").row(0, named=True)
    # The arena's level is that of all the runs under way.
    if runs.filter(pl.col("first") < chosen["last"], pl.col("last") > chosen["first"]).height > 1:
        return recording
    frame = placed.filter(step=chosen["step"]).join(stated, on="subject", maintain_order="left")
    frame = frame.drop_nulls("arena_bytes").sort("start_ns", maintain_order=True)
    if not frame.height:
        return recording
    level = pl.col("arena_bytes")
    before = (level - pl.col("allocated_bytes")).first().over("allocator")
    frame = frame.with_columns(pl.col("allocated_bytes").clip(0), in_use_bytes=(level - before).clip(0))
    peak = pl.when(step=chosen["step"]).then(pl.lit(frame["in_use_bytes"].max()))
    return recording.replace(memory=frame, steps=recording["steps"].with_columns(peak_bytes=peak))


def from_own_figures(
    recording: Recording, stated: pl.DataFrame, allocations: pl.DataFrame, placed: pl.DataFrame
) -> Recording:
    """The level in use, and who holds it at the peak, come from replaying what each node allocated and freed."""
    memory = placed.select("subject", "step", "layer", end_ns).join(stated, on="subject", maintain_order="left")
    memory = memory.drop_nulls("layer").sort("end_ns")
    if not allocations.height:
        return recording.replace(memory=memory)
    events = (
        allocations.join(placed.select("subject", "step"), on="subject", maintain_order="left")
        .sort("step", "start_ns", maintain_order=True)
        .with_columns(level=pl.col("bytes").cum_sum().over("step"))
    )
    peak_at = pl.col("level").arg_max().over("step")
    last_end = placed.filter("is_layer").group_by("step").agg(last_ns=end_ns.max())
    owned = (
        events.with_columns(before_peak=pl.int_range(pl.len()).over("step") <= peak_at)
        .join(last_end, on="step")
        .group_by("subject")
        .agg(
            live_at_peak_bytes=pl.col("bytes").filter("before_peak").sum(),
            retained_bytes=pl.col("bytes").filter(pl.col("start_ns") < pl.col("last_ns")).sum(),
        )
    )
    levels = events.select("step", end_ns="start_ns", in_use_bytes="level")
    memory = memory.join_asof(levels, on="end_ns", by="step", check_sortedness=False)
    memory = memory.join(owned, on="subject", how="left", maintain_order="left")
    peaks = events.group_by("step").agg(peak_bytes=pl.col("level").max())
    return recording.replace(
        memory=memory.with_columns(pl.col("in_use_bytes", "live_at_peak_bytes", "retained_bytes").fill_null(0)),
        steps=recording["steps"].drop("peak_bytes").join(peaks, on="step", how="left", maintain_order="left"),
    )
