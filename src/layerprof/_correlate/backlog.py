"""Gives the few steps that are timed in detail the waits that the whole loop has.

A device's backlog hides the host's work. There is none at the start of a loop, where the steps are timed in detail, nor
after our own work, so those steps may show a wait that the loop as a whole does not have. They may also miss one that
comes only now and then.
"""

import statistics
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import replace
from itertools import groupby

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

from .._model.schema import LoopKind
from . import step_notes
from .step_choice import StepChoice, pauses_ns
from .turns import Divided, had_profiler, has_activity, time_outside_ns

#: The first steps stand unless they differ by this share of a step.
LEAST_SHARE = 0.02
#: It takes so many steps with a steady queue to stand for the others.
FEWEST_STEADY = 20


def take_out_our_idle_time(divided: Sequence[Divided]) -> None:
    """A profiler empties a device's queue, so that the host's next long work is no longer hidden behind it.

    And tf.data's wait at the end of an epoch can grow by as long as we held that epoch up. So a function costs no more
    than it usually did at times with no work of ours before them.
    """
    steady_ns: dict[str, list[float]] = defaultdict(list)
    disturbed: list[tuple[str, Divided]] = []
    last_profiled, last_seen = -1, dict[str, int]()
    # What follows the last step has not been given its time.
    for place, each in enumerate(each for each in divided if each.turn.has_step):
        turn = each.turn
        if had_profiler(turn) or turn.was_held:
            last_profiled = place
        for function in {sighting.function for sighting in turn.sightings if sighting.place in OUTSIDE_MODELS}:
            if last_profiled >= last_seen.get(function, 0):
                disturbed.append((function, each))
            else:
                steady_ns[function].append(sum(time for row, time in each.times_ns.items() if row.function == function))
            last_seen[function] = place + 1
    for function, each in disturbed:
        for row in [row for row in each.times_ns if row.function == function and function in steady_ns]:
            each.times_ns[row] = min(each.times_ns[row], statistics.median_high(steady_ns[function]))


def hold_activities_to_steady_turns(divided: Sequence[Divided]) -> None:
    """Likewise for the host's work in a validation, which a long queue of training steps may hide."""
    for row in {row for each in divided for row in each.times_ns if row.kind is LoopKind.CALLS}:
        steady_ns, disturbed, was_profiled = [], [], False
        for each in divided:
            was_profiled |= each.turn.is_profiled
            if row not in each.times_ns or not each.calls[row]:
                continue
            if was_profiled or any(share.profiled_calls for share in each.turn.shares.values()):
                disturbed.append(each)
            else:
                steady_ns.append(each.times_ns[row] / each.calls[row])
            was_profiled = False
        for each in disturbed if steady_ns else ():
            each.times_ns[row] = min(each.times_ns[row], max(steady_ns) * each.calls[row])


def steady_steps(divided: Sequence[Divided], rare: Collection[int]) -> list[Divided]:
    """A device's queue is empty at the start and after our own work. It fills early in a run without any."""
    runs = [list(run) for is_ours, run in groupby(divided, lambda each: had_profiler(each.turn)) if not is_ours]
    longest = max(runs, key=len, default=[])
    steady = [each for each in longest[len(longest) // 3 :] if _is_only_a_step(each.turn, rare)]
    return steady if len(steady) >= FEWEST_STEADY else []


def hold_steps_to_steady_ones(divided: Sequence[Divided], rare: Collection[int], steady: Sequence[Divided]) -> None:
    """What a full queue hides of the host's work is no cost of the loop's."""
    numbers = {each.turn.number for each in steady}
    others = [each for each in divided if _is_only_a_step(each.turn, rare) and each.turn.number not in numbers]
    step_ns, outside_ns = (
        statistics.fmean(each.step_ns for each in steady),
        statistics.fmean(time_outside_ns(each.turn) for each in steady),
    )
    shown_ns = [max(0, min(each.step_ns - step_ns, time_outside_ns(each.turn) - outside_ns)) for each in others]
    surplus_ns = min(sum(each.step_ns - step_ns for each in others), sum(shown_ns))
    for each, time_ns in zip(others, shown_ns, strict=True) if surplus_ns > 0 else ():
        each.step_ns -= surplus_ns * time_ns / sum(shown_ns)


def _is_only_a_step(turn: Turn, rare: Collection[int]) -> bool:
    return turn.has_step and turn.number not in rare and not has_activity(turn)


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
