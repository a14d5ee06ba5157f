"""What more workers can win, and the advice for time outside models."""

from dataclasses import MISSING, fields

import pytest

from layerprof._model.loading import Loading
from layerprof._model.situation import Situation
from layerprof._model.topics import FindingKind
from layerprof._runtimes import runtime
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


def advice_for(runtime_name, kind, **facts):
    unset = {each.name: None for each in fields(Situation) if each.default is each.default_factory is MISSING}
    return runtime(runtime_name).advise(kind, Situation(**unset | facts)).text


def test_a_second_worker_is_advised_where_the_models_threads_leave_a_core():
    loader = LoaderUse(1, True, False, False, None, 3, 20_000_000, 20_000_000, 1000)
    costs = Loading(loader, step_us=20_500, wait_us=16_500, batches=1, cores=2, busy_cores=1)
    assert "num_workers=2" in advice_for("pytorch", FindingKind.WAITING_FOR_DATA, loading=costs)


def test_a_librarys_own_cost_for_each_call_gets_that_librarys_remedy():
    assert "predict_on_batch" in advice_for(
        "tensorflow", FindingKind.SLOW_CODE, slow_function="TFEpochIterator.__init__"
    )
    assert "nnx.split" in advice_for("jax", FindingKind.SLOW_CODE, slow_location="flax/nnx/graph.py:9")


@pytest.mark.parametrize(("flops", "is_advised"), [(2e7, False), (5e8, True), (None, True)])
def test_autocast_on_a_cpu_is_only_for_large_layers(flops, is_advised):
    facts = {"is_training": True, "precision": "float32", "faster_types": ["bfloat16"], "category": "matmul"}
    assert ("autocast" in advice_for("pytorch", FindingKind.DOMINANT_LAYER, call_flops=flops, **facts)) == is_advised


@pytest.mark.parametrize(("call_us", "is_advised"), [(50, True), (20_000, False)])
def test_a_larger_batch_is_only_for_short_calls(call_us, is_advised):
    advice = advice_for("pytorch", FindingKind.FAR_BELOW_ROOF, category="matmul", call_us=call_us)
    assert ("larger batch" in advice) == is_advised


@pytest.mark.parametrize("function", ["TFEpochIterator.__next__", "_OptionalImpl.get_value"])
def test_kerass_fetch_of_a_batch_is_named_as_that(function):
    assert "fetch each batch" in advice_for("tensorflow", FindingKind.SLOW_CODE, slow_function=function)
