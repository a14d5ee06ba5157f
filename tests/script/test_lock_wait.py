"""The sampler asks for Python's lock promptly, unless native calls hold it."""

import sys
import threading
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


@pytest.mark.parametrize("is_at_work", [False, True])
def test_the_lock_is_asked_for_promptly_unless_the_scripts_threads_compete(monkeypatch, is_at_work):
    intervals, started, stop = [], threading.Event(), threading.Event()

    def work():
        started.set()
        while is_at_work and not hold.acquire(timeout=60):
            pass
        stop.wait()

    hold = threading.Lock()
    hold.acquire()
    thread = threading.Thread(target=work)
    thread.start()
    started.wait()
    while (sys._current_frames()[thread.ident].f_code is work.__code__) != is_at_work:
        time.sleep(0.001)
    monkeypatch.setattr(sys, "setswitchinterval", intervals.append)
    monkeypatch.setattr(threading, "enumerate", lambda: [threading.current_thread(), thread])
    lock = lock_wait.PromptLock()
    lock.ask()
    lock.close()
    stop.set()
    hold.release()
    assert [each < sys.getswitchinterval() for each in intervals] == [not is_at_work, False]


@pytest.mark.parametrize(("cores", "is_patient"), [(1, True), (2, False)])
def test_short_native_calls_make_it_patient_only_on_one_core(monkeypatch, cores, is_patient):
    intervals = []
    monkeypatch.setattr(sys, "setswitchinterval", intervals.append)
    monkeypatch.setattr(lock_wait.machine, "cores", lambda: cores)
    lock_wait.LockWait().add(10**7, 3 * 10**6)
    assert (intervals[-1] == lock_wait.PATIENT_SECONDS) == is_patient
