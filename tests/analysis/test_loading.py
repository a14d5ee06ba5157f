"""What more workers can win."""

from layerprof._model.loading import Loading
from layerprof_probe.protocol.messages import LoaderUse


def slow_disk(epoch_batches):
    """A batch takes 100 ms, and the rest of a step 10."""
    loader = LoaderUse(0, False, False, False, None, 3, 100_000_000, 1_000_000, epoch_batches)
    return Loading(loader, step_us=110_000, wait_us=100_000, batches=1, cores=8, busy_cores=1)


def test_a_short_epoch_has_no_use_for_more_workers_than_batches_and_waits_for_its_first():
    assert slow_disk(4).best_workers == 4
    assert 74_000 < slow_disk(4).gain_us < 75_000
    assert slow_disk(1).gain_us == 0


def test_a_long_epoch_hides_all_of_the_wait():
    assert slow_disk(10_000).best_workers == slow_disk(None).best_workers == 11
    assert slow_disk(10_000).gain_us > 99_000
