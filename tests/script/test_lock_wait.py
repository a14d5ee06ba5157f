"""The sampler asks for Python's lock promptly, unless native calls hold it."""

import sys

import pytest

from layerprof_probe.script import lock_wait


@pytest.mark.parametrize(("waits_ms", "is_patient"), [([1] * 3, True), ([1] * 30, False), ([1] * 30 + [20], True)])
def test_it_is_patient_at_first_and_beside_native_calls(monkeypatch, waits_ms, is_patient):
    intervals, wait = [], lock_wait.LockWait()
    monkeypatch.setattr(sys, "setswitchinterval", intervals.append)
    for each in waits_ms:
        wait.add(each * 10**6, each * 10**6)
    assert (intervals[-1] == lock_wait.PATIENT_SECONDS) == is_patient
