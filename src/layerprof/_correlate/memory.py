"""Replays a trace's allocations and frees, to find what each layer did with memory."""

import polars as pl

from .._model.recording import Recording
from .._model.schema import LayerKind, numbered
from .._model.trace import end_ns
from .nesting import starts_layer


def replay_allocations(recording: Recording, events: pl.DataFrame, outputs_dropped: bool) -> Recording:
    """`events` has `lane`, `start_ns`, `bytes` (negative for a free) and `address`, for the model's device.

    Only blocks allocated within a step count towards it, which leaves out weights and inputs. Where the step ended by
    dropping its outputs, a block that is never freed is known to be persistent.
    """
    runs = _runs(recording)
    events = _located(events, recording["steps"], runs)
    figures = {"peak_bytes": (pl.col("level").max() - (pl.col("level") - pl.col("bytes")).first()).clip(0)}
    # Older traces have no addresses, and then a free cannot be matched with its allocation.
    if events["address"].null_count() == 0:
        events = _paired(events)
        figures |= _block_figures("device" if recording.manifest.runs_on_device else "host", outputs_dropped)
    events = events.with_columns(level=pl.col("bytes").cum_sum().over("step"))
    peaks = events.group_by("step").agg(
        peak_bytes=pl.col("level").max().clip(0), peak_at=pl.col("event").get(pl.col("level").arg_max())
    )
    by_run = (
        events.join(peaks.select("step", "peak_at"), on="step")
        .join(runs.select("run", phase_end_ns=pl.col("end_ns").max().over("step", "phase")), on="run")
        .sort("event")
        .group_by("run")
        .agg(**figures)
    )
    memory = (
        runs.sort("end_ns")
        .join_asof(events.select("step", "level", end_ns="start_ns"), on="end_ns", by="step", check_sortedness=False)
        .join(by_run, on="run", how="left", maintain_order="left")
        .with_columns(pl.col(*figures, "level").fill_null(0))
        .group_by("step", "layer")
        .agg(
            *(pl.col(name).max() if name == "peak_bytes" else pl.col(name).sum() for name in figures),
            in_use_bytes=pl.col("level").last().clip(0),
        )
        .with_columns(allocator=pl.lit(recording.manifest.device))
    )
    steps = recording["steps"].drop("peak_bytes").join(peaks, on="step", how="left", maintain_order="left")
    return recording.replace(
        memory=memory.sort("step", "layer"), steps=steps.with_columns(pl.col("peak_bytes").fill_null(0))
    )


def _runs(recording: Recording) -> pl.DataFrame:
    """The outermost host span of each execution of a layer."""
    spans = recording["spans"]
    runs = spans.filter(starts_layer(spans)).select("step", "layer", "lane", "start_ns", end_ns, run="span")
    return runs.join(recording["layers"].select("layer", "phase", "kind"), on="layer").sort("start_ns")


def _located(events: pl.DataFrame, steps: pl.DataFrame, runs: pl.DataFrame) -> pl.DataFrame:
    """The events that fall in a step, each with the run that it falls in, if any."""
    windows = steps.drop_nulls("start_ns").select("step", "start_ns", step_end_ns=end_ns)
    # A compiler allocates a kernel's outputs just before it calls the kernel.
    following = runs.select("lane", "start_ns", compiled=pl.when(kind=LayerKind.COMPILED).then("run"))
    for_compiled = pl.when(pl.col("bytes") > 0).then("compiled")
    return (
        numbered(events.sort("start_ns", maintain_order=True), "event")
        .join_asof(windows, on="start_ns")
        .filter(pl.col("start_ns") <= pl.col("step_end_ns"))
        .join_asof(runs.select("lane", "start_ns", "end_ns", "run"), on="start_ns", by="lane", check_sortedness=False)
        .join_asof(following, on="start_ns", by="lane", strategy="forward", check_sortedness=False)
        .with_columns(run=pl.when(pl.col("start_ns") <= pl.col("end_ns")).then("run").otherwise(for_compiled))
    )


def _paired(events: pl.DataFrame) -> pl.DataFrame:
    """Each allocation with when and where it was freed. Frees of blocks from before the step are dropped."""
    block = ["step", "address"]
    is_free = pl.col("bytes") < 0

    def at_free(name: str) -> pl.Expr:
        return pl.when(is_free).then(name).shift(-1).over(block)

    events = events.with_columns(freed_at=at_free("event"), freed_in=at_free("run"), freed_ns=at_free("start_ns"))
    return events.filter(~is_free | (pl.col("bytes").shift().over(block) > 0))


def _block_figures(side: str, outputs_dropped: bool) -> dict[str, pl.Expr]:
    def allocated(condition: pl.Expr) -> pl.Expr:
        return pl.col("bytes").filter((pl.col("bytes") > 0) & condition).sum()

    never_freed = pl.col("freed_at").is_null()
    temporary = pl.col("freed_in").eq_missing(pl.col("run"))
    at_peak = (pl.col("event") <= pl.col("peak_at")) & (never_freed | (pl.col("freed_at") > pl.col("peak_at")))
    is_retained = never_freed | (pl.col("freed_ns") > pl.col("phase_end_ns"))
    figures = {
        "allocated_bytes": allocated(~temporary),
        f"{side}_temp_bytes": allocated(temporary),
        "retained_bytes": allocated(is_retained),
        "live_at_peak_bytes": allocated(at_peak),
        "retained_at_peak_bytes": allocated(at_peak & is_retained),
    }
    return figures | ({f"{side}_persistent_bytes": allocated(never_freed)} if outputs_dropped else {})
