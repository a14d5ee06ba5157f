"""What is said of PyTorch's traces."""

from layerprof_probe.protocol.notes import note, warning

MOST_LISTED = 3


@note
def processes_read_as_ranks(processes: int) -> str:
    return f"The file holds {processes} processes. They are read as ranks, in the order of their ids."


@warning
def launches_without_kernels() -> str:
    return "The trace has launches but no kernels, so its times are the host's alone."


@warning
def file_ends_before_gpu_events() -> str:
    return "The file ends before any of the GPU's events, so its times are the host's alone."


@warning
def unknown_categories(categories: list[str], events: list[int]) -> str:
    listed = ", ".join(f"{category} ({count:,})" for category, count in zip(categories, events, strict=True))
    return f"Events of unknown categories were not read: {listed}. Any device work in them is in no figure."


@warning
def modules_in_other_threads(modules: list[str], has_shapes: bool) -> str:
    listed = ", ".join(modules[:MOST_LISTED])
    if len(modules) > MOST_LISTED:
        listed += f" and {len(modules) - MOST_LISTED} more"
    lost = "memory" if has_shapes else "memory, shapes or FLOPs"
    return (
        f"Some modules ran in another thread ({listed}), where PyTorch's profiler records no {lost}. Layers that run "
        "at the same time add up to more than a step. Call them in the model's own thread to get every figure."
    )
