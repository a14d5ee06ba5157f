"""The `ranges` table: where a step's time goes outside models."""

import statistics

import polars as pl

from layerprof_probe.protocol.messages import UNNAMED, Pass, RangeKind

from ..._model.recording import Recording, derived
from ..._model.schema import SpanKind, conform
from ..._model.table import Table
from ..._model.topics import Missing
from ..._runtimes import runtime
from ..measures.device import device_means, has_device_clock
from ..measures.marked_ranges import SAMPLES, kernels_outside_models, marked_ranges, user_marks
from ..measures.statistics import trimmed
from ..measures.times import RAN, counted_steps, framework_times, step_us, trim, weighted
from ..text.advice import how_to_capture

RANGE_COLUMNS = [
    "name",
    "kind",
    "calls",
    "duration_us",
    "self_us",
    "device_us",
    "step_pct",
    "sampled",
    "within",
    "location",
    "hottest_line",
    "host_us",
]
_KEY = ["name", "kind", "location", "within"]
#: Sampled time is not divided among functions if the script's own kernels come to more than this share of it.
WAITING_SHARE = 0.2
#: A function is occasional if it was met in fewer than this share of the sampled steps.
OCCASIONAL_SHARE = 0.75
#: It takes so many sampled steps, and others, to see what sampling adds.
FEWEST_COMPARED = 4
#: Samples are an estimate, and may come to this many times their range's timed whole before they are scaled to it.
OVER_RANGE = 1.2
_TIMES = ("duration", "self", "device", "host", "launched")


def ranges(recording: Recording) -> Table:
    stated = (
        recording["totals"].filter(kind=SpanKind.ANNOTATION).group_by("name").agg(pl.col("calls", "duration_ns").sum())
    )
    stated = stated.select(
        "name", "calls", kind=pl.lit(RangeKind.RANGE.value), duration_us=pl.col("duration_ns") / 1000
    )
    frame = pl.concat([range_times(recording), stated.sort(-pl.col("duration_us"), "name")], how="diagonal_relaxed")
    step = step_us(recording, Pass.LATENCY) or step_us(recording, Pass.LAYERS)
    whole = step and step.mean
    if has_device_clock(recording) and not recording.manifest.is_live:
        whole = device_means(recording)["traced_us"]
    frame = frame.with_columns(step_pct=100 * pl.col("duration_us") / whole if whole else None)
    brief = ["name", "self_us", "duration_us", "hottest_line", "step_pct", "kind", "calls", "device_us", "within"]
    lack = "No step has a range. " + how_to_capture(recording, Missing.RANGES, "Use layerprof record on the script.")
    return Table.of("ranges", frame, RANGE_COLUMNS, brief, lack)


@derived
def range_times(recording: Recording) -> pl.DataFrame:
    """Per step, with the most time of its own first."""
    timed = _timed(recording)
    if recording.manifest.is_script:
        sampled = _per_step(recording, conform(recording["ranges"], SAMPLES), Pass.FUNCTIONS, trimming=0)
        sampled = sampled.filter(pl.col("kind") == RangeKind.FUNCTION, pl.col("name") != UNNAMED)
        if sampled["host_us"].count() or recording.manifest.runs_on_device:
            # Beside a device, samples tell only how the timed whole divides.
            whole_us, sampled_us = timed.filter(name=UNNAMED)["self_us"].sum(), sampled["self_us"].sum()
            share = min(1.0, float(whole_us) / float(sampled_us or 1))
            is_outside_ranges = pl.col("within").is_null()
            # They cannot tell a function's work from its wait for kernels that the script itself launched.
            kernels_us = _own_kernels(recording)["own_us"].sum() if has_device_clock(recording) else 0
            if kernels_us > WAITING_SHARE * float(sampled_us):
                sampled = sampled.filter(~is_outside_ranges)
            sampled = _scaled(sampled, is_outside_ranges, share)
        else:
            sampled = _held_to_timed_code(recording, sampled)
        sampled = _held_to_their_ranges(sampled, timed)
        period = recording.manifest.variation and recording.manifest.variation.period
        if period and counted_steps(recording).filter(pl.col("pass") == Pass.FUNCTIONS).height % period:
            # Part of a period gives no mean, and the host's times have no timed whole to be held to.
            sampled = sampled.with_columns(host_us=pl.lit(None, pl.Float64))
        rest = (pl.col("self_us") - sampled["self_us"].sum()).clip(0)
        is_rest = pl.col("name") == UNNAMED
        timed = timed.with_columns(
            pl.when(is_rest).then(rest).otherwise(name).alias(name) for name in ("self_us", "duration_us")
        )
        timed = pl.concat([timed.filter(~is_rest | (pl.col("self_us") > 0)), sampled.with_columns(sampled=True)])
    return timed.sort(-pl.col("self_us"), -pl.col("duration_us"), "name", nulls_last=True)


def _held_to_their_ranges(sampled: pl.DataFrame, timed: pl.DataFrame) -> pl.DataFrame:
    """The few sampled steps may have met a loader's rare stall. No function takes longer than the range around it."""
    around = timed.unique("name", keep="first").select(within="name", whole_us="duration_us", whole_host_us="host_us")
    sampled = sampled.join(around, on="within", how="left", maintain_order="left")
    longest_us, longest_host_us = (pl.col(name).max().over("within") for name in ("duration_us", "host_us"))
    share = pl.when(longest_us > OVER_RANGE * pl.col("whole_us")).then(pl.col("whole_us") / longest_us).otherwise(1)
    is_unlike = (longest_host_us > OVER_RANGE * pl.col("whole_host_us")).fill_null(False)
    held = sampled.with_columns(pl.col("self_us", "duration_us") * share, host_us=pl.when(~is_unlike).then("host_us"))
    return held.drop("whole_us", "whole_host_us")


def _held_to_timed_code(recording: Recording, sampled: pl.DataFrame) -> pl.DataFrame:
    """The few sampled steps may have more than their share of a function that only some steps call."""
    steps = counted_steps(recording).filter(pl.col("pass").is_in([Pass.LATENCY, Pass.LAYERS, Pass.FUNCTIONS]))
    own = steps.select("step", "pass").join(recording["ranges"].filter(name=UNNAMED), on="step", how="left")
    own_us, is_sampled = own["self_ns"].fill_null(0) / 1000, own["pass"] == Pass.FUNCTIONS
    sampled_us, others_us = own_us.filter(is_sampled).to_list(), own_us.filter(~is_sampled).to_list()
    share = _share_without_sampling(sampled_us, others_us)
    sampled = _scaled(sampled, pl.col("within").is_null(), share)
    timed_us = (share * sum(sampled_us) + sum(others_us)) / max(1, steps.height)
    is_occasional = pl.col("ran") < OCCASIONAL_SHARE
    excess_us = float(sampled["self_us"].sum()) - timed_us
    occasional_us = float(sampled.filter(is_occasional)["self_us"].sum())
    if not 0 < excess_us < occasional_us:
        return sampled
    return _scaled(sampled, is_occasional & pl.col("within").is_null(), 1 - excess_us / occasional_us)


def _share_without_sampling(sampled_us: list[float], others_us: list[float]) -> float:
    """Sampling slows the code where they share a core. That shows in the quick steps, which have no occasional work."""
    if min(len(sampled_us), len(others_us)) < FEWEST_COMPARED:
        return 1
    added_us = statistics.quantiles(sampled_us, method="inclusive")[0]
    added_us -= statistics.quantiles(others_us, method="inclusive")[0]
    return 1 - added_us / statistics.mean(sampled_us) if added_us > 0 else 1


def _scaled(sampled: pl.DataFrame, is_scaled: pl.Expr, share: float) -> pl.DataFrame:
    return sampled.with_columns(pl.col("self_us", "duration_us") * pl.when(is_scaled).then(share).otherwise(1))


@derived
def outside_us(recording: Recording) -> dict[str, float | None]:
    """The wait for data and the user's other code, by timers alone. Null where none was seen."""
    manifest = recording.manifest
    if recording["totals"].height:
        waits = recording["totals"].filter(_is_wait_for_data(recording), kind=SpanKind.ANNOTATION)["duration_ns"]
        return {"data_us": float(waits.sum()) / 1000 if len(waits) else None, "code_us": None}
    if manifest.on_accelerator and not manifest.is_script:
        # Ranges there are mostly the launching of a model, and `idle` says what they cost.
        has_data = not manifest.is_live and RangeKind.DATA in user_marks(recording)["kind"]
        data = float(_timed(recording).filter(kind=RangeKind.DATA)["duration_us"].sum()) if has_data else None
        return {"data_us": data, "code_us": None}
    own = _timed(recording).drop_nulls("self_us")
    is_data = pl.col("kind") == RangeKind.DATA
    parts = {"data_us": own.filter(is_data), "code_us": own.filter(~is_data)}
    return {name: float(rows["self_us"].sum()) if rows.height else None for name, rows in parts.items()}


def _is_wait_for_data(recording: Recording) -> pl.Expr:
    name = runtime(recording.manifest.runtime).data_range_name
    return pl.col("name").str.contains(f"({name})", literal=True) if name else pl.lit(False)


def own_code_us(recording: Recording, pass_: Pass) -> float:
    """A script's time outside models, in the steps of a pass."""
    return float(
        _per_step(recording, conform(recording["ranges"], SAMPLES), pass_, trim(recording.manifest))["self_us"].sum()
    )


def in_modules_us(recording: Recording) -> float:
    """The own time of ranges within a model, which is part of a parent module's own."""
    return 0 if recording.manifest.on_accelerator else float(_timed(recording).filter("in_module")["self_us"].sum())


@derived
def framework_outside_ranges(recording: Recording) -> pl.DataFrame:
    """As `framework_times`. What is left of a trace's step includes the ranges' own time, which is taken out."""
    times = framework_times(recording)
    if recording.manifest.is_live or recording.manifest.on_accelerator:
        return times
    in_ranges = sum(filter(None, outside_us(recording).values())) - in_modules_us(recording)
    return times.with_columns(
        self_us=pl.when(module="").then((pl.col("self_us") - in_ranges).clip(0)).otherwise("self_us")
    )


@derived
def _timed(recording: Recording) -> pl.DataFrame:
    manifest = recording.manifest
    if not manifest.is_live:
        return _per_step(recording, marked_ranges(recording), Pass.LAYERS, trim(manifest))
    timed = _per_step(recording, conform(recording["ranges"], SAMPLES), Pass.LATENCY, trim(manifest))
    profiled = Pass.LAYERS if manifest.on_accelerator else Pass.OPERATORS
    marked = _per_step(recording, marked_ranges(recording), profiled, trim(manifest))
    if not manifest.is_script:
        return marked.filter("in_module")
    # A timer cannot tell the layers within a range from its own code.
    better = (
        marked.select("name", "device_us")
        if manifest.on_accelerator
        else marked.filter("in_module").select("name", "self_us", "in_module")
    )
    timed = timed.update(better, on="name")
    return _without_own_kernels(recording, timed) if has_device_clock(recording) else _without_loaders_kernels(timed)


def _without_loaders_kernels(timed: pl.DataFrame) -> pl.DataFrame:
    """With no tracer, what a loader runs on the device counts with the script's other operators. It is no wait."""
    moved = pl.when(kind=RangeKind.DATA).then("launched_us").fill_null(0).clip(0, pl.col("self_us"))
    change = pl.when(name=UNNAMED).then(moved.sum()).otherwise(-moved)
    return timed.with_columns(pl.col("self_us", "duration_us") + change)


def _without_own_kernels(recording: Recording, timed: pl.DataFrame) -> pl.DataFrame:
    """The kernels that a script's own code launches are layers, and the device is not idle in them."""
    timed = timed.join(_own_kernels(recording), on="name", how="left", maintain_order="left")
    return timed.with_columns((pl.col("self_us") - pl.col("own_us").fill_null(0)).clip(0)).drop("own_us")


@derived
def _own_kernels(recording: Recording) -> pl.DataFrame:
    samples = conform(kernels_outside_models(recording), SAMPLES)
    return _per_step(recording, samples, Pass.LAYERS, trim(recording.manifest)).select("name", own_us="device_us")


def _per_step(recording: Recording, samples: pl.DataFrame, pass_: Pass, trimming: float) -> pl.DataFrame:
    """A range that is in only some steps is weighted by their share."""
    steps = weighted(counted_steps(recording).filter(pl.col("pass") == pass_)).select("step", "rank", "weight")
    samples = samples.join(steps, on="step").with_columns(row=pl.struct(_KEY).rank("dense"))
    found = samples.group_by("row").agg(
        pl.col(*_KEY, "hottest_line").first(),
        pl.col("in_module").fill_null(False).all(),
        ran=RAN,
        calls=pl.col("calls").mean(),
        is_known=pl.col("self_ns").null_count() == 0,
    )
    for name in _TIMES:
        means = trimmed(samples, ["row"], f"{name}_ns", trimming).select("row", "mean")
        found = found.join(means, on="row", how="left")
        found = found.with_columns((pl.col("mean") * pl.col("ran") / 1000).alias(f"{name}_us")).drop("mean")
    return found.select(
        *_KEY,
        "duration_us",
        "device_us",
        "host_us",
        "launched_us",
        "hottest_line",
        "in_module",
        "ran",
        self_us=pl.when("is_known").then("self_us"),
        calls=(pl.col("calls") * pl.col("ran")).round().clip(1).cast(pl.Int64),
        sampled=pl.lit(False),
    )
