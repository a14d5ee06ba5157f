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


@warning
def other_requests(usual_ns: dict[str, int]) -> str:
    listed = " and ".join(f"{title} ({duration(each / 1000)})" if each else title for title, each in usual_ns.items())
    return (
        f"The worker threads' {listed} is in none of these figures. To see a whole request as one step, record a "
        "loop that handles requests in the main thread."
    )


@warning
def other_threads_are_in_layers() -> str:
    return (
        "Other threads called models while the layers were timed, and the framework's profiler cannot tell their work "
        "from the step's. The layers' times, calls and FLOPs include it. Record with those threads switched off."
    )


@note
def layers_were_timed_alone() -> str:
    return "Other requests waited while the layers were timed. What it costs to run beside them is in the remainder."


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
