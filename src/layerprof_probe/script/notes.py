"""Notes on the recording of a script."""

from __future__ import annotations

from ..protocol.notes import note, warning


@note
def stalled_steps_left_out(steps: int) -> str:
    return f"{steps} step(s) were left out, in which the models were far slower than on other such inputs."


@warning
def workers_got_ahead() -> str:
    return (
        "The data workers got ahead while the profiler paused, and there were too few steps for that to pass, so "
        "the wait for data may read too low. Record at least 30 steps."
    )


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


@note
def steps_not_recorded(steps: int, reason: str) -> str:
    return f"{steps} more step(s) were left out: {reason}."


@note
def rare_work_outside_models(steps: int, all_steps: int, extra_ns: float) -> str:
    return (
        f"{steps} of the {all_steps} steps spent {extra_ns / 1e6:,.0f} ms more outside "
        "models than the others, as when saving a checkpoint. The figures are those of a usual step."
    )
