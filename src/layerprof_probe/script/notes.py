"""Notes on the recording of a script."""

from __future__ import annotations

from ..protocol.amounts import duration
from ..protocol.notes import note, warning


@warning
def runtimes_not_recorded(titles: list[str]) -> str:
    return (
        f"The script imports {' and '.join(titles)}, whose models cannot be recorded: any time in them counts as "
        "your code. Profile them with layerprof run, or import their own trace."
    )


@warning
def ended_before_layers(steps: int) -> str:
    return (
        f"The script ended after {steps} recorded steps, before any timed its layers. Run it for longer, or give "
        f"--steps {max(2, steps // 2)}."
    )


@warning
def loader_shares_the_core() -> str:
    return (
        "The loader's thread shares the only core with the model. Layers that it interrupts read too long, and the "
        "wait for data too short. Record with two cores or more to judge the layers."
    )


@warning
def another_thread_trains() -> str:
    return (
        "Leaks and what holds memory were not looked for, since another thread of the script runs backward passes "
        "too. Only one thread's steps are recorded."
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


@note
def recording_began(most_seconds: float | None) -> str:
    return "recording the loop" + (f", for up to {most_seconds:g} s." if most_seconds else ".")


@note
def recording_goes_on(steps: int, seconds: float, only_watches: bool) -> str:
    watching = " It now only times the loop, for work that comes seldom." if only_watches else ""
    return f"{steps} steps recorded, after {seconds:.0f} s.{watching}"


@warning
def recording_failed() -> str:
    return "the recording has failed, and the script goes on unprofiled. The error comes at its end."


@note
def recording_was_cut(steps: int) -> str:
    return f"The time ran out after {steps} steps. For more, raise --time."


@warning
def short_wait_is_unseen(wait_ns: float) -> str:
    return (
        f"The device's last {duration(wait_ns / 1000)} of work in a step ends during layerprof's own. If the script "
        "waits for it, as with .item(), a step takes up to that much longer than is shown."
    )
