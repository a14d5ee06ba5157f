"""The `roofline` and `phases` tables, and the roofline of the whole model."""

import polars as pl

from ..._costs import peaks, roof
from ..._model.columns import COLUMNS, known_sum
from ..._model.errors import MissingData
from ..._model.recording import Recording, derived
from ..._model.table import Table
from ..._model.topics import Missing
from ..text.advice import how_to_capture
from .layers import all_layers, share, single_layers

_PLACE = ["flops", "moved_bytes", "intensity", "gflops_per_s", "bound", "pct_of_roof"]
ROOFLINE_COLUMNS = [
    "index",
    "name",
    *_PLACE,
    "basis",
    "type",
    "phase",
    "precision",
    "duration_us",
    "gb_per_s",
    "above_roof",
]
#: With FLOPs for less of its time than this, a group's place on the roofline would be that of only a part.
PLACED_COVERAGE_PCT = 75
#: Of a layer whose work on a device is copies or memsets, and no kernel.
ONLY_COPIES = ((pl.col("kernel_count") == 0) & (pl.col("device_us") > 0)).fill_null(False)
PHASE_COLUMNS = ["phase", "duration_us", "share_pct", *_PLACE, "flops_coverage_pct", "retained_bytes"]


@derived
def layer_roofline(recording: Recording) -> pl.DataFrame:
    """Counters where a layer has them. They miss what matrix units do, so there its FLOPs come from its shapes."""
    layers = all_layers(recording)
    measured = pl.col("dram_bytes").is_not_null()
    counts_all = (
        pl.col("counted_flops").is_not_null()
        & (pl.col("tensor_instructions").fill_null(0) == 0)
        & pl.col("precision").is_in(["float32", "float64"]).fill_null(True)
    )
    work = layers.with_columns(
        flops=pl.when(counts_all).then("counted_flops").otherwise("flops"),
        precision=pl.coalesce("precision", "counted_precision"),
        moved_bytes=pl.coalesce("dram_bytes", "moved_bytes"),
        basis=pl.when(measured | counts_all)
        .then(pl.lit("counters"))
        .when(pl.col("flops").is_not_null())
        .then(pl.lit("analytic")),
        # Where the timer cost more than the layer, what is left of its time is too uncertain to divide by.
        duration_us=pl.when(pl.col("raw_us") <= 2 * pl.col("duration_us")).then("duration_us"),
    )
    device, calls = peaks.of(recording.manifest), pl.col("runs").fill_null(1).clip(1)
    is_weighted = pl.col("product_flops") > 0
    own = pl.when(is_weighted).then(pl.col("parameter_bytes").fill_null(0)).otherwise(0)
    weights = pl.min_horizontal(own * calls * pl.col("ran"), pl.col("moved_bytes").fill_null(0))
    streamed = own.filter(pl.col("name").is_first_distinct()).sum()
    placed = roof.placed(work, device, memory_us=roof.least_memory_us(device, weights, streamed, calls)).with_columns(
        layers["duration_us"],
        bound=pl.when(roof.only_streams(device, weights)).then(pl.lit("memory")).otherwise("bound"),
    )
    # With no FLOPs or no peaks, a profiler's own shares of the peaks tell the same.
    memory, compute = pl.col("memory_pct").fill_nan(None), pl.col("compute_pct").fill_nan(None)
    is_counted = pl.col("pct_of_roof").is_null() & memory.is_not_null() & compute.is_not_null()
    larger = pl.when(memory > compute).then(pl.lit("memory")).otherwise(pl.lit("compute"))
    placed = placed.with_columns(
        bound=pl.when(is_counted).then(larger).otherwise("bound"),
        pct_of_roof=pl.when(is_counted).then(pl.max_horizontal(memory, compute)).otherwise("pct_of_roof"),
        basis=pl.when(is_counted).then(pl.lit("counters")).otherwise("basis"),
    )
    # A copy may cross the bus to the host, which is far slower than the device's memory.
    return placed.with_columns(pl.when(~ONLY_COPIES).then(pl.col("bound", "pct_of_roof")))


def roofline(recording: Recording) -> Table:
    single_layers(recording)
    frame = layer_roofline(recording)
    if not (frame["flops"] > 0).any() and not frame["dram_bytes"].count():
        how = how_to_capture(recording, Missing.SHAPES, "Profile the model with layerprof run.")
        raise MissingData(f"This source has no input shapes to count FLOPs from. {how}")
    return Table.of(
        "roofline",
        frame,
        ROOFLINE_COLUMNS,
        ["name", "pct_of_roof", "bound", "gflops_per_s", "intensity", "flops", "duration_us", "index"],
    )


def totals(recording: Recording, by: pl.Expr) -> pl.DataFrame:
    """Groups of layers on the roofline, over the time of those whose FLOPs are known."""
    device = peaks.of(recording.manifest)
    covered, least = pl.col("flops").is_not_null(), roof.least_compute_us(device)
    # Products are most of the traffic. Without theirs, a sum would pass for the whole.
    has_bytes = pl.col("moved_bytes").filter(pl.col("product_flops") > 0).null_count() == 0
    groups = (
        layer_roofline(recording)
        .with_columns(least=least)
        .group_by(by, maintain_order=True)
        .agg(
            COLUMNS["flops"].combined(),
            COLUMNS["retained_bytes"].combined(),
            moved_bytes=pl.when(has_bytes).then(known_sum(pl.col("moved_bytes"))),
            least=pl.when(pl.col("least").filter(pl.col("product_flops") > 0).null_count() == 0).then(
                known_sum(pl.col("least"))
            ),
            whole_us=known_sum(pl.col("duration_us")),
            duration_us=pl.col("duration_us").filter(covered).sum(),
        )
    )
    enough = 100 * pl.col("duration_us") >= PLACED_COVERAGE_PCT * pl.col("whole_us")
    return roof.placed(groups, device, pl.col("least")).with_columns(
        pl.when(enough).then(pl.col("intensity", "gflops_per_s", "bound", "pct_of_roof")),
        flops_coverage_pct=pl.when(covered).then(100 * pl.col("duration_us") / pl.col("whole_us")).fill_nan(None),
        duration_us="whole_us",
    )


def phases(recording: Recording) -> Table:
    frame = totals(recording, pl.col("phase")).with_columns(share_pct=share("duration_us"))
    return Table.of(
        "phases",
        frame,
        PHASE_COLUMNS,
        ["phase", "duration_us", "share_pct", "flops", "bound", "pct_of_roof", "retained_bytes"],
    )
