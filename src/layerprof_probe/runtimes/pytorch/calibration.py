"""What timing adds to one call of a module."""

from __future__ import annotations

import statistics
import time
from threading import get_ident

import torch

from . import patches
from .private_api import without_global_hooks
from .wrappers import Calls

FEWEST_SAMPLES = 10


class Calibration:
    """On small real modules, since empty ones keep the timer's code in cache and read too low."""

    def __init__(self) -> None:
        linear, tanh, chain = map(without_global_hooks, (torch.nn.Linear, torch.nn.Tanh, torch.nn.Sequential))
        with torch.random.fork_rng(devices=[]):
            linears = [linear(16, 16, device="cpu", dtype=torch.float32) for _ in range(40)]
        self._chain = chain(*(layer for each in linears for layer in (each, tanh())))
        self._x = torch.ones(1, 16, device="cpu", dtype=torch.float32)
        self._calls = Calls()
        self._samples: list[float] = []

    def sample(self) -> None:
        """Samples are taken among the model's steps, since a machine's speed drifts."""
        self._calls.thread = get_ident()
        with torch.no_grad():
            plain = patches.inside(True, self._warm_step_ns)
            with self._calls.forwards_timed(dict(enumerate(self._chain))):
                self._samples.append((patches.inside(True, self._warm_step_ns) - plain) / len(self._chain))
        self._calls.timers.clear()

    def cost_ns(self) -> tuple[int, int]:
        """Inside the interval that the timer measures, and outside it."""
        while len(self._samples) < FEWEST_SAMPLES:
            self.sample()
        whole = max(0, round(statistics.median(self._samples)))
        empty, readings = self._calls.timing(lambda x: x, 0), self._calls.timers
        for _ in range(500):
            empty(self._x)
        inside = min(whole, round(statistics.median(end - start for end, start in zip(readings[::3], readings[1::3]))))
        return inside, whole - inside

    def _warm_step_ns(self) -> int:
        self._chain(self._x)
        start = time.perf_counter_ns()
        self._chain(self._x)
        return time.perf_counter_ns() - start
