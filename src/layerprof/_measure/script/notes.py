"""Notes on where a script's models ran."""

from layerprof_probe.protocol.notes import note, warning


@note
def other_runtimes_ran(titles: list[str]) -> str:
    return f"Some layers ran on {' and '.join(titles)}."


@warning
def some_models_ran_on_cpu() -> str:
    return "Some models ran on the CPU. Their layers have their time in host_us, and no duration_us."
