"""The `summary` table."""

from typing import Any

import polars as pl

from layerprof_probe.protocol.messages import Generation, Pass

from ..._model.columns import COLUMNS, known_sum
from ..._model.recording import Recording, derived
from ..._model.schema import LayerKind
from ..._model.table import Table
from ..measures.times import clock_is_too_coarse, counted_steps, low_end, memory_steps, step_us
from . import counters, device, kernels, roofline
from .layers import all_layers
from .ranges import framework_outside_ranges, in_modules_us, outside_us, own_code_us

SUMMARY_COLUMNS = [
    "model",
    "runtime",
    "device",
    "host",
    "batch_size",
    "steps",
    "latency_us",
    "throughput_per_s",
    "layer_sum_us",
    "framework_us",
    "unattributed_us",
    "overhead_ratio",
    "peak_memory_bytes",
    "flops",
    "flops_coverage_pct",
    "threads",
    "processes",
    "latency_low_us",
    "latency_high_us",
    "traced_us",
    "explained_pct",
    "timer_us",
    "native_latency_us",
    "busy_us",
    "attributed_pct",
    "ranks",
    "intensity",
    "gflops_per_s",
    "bound",
    "pct_of_roof",
    "dram_bytes",
    "occupancy_pct",
    "convolution_pct",
    "time_third",
    "memory_third",
    "first_token_us",
    "per_token_us",
    "tokens_per_s",
    "kv_cache_bytes",
    "kv_cache_bytes_per_token",
    "compile_us",
    "data_us",
    "code_us",
]


def _step_figures(recording: Recording) -> dict[str, Any]:
    """The figures that need only the manifest and the steps."""
    manifest = recording.manifest
    figures = {
        name: getattr(manifest, name) for name in ("model", "runtime", "device", "host", "batch_size", "threads")
    }
    figures["peak_memory_bytes"] = memory_steps(recording)["peak_bytes"].max()
    if latency := step_us(recording, Pass.LATENCY):
        figures["latency_us"] = latency.mean
        if manifest.batch_size and latency.mean:
            figures["throughput_per_s"] = manifest.batch_size * 1e6 / latency.mean
        if latency.margin is not None:
            figures["latency_low_us"] = max(0.0, low_end(manifest, latency.mean, latency.margin))
            figures["latency_high_us"] = latency.mean + latency.margin
    return figures


@derived
def figures(recording: Recording) -> dict[str, Any]:
    found: dict[str, Any] = dict.fromkeys(SUMMARY_COLUMNS) | _step_figures(recording)
    layers, framework = all_layers(recording), framework_outside_ranges(recording)
    steps = counted_steps(recording).filter(pl.col("pass") == Pass.LAYERS)
    traced, native = step_us(recording, Pass.LAYERS), step_us(recording, Pass.NATIVE)
    found |= {
        "steps": steps.height,
        "ranks": steps["rank"].n_unique(),
        "processes": steps["process"].n_unique(),
        "layer_sum_us": None
        if layers["duration_us"].is_null().all() and (layers.height or recording.manifest.is_script)
        else layers["duration_us"].sum(),
        "framework_us": max(0, float(framework["self_us"].sum()) - in_modules_us(recording))
        if framework.height
        else None,
        "traced_us": traced.mean if traced else None,
        "native_latency_us": native.mean if native else None,
        **outside_us(recording),
    }
    if compilation := recording.manifest.compilation:
        found["compile_us"] = compilation.duration_ns / 1000
    if recording.manifest.generation:
        found |= _generation_figures(recording, recording.manifest.generation, found["latency_us"])
    if layers.height:
        found |= _work_figures(recording)
    if device.has_device_clock(recording):
        found |= _device_figures(recording, found["latency_us"])
    if found["latency_us"] and traced:
        # The wait for data differs from step to step, whatever the timers cost.
        is_script = recording.manifest.is_script
        unrelated = own_code_us(recording, Pass.LAYERS) - own_code_us(recording, Pass.LATENCY) if is_script else 0
        found["overhead_ratio"] = (traced.mean - unrelated) / found["latency_us"]
    if clock_is_too_coarse(recording):
        found |= dict.fromkeys(("layer_sum_us", "framework_us"))
    elif (latency := found["latency_us"]) and found["layer_sum_us"] is not None:
        # The host's time in the user's code overlaps a device's.
        parts = ["layer_sum_us", "framework_us", *(["data_us", "code_us"] if found["busy_us"] is None else [])]
        explained = sum(found[name] or 0 for name in parts)
        found |= {
            "unattributed_us": latency - explained,
            "explained_pct": 100 * explained / latency,
            "timer_us": sum(layers["raw_us"] - layers["duration_us"]) + sum(framework["timer_us"]),
        }
    return found


def _generation_figures(recording: Recording, generation: Generation, latency_us: float) -> dict[str, Any]:
    first, later = step_us(recording, Pass.LATENCY, "first_token_ns"), generation.new_tokens - 1
    before, after = generation.first_cache_bytes, generation.last_cache_bytes
    return {
        "first_token_us": first and first.mean,
        "per_token_us": first and (latency_us - first.mean) / later,
        "tokens_per_s": (recording.manifest.batch_size or 1) * generation.new_tokens * 1e6 / latency_us,
        "kv_cache_bytes": after,
        "kv_cache_bytes_per_token": before and after and (after - before) // later,
    }


def _work_figures(recording: Recording) -> dict[str, Any]:
    """The model on its roofline, and XSP's share of convolutions and dominant thirds."""
    layers = all_layers(recording)
    place = roofline.totals(recording, pl.lit(0))
    place = place.select("flops_coverage_pct", "intensity", "gflops_per_s", "bound", "pct_of_roof")
    third = pl.int_range(pl.len()) * 3 // pl.len()

    def largest_third(values: pl.Expr) -> pl.Expr:
        sums = pl.concat_list(values.filter(third == each).sum() for each in range(3))
        names = sums.list.arg_max().replace_strict({0: "beginning", 1: "middle", 2: "end"})
        return pl.when(values.sum() > 0, pl.len() >= 3, (pl.col("kind") != LayerKind.TOTAL).all()).then(names)

    own = layers.select(
        COLUMNS["flops"].combined(),
        dram_bytes=known_sum(pl.col("dram_bytes")).cast(pl.Int64),
        occupancy_pct=counters.weighted_occupancy("duration_us"),
        convolution_pct=known_sum(pl.col("share_pct") * (pl.col("category") == "convolution")),
        time_third=largest_third(pl.col("duration_us")),
        memory_third=largest_third(pl.coalesce("output_bytes", "buffer_bytes")),
    )
    found = place.row(0, named=True) | own.row(0, named=True)
    if recording.manifest.launch_times:
        found |= dict.fromkeys(["gflops_per_s", "bound", "pct_of_roof"])
    if clock_is_too_coarse(recording):
        of_time = dict.fromkeys(["gflops_per_s", "bound", "pct_of_roof", "convolution_pct", "time_third"])
        return found | of_time | {"flops_coverage_pct": None if layers["flops"].has_nulls() else 100.0}
    # A view's 0 FLOPs are known without shapes, but say nothing of a model whose other layers have none.
    return (
        found
        if found["flops"] or found["flops_coverage_pct"] == 100
        else found | dict.fromkeys(["flops", *place.columns])
    )


def _device_figures(recording: Recording, latency_us: float | None) -> dict[str, Any]:
    """On an accelerator the time between layers is the time that it is idle. A profiler adds to that in a trace."""
    means = device.device_means(recording)
    return {
        "traced_us": means["traced_us"],
        "busy_us": means["busy_us"],
        "framework_us": max(0.0, latency_us - means["busy_us"]) if latency_us else means["idle_us"],
        "attributed_pct": kernels.attributed_pct(recording),
    }


def summary(recording: Recording) -> Table:
    frame = pl.DataFrame([figures(recording)], schema={name: COLUMNS[name].dtype for name in SUMMARY_COLUMNS})
    return Table.of(
        "summary", frame, SUMMARY_COLUMNS, ["model", "latency_us", "layer_sum_us", "batch_size", "runtime", "device"]
    )
