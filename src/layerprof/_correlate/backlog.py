"""Takes out of a loop's turns the waits that only an empty queue shows.

A device's backlog hides the host's work. There is none at the start of a loop, nor after our own work, so those turns
may show a wait that the loop as a whole does not have.
"""

import statistics
from collections import defaultdict
from collections.abc import Collection, Sequence
from itertools import groupby

from layerprof_probe.protocol.messages import (
    OUTSIDE_MODELS,
    Turn,
)

from .._model.schema import LoopKind
from .turns import Divided, had_profiler, has_activity, time_outside_ns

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
