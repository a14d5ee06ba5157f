"""Divides all the time of a script's loop between its steps, its other calls of models, and rare work."""

import statistics
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace

import polars as pl

from layerprof_probe.protocol.messages import (
    IN_CODE,
    IN_DATA,
    IN_LOADER_START,
    OUTSIDE_MODELS,
    Activity,
    Cause,
    LoopResult,
    RangeKind,
    Share,
    Sighting,
    Turn,
)

from .._model.schema import SCHEMAS, LoopKind
from . import backlog
from .turns import Divided, Row, Usual, had_profiler, has_activity, time_outside_ns

TRAINING_STEPS, STEPS, STARTING_WORKERS = "training steps", "steps", "starting the data workers"
IDLE_AFTER_SYNC, RARE_LOADING = "device idle after a sync", "rare work in loading data"
COMPILING = Row(Cause.COMPILING.value, LoopKind.RARE)
#: Work that comes more often is part of the steps' mean. So is work that has less of the loop's time.
MOST_RARE_SHARE, LEAST_LOOP_SHARE = 1 / 7.5, 0.01
#: A machine's own pauses are shorter than this, so only longer work is believed on one sighting.
ONCE_NS = 60_000_000
#: An input that is this much larger than usual explains a slow model.
LARGER_INPUT = 1.2
#: Up to this many calls' time, what comes just before and after an activity is its own.
EDGE_CALLS = 3
#: So is this share of it, in its own function. The activity's tables are of its calls, and could not explain more.
EDGE_SHARE = 0.1
#: Work that takes this many times as long as the frequent work is other work.
OTHER_WORK_RATIO = 4
#: The host's usual work may take this many times as long in one turn.
HOST_SCATTER = 1.5
#: It mostly differs by under this share.
SAME_WORK_SHARE = 0.1
#: The stretch is cut to whole cycles if it is further than this from them.
CYCLE_TOLERANCE = 0.02
#: A model's first call after data workers start may take this many times its usual time more.
AFTER_FORK_RATIO = 20
#: Where queued work runs on the host's cores, a step may take this many times as long while later ones are queued.
QUEUEING_RATIO = 5
_PLACES = {
    IN_CODE: "your code",
    IN_DATA: "loading data",
    "forward": "a model's call",
    "backward": "the backward pass",
    "optimizer": "the optimizer",
}
RARE_IN_MODELS = [f"rare work in {_PLACES[place]}" for place in ("forward", "backward")]


@dataclass(frozen=True)
class Loop:
    table: pl.DataFrame
    #: The numbers of the turns that had rare work.
    with_rare_work: set[int]
    core_wait_pct: float | None
    #: By its number, each step that nothing but the script's own work had a part in.
    plain_steps_ns: dict[int, float] = field(default_factory=dict)
    inputs_vary: bool = False
    #: On a device, the steps in which its queue was steady.
    steady: list[Turn] = field(default_factory=list)


def divide(
    turns: Sequence[Turn],
    activities: Sequence[Activity],
    is_training: bool,
    workers: int,
    on_device: bool,
    in_background: bool = False,
) -> Loop:
    """What a profiler added to a turn is left out, as the rest of layerprof's own work is.

    `in_background` says that the runtime has threads which go on while we hold the script up.
    """
    stepped = [turn for turn in turns if turn.has_step]
    if not stepped:
        return Loop(pl.DataFrame(schema=SCHEMAS["loop"]), set(), None)
    usual = Usual(stepped, workers > 0, on_device)
    if on_device:
        # A profiler leaves the device's queue empty for the next turn too.
        profiled = {turn.number for turn in turns if turn.is_profiled}
        turns = [replace(turn, is_profiled=turn.is_profiled or turn.number - 1 in profiled) for turn in turns]
    divided = [Divided(turn, usual.unprofiled_ns(turn)) for turn in turns]
    _add_activities(divided, activities, on_device)
    without_loader = {each.name for each in activities if each.loop and not _loads_data(each.loop)}
    for each in divided:
        if each.turn.has_step:
            _divide_excess(each, usual, without_loader)
    if on_device or in_background:
        backlog.take_out_our_idle_time(divided)
    if on_device:
        backlog.hold_activities_to_steady_turns(divided)
    else:
        _name_the_unnamed(divided)
    _hold_rare_work_to_unprofiled(divided)
    _add_last_rare_work(divided)
    if not divided[-1].turn.has_step and not divided[-1].times_ns:
        divided.pop()
    _keep_only_rare(divided)
    rare = {each.turn.number for each in divided if any(row.kind is LoopKind.RARE for row in each.times_ns)}
    # Workers get ahead while we profile, so with them the later steps wait too little.
    steady = backlog.steady_steps(divided, rare) if on_device and not workers else []
    if steady:
        backlog.hold_steps_to_steady_ones(divided, rare, steady)
    _give_to_steps(divided, {each.name for each in activities if each.is_part_of_steps})
    seen = Counter(row for each in divided for row in each.times_ns)
    table = _table(_whole_cycles(divided), TRAINING_STEPS if is_training else STEPS, seen)
    plain_ns = _plain_steps_ns(divided, workers)
    return Loop(table, rare, _core_wait_pct(stepped), plain_ns, usual.inputs_vary, [each.turn for each in steady])


def _give_to_steps(divided: Sequence[Divided], names: Collection[str]) -> None:
    for each in divided:
        for row in [row for row in each.times_ns if row.name in names]:
            each.give_to_step(row)


def _plain_steps_ns(divided: Sequence[Divided], workers: int) -> dict[int, float]:
    """Workers get ahead under a profiler, so the steps just after it are not plain."""
    found, plain_from = {}, 0
    for each in divided:
        turn = each.turn
        if had_profiler(turn):
            plain_from = turn.number + 1 + 2 * workers
        elif turn.has_step and turn.number >= plain_from and not has_activity(turn):
            inner_ns = sum(time for row, time in each.times_ns.items() if row.kind is LoopKind.INNER_CALLS)
            found[turn.number] = each.step_ns + inner_ns
    return found


def _add_activities(divided: Sequence[Divided], activities: Sequence[Activity], on_device: bool) -> None:
    shares: dict[str, list[Share]] = defaultdict(list)
    for each in divided:
        for number, share in each.turn.shares.items():
            shares[activities[number].name].append(share)
    for each in divided:
        for number, share in each.turn.shares.items():
            activity = activities[number]
            is_apart = any(other.is_apart for other in shares[activity.name])
            row = Row(activity.name, LoopKind.CALLS if is_apart else LoopKind.INNER_CALLS, None, activity.location)
            slowed_ns = _slowed_by_ns(share, shares[activity.name])
            # A device may finish a profiled call while we wait for it, in time that is not counted.
            each.times_ns[row] += share.duration_ns - (slowed_ns if on_device else max(0, slowed_ns))
            each.calls[row] += share.calls
            if share.has_compiled and slowed_ns > 0:
                each.times_ns[COMPILING] += slowed_ns
                each.calls[COMPILING] = 1


def _slowed_by_ns(share: Share, alike: Sequence[Share]) -> float:
    plain_calls = sum(each.calls - each.profiled_calls for each in alike)
    if not plain_calls:
        return 0
    return share.profiled_ns - share.profiled_calls * sum(each.plain_ns for each in alike) / plain_calls


def _loads_data(loop: LoopResult) -> bool:
    return any(each.kind is RangeKind.DATA for step in loop.steps for each in step.ranges)


def _divide_excess(divided: Divided, usual: Usual, without_loader: Collection[str]) -> None:
    turn = divided.turn
    usual_ns = usual.of_size_ns(turn) if turn.is_profiled else usual.duration_ns
    excess_ns, no_core_ns = divided.step_ns - usual_ns, turn.causes.get(Cause.NO_CORE, 0)
    places = usual.excess_by_place(turn)
    for cause in (Cause.COMPILING, Cause.GARBAGE):
        if (time_ns := min(excess_ns - no_core_ns, turn.causes.get(cause, 0))) > usual.rare_from_ns:
            divided.move(Row(cause.value, LoopKind.RARE), time_ns)
            # Tracing and loading the result take longer than the compiler reports.
            if cause is Cause.COMPILING:
                divided.move(COMPILING, excess_ns - time_ns)
                return
            excess_ns -= time_ns
    if excess_ns <= no_core_ns:
        return
    # A wait for a core makes no work rare. But rare work may wait for its own threads, and that is part of its time.
    rare_from_ns = usual.rare_from_ns * excess_ns / (excess_ns - no_core_ns)
    apart = [row for row in divided.times_ns if row.kind is LoopKind.CALLS]
    activity = max(apart, key=divided.times_ns.__getitem__, default=None)
    if turn.is_profiled and sum(places.values()) > 2 * excess_ns:
        places = {place: time for place, time in places.items() if place in OUTSIDE_MODELS}
    whole_ns = sum(places.values()) or 1
    places = {place: excess_ns * time_ns / whole_ns for place, time_ns in places.items()}
    if activity:
        for place, time_ns in _activitys_edges(turn, places, activity.name not in without_loader).items():
            divided.move(activity, time_ns)
            places[place] -= time_ns
    if places.get(IN_LOADER_START, 0) > 0:
        for place in _slowed_by_new_workers(places, turn, usual):
            places[IN_LOADER_START] += places.pop(place)
    if not activity and _only_follows_sync(turn, usual):
        idle_ns = sum(places.pop(place, 0) for place in (IN_CODE, IN_DATA))
        if idle_ns > rare_from_ns:
            divided.move(Row(IDLE_AFTER_SYNC, LoopKind.RARE), idle_ns)
    for place, time_ns in places.items():
        sightings: list[Sighting | None] = [each for each in turn.sightings if each.place == place]
        for sighting in sightings or [None]:
            own_ns = time_ns * sighting.share if sighting else time_ns
            is_rare = own_ns > rare_from_ns
            if activity and place == IN_CODE and (not is_rare or _is_activitys(sighting, own_ns, divided, activity)):
                divided.move(activity, own_ns)
            elif is_rare and not _is_usual_kind_of_excess(place, turn, usual):
                divided.move(_rare_row(place, sighting), own_ns)


def _only_follows_sync(turn: Turn, usual: Usual) -> bool:
    """The host waited for the device, which then waited for no more than the work that the host does in every step."""
    outside_ns = time_outside_ns(turn)
    # A short queue makes a short wait. Other work would hardly leave the device idle for just that long.
    if abs(outside_ns - usual.host_outside_ns) < SAME_WORK_SHARE * usual.host_outside_ns:
        return True
    has_waited = (turn.host_outside_ns or 0) - outside_ns > usual.host_outside_ns + usual.duration_ns
    return has_waited and outside_ns < HOST_SCATTER * usual.host_outside_ns


def _slowed_by_new_workers(excess_ns: dict[str, float], turn: Turn, usual: Usual) -> list[str]:
    """Their first batch is late. And after a fork, the models' first write to each page of memory copies it."""
    in_models = [place for place in excess_ns if place not in OUTSIDE_MODELS]
    slowed = [place for place in in_models if excess_ns[place] < AFTER_FORK_RATIO * usual.places[place]]
    slowed = [place for place in slowed if not _is_usual_kind_of_excess(place, turn, usual)]
    return [*slowed, IN_DATA] if IN_DATA in excess_ns else slowed


def _activitys_edges(turn: Turn, excess_ns: dict[str, float], may_load: bool) -> dict[str, float]:
    """Its first batch, and its calls before it was recognised, come before its first call.

    The code between its calls also runs once before or after them.
    """
    edges: dict[str, float] = {place: turn.leading.get(place, 0) for place in (IN_DATA, IN_LOADER_START) if may_load}
    edges["forward"] = turn.leading.get("forward", 0)
    edges[IN_CODE] = sum(share.code_ns / max(1, share.calls - 1) for share in turn.shares.values())
    return {place: min(time_ns, excess_ns[place]) for place, time_ns in edges.items() if place in excess_ns}


def _is_activitys(sighting: Sighting | None, time_ns: float, divided: Divided, activity: Row) -> bool:
    """Of the user's code, such as that which adds up its results."""
    edge_ns = EDGE_CALLS * divided.times_ns[activity] / divided.calls[activity]
    if sighting:
        return sighting.is_in_activity and time_ns < max(edge_ns, EDGE_SHARE * divided.times_ns[activity])
    return time_ns < edge_ns


def _is_usual_kind_of_excess(place: str, turn: Turn, usual: Usual) -> bool:
    """Workers deliver in bursts, and a model takes longer on more input."""
    if place == IN_DATA:
        return usual.has_workers
    if usual.shares_cores and place not in OUTSIDE_MODELS and turn.input_size == usual.input_size:
        return turn.duration_ns < QUEUEING_RATIO * usual.duration_ns
    return place in ("forward", "backward") and turn.input_size > LARGER_INPUT * usual.input_size


def _rare_row(place: str, sighting: Sighting | None) -> Row:
    if place == IN_LOADER_START:
        return Row(STARTING_WORKERS, LoopKind.RARE)
    function, location = (sighting.function, sighting.location) if sighting else (None, None)
    where = function if function and place == IN_CODE else _PLACES.get(place, place)
    return Row(f"rare work in {where}", LoopKind.RARE, function, location)


def _name_the_unnamed(divided: Sequence[Divided]) -> None:
    """Samples may miss work in the user's code, which is then taken for work of the same length that they found.

    Not so beside a device, where the host may only have waited in the function that they found.
    """
    unnamed = Row(f"rare work in {_PLACES[IN_CODE]}", LoopKind.RARE)
    found = {row: time for each in divided for row, time in each.times_ns.items() if str(row.function) in row.name}
    for each in divided:
        time_ns = each.times_ns.get(unnamed, 0)
        if alike := [row for row, other_ns in found.items() if other_ns / 2 < time_ns < 2 * other_ns]:
            each.times_ns[alike[0]] += each.times_ns.pop(unnamed)
            each.calls[alike[0]] = each.calls.pop(unnamed)


def _hold_rare_work_to_unprofiled(divided: Sequence[Divided]) -> None:
    """A profiler slows code that runs many small operators, such as a metric for each sample, ten times or more."""
    plain_ns: dict[Row, list[float]] = defaultdict(list)
    for each in divided:
        for row, time_ns in each.times_ns.items():
            if row.kind is LoopKind.RARE and row.function and not had_profiler(each.turn):
                plain_ns[row].append(time_ns)
    for each in divided:
        for row in plain_ns.keys() & each.times_ns.keys():
            if each.times_ns[row] > max(plain_ns[row]):
                each.times_ns[row] = statistics.mean(plain_ns[row])


def _add_last_rare_work(divided: Sequence[Divided]) -> None:
    """Of what follows the last step, only work that the loop has done before is the loop's."""
    *earlier, last = divided
    if last.turn.has_step:
        return
    for sighting in last.turn.sightings:
        row, time_ns = _rare_row(IN_CODE, sighting), sighting.share * last.turn.places[IN_CODE]
        before_ns = [each.times_ns[row] for each in earlier if row in each.times_ns]
        if before_ns and time_ns / 2 < statistics.median(before_ns) < 2 * time_ns:
            last.times_ns[row], last.calls[row] = statistics.median(before_ns), 1


def _keep_only_rare(divided: Sequence[Divided]) -> None:
    whole_ns = sum(each.step_ns + sum(each.times_ns.values()) for each in divided)
    turns: dict[Row, list[Divided]] = defaultdict(list)
    for each in divided:
        for row in each.times_ns:
            turns[row].append(each)
    rare = [row for row in turns if row.kind is LoopKind.RARE]
    # A turn with another activity is not counted as a step, so its work cannot be left to the steps' mean.
    in_steps = {row: {id(each) for each in turns[row] if not has_activity(each.turn)} for row in rare}
    # Frequent work may go by several names, since samples find it in several places.
    is_common = len(set().union(*in_steps.values())) > max(2, 3 * MOST_RARE_SHARE * len(divided))
    common_ns = statistics.median(each.times_ns[row] for row in rare for each in turns[row]) if is_common else 0
    for row in rare:
        total_ns, count = sum(each.times_ns[row] for each in turns[row]), len(turns[row])
        is_like_common = total_ns / count < OTHER_WORK_RATIO * common_ns
        is_frequent = len(in_steps[row]) > (count / 2 if is_like_common else max(1, MOST_RARE_SHARE * len(divided)))
        is_frequent &= row.name != Cause.COMPILING
        if is_frequent or total_ns < LEAST_LOOP_SHARE * whole_ns or (count < 3 and total_ns < count * ONCE_NS):
            for each in turns[row]:
                each.give_to_step(row)


def _whole_cycles(divided: Sequence[Divided]) -> Sequence[Divided]:
    """A stretch that begins and ends anywhere in a cycle gives the largest activity too much or too little."""
    totals: Counter[Row] = Counter()
    for each in divided:
        totals.update(each.times_ns)
    places = {row: [place for place, each in enumerate(divided) if row in each.times_ns] for row in totals}
    cyclic = [row for row, _ in totals.most_common() if _is_cyclic(row, places[row], len(divided))]
    steps = sum(each.turn.has_step for each in divided)
    if all(abs(steps / (_period(places[row]) * len(places[row])) - 1) <= CYCLE_TOLERANCE for row in cyclic):
        return divided
    first, last = places[cyclic[0]][0], places[cyclic[0]][-1]
    cut = divided[first + 1 : last + 1]
    # An activity that comes after the last step has no turn of its own, and the first one's step makes up for that.
    if not cut[-1].turn.has_step:
        cut = [Divided(divided[first].turn, divided[first].step_ns), *cut]
    counts = Counter(row for each in cut for row in each.times_ns)
    # What opens a cycle falls in the same turn as what closes the one before, so the last turn lacks it.
    for row in cyclic[1:] if not divided[last].turn.has_step else ():
        if row in divided[first].times_ns and row not in divided[last].times_ns:
            cut[0].times_ns[row], cut[0].calls[row] = divided[first].times_ns[row], divided[first].calls[row]
            counts[row] += 1
    return cut if counts.keys() == totals.keys() else divided


def _period(places: Sequence[int]) -> float:
    return (places[-1] - places[0]) / (len(places) - 1)


def _is_cyclic(row: Row, places: Sequence[int], turns: int) -> bool:
    """Work that stops for good, as a warm-up does, is not."""
    if len(places) < 2 or row.name == Cause.COMPILING:
        return False
    return max(places[0], turns - 1 - places[-1]) <= 1.5 * _period(places)


def _table(divided: Sequence[Divided], steps_name: str, seen: Counter[Row]) -> pl.DataFrame:
    steps = Row(steps_name, LoopKind.STEPS)
    times_ns: dict[Row, float] = {steps: sum(each.step_ns for each in divided)}
    calls = Counter({steps: sum(each.turn.has_step for each in divided)})
    for each in divided:
        calls.update(each.calls)
        for row, time_ns in each.times_ns.items():
            times_ns[row] = times_ns.get(row, 0) + time_ns
    rows = [
        vars(row) | {"rank": 0, "calls": calls[row], "total_ns": round(time), "recurs": row is steps or seen[row] > 1}
        for row, time in times_ns.items()
    ]
    return pl.DataFrame(rows, schema=SCHEMAS["loop"])


def _core_wait_pct(turns: Sequence[Turn]) -> float | None:
    known = [turn for turn in turns if Cause.NO_CORE in turn.causes and not turn.is_profiled]
    whole_ns = sum(turn.duration_ns for turn in known)
    return min(100, 100 * sum(turn.causes[Cause.NO_CORE] for turn in known) / whole_ns) if whole_ns else None
