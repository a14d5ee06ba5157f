"""Reads what the probe recorded from JAX."""

import statistics
from collections.abc import Iterator
from dataclasses import replace

import polars as pl

from layerprof_probe.protocol.messages import Pass
from layerprof_probe.runtimes.jax import OWN_PROGRAM, Recorded

from ..._model.errors import InputError
from ..base.capture import Capture, PassTrace
from ..shared.xla import live, tables
from ..shared.xla.spans import tie
from ..shared.xla.steps import Window, step_at
from ..shared.xla.work import Work


def read(capture: Capture) -> Iterator[PassTrace]:
    manifest = capture.manifest
    if not (traces := capture.recorded(Recorded).traces):
        return
    found = live.read(capture, traces)
    steps = live.steps(found.activity.host)
    # Between the steps of a run, the probe copies the arguments that were donated.
    windows = live.calls(found.activity.host) if manifest.is_script else steps
    executions, device_work = (_theirs(live.within(windows, each)) for each in (found.executions, found.device_work))
    if not executions and not device_work:
        if manifest.is_script:
            return
        raise InputError("JAX ran no instruction in a step. The function must return what it computes.")
    if manifest.is_script and steps:
        manifest.eager_us = _between_calls_us(_theirs(found.device_work or found.executions), windows, steps)
    spans = tie(executions, device_work, steps)
    labels = [span.label for span in spans if span.label]
    trace = tables.trace(manifest, spans, steps, labels, pl.col("phase").fill_null("forward"))
    yield PassTrace(Pass.LAYERS, replace(trace, phases=live.phases(found.activity.host)), capture.steps(Pass.LAYERS))


def _theirs(work: list[Work]) -> list[Work]:
    return [each for each in work if not (each.label and each.label.program and OWN_PROGRAM in each.label.program.name)]


def _between_calls_us(work: list[Work], calls: list[Window], steps: list[Window]) -> float:
    """For how long any of it ran there, in the median step."""
    busy_ns, reached_ns = [0] * len(steps), 0
    for each in sorted(work, key=lambda each: each.event.start_ns):
        step = step_at(steps, each.issued_ns)
        if step is not None and step_at(calls, each.issued_ns) is None:
            busy_ns[step] += max(0, each.event.end_ns - max(reached_ns, each.event.start_ns))
            reached_ns = max(reached_ns, each.event.end_ns)
    return statistics.median(busy_ns) / 1000
