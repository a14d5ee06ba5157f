"""A loop's times on its device's clock."""

from layerprof_probe.script.device_time import Device, Mark, read_marks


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
