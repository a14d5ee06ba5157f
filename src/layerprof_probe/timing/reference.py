"""Measures a workload of `doctor --check` with a bare clock, in a process of its own."""

from __future__ import annotations

import json
import os
import runpy
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from ..protocol.self_check import ANSWER, DEPTH, SCRIPT, WIDTH, Offer, Reference
from ..runtimes import specs

#: The rows grow until a step is this long, so that launching and timers are a small part of it.
LEAST_STEP_US = 10_000
FEWEST_ROWS, MOST_ROWS = 16, 2**16
WARMUP, STEPS = 3, 20


def main() -> None:
    """In the script's folder. Given a workload and a device, it measures that. Otherwise it says what there is."""
    for spec in specs():
        os.environ.update(spec.no_telemetry)
    script = runpy.run_path(str(Path(SCRIPT).absolute()))
    answer = _measured(script, *sys.argv[1:]) if sys.argv[1:] else Offer(script["devices"](), list(script["WORKLOADS"]))
    Path(ANSWER).write_text(json.dumps(vars(answer)), encoding="utf-8")


def _measured(script: dict[str, Any], name: str, device: str) -> Reference:
    rows = FEWEST_ROWS
    while _median_us(step := script["plain"](name, rows, device), WARMUP) < LEAST_STEP_US and rows < MOST_ROWS:
        rows *= 2
    # In training, each matmul has two more for its gradients, except that the input needs none.
    matmuls = 3 * DEPTH - 1 if script["WORKLOADS"][name] else DEPTH
    others = script["other_figures"](name, rows, device) if "other_figures" in script else {}
    flops = matmuls * 2 * rows * WIDTH**2
    return Reference(rows, script["options"](name, rows), flops, _median_us(step, STEPS), **others)


def _median_us(step: Callable[[], object], count: int) -> float:
    times = []
    for _ in range(WARMUP + count):
        start = time.perf_counter_ns()
        step()
        times.append(time.perf_counter_ns() - start)
    return statistics.median(times[WARMUP:]) / 1000
