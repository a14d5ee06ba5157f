"""A loop's rows, from turns as the probe gives them."""

import random
import statistics

import pytest

from layerprof._correlate import first_steps, loop, step_choice
from layerprof_probe.protocol.messages import (
    IN_CODE,
    IN_DATA,
    IN_LOADER_START,
    UNNAMED,
    Activity,
    Cause,
    Pass,
    Pattern,
    RangeKind,
    RangeTime,
    ScriptStep,
    Share,
    Sighting,
    Turn,
)
from layerprof_probe.script.device_time import Clock, Mark
from layerprof_probe.script.sampler import Frame
from layerprof_probe.script.sightings import (
    Glimpse,
    Spot,
    beyond_usual_code,
    name_together,
    sampled_times,
    sightings,
    with_device_idle,
)

STEP_NS = 20_000_000


def turns(exposed_ns):
    """On a device. Every tenth saves, and shows so much of that, or 100 ms after a profiler has emptied the queue."""
    for number in range(80):
        saves = number % 10 == 9
        in_code_ns = saves * (100_000_000 if number in (19, 29) else exposed_ns)
        places = {"forward": STEP_NS, IN_CODE: in_code_ns}
        seen = [Sighting(IN_CODE, "save", None)] if saves else []
        yield Turn(number, 15 <= number < 28, True, 0, sum(places.values()), places, sightings=seen)


@pytest.mark.parametrize("exposed_ms", [0, 40, 100])
def test_host_work_costs_what_it_does_with_no_profiler_before_it(exposed_ms):
    table = loop.divide(list(turns(exposed_ms * 10**6)), [], True, 0, on_device=True).table
    each_step_ns = table["total_ns"].sum() / table["calls"][0]
    assert each_step_ns == pytest.approx(STEP_NS + exposed_ms * 10**5, rel=0.01)


def test_hidden_host_work_that_a_profiler_uncovers_adds_nothing_to_the_loop():
    listed = []
    for number in range(30):
        places = {"forward": STEP_NS, IN_CODE: 15_000_000 * (10 <= number <= 20)}
        listed.append(
            Turn(number, 10 <= number < 20, True, 0, sum(places.values()), places, host_outside_ns=15_000_000)
        )
    assert loop.divide(listed, [], True, 0, on_device=True).table["total_ns"].to_list() == [30 * STEP_NS]


def test_a_validation_costs_what_it_does_behind_a_full_queue():
    listed = [Turn(number, 14 <= number < 28, True, 0, STEP_NS, {"forward": STEP_NS}) for number in range(60)]
    for turn in listed[9::10]:
        turn.shares = {0: Share(8, 10**6 * (360 if turn.number in (19, 29) else 160), True)}
    table = loop.divide(listed, [Activity("validation", None, None)], True, 0, on_device=True).table
    assert table["total_ns"][1] / table["calls"][1] == 20_000_000
    steps = [
        ScriptStep(at, Pass.LATENCY, 0, ms * 10**6, (ms - 20) * 10**6, calls=["m"]) for at, ms in enumerate([20, 50])
    ]
    assert [bool(step.interruption) for step in step_choice.without_uncovered_waits(steps, 20_000_000)] == [False, True]


def each_time_ms(period, extra_ms, leading_ms=None, code_ms=0, seen=()):
    """Once in a period, two calls of another activity take 50 ms, and the turn has `extra_ms` more."""
    listed = []
    for number in range(6 * period):
        turn = Turn(number, places={"forward": STEP_NS})
        if number % period == period - 1:
            turn.places |= {place: time * 10**6 for place, time in extra_ms.items()}
            turn.leading = {place: time * 10**6 for place, time in (leading_ms or {}).items()}
            turn.shares, turn.sightings = {0: Share(2, 50 * 10**6, True, code_ns=code_ms * 10**6)}, list(seen)
        turn.duration_ns = sum(turn.places.values())
        listed.append(turn)
    table = loop.divide(listed, [Activity("validation", None, None)], True, 2, on_device=False).table
    return {name: time / 6e6 for name, time in table.select("name", "total_ns").rows()[1:]}


def test_a_long_metric_in_the_function_that_validates_has_its_own_row():
    seen = [Sighting(IN_CODE, "bleu", None, is_in_activity=True)]
    assert each_time_ms(40, {IN_CODE: 1000}, seen=seen) == pytest.approx({"validation": 50, "rare work in bleu": 1000})


def test_a_checkpoint_is_not_lost_among_frequent_work_and_is_known_to_recur():
    listed = []
    for number in range(299):
        costs = {"log": 24 * (number % 3 == 0), "plot": 50 * (number % 10 == 0), "save": 600 * (number % 100 == 99)}
        places = {"forward": STEP_NS, IN_CODE: sum(costs.values()) * 10**6}
        seen = [Sighting(IN_CODE, max(costs, key=costs.get), None)] if places[IN_CODE] else []
        listed.append(Turn(number, duration_ns=sum(places.values()), places=places, sightings=seen))
    saving = loop.divide(listed, [], True, 0, on_device=False).table.filter(function="save")
    assert saving["recurs"].item() and saving["total_ns"].item() == pytest.approx(
        6e8 * saving["calls"].item(), rel=0.05
    )


@pytest.mark.parametrize(("last", "saves"), [("save", 2), ("upload", 1)])
def test_the_checkpoint_that_ends_a_script_counts_like_the_others(last, saves):
    listed = [Turn(number, duration_ns=STEP_NS, places={"forward": STEP_NS}) for number in range(2, 120)]
    listed[58].places[IN_CODE], listed[58].duration_ns = 10**9, STEP_NS + 10**9
    listed[58].sightings = [Sighting(IN_CODE, "save", None)]
    listed.append(Turn(120, has_step=False, places={IN_CODE: 10**9}, sightings=[Sighting(IN_CODE, last, None)]))
    table = loop.divide(listed, [], True, 0, on_device=False).table
    assert table.select("calls", "total_ns").rows() == [(118, 118 * STEP_NS), (saves, saves * 10**9)]


def test_the_training_loaders_workers_are_no_part_of_the_validation_before_them():
    found = each_time_ms(20, {IN_DATA: 430, IN_LOADER_START: 50}, {IN_DATA: 30})
    assert found == {"validation": 80, loop.STARTING_WORKERS: 450}


def test_a_step_that_a_fork_slows_is_the_workers_cost_and_not_the_validations():
    found = each_time_ms(20, {IN_LOADER_START: 50, "forward": 20 + 30})
    assert found == {"validation": 50, loop.STARTING_WORKERS: 80}


def test_a_validation_gets_none_of_the_next_backward_pass():
    assert each_time_ms(20, {"backward": 8}) == {"validation": 50}


def test_frequent_work_beside_a_rollout_has_a_row_since_no_counted_step_has_it():
    found = each_time_ms(4, {IN_CODE: 60}, seen=[Sighting(IN_CODE, "advantages", None)])
    assert found == {"validation": 50, "rare work in advantages": 60}


def test_two_functions_share_a_turn_and_an_activity_keeps_its_first_batch():
    seen = [Sighting(IN_CODE, "save", None, 0.25), Sighting(IN_CODE, "plot", None, 0.75)]
    found = each_time_ms(20, {IN_CODE: 430}, code_ms=30, seen=seen)
    assert found == {"validation": 80, "rare work in save": 100, "rare work in plot": 300}


@pytest.mark.parametrize(
    ("counts", "shares"),
    [((5, 15), {"turns": 0.25, "each_time_ms": 0.75}), ((2, 9), {"each_time_ms": 1}), ((1, 0), {})],
)
def test_a_function_is_named_only_on_enough_samples(counts, shares):
    stacks = [(Frame(function.__code__, 1),) for function in (turns, each_time_ms)]
    pairs = zip(stacks, counts, strict=True)
    glimpses = [Glimpse(0, 4_000_000, IN_CODE, stack) for stack, count in pairs for _ in range(count)]
    assert {each.function: each.share for each in sightings(sampled_times(glimpses, (), ()), 4_000_000)} == shares


@pytest.mark.parametrize(("rare_ends_ms", "named"), [(30, []), (50, ["turns"])])
def test_the_usual_code_that_follows_rare_work_is_not_named_for_it(rare_ends_ms, named):
    rare, usual = ((Frame(function.__code__, 1),) for function in (turns, each_time_ms))
    seen_ms = range(32, rare_ends_ms + 20, 4)
    glimpses = [Glimpse(0, 1, IN_CODE, rare if at < rare_ends_ms else usual, at * 10**6) for at in seen_ms]
    kept = list(beyond_usual_code(glimpses, (rare_ends_ms + 20) * 10**6, 20 * 10**6))
    assert [each.function for each in sightings(sampled_times(kept, (), ()), 0)] == named


def test_a_function_that_waits_for_the_device_gets_none_of_the_work_after_it():
    waiting, saving = ((Frame(function.__code__, 1),) for function in (turns, each_time_ms))
    ends_ms = range(10, 301, 10)
    glimpses = [Glimpse(end * 10**6, 10**7, IN_CODE, waiting if end <= 200 else saving) for end in ends_ms]
    idle = with_device_idle(glimpses, Clock([Mark(0, 0, None, reached_ns=200 * 10**6)]))
    assert [(each.function, each.share) for each in sightings(sampled_times(idle, (), ()), 0)] == [("each_time_ms", 1)]


def test_profiled_turns_count_as_the_plain_ones_of_their_size():
    sizes, listed = [1, 1, 2, 1, 10, 3] * 10, []
    for number, size in enumerate(sizes):
        is_profiled = 12 <= number < 36
        time_ns = size * STEP_NS + is_profiled * 3_000_000
        listed.append(Turn(number, is_profiled, True, size, time_ns, {"forward": time_ns}))
    whole = loop.divide(listed, [], True, 0, on_device=False)
    assert whole.table["total_ns"].to_list() == [sum(sizes) * STEP_NS]
    assert whole.inputs_vary and list(whole.plain_steps_ns) == [*range(12), *range(36, 60)]


def test_passes_in_blocks_keep_steps_of_the_mean_size():
    plain, traced = [1, 16, 2, 16, 1, 3, 16, 1, 2, 1, 1, 2], [1, 2, 1, 1, 3, 2, 1, 16, 1, 2] * 2
    passes = [Pass.LATENCY] * len(plain) + [Pass.LAYERS] * len(traced)
    steps = [
        ScriptStep(number, pass_, 0, size * STEP_NS, calls=["m"], input_size=size, fingerprint=size)
        for number, (pass_, size) in enumerate(zip(passes, plain + traced, strict=True))
    ]
    excluded = step_choice.of_script(steps, 0, steps_with_lead=0).excluded
    for pass_ in (Pass.LATENCY, Pass.LAYERS):
        kept = [step.input_size for step in steps if step.pass_ is pass_ and step.number not in excluded]
        assert sum(kept) / len(kept) == pytest.approx(sum(plain + traced) / len(steps), rel=0.1)


def _with_rare_work(number, rare_ms, **more):
    places = {"forward": STEP_NS, IN_CODE: rare_ms * 10**6}
    seen = [Sighting(IN_CODE, "fit", "train.py:9", 1, False)] if rare_ms else []
    return Turn(number, duration_ns=sum(places.values()), places=places, sightings=seen, **more)


def test_a_stall_after_we_held_an_epoch_up_counts_as_the_others_do():
    stalls_ms = {20: 75, 40: 600, 60: 75, 80: 75, 100: 75}
    listed = [_with_rare_work(number, stalls_ms.get(number, 0), was_held=number == 28) for number in range(1, 101)]
    table = loop.divide(listed, [], True, 0, on_device=False, in_background=True).table
    assert table.filter(function="fit").select("calls", "total_ns").row(0) == (5, 5 * 75 * 10**6)


def test_rare_work_keeps_its_wait_for_a_core_and_that_wait_alone_is_no_rare_work():
    waits = {Cause.NO_CORE: 30 * 10**6}
    times_ms = {number: 30 if number % 20 else 100 for number in range(10, 101, 10)}
    listed = [
        _with_rare_work(number, times_ms.get(number, 0), causes=waits if number in times_ms else {})
        for number in range(1, 101)
    ]
    table = loop.divide(listed, [], True, 0, on_device=False).table
    assert table.filter(function="fit").select("calls", "total_ns").row(0) == (5, 5 * 100 * 10**6)


@pytest.mark.parametrize(
    ("wait_ms", "idle_ms", "name"),
    [(200, 100, loop.IDLE_AFTER_SYNC), (110, 80, loop.IDLE_AFTER_SYNC), (200, 400, "rare work in your code")],
)
def test_a_sync_that_uncovers_the_hosts_usual_work_is_no_rare_work(wait_ms, idle_ms, name):
    listed = []
    for number in range(1, 61):
        syncs = number % 10 == 0
        places = {"forward": 100 * 10**6, IN_CODE: syncs * idle_ms * 10**6}
        on_host_ns = (wait_ms + idle_ms if syncs else 80) * 10**6
        listed.append(Turn(number, duration_ns=sum(places.values()), places=places, host_outside_ns=on_host_ns))
    rare = loop.divide(listed, [], True, 0, on_device=True).table.filter(kind="rare")
    assert rare.select("name", "total_ns").rows() == [(name, 6 * idle_ms * 10**6)]


@pytest.mark.parametrize(("later_ms", "step_ms"), [(3, 16), (0, 15), (8, 21), (12, 21)])
def test_the_first_steps_on_a_device_keep_only_the_wait_that_the_whole_loop_has(later_ms, step_ms):
    code = RangeTime("code", RangeKind.FUNCTION, None, 8 * 10**6, 8 * 10**6, launched_ns=2 * 10**6)
    steps = [ScriptStep(number, Pass.LATENCY, 0, 21 * 10**6, 8 * 10**6, [code]) for number in range(6)]
    later = [Turn(number, places={IN_CODE: later_ms * 10**6}) for number in range(50)]
    held = first_steps.as_in_whole_loop(steps, step_choice.of_script(steps, 0, 0), later)
    assert {(step.duration_ns, step.ranges[0].self_ns) for step in held} == {(step_ms * 10**6, (step_ms - 13) * 10**6)}


@pytest.mark.parametrize("place", [IN_CODE, IN_DATA])
@pytest.mark.parametrize(
    "paused",
    [range(0, 420, 5), range(4, 420, 6), range(6, 420, 7), random.Random(1).sample(range(420), 80)],
    ids=["every 5", "every 6", "missed by the first steps", "at random"],
)
def test_a_pause_that_a_devices_few_plain_steps_meet_once_or_never_is_in_the_step(paused, place):
    def step(number):
        idle_ns = 12 * 10**6 * (number in paused)
        code_ns, data_ns = (idle_ns, 0) if place == IN_CODE else (0, idle_ns)
        code = RangeTime(UNNAMED, RangeKind.FUNCTION, None, code_ns, code_ns)
        data = RangeTime("DataLoader", RangeKind.DATA, 1, data_ns, data_ns)
        return ScriptStep(number, Pass.LATENCY, 0, 16 * 10**6 + idle_ns, idle_ns, [code, data])

    steps = [step(number) for number in range(6)]
    later = [Turn(number, places={place: step(number).outside_ns}) for number in range(210, 420)]
    choice = step_choice.of_script(steps, 0, 0, (), {turn.number: turn.places[place] for turn in later})
    counted = [
        each for each in first_steps.as_in_whole_loop(steps, choice, later) if each.number not in choice.excluded
    ]
    mean_ns = statistics.fmean(turn.places[place] for turn in later)
    assert choice.variation.pattern is not Pattern.SAME
    assert statistics.fmean(each.duration_ns for each in counted) == pytest.approx(16 * 10**6 + mean_ns, rel=0.02)
    in_place_ns = statistics.fmean(each.ranges[place == IN_DATA].self_ns for each in counted)
    assert in_place_ns == pytest.approx(mean_ns, rel=0.15)


@pytest.mark.parametrize(("traced_ms", "rare_ms"), [(190, []), (0, [190])])
def test_code_that_our_tracing_of_lines_slows_is_no_rare_work(traced_ms, rare_ms):
    listed = [_with_rare_work(number, 10) for number in range(1, 60)]
    listed.append(_with_rare_work(60, 200, is_profiled=True, traced_ns=traced_ms * 10**6))
    rare = loop.divide(listed, [], True, 0, on_device=False).table.filter(kind="rare")
    assert rare["total_ns"].to_list() == [each * 10**6 for each in rare_ms]


def test_a_step_that_shares_its_core_with_the_queueing_of_others_has_no_rare_work():
    lengths_ns = [{3: 2 * STEP_NS - 10**5, 4: 10**5}.get(number % 10, STEP_NS) for number in range(100)]
    listed = [
        Turn(number, duration_ns=each, places={"forward": each}, host_outside_ns=0)
        for number, each in enumerate(lengths_ns)
    ]
    table = loop.divide(listed, [], True, 0, on_device=False).table
    assert table.select("kind", "total_ns").rows() == [("steps", 100 * STEP_NS)]


def test_a_wait_that_only_an_emptied_queue_shows_is_no_part_of_the_loop():
    listed = [_with_rare_work(number, 4 if number < 40 else 0, is_profiled=number == 30) for number in range(1, 200)]
    whole = loop.divide(listed, [], True, 0, on_device=True)
    assert whole.table["total_ns"].to_list() == [199 * STEP_NS] and {each.places[IN_CODE] for each in whole.steady} == {
        0
    }


def test_a_checkpoint_after_the_last_step_is_no_measure_for_the_others():
    listed = [
        _with_rare_work(number, 0 if number % 10 else 400, is_profiled=number % 10 == 5) for number in range(1, 60)
    ]
    listed.append(_with_rare_work(60, 400, has_step=False))
    rare = loop.divide(listed, [], True, 0, on_device=True).table.filter(function="fit").row(0, named=True)
    assert rare["total_ns"] == rare["calls"] * 400 * 10**6 and rare["calls"] >= 5


def test_the_wait_for_the_next_epochs_first_batch_is_no_part_of_sampling():
    listed = []
    for number in range(1, 61):
        samples = number % 20 == 0
        places = {"forward": STEP_NS, IN_DATA: samples * 8 * 10**6}
        shares = {0: Share(is_apart=True, calls=1, duration_ns=4 * 10**7, plain_ns=4 * 10**7)} if samples else {}
        listed.append(Turn(number, duration_ns=sum(places.values()), places=places, shares=shares))
    table = loop.divide(listed, [Activity("sampling", None, None)], True, 1, on_device=False).table
    assert table.filter(kind="calls").select("calls", "total_ns").row(0) == (3, 3 * 4 * 10**7)


def test_a_metric_that_ran_under_an_activitys_profiler_costs_what_it_does_in_other_epochs():
    listed = []
    for number in range(80):
        turn = Turn(number, places={"forward": STEP_NS, IN_CODE: 0}, has_profiled_activity=number == 19)
        if number % 10 == 9:
            turn.shares[0] = Share(duration_ns=STEP_NS, calls=1, is_apart=True, plain_ns=STEP_NS)
            turn.places[IN_CODE] = 2_000_000_000 if turn.has_profiled_activity else 100_000_000
            turn.sightings = [Sighting(IN_CODE, "accuracy", None)]
        turn.duration_ns = sum(turn.places.values())
        listed.append(turn)
    table = loop.divide(listed, [Activity("calls of model", None, None)], True, 0, on_device=False).table
    calls, total_ns = table.filter(function="accuracy").select("calls", "total_ns").row(0)
    assert total_ns / calls == pytest.approx(100_000_000)


def test_a_validations_first_compile_is_no_part_of_its_time():
    turns = [Turn(number, duration_ns=10**7, places={"forward": 10**7}) for number in range(60)]
    turns[19].shares = {0: Share(1, 10**9, True, profiled_calls=1, profiled_ns=10**9, has_compiled=True)}
    turns[39].shares = turns[59].shares = {0: Share(1, 10**8, True, plain_ns=10**8)}
    table = loop.divide(turns, [Activity("validation", None, None)], True, 0, False).table
    expected = {"training steps": 6 * 10**8, "validation": 3 * 10**8, "compiling": 9 * 10**8}
    assert dict(table.select("name", "total_ns").rows()) == expected


def test_a_slow_step_after_an_activity_is_not_that_activitys():
    turns = [Turn(number, duration_ns=10**7, places={"forward": 10**7}) for number in range(60)]
    for number in (19, 39, 59):
        turns[number] = Turn(number, duration_ns=10**8, places={"forward": 10**8}, leading={"forward": 10**6})
        turns[number].shares = {0: Share(1, 10**7, True, plain_ns=10**7)}
    table = loop.divide(turns, [Activity("sampling", None, None)], True, 0, False).table
    assert table.filter(name="sampling")["total_ns"].item() == 3 * (10**7 + 10**6)


def test_short_jobs_that_follow_each_other_are_named_together_and_other_work_is_not():
    log, save, other = (Spot(name, "s.py:1", False) for name in ("log", "save", "other"))
    seen = [{log: [8], save: [8, 8]}, {log: [8, 8], save: [8]}, {save: [24]}, {other: [24]}, {other: [20]}, {log: [90]}]
    turns = [(Turn(number), spans) for number, spans in enumerate(seen)]
    name_together(turns)
    assert [[each.function for each in turn.sightings] for turn, _ in turns] == [["save and log"]] * 3 + [[]] * 3
