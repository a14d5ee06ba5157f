"""Notes on where a script's models ran."""

from layerprof_probe.protocol.notes import note, warning


@warning
def no_kernel_recorded(device: str | None) -> str:
    return f"No kernel was recorded on the {device} device, so layers have only the time of launching."


@note
def other_runtimes_ran(titles: list[str]) -> str:
    return f"Some layers ran on {' and '.join(titles)}."


@warning
def some_models_ran_on_cpu() -> str:
    return "Some models ran on the CPU. Their layers have their time in host_us, and no duration_us."
