"""A loop's times on its device's clock."""

import pytest

from layerprof_probe.script.device_time import Device, Mark, Queue, read_marks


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
    assert queue.between(start, launched, 2 * 10**6, only_loads=False) == 36 * 10**6
    assert queue.between(launched, loaded, 44 * 10**6, only_loads) == idle_ms * 10**6


def test_work_that_takes_our_core_in_a_pause_of_ours_is_kept():
    launched, next_call = Mark(0, 0, None, 3 * 10**6), Mark(6 * 10**6, 0, None, 3 * 10**6)
    assert Queue(may_share_cores=True).between(launched, next_call, 3 * 10**6, only_loads=False) == 3 * 10**6
