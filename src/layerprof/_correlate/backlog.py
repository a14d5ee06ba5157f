"""Holds a device's first steps, which are the ones that are timed in detail, against the rest of the loop.

A burst of kernels, such as a periodic update, leaves the device a backlog that hides the host's work in the steps
after it. The first steps may come before any, and then show a wait that the loop as a whole does not have.
"""

import statistics
from collections.abc import Sequence
from dataclasses import replace

from layerprof_probe.protocol.messages import PLAIN_PASSES, Pass, Pattern, RangeKind, RangeTime, ScriptStep

from . import step_notes
from .step_choice import StepChoice

#: The first steps stand unless they differ by this share of a step.
LEAST_SHARE = 0.02


def as_in_whole_loop(steps: Sequence[ScriptStep], choice: StepChoice, outside_ns: Sequence[int]) -> list[ScriptStep]:
    """`outside_ns` has each steady step's time outside models. A tracer can slow later steps, so none is added."""
    counted = [step for step in steps if step.pass_ is Pass.LATENCY and step.number not in choice.excluded]
    if not counted:
        return list(steps)
    usual = statistics.median if choice.variation.pattern is Pattern.SAME else statistics.fmean
    surplus_ns = usual(step.outside_ns for step in counted) - statistics.fmean(outside_ns)
    idle_ns = usual(sum(map(_idle_ns, step.ranges)) for step in counted)
    if min(surplus_ns, idle_ns) < LEAST_SHARE * usual(step.duration_ns for step in counted):
        return list(steps)
    choice.notes.append(step_notes.first_steps_waited_more(min(surplus_ns, idle_ns) / 1000, len(outside_ns)))
    share = min(1, surplus_ns / idle_ns)
    return [_without(step, share) if step.pass_ in PLAIN_PASSES else step for step in steps]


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
