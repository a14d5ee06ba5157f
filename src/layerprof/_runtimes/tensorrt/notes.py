"""What is said of trtexec's logs and profiles."""

from layerprof_probe.protocol.amounts import duration, plural
from layerprof_probe.protocol.notes import note, warning


@note
def tensorrt_means(runs: int | None) -> str:
    over = plural(runs, "run") if runs else "its runs"
    return f"Times are TensorRT's means over {over}. Their sum can exceed the latency."


@note
def log_lacks_layer_information() -> str:
    return "Types and shapes are unknown. Build and run with trtexec --profilingVerbosity=detailed --dumpLayerInfo."


@note
def profile_lacks_layer_information() -> str:
    return (
        "Types and shapes are unknown. Save X.graph.json beside X.profile.json, from trtexec "
        "--exportLayerInfo --profilingVerbosity=detailed."
    )


@note
def trtexec_latency(latency_us: float, compute_us: float, with_profiler: bool) -> str:
    profiler = ", with the profiler on" if with_profiler else ""
    return (
        f"trtexec measured a mean latency of {duration(latency_us)} including copies to and from the GPU, and "
        f"{duration(compute_us)} without them{profiler}."
    )


@note
def log_lacks_latency() -> str:
    return "The log has no latency. Up to TensorRT 10, add --separateProfileRun to trtexec to measure it."


@warning
def incomplete_layers_skipped(layers: int) -> str:
    return f"Skipped {layers} layer(s) with no name or time."
