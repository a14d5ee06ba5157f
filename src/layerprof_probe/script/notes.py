"""Notes on the recording of a script."""

from __future__ import annotations

from ..protocol.notes import note, warning


@warning
def runtimes_not_recorded(titles: list[str]) -> str:
    return (
        f"The script imports {' and '.join(titles)}, whose models cannot be recorded: any time in them counts as "
        "your code. Profile them with layerprof run, or import their own trace."
    )


@note
def step_is_a_turn(boundary: str, calls: list[str], steps: int, skipped: int) -> str:
    contents = ", ".join(calls) or "with no model"
    return (
        f"A step is one turn of the loop, from one {boundary} to the next ({contents}). "
        f"{steps} were recorded, after the first {skipped}."
    )


@note
def step_is_a_request(calls: list[str], steps: int, skipped: int) -> str:
    contents = ", ".join(calls).removeprefix("1 × ")
    return (
        f"A step is one {contents} in a worker thread, without the time between calls. "
        f"{steps} were recorded, after the first {skipped}."
    )
