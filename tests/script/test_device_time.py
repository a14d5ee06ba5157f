"""A loop's times on its device's clock."""

import random

import pytest

from layerprof_probe.script import device_time
from layerprof_probe.script.device_time import Device, Gap, Mark, Queue, read_marks, unseen_wait_ns, waits_for_device
from layerprof_probe.script.sampler import Sample


class Reaching(Device):
    """Each mark is the time at which it is reached."""

    def mark(self):
        raise NotImplementedError

    def reached_ns(self, marks):
        return list(marks)


def test_a_pause_in_our_own_work_is_taken_from_a_mark_only_if_the_device_was_idle():
    behind_work = Mark(host_ns=1_000_000, queued_ns=5_000_000, queued=48_000_000)
    on_idle = Mark(host_ns=50_000_000, queued_ns=54_000_000, queued=54_005_000)
    read_marks(Reaching(), [behind_work, on_idle])
    assert (behind_work.reached_ns, on_idle.reached_ns) == (48_000_000, 50_005_000)


@pytest.mark.parametrize(("only_loads", "idle_ms"), [(True, 1), (False, 4)])
def test_the_lead_that_our_work_took_from_the_host_is_no_wait_for_data(only_loads, idle_ms):
    start, launched, loaded = (
        Mark(host * 10**6, 0, None, reached * 10**6) for host, reached in [(0, 9), (5, 45), (49, 49)]
    )
    queue = Queue(may_share_cores=False)
    assert queue.time_of(Gap(start, launched, 2 * 10**6), only_loads=False, waits=False) == 36 * 10**6
    assert queue.time_of(Gap(launched, loaded, 44 * 10**6), only_loads, waits=False) == idle_ms * 10**6


def test_work_that_takes_our_core_in_a_pause_of_ours_is_kept():
    launched, next_call = Mark(0, 0, None, 3 * 10**6), Mark(6 * 10**6, 0, None, 3 * 10**6)
    assert Queue(may_share_cores=True).time_of(Gap(launched, next_call, 3 * 10**6), False, False) == 3 * 10**6


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("syncs", [False, True])
def test_our_work_beside_a_backlog_is_taken_out_only_where_no_sync_follows(syncs, seed):
    noise, gaps, true_ns = random.Random(seed), [], []
    for _ in range(100):
        backlog_ns, ours_ns, work_ns = 850_000, noise.randint(300_000, 500_000), noise.randint(1_950_000, 2_050_000)
        script_ns = work_ns + syncs * (backlog_ns - ours_ns)
        end_ns = ours_ns + script_ns
        gaps.append(Gap(Mark(0, 0, None, backlog_ns), Mark(end_ns, end_ns, None, end_ns), script_ns))
        true_ns.append(work_ns if syncs else work_ns - backlog_ns)
    waits = waits_for_device(gaps)
    assert [Queue(may_share_cores=False).time_of(gap, False, waits) for gap in gaps] == true_ns
    assert not unseen_wait_ns(gaps)


def test_a_backlog_that_our_own_work_outlasts_may_hide_a_wait():
    gaps = [Gap(Mark(0, 0, None, 200_000), Mark(end_ns, end_ns, None, end_ns), 10**6) for end_ns in [1_300_000] * 50]
    assert waits_for_device(gaps) is None and unseen_wait_ns(gaps) == 200_000


def test_a_sample_that_was_due_in_a_short_idle_gap_counts_in_full():
    clock = device_time.Clock([Mark(0, 0, None, reached_ns=5_000_000)])
    busy, in_gap = (Sample((), None, end_ns, 1_000_000, late_ns=50_000) for end_ns in (4_900_000, 5_200_000))
    held_up = Sample((), None, 7_000_000, 6_000_000, late_ns=5_500_000)
    assert [each.duration_ns for each in device_time.exposed([busy, in_gap, held_up], clock)] == [0, 10**6, 2 * 10**6]
