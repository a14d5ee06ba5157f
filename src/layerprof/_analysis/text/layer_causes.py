"""For each layer: why it takes its time, and what to do next or what to record to learn that."""

import polars as pl

from ..._correlate.assemble import GRAPH_REPLAY
from ..._model.categories import PRODUCTS
from ..._model.recording import Recording
from ..._model.schema import LayerKind
from ..._model.topics import FindingKind, Missing
from ..findings import diagnose
from ..measures.contents import lacks
from ..tables import relations
from ..tables.roofline import ONLY_COPIES, layer_roofline
from . import conclusion, missing
from .advice import how_to_capture

#: Shares of the hardware's peak, in percent, and of the layers' time.
NEAR_PEAK_PCT, FAR_PCT, NEGLIGIBLE_PCT, HOST_PCT = 60, 10, 0.1, 5


def basis(recording: Recording) -> str:
    manifest = recording.manifest
    where = "on the device" if manifest.on_accelerator else "on the host" if manifest.launch_times else ""
    text = " ".join(
        filter(None, ["at most, " * manifest.upper_bounds + "its own time", where, conclusion.basis(recording)])
    )
    return f"{text[0].upper()}{text[1:]}. {conclusion.of_decoding(recording)}".strip()


def sentences(recording: Recording) -> pl.Series:
    if Missing.DEVICE_ACTIVITY in lacks(recording):
        text = f"This is the host's time, and does not show what the device did. {missing.remedy(recording)}"
        return pl.repeat(text, layer_roofline(recording).height, eager=True)
    step = pl.coalesce(_of_findings(recording), _next_step(recording))
    return layer_roofline(recording).select(pl.concat_str(_cause(), step, separator=" ", ignore_nulls=True)).to_series()


def _cause() -> pl.Expr:
    reached, bound = pl.col("pct_of_roof"), pl.col("bound")
    rounded = reached.round().cast(pl.Int64, strict=False).cast(pl.String)
    share = pl.when(reached < 1).then(pl.lit("under 1")).otherwise(rounded)
    peak = pl.when(bound == "compute").then(pl.lit("arithmetic rate")).otherwise(pl.lit("memory bandwidth"))
    reading = (
        pl.when("above_roof").then(pl.lit(" It did less work than was counted, or found its data in a cache."))
        .when(reached < FAR_PCT).then(pl.lit(" So that limit is not what makes it slow."))
        .otherwise(pl.lit(""))
    )  # fmt: skip
    placed = pl.format(
        "{}-bound: it reaches {}% of the hardware's peak {}.{}", bound.str.to_titlecase(), share, peak, reading
    )
    return (
        pl.when("inferred").then(pl.lit("No operator launched these kernels, so they are grouped by their names."))
        .when(kind=LayerKind.UNATTRIBUTED).then(pl.lit("This device work could not be tied to a layer."))
        .when(ONLY_COPIES).then(pl.lit("It runs no kernel: its time is in copying or setting memory."))
        .when(kernel_count=0).then(pl.lit("It runs nothing on the device."))
        .when(reached.is_not_null() & bound.is_not_null()).then(placed)
        .when(pl.col("gflops_per_s") > 0).then(pl.lit("A peak or its memory traffic is unknown."))
        .when(pl.col("flops") > 0).then(pl.lit("It is too quick to time well."))
        .when(pl.col("flops") == 0).then(pl.lit("It does no arithmetic."))
        .otherwise(pl.lit("Its bound is unknown: this source gives no FLOPs for it."))
    )  # fmt: skip


def _of_findings(recording: Recording) -> pl.Expr:
    """The advice of the first finding about time that names it."""
    found = diagnose(recording)
    pairs = relations.finding_pairs(recording).drop_nulls("layers").select("layers", "findings").reverse()
    advice = {
        row: found[number].advice
        if found[number].kind is FindingKind.WHERE_THE_TIME_IS
        else f'It is part of the finding "{found[number].kind}". {found[number].advice}'
        for row, number in pairs.rows()
        if not found[number].cost_bytes
    }
    return pl.int_range(pl.len()).replace_strict(advice, default=None, return_dtype=pl.String)


def _next_step(recording: Recording) -> pl.Expr:
    reached, is_product = pl.col("pct_of_roof"), pl.col("category").is_in(PRODUCTS)
    for_graphs = how_to_capture(recording, Missing.GRAPH_OPERATORS, "For their operators, record with graphs off.")
    for_operators = how_to_capture(recording, Missing.OPERATORS, "Record the host's activity too.")
    has_little = pl.col("share_pct").fill_null(0) < NEGLIGIBLE_PCT
    holds_up_host = has_little & (100 * pl.col("host_us") > HOST_PCT * pl.col("duration_us").sum())
    for_copies = "Copy less. From the host, copy out of pinned memory, and early, so that other work runs beside it."
    for_flops = "Its operators and kernels, below, show where its time goes."
    if Missing.SHAPES in lacks(recording) or not recording["spans"]["start_ns"].count():
        for_flops = how_to_capture(recording, Missing.SHAPES, "To learn it, profile the model with layerprof run.")
    return (
        pl.when(holds_up_host).then(pl.lit("The host spends longer in it: see Device Time for any idle time."))
        .when(pl.col("share_pct") < NEGLIGIBLE_PCT).then(pl.lit("It has too little of the time to matter."))
        .when(parent=GRAPH_REPLAY).then(pl.lit(for_graphs))
        .when(kind=LayerKind.UNATTRIBUTED).then(pl.lit(for_operators))
        .when(ONLY_COPIES).then(pl.lit(for_copies))
        .when(reached >= NEAR_PEAK_PCT).then(pl.lit("Only less work, or a lower precision, can make it much faster."))
        .when(reached.is_not_null(), is_product).then(pl.lit("A larger batch would come nearer the peak."))
        .when(phase="optimizer").then(pl.lit("A fused optimizer does such work in fewer passes over the weights."))
        .when(reached.is_not_null() | pl.col("flops").eq(0)).then(pl.lit("A compiler may fuse it with the next layer."))
        .when(pl.col("gflops_per_s") > 0).then(pl.lit("Give the peaks with --gpu, or --peak-tflops and --peak-gbps."))
        .when(pl.col("flops") > 0).then(pl.lit("Use a larger batch to time it."))
        .otherwise(pl.lit(for_flops))
    )  # fmt: skip
