"""Hardware counters, matched to the timed kernels by order and name."""

import functools

import polars as pl

from ..._model import kernel_names
from ..._model.columns import known_sum
from ..._model.errors import MissingData
from ..._model.recording import Recording, derived
from ..._model.schema import SpanKind
from ..._model.table import Table
from ..measures.sequences import common
from ..measures.times import counted_steps

COUNTER_COLUMNS = ["launch", "name", "counter", "value"]
FIGURES = ["counted_flops", "dram_read_bytes", "dram_write_bytes", "dram_bytes", "tensor_instructions"]
#: The shares of their peaks that a kernel's memory and its multiprocessors reached.
_THROUGHPUTS = ["memory_pct", "compute_pct"]
_PRECISIONS = {"float64": "d", "float32": "f", "float16": "h"}


def _metric(pattern: str) -> pl.Expr:
    """The first, since the same count may be there by multiprocessor and by sub-partition."""
    return pl.col("value").filter(pl.col("name").str.contains(f"^({pattern})$")).first()


def _any_known(parts: list[pl.Expr]) -> pl.Expr:
    return pl.when(pl.coalesce(parts).is_not_null()).then(pl.sum_horizontal(parts))


def _per_launch(counters: pl.DataFrame) -> pl.DataFrame:
    def flops(letter: str) -> pl.Expr:
        weights = {"fma": 2, "add": 1, "mul": 1}
        counts = (
            _metric(rf"sm(sp)?__sass_thread_inst_executed_op_{letter}{op}_pred_on\.sum") * weight
            for op, weight in weights.items()
        )
        # A kind of instruction that was not counted is unknown, and not 0.
        return pl.sum_horizontal(counts, ignore_nulls=False)

    frame = counters.group_by("launch", "kernel").agg(
        **{precision: flops(letter) for precision, letter in _PRECISIONS.items()},
        dram_read_bytes=_metric(r"dram__bytes_read\.sum"),
        dram_write_bytes=_metric(r"dram__bytes_write\.sum"),
        dram_bytes=_metric(r"dram__bytes\.sum"),
        tensor_instructions=_metric(r"sm(sp)?__inst_executed_pipe_tensor\w*\.sum"),
        memory_pct=_metric(r"DRAM Throughput|(gpu__)?dram_+throughput\.avg\.pct_of_peak_sustained_elapsed"),
        compute_pct=_metric(r"Compute \(SM\) Throughput|sm__throughput\.avg\.pct_of_peak_sustained_elapsed"),
        occupancy_pct=_metric(r"Achieved Occupancy|sm__warps_active\.avg\.pct_of_peak_sustained_active"),
    )
    most = pl.max_horizontal(*_PRECISIONS)
    return frame.sort("launch").with_columns(
        counted_flops=_any_known([pl.col(name) for name in _PRECISIONS]),
        dram_bytes=pl.coalesce("dram_bytes", pl.col("dram_read_bytes") + pl.col("dram_write_bytes")),
        counted_precision=pl.coalesce(
            pl.when(pl.col(name) == most).then(pl.lit(name)) for name in ("float32", "float16", "float64")
        ),
    )


@derived
def by_kernel(recording: Recording) -> pl.DataFrame:
    """The counters of each `span` that has some. Each step's kernels are aligned with the counted ones."""
    counted = _per_launch(recording["counters"])
    kernels = recording["spans"].filter(pl.col("kind") == SpanKind.KERNEL, pl.lit(bool(counted.height)))
    launched = recording["spans"]["start_ns"].gather(kernels["launched_by"])
    kernels = kernels.with_columns(at=pl.coalesce(pl.lit(launched), "start_ns")).sort("at", "start_ns", "span")
    function = functools.cache(kernel_names.function)
    theirs = list(map(function, counted["kernel"]))

    @functools.cache
    def aligned(ours: tuple[str, ...]) -> list[tuple[int, int]]:
        if list(ours) == theirs[: len(ours)]:
            return [(place, place) for place in range(len(ours))]
        return common(ours, theirs)

    pairs = [
        (step["span"][ours], row)
        for step in kernels.partition_by("step")
        for ours, row in aligned(tuple(map(function, step["name"])))
    ]
    matched = pl.DataFrame(pairs, schema={"span": pl.Int32, "row": pl.Int32}, orient="row")
    return counted.select(*FIGURES, *_THROUGHPUTS, "occupancy_pct", "counted_precision")[matched["row"]].with_columns(
        matched["span"]
    )


def lacks_some_flops(recording: Recording) -> bool:
    has_some = recording["counters"]["name"].str.contains("sass_thread_inst_executed_op_[dfh](fma|add|mul)").any()
    return has_some and not _per_launch(recording["counters"])["counted_flops"].count()


def weighted_occupancy(duration: str) -> pl.Expr:
    weighted = pl.col("occupancy_pct") * pl.col(duration)
    return (known_sum(weighted) / pl.col(duration).filter(weighted.is_not_null()).sum()).fill_nan(None)


@derived
def by_layer(recording: Recording) -> pl.DataFrame:
    """Per step, for layers all of whose kernels have counters."""
    counted = by_kernel(recording)
    kernels = recording["spans"].filter(pl.col("kind") == SpanKind.KERNEL, pl.lit(bool(counted.height)))
    kernels = kernels.join(counted_steps(recording), on="step", how="semi").join(counted, on="span", how="left")
    steps = max(1, kernels["step"].n_unique())
    return kernels.group_by("layer").agg(
        *(pl.when(pl.col(name).null_count() == 0).then(pl.col(name).sum() / steps) for name in FIGURES),
        *(known_sum(pl.col(name) * pl.col("duration_ns")) / pl.col("duration_ns").sum() for name in _THROUGHPUTS),
        pl.col("counted_precision").sort_by(pl.col("counted_flops").fill_null(-1)).last(),
        occupancy_pct=weighted_occupancy("duration_ns"),
    )


def counters(recording: Recording) -> Table:
    frame = (
        recording["counters"].select("value", launch="launch", name="kernel", counter="name").sort("launch", "counter")
    )
    if not frame.height:
        raise MissingData("This source has no hardware counters. Import Nsight Compute's CSV together with its trace.")
    return Table.of("counters", frame, COUNTER_COLUMNS, ["counter", "value", "launch", "name"])
