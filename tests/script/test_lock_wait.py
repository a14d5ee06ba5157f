"""The sampler asks for Python's lock promptly, unless native calls hold it."""

import sys
import time

import pytest

from layerprof_probe.script import lock_wait
from layerprof_probe.script.sampler import Sampler
from layerprof_probe.script.step_timer import StepTimer


@pytest.mark.parametrize(("waits_ms", "is_patient"), [([1] * 3, True), ([1] * 30, False), ([1] * 30 + [20], True)])
def test_it_is_patient_at_first_and_beside_native_calls(monkeypatch, waits_ms, is_patient):
    intervals, wait = [], lock_wait.LockWait()
    monkeypatch.setattr(sys, "setswitchinterval", intervals.append)
    for each in waits_ms:
        wait.add(each * 10**6, each * 10**6)
    assert (intervals[-1] == lock_wait.PATIENT_SECONDS) == is_patient


def test_a_native_call_at_the_start_of_sampling_keeps_its_time():
    def native():
        sum(range(10_000_000))

    timer = StepTimer(time.perf_counter_ns)
    sampler = Sampler(timer)
    timer.pause()
    with sampler.sampling():
        timer.resume()
        native()
        native_ns = timer.script_ns()
        time.sleep(0.01)
    sampled_ns = sum(each.duration_ns for each in sampler.collect() if each.stack[-1].code is native.__code__)
    assert sampled_ns > native_ns / 2
