"""Reads what the probe recorded from JAX."""

from collections.abc import Iterator, Sequence

import polars as pl

from layerprof_probe.protocol.messages import Pass
from layerprof_probe.runtimes.jax import STEP_MARK, Recorded

from ..._model.errors import InputError
from ..base.capture import Capture, PassTrace
from ..shared.xla import files, reading, tables
from ..shared.xla.events import Space
from ..shared.xla.labels import CONTAINERS
from ..shared.xla.spans import tie
from ..shared.xla.steps import Window, step_at
from ..shared.xla.work import Work
from . import notes

#: From this ratio of the instructions' summed time to the time in which any ran, their overlap gets a note.
OVERLAP = 1.05


def read(capture: Capture) -> Iterator[PassTrace]:
    manifest = capture.manifest
    spaces = [files.from_protobuf(capture.source(name), manifest) for name in capture.recorded(Recorded).traces]
    found = reading.read(_joined(spaces), manifest)
    steps = [Window(event.start_ns, event.end_ns) for event in found.activity.host if event.name == STEP_MARK]
    executions, device_work = _within(steps, found.executions), _within(steps, found.device_work)
    if not executions and not device_work:
        raise InputError("JAX ran no instruction in a step. The function must return what it computes.")
    overlap = 1 if device_work else _overlap(executions)
    if overlap > OVERLAP:
        manifest.notes.append(notes.instructions_overlap(overlap))
    spans = tie(executions, device_work, steps)
    labels = [span.label for span in spans if span.label]
    trace = tables.trace(manifest, spans, steps, labels, pl.col("phase").fill_null("forward"))
    yield PassTrace(Pass.LAYERS, trace, capture.steps(Pass.LAYERS))


def _joined(spaces: Sequence[Space]) -> Space:
    """Each trace's clock starts at zero, so each is moved to follow the one before."""
    whole, offset_ns = Space([]), 0
    for space in spaces:
        lines = [line for plane in space.planes for line in plane.lines]
        for line in lines:
            line.events[:] = [event._replace(start_ns=event.start_ns + offset_ns) for event in line.events]
        offset_ns = max((event.end_ns + 1 for line in lines for event in line.events), default=offset_ns)
        whole.planes += space.planes
        whole.programs |= space.programs
    return whole


def _within(steps: list[Window], work: list[Work]) -> list[Work]:
    """Between steps, the probe copies the arguments that were donated."""
    return [each for each in work if step_at(steps, each.issued_ns) is not None]


def _overlap(executions: list[Work]) -> float:
    summed = busy = reached = 0
    for event in (each.event for each in executions if each.label and each.label.type not in CONTAINERS):
        summed += event.duration_ns
        busy += max(0, event.end_ns - max(reached, event.start_ns))
        reached = max(reached, event.end_ns)
    return summed / busy if busy else 1
