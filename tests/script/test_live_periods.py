"""A real loop, recorded on a controlled clock."""

from functools import partial

import pytest
import torch

import layerprof
from layerprof._measure.script import in_process
from layerprof_probe.script.observer import Observer


def test_every_fifth_step_being_slow_gives_the_true_mean_and_no_step_is_dropped(monkeypatch):
    now_ns = 0
    monkeypatch.setattr(in_process, "Observer", partial(Observer, clock=lambda: now_ns))
    model = torch.nn.Linear(8, 8)
    with layerprof.record(steps=60) as recording:
        for number in range(70):
            now_ns += (190 if number % 5 == 0 else 100) * 10**6
            model(torch.ones(2, 8))
    saved = recording.profile._recording
    assert saved.manifest.variation.period == 5
    assert recording.profile.table("summary")["latency_us"].item() == pytest.approx(118_000)
    assert saved["steps"].height == 60 and not saved["steps"]["warmup"].any()
