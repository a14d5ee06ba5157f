"""What is said of ONNX Runtime's profiles."""

from layerprof_probe.protocol.amounts import plural
from layerprof_probe.protocol.notes import note, warning


@warning
def onnxruntime_graph_not_read() -> str:
    return "The graph could not be read, so layers have ONNX Runtime's names and no sources."


@warning
def event_limit_reached(events: int) -> str:
    return f"ONNX Runtime stopped recording at {events:,} events, so later steps are lost. Use fewer runs."


@warning
def all_nodes_fell_back(provider: str, used: list[str]) -> str:
    return f"No node ran on {provider}: all of them fell back to {', '.join(used)}."


@warning
def some_nodes_fell_back(nodes: int, provider: str, used: list[str]) -> str:
    return f"{plural(nodes, 'node')} fell back from {provider} to {', '.join(used)}."


@warning
def provider_recorded_no_kernels(provider: str) -> str:
    return (
        f"The nodes ran on {provider} but no kernel was recorded, so only the time of launching them is known. "
        "Shapes and memory are right. On CUDA, kernels need a build with --enable_cuda_profiling."
    )


@note
def static_does_not_suit_attention() -> str:
    return (
        "It has attention and next to no convolutions. Such a model is slower and less accurate than with dynamic int8."
    )
