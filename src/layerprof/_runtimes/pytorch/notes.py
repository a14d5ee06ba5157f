"""What is said of PyTorch's traces."""

from layerprof_probe.protocol.amounts import duration, plural, size
from layerprof_probe.protocol.notes import note, warning

MOST_LISTED = 3


@note
def processes_read_as_ranks(processes: int) -> str:
    return f"The file holds {processes} processes. They are read as ranks, in the order of their ids."


@warning
def file_ends_before_gpu_events() -> str:
    return "The file ends before any of the GPU's events."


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


@note
def share_is_small(what: str, pct: float) -> str:
    return f"Only {pct:.0f}% of a step is {what}."


@note
def activations_would_not_fit(needed_bytes: int, free_bytes: int) -> str:
    return f"The activations would take about {size(needed_bytes)} more, and {size(free_bytes)} is free."


@note
def workers_would_repeat_data() -> str:
    return "Each worker would go through all of an IterableDataset, unless the dataset shares itself out."


@note
def no_core_for_workers(cores: int) -> str:
    return f"Making batches keeps a core busy, and none is free: the script has {plural(cores, 'core')}."


@note
def device_lacks_type(dtype: str) -> str:
    return f"This device has no faster units for {dtype}."


@warning
def snapshot_has_other_devices(device: int, devices: int) -> str:
    return f"The snapshot has {devices} devices. These figures are of device {device}, which has the most memory."


@warning
def snapshot_has_no_history() -> str:
    return (
        "The snapshot has no history, so its peak is only what was allocated at its end. Call "
        "torch.cuda.memory._record_memory_history() before the work."
    )


@warning
def table_shows_some_rows(pct: float | None) -> str:
    which = "The table is cut short" if pct is None else f"The rows have {pct:.0f}% of the time"
    return f"{which}, so totals and shares are of the rows shown. For all of them, print it with row_limit=-1."


@warning
def time_in_a_range_itself(range_name: str, pct: float) -> str:
    return (
        f"{pct:.0f}% of all the time is in the range {range_name} and in no operator, so the layers leave it out. "
        "It is Python code, or a wait."
    )


@note
def stacks_name_a_pause(function: str, time_us: float) -> str:
    return f"Python's stacks show {duration(time_us)} in {function} between operators, summed over the trace."
