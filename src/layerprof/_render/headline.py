"""A profile's summary in words, for the terminal and the report alike."""

from typing import Any

from .._model.amounts import duration, plural, quantity, size
from .._model.manifest import Manifest
from .._model.table import Table
from .cells import printable

RUNTIME_NAMES = {
    "pytorch": "PyTorch",
    "onnxruntime": "ONNX Runtime",
    "tensorflow": "TensorFlow",
    "mxnet": "MXNet",
    "tensorrt": "TensorRT",
    "jax": "JAX",
}


def setting(manifest: Manifest) -> str:
    """Where and how the model ran, in one line."""
    runtime = (
        manifest.runtime and f"{RUNTIME_NAMES.get(manifest.runtime, manifest.runtime)} {manifest.runtime_version or ''}"
    )
    parts = [
        runtime and runtime.strip(),
        manifest.device_name or manifest.device,
        manifest.threads and plural(manifest.threads, "thread"),
        manifest.batch_size and f"batch {manifest.batch_size}",
    ]
    return printable(", ".join(part for part in parts if part))


def phases(table: Table) -> list[tuple[str, str]]:
    """A line for each phase, where there are several."""
    rows = table.frame.drop_nulls("phase").select("phase", "duration_us", "bound", "pct_of_roof").rows()
    return [
        (
            phase.capitalize(),
            f"{duration(time)} in layers" + _place(bound, reached),
        )
        for phase, time, bound, reached in (rows if len(rows) > 1 else [])
    ]


def _place(bound: str | None, reached: float | None) -> str:
    return f", {bound}-bound at {'under 1' if reached < 1 else round(reached)}% of the roof" if reached else ""


def between(figures: dict[str, Any]) -> str:
    """What to call the framework's time."""
    return "Framework" if figures["busy_us"] is None else "Device idle"


def steps(figures: dict[str, Any]) -> str:
    ranks = f" over {figures['ranks']} ranks" if figures["ranks"] > 1 else ""
    return f"{plural(figures['steps'], 'step')}{ranks}, the profiler's overhead included"


def spread(figures: dict[str, Any]) -> str:
    low, high = figures["latency_low_us"], figures["latency_high_us"]
    interval = "" if high is None else f"95% interval {duration(low)} to {duration(high)}, "
    processes = f" in {figures['processes']} processes" if figures["processes"] > 1 else ""
    return interval + plural(figures["steps"], "run") + processes


def lines(manifest: Manifest, figures: dict[str, Any]) -> list[tuple[str, str]]:
    """Each line's label and text. What is unknown has no line."""
    found = []
    latency = figures["latency_us"]
    whole = latency or figures["traced_us"]

    def part(name: str) -> str:
        return duration(figures[name]) + (f"  ({figures[name] / whole:.1%})" if whole else "")

    if figures["attributed_pct"] is not None:
        found.append(("Attributed", f"{figures['attributed_pct']:.1f}% of device time is tied to a layer"))
    if latency:
        found.append(("Latency", f"{duration(latency)}  ({spread(figures)})"))
    elif whole:
        found.append(
            (
                "Traced step",
                f"{duration(whole)}  ({steps(figures)})",
            )
        )
    parts = {"Layers": "layer_sum_us", between(figures): "framework_us", "Remainder": "unattributed_us"}
    found += [(label, part(name)) for label, name in parts.items() if figures[name] is not None]
    if figures["busy_us"] is not None:
        found.append(("Device busy", part("busy_us") + ", overlapping streams counted once"))
    if figures["native_latency_us"]:
        traced = "the serial engine" if manifest.runtime == "mxnet" else "its frozen graph"
        text = (
            f"{duration(figures['native_latency_us'])} with {manifest.native_form}; the figures above are of {traced}"
        )
        found.append(("Your form", text))
    if figures["overhead_ratio"]:
        timers = f"; timer cost of {duration(figures['timer_us'])} subtracted" if figures["timer_us"] else ""
        found.append(("Overhead", f"{figures['overhead_ratio']:.2f}× while timing layers{timers}"))
    if figures["first_token_us"]:
        text = f"first after {duration(figures['first_token_us'])}, then one each {duration(figures['per_token_us'])}"
        found.append(("Tokens", f"{text}; {figures['tokens_per_s']:,.1f} a second in all"))
    if figures["kv_cache_bytes"]:
        growth = size(figures["kv_cache_bytes_per_token"] or 0)
        found.append(("KV cache", f"{size(figures['kv_cache_bytes'])} at the end, growing by {growth} a token"))
    if figures["compile_us"]:
        found.append(("Compiling", f"{duration(figures['compile_us'])}, in no other figure"))
    if figures["peak_memory_bytes"] is not None:
        found.append(("Peak memory", f"{size(figures['peak_memory_bytes'])}, weights apart"))
    if figures["flops"]:
        place = _place(figures["bound"], figures["pct_of_roof"])
        coverage = f"{figures['flops_coverage_pct'] or 0:.0f}% coverage"
        found.append(("FLOPs", f"{quantity(figures['flops'])}{place}; {coverage}"))
    return found
