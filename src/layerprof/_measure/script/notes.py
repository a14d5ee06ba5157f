"""Notes on where a script's models ran."""

from layerprof_probe.protocol.notes import note, warning

_KEEP_MEMORY = "To keep it, set MALLOC_MMAP_MAX_=0 and MALLOC_TRIM_THRESHOLD_=4000000000."


@note
def other_runtimes_ran(titles: list[str]) -> str:
    return f"Some layers ran on {' and '.join(titles)}."


@warning
def some_models_ran_on_cpu() -> str:
    return "Some models ran on the CPU. Their layers have their time in host_us, and no duration_us."


@warning
def steps_fault_pages(first: int, later: int) -> str:
    return (
        f"A step had {first:,} page faults at first, and {later:,} later. Memory that malloc gives back is slow to "
        "get again. How much it gives back in a step varies between runs, and recording can lessen it, so the step's "
        f"time may be off. {_KEEP_MEMORY}"
    )


@note
def steps_may_fault_pages(pct: float) -> str:
    return (
        f"Without layerprof, a step may take about {pct:.0f}% longer, or more: malloc may then give its memory back in "
        f"each step, which recording can prevent. {_KEEP_MEMORY}"
    )
