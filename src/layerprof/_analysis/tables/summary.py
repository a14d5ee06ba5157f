"""The `summary` table."""

from dataclasses import asdict, dataclass, fields, replace

import polars as pl

from layerprof_probe.protocol.messages import Pass

from ..._model.columns import COLUMNS, known_sum
from ..._model.recording import Recording, derived
from ..._model.schema import LayerKind
from ..._model.table import Table
from ..measures import device
from ..measures.times import clock_is_too_coarse, counted_steps, low_end, memory_steps, step_us
from . import counters, kernels, roofline
from .layers import all_layers
from .ranges import framework_outside_ranges, in_modules_us, outside_us, own_code_us


@dataclass(frozen=True, kw_only=True)
class Summary:
    """A profile's figures. Each is a column of the table, in this order, and is None where it is unknown."""

    model: str
    runtime: str | None = None
    device: str | None = None
    host: str | None = None
    batch_size: int | None = None
    steps: int
    latency_us: float | None = None
    throughput_per_s: float | None = None
    layer_sum_us: float | None = None
    framework_us: float | None = None
    unattributed_us: float | None = None
    overhead_ratio: float | None = None
    peak_memory_bytes: int | None = None
    flops: int | None = None
    flops_coverage_pct: float | None = None
    threads: int | None = None
    processes: int
    latency_low_us: float | None = None
    latency_high_us: float | None = None
    traced_us: float | None = None
    explained_pct: float | None = None
    timer_us: float | None = None
    native_latency_us: float | None = None
    busy_us: float | None = None
    attributed_pct: float | None = None
    ranks: int
    intensity: float | None = None
    gflops_per_s: float | None = None
    bound: str | None = None
    pct_of_roof: float | None = None
    dram_bytes: int | None = None
    occupancy_pct: float | None = None
    convolution_pct: float | None = None
    time_third: str | None = None
    memory_third: str | None = None
    first_token_us: float | None = None
    per_token_us: float | None = None
    tokens_per_s: float | None = None
    kv_cache_bytes: int | None = None
    kv_cache_bytes_per_token: int | None = None
    compile_us: float | None = None
    data_us: float | None = None
    code_us: float | None = None

    @property
    def step_us(self) -> float | None:
        """The latency, or else the time of a traced step."""
        return self.latency_us or self.traced_us


SUMMARY_COLUMNS = [each.name for each in fields(Summary)]


@derived
def figures(recording: Recording) -> Summary:
    """Each stage adds figures, and may use those of the stages before it."""
    result = _of_steps(recording)
    for stage in (_with_latency, _with_parts, _with_generation, _with_work, _with_device, _with_overhead, _reconciled):
        result = stage(result, recording)
    return result


def _of_steps(recording: Recording) -> Summary:
    manifest = recording.manifest
    steps = counted_steps(recording).filter(pl.col("pass") == Pass.LAYERS)
    levels = manifest.memory.levels if manifest.memory else None
    traced, native = step_us(recording, Pass.LAYERS), step_us(recording, Pass.NATIVE)
    return Summary(
        model=manifest.model,
        runtime=manifest.runtime,
        device=manifest.device,
        host=manifest.host,
        batch_size=manifest.batch_size,
        threads=manifest.threads,
        steps=steps.height,
        ranks=steps["rank"].n_unique(),
        processes=steps["process"].n_unique(),
        peak_memory_bytes=levels.peak_bytes
        if levels
        else memory_steps(recording).select(pl.col("peak_bytes").max()).item(),
        traced_us=traced.mean if traced else None,
        native_latency_us=native.mean if native else None,
        compile_us=manifest.compilation.duration_ns / 1000 if manifest.compilation else None,
    )


def _with_latency(result: Summary, recording: Recording) -> Summary:
    latency = step_us(recording, Pass.LATENCY)
    if latency is None:
        return result
    result = replace(result, latency_us=latency.mean)
    if result.batch_size and latency.mean:
        result = replace(result, throughput_per_s=result.batch_size * 1e6 / latency.mean)
    if latency.margin is None:
        return result
    low = low_end(latency.mean, latency.margin) if latency.mean else 0.0
    return replace(result, latency_low_us=low, latency_high_us=latency.mean + latency.margin)


def _with_parts(result: Summary, recording: Recording) -> Summary:
    """The time in layers, between them, and outside the model."""
    layers, framework = all_layers(recording), framework_outside_ranges(recording)
    is_untimed = layers["duration_us"].is_null().all() and (
        layers.height or recording.manifest.is_script or recording.manifest.memory or not result.step_us
    )
    if not is_untimed:
        result = replace(result, layer_sum_us=float(layers["duration_us"].sum()))
    # The host's time between layers is no part of a step on a device.
    if framework.height and not (recording.manifest.is_live and recording.manifest.runs_on_device):
        result = replace(result, framework_us=max(0, float(framework["self_us"].sum()) - in_modules_us(recording)))
    outside = outside_us(recording)
    return replace(result, data_us=outside["data_us"], code_us=outside["code_us"])


def _with_generation(result: Summary, recording: Recording) -> Summary:
    generation = recording.manifest.generation
    if generation is None or not result.latency_us:
        return result
    first, later_tokens = step_us(recording, Pass.LATENCY, "first_token_ns"), generation.new_tokens - 1
    before, after = generation.first_cache_bytes, generation.last_cache_bytes
    return replace(
        result,
        first_token_us=first.mean if first else None,
        per_token_us=(result.latency_us - first.mean) / later_tokens if first else None,
        tokens_per_s=(result.batch_size or 1) * generation.new_tokens * 1e6 / result.latency_us,
        kv_cache_bytes=after,
        kv_cache_bytes_per_token=before and after and (after - before) // later_tokens,
    )


def _with_work(result: Summary, recording: Recording) -> Summary:
    """The model on its roofline, and XSP's share of convolutions and dominant thirds."""
    layers = all_layers(recording)
    if not layers.height:
        return result
    on_roofline = roofline.totals(recording, pl.lit(0))
    on_roofline = on_roofline.select("flops_coverage_pct", "intensity", "gflops_per_s", "bound", "pct_of_roof")
    totals = layers.select(
        COLUMNS["flops"].combined(),
        dram_bytes=known_sum(pl.col("dram_bytes")).cast(pl.Int64),
        occupancy_pct=counters.weighted_occupancy("duration_us"),
        convolution_pct=known_sum(pl.col("share_pct") * (pl.col("category") == "convolution")),
        time_third=_largest_third(pl.col("duration_us")),
        memory_third=_largest_third(pl.coalesce("output_bytes", "buffer_bytes")),
    )
    result = replace(result, **on_roofline.row(0, named=True), **totals.row(0, named=True))
    if recording.manifest.launch_times:
        result = _without_rates(result)
    if clock_is_too_coarse(recording):
        coverage = None if layers["flops"].has_nulls() else 100.0
        return replace(_without_rates(result), convolution_pct=None, time_third=None, flops_coverage_pct=coverage)
    return _without_partial_flops(result)


def _largest_third(values: pl.Expr) -> pl.Expr:
    third = pl.int_range(pl.len()) * 3 // pl.len()
    sums = pl.concat_list(values.filter(third == each).sum() for each in range(3))
    names = sums.list.arg_max().replace_strict({0: "beginning", 1: "middle", 2: "end"})
    return pl.when(values.sum() > 0, pl.len() >= 3, (pl.col("kind") != LayerKind.TOTAL).all()).then(names)


def _without_rates(result: Summary) -> Summary:
    return replace(result, gflops_per_s=None, bound=None, pct_of_roof=None)


def _without_partial_flops(result: Summary) -> Summary:
    """A view's 0 FLOPs are known without shapes, but say nothing of a model whose other layers have none."""
    if result.flops or result.flops_coverage_pct == 100:
        return result
    return replace(_without_rates(result), flops=None, flops_coverage_pct=None, intensity=None)


def _with_device(result: Summary, recording: Recording) -> Summary:
    """On an accelerator the time between layers is the time that it is idle. A profiler adds to that in a trace."""
    if not device.has_device_clock(recording):
        return result
    if recording.manifest.lost_kernels:
        return replace(result, framework_us=None)
    means = device.device_means(recording)
    # In a script these are the time for which the device waited, and have their own figures.
    waited_us = (result.data_us or 0) + (result.code_us or 0)
    idle_us = max(0.0, result.latency_us - means["busy_us"] - waited_us) if result.latency_us else means["idle_us"]
    if recording.manifest.is_script and recording.manifest.steps_differ:
        # The plain steps may have had more work than the traced ones, and a profiler only ever adds idle time.
        idle_us = min(idle_us, means["idle_us"])
    return replace(
        result,
        traced_us=means["traced_us"],
        busy_us=means["busy_us"],
        framework_us=idle_us,
        attributed_pct=kernels.attributed_pct(recording),
    )


def _with_overhead(result: Summary, recording: Recording) -> Summary:
    traced = step_us(recording, Pass.LAYERS)
    if not result.latency_us or traced is None:
        return result
    unrelated_us = 0.0
    if recording.manifest.is_script and recording.manifest.upper_bounds:
        # In the steps that time layers, the script's waits for the device cannot be told from its own code.
        return result
    if recording.manifest.is_script:
        # The wait for data differs from step to step, whatever the timers cost.
        unrelated_us = own_code_us(recording, Pass.LAYERS) - own_code_us(recording, Pass.LATENCY)
    return replace(result, overhead_ratio=(traced.mean - unrelated_us) / result.latency_us)


def _reconciled(result: Summary, recording: Recording) -> Summary:
    """How much of the latency the parts explain."""
    if clock_is_too_coarse(recording):
        return replace(result, layer_sum_us=None, framework_us=None)
    if not result.latency_us or result.layer_sum_us is None or recording.manifest.upper_bounds:
        return result
    parts = [result.layer_sum_us, result.framework_us, result.data_us, result.code_us]
    explained_us = sum(part or 0 for part in parts)
    layers, framework = all_layers(recording), framework_outside_ranges(recording)
    return replace(
        result,
        unattributed_us=result.latency_us - explained_us,
        explained_pct=100 * explained_us / result.latency_us,
        timer_us=float((layers["raw_us"] - layers["duration_us"]).sum()) + sum(framework["timer_us"]),
    )


def summary(recording: Recording) -> Table:
    schema = {name: COLUMNS[name].dtype for name in SUMMARY_COLUMNS}
    frame = pl.DataFrame([asdict(figures(recording))], schema=schema)
    brief = ["model", "latency_us", "layer_sum_us", "batch_size", "runtime", "device"]
    return Table.of("summary", frame, SUMMARY_COLUMNS, brief)
