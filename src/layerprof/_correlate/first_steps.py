"""Gives the few steps that are timed in detail on a device the waits that the whole loop has.

They come at its start, when no backlog hides the host's work. And they may miss a wait that comes only now and then.
"""

import statistics
from collections.abc import Sequence
from dataclasses import replace

from layerprof_probe.protocol.messages import (
    IN_CODE,
    OUTSIDE_MODELS,
    PLAIN_PASSES,
    UNNAMED,
    Pass,
    Pattern,
    RangeKind,
    RangeTime,
    ScriptStep,
    Turn,
)

from . import step_notes
from .step_choice import StepChoice, pauses_ns
from .turns import time_outside_ns

#: The first steps stand unless they differ by this share of a step.
LEAST_SHARE = 0.02


def as_in_whole_loop(steps: Sequence[ScriptStep], choice: StepChoice, steady: Sequence[Turn]) -> list[ScriptStep]:
    """The first steps get the wait that the steady ones have. A tracer can slow those, so only pauses are added."""
    counted = [step for step in steps if step.pass_ is Pass.LATENCY and step.number not in choice.excluded]
    if not counted:
        return list(steps)
    usual = statistics.median if choice.variation.pattern is Pattern.SAME else statistics.fmean
    step_ns, outside_ns = usual(step.duration_ns for step in counted), [time_outside_ns(turn) for turn in steady]
    surplus_ns = usual(step.outside_ns for step in counted) - statistics.fmean(outside_ns)
    idle_ns = usual(sum(map(_idle_ns, step.ranges)) for step in counted)
    missing_ns = min(-surplus_ns, pauses_ns(outside_ns, step_ns))
    if missing_ns >= LEAST_SHARE * step_ns:
        choice.notes.append(step_notes.first_steps_waited_less(missing_ns / 1000, len(steady)))
        in_code_ns = missing_ns * _share_of_code_in_pauses(steady)
        return [_with(step, missing_ns, in_code_ns) if step.pass_ is Pass.LATENCY else step for step in steps]
    if min(surplus_ns, idle_ns) < LEAST_SHARE * step_ns:
        return list(steps)
    choice.notes.append(step_notes.first_steps_waited_more(min(surplus_ns, idle_ns) / 1000, len(steady)))
    share = min(1, surplus_ns / idle_ns)
    return [_without(step, share) if step.pass_ in PLAIN_PASSES else step for step in steps]


def _share_of_code_in_pauses(steady: Sequence[Turn]) -> float:
    """The rest of them is waiting for data."""
    excess_ns = {}
    for place in OUTSIDE_MODELS:
        times_ns = [turn.places.get(place, 0) for turn in steady]
        excess_ns[place] = max(0, statistics.fmean(times_ns) - statistics.median_low(times_ns))
    return excess_ns[IN_CODE] / (sum(excess_ns.values()) or 1)


def _with(step: ScriptStep, idle_ns: float, in_code_ns: float) -> ScriptStep:
    """More of the device's idle time: that much in the user's code, and the rest in the longest wait for data."""
    ranges = [replace(each) for each in step.ranges]
    code = next((each for each in ranges if each.name == UNNAMED), None)
    data = max((each for each in ranges if each.kind is RangeKind.DATA), key=lambda each: each.self_ns, default=code)
    for time, added_ns in ((code, round(in_code_ns)), (data, round(idle_ns - in_code_ns))):
        if time:
            time.duration_ns += added_ns
            time.self_ns += added_ns
    total_ns = round(idle_ns)
    return replace(step, duration_ns=step.duration_ns + total_ns, outside_ns=step.outside_ns + total_ns, ranges=ranges)


def _idle_ns(time: RangeTime) -> int:
    """A sampled function's is in its range's too."""
    is_sampled = time.kind is RangeKind.FUNCTION and time.location is not None
    return 0 if is_sampled else max(0, time.self_ns - (time.launched_ns or 0))


def _without(step: ScriptStep, share: float) -> ScriptStep:
    """That share of the device's idle time outside models."""
    hidden_ns = [round(share * _idle_ns(each)) for each in step.ranges]
    ranges = [
        replace(each, duration_ns=max(0, each.duration_ns - time_ns), self_ns=each.self_ns - time_ns)
        for each, time_ns in zip(step.ranges, hidden_ns, strict=True)
    ]
    total_ns = sum(hidden_ns)
    return replace(step, duration_ns=step.duration_ns - total_ns, outside_ns=step.outside_ns - total_ns, ranges=ranges)
