"""What is said of a file as a whole, whichever tool wrote it."""

from layerprof_probe.protocol.notes import warning


@warning
def other_tools_output_left_out(error: str) -> str:
    return f"Another tool's output was left out: {error}"


@warning
def source_left_out(error: str) -> str:
    return f"Left out: {error}"
