"""Finding a loop's steps, and sharing them among the passes."""

from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from layerprof._measure.script import page_faults
from layerprof_probe.protocol.messages import UNNAMED, Pass, RangeKind, Turn
from layerprof_probe.script.calls import Priority, Signal
from layerprof_probe.script.schedule import Loader, Needs, Schedule
from layerprof_probe.script.step_detector import StepDetector
from layerprof_probe.script.step_timer import StepTimer


@pytest.mark.parametrize(
    ("turn", "anchor"),
    [("m", "m"), ("mmmO", "O"), ("mOnP", "P"), ("..m.", "m"), ("edddh", "e"), ("ab", "b")],
)
def test_a_loop_settles_on_one_end_for_each_turn(turn, anchor):
    """Capitals are optimizers, and dots are modules with no weights."""
    detector = StepDetector()
    priorities = {
        key: Priority.OPTIMIZER if key.isupper() else Priority.WEAK if key == "." else Priority.MODEL for key in turn
    }
    ends = [[key for key in turn if detector.ends_step(Signal(key, priorities[key], key))] for _ in range(6)]
    assert ends[3:] == [[anchor]] * 3


@pytest.mark.parametrize(("turn", "ends"), [("AAABBBB", "AAABBBB"), ("AABBCC", "AABBCC"), ("DDDDDG", "G")])
def test_loops_that_take_turns_share_one_boundary(turn, ends):
    detector, boundaries = StepDetector(), []
    for key in turn * 8:
        boundaries.append(detector.boundary if detector.ends_step(Signal(key, Priority.OPTIMIZER, key)) else None)
    assert "".join(key for key, each in zip(turn, boundaries[-len(turn) :], strict=True) if each) == ends
    assert len(set(filter(None, boundaries[-2 * len(turn) :]))) == 1


@pytest.mark.parametrize(
    ("step_us", "outside_us", "sampled"),
    [(900, 500, 200), (9, 1, 400), (10_000, 600, 100), (900, 9, 6), (90_000, 50_000, 6)],
)
def test_short_steps_are_sampled_for_longer(step_us, outside_us, sampled):
    schedule, taken = Schedule(30, may_sample_more=True), []
    while pass_ := schedule.next(Needs(True, [Pass.MEMORY])):
        schedule.count(pass_, 1000 * step_us, 1000 * outside_us)
        taken.append(pass_)
    assert taken.count(Pass.FUNCTIONS) == sampled


def passes(steps, needs):
    schedule, taken = Schedule(steps), []
    while pass_ := schedule.next(needs):
        taken.append(schedule.balanced(1, 0) if pass_ is Pass.LATENCY and needs.takes_turns else pass_)
        schedule.count(taken[-1], 1000)
    return taken


@given(st.integers(1, 200), st.integers(0, 9), st.booleans())
def test_exactly_the_steps_asked_for_are_taken_and_a_plain_one_is_first(steps, workers, takes_turns):
    taken = passes(steps, Needs(takes_turns, [Pass.MEMORY], takes_turns, Loader(workers, 2 * workers)))
    # On a device, workers add the plain steps that use up their lead, and those that fill a round of their batches.
    extra = range(2 * workers, 3 * workers) if workers and not takes_turns else [0]
    assert len(taken) - steps in extra and taken[0] is Pass.LATENCY


def test_five_steps_give_every_pass_and_sixty_are_mostly_timed():
    taken = passes(60, Needs(True, [Pass.MEMORY]))
    assert len(set(taken[:5])) == 5
    assert min(Counter(taken)[each] for each in (Pass.LATENCY, Pass.LAYERS)) >= 20


def test_plain_steps_come_in_whole_bursts_of_the_workers():
    letters = "".join(
        "p" if each is Pass.LATENCY else " " for each in passes(60, Needs(True, [Pass.MEMORY], loader=Loader(8, 16)))
    )
    assert [len(run) for run in letters.split()[1:3]] == [16, 16]


def test_the_timer_divides_a_step_and_leaves_out_our_own_time():
    now = [0]
    timer, outer = StepTimer(lambda: now[0]), ("outer", RangeKind.RANGE)

    def after(elapsed, change):
        now[0] += elapsed
        timer.pause()
        change()
        now[0] += 1000
        timer.resume()

    after(1, lambda: timer.open(outer))
    after(20, lambda: timer.models.append("forward"))
    after(300, timer.models.pop)
    after(4, lambda: timer.close(outer))
    times = timer.end_step()
    whole, ranges = times.duration_ns, times.ranges.values()
    assert (whole, {each.name: (each.duration_ns, each.self_ns) for each in ranges}) == (
        325,
        {UNNAMED: (0, 1), "outer": (324, 24)},
    )


@pytest.mark.parametrize("period", range(2, 8))
def test_sampled_steps_meet_each_part_of_a_short_period(period):
    taken = passes(None, Needs(True, [Pass.MEMORY]))
    assert {at % period for at, pass_ in enumerate(taken) if pass_ is Pass.FUNCTIONS} == set(range(period))


@pytest.mark.parametrize(("stall_ns", "plain"), [(0, 6), (120_000_000, 15)])
def test_a_device_has_more_plain_steps_if_the_host_stalls_in_some(stall_ns, plain):
    schedule, taken = Schedule(None), []
    while (pass_ := schedule.next(Needs(takes_turns=False))) is Pass.LATENCY:
        schedule.count(pass_, 1000 + stall_ns * (len(taken) % 4 == 2))
        taken.append(pass_)
    assert len(taken) == plain


@pytest.mark.parametrize(("wait_ns", "sampled"), [(0, 3), (4000, 24)])
def test_a_device_has_more_sampled_steps_at_the_end_if_the_host_waits_in_only_some(wait_ns, sampled):
    schedule, taken = Schedule(None), []
    while pass_ := schedule.next(Needs(takes_turns=False)):
        schedule.count(pass_, 1000 + wait_ns * (len(taken) % 5 == 2))
        taken.append(pass_)
    assert taken.count(Pass.FUNCTIONS) == sampled and taken.index(Pass.LAYERS) == 9


def test_a_device_has_more_steps_of_both_kinds_if_their_inputs_differ():
    usual, more = (Counter(passes(None, Needs(takes_turns=False, inputs_differ=each))) for each in (False, True))
    assert more - usual == {Pass.LATENCY: 9, Pass.LAYERS: 20}


@pytest.mark.parametrize(
    ("faults", "is_said"), [([5000] * 9, True), ([5000, 5000, *[0] * 7], True), ([5000, *[10] * 8], False)]
)
def test_page_faults_that_last_or_that_stop_under_recording_are_said(faults, is_said):
    turns = [Turn(number, duration_ns=10**7, page_faults=count) for number, count in enumerate(faults)]
    assert bool(list(page_faults.notes(turns))) == is_said


@pytest.mark.parametrize(("mebibytes", "is_kept", "said"), [(8, False, "about 20%"), (2, False, ""), (8, True, "")])
def test_page_faults_that_recording_may_have_prevented_are_said(monkeypatch, mebibytes, is_kept, said):
    monkeypatch.setattr(page_faults.platform, "libc_ver", lambda: ("glibc", "2"))
    monkeypatch.setattr(page_faults.os, "environ", {"MALLOC_TRIM_THRESHOLD_": "9"} if is_kept else {})
    turns = [Turn(number, duration_ns=10**7) for number in range(9)]
    found = [each.text for each in page_faults.notes(turns, mebibytes * 2**20)]
    assert [said in each for each in found] == [True] * bool(said)
