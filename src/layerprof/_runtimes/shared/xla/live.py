"""The traces that the probe has had XLA's profiler write, with the steps and calls that it marked in them."""

from collections.abc import Iterable, Sequence

import polars as pl

from layerprof_probe.protocol.messages import OUTSIDE
from layerprof_probe.runtimes.shared.xla_script import PHASE_MARK, STEP_MARK

from ...base.capture import Capture
from . import files, reading
from .events import Event, Space
from .steps import Window, step_at
from .work import Work


def read(capture: Capture, traces: Iterable[str]) -> reading.Reading:
    spaces = [files.from_protobuf(capture.source(name), capture.manifest) for name in traces]
    return reading.read(_joined(spaces), capture.manifest)


def steps(host: Sequence[Event]) -> list[Window]:
    return [Window(event.start_ns, event.end_ns) for event in host if event.name == STEP_MARK]


def phases(host: Sequence[Event]) -> pl.DataFrame:
    """In a script, where its calls begin and end."""
    rows = [(each.start_ns, each.name.removeprefix(PHASE_MARK)) for each in host if each.name.startswith(PHASE_MARK)]
    return pl.DataFrame(rows, schema={"start_ns": pl.Int64, "phase": pl.String}, orient="row")


def calls(host: Sequence[Event]) -> list[Window]:
    """What a script runs between them is its own code."""
    marks = phases(host).with_columns(end_ns=pl.col("start_ns").shift(-1)).drop_nulls()
    return [Window(*row) for row in marks.filter(pl.col("phase") != OUTSIDE).select("start_ns", "end_ns").rows()]


def within(windows: list[Window], work: list[Work]) -> list[Work]:
    return [each for each in work if step_at(windows, each.issued_ns) is not None]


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
