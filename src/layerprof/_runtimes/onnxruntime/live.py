"""Reads what the probe recorded from ONNX Runtime."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path

import polars as pl

from layerprof_probe.protocol.messages import Pass, Step
from layerprof_probe.runtimes.onnxruntime import CALIBRATION_TRACE, OPTIMISED_GRAPH, TRACE, Recorded

from ..._correlate.correlate import correlate
from ..._model.manifest import Manifest
from ..._model.trace import TimerCost, Trace, end_ns
from ..base.capture import Capture, PassTrace
from ..shared.graph_trace import events_and_subjects
from ..shared.onnx.graph import read_graph
from . import notes, profile
from .built_in import CALIBRATION_NODES


def read(capture: Capture) -> Iterator[PassTrace]:
    recorded = capture.recorded(Recorded)
    if recorded.timed is not None:
        yield from _whole_calls(capture, recorded.timed)
        return
    original, optimised = read_graph(Path(recorded.graph)), read_graph(capture.folder / OPTIMISED_GRAPH)
    graphs = (original, optimised) if original and optimised else None
    if graphs is None:
        capture.manifest.notes.append(notes.onnxruntime_graph_not_read())
    trace = profile.read(capture.source(TRACE), capture.manifest, graphs)
    if recorded.calibration_ns is not None:
        capture.manifest.clock_ns = 1000
        trace.timer = _timer_cost(capture, recorded.calibration_ns)
    first_run = Step(Pass.MEMORY, warmup=False, start_ns=0, duration_ns=trace.steps["duration_ns"][0])
    steps = capture.steps(Pass.LAYERS)
    if recorded.replayed is not None:
        steps = list(_within(steps, recorded.replayed, trace.steps.sort("start_ns")["duration_ns"][1:]))
        # Where shapes vary, a later run might be chosen that is in no step.
        is_first = pl.col("start_ns") <= trace.steps.select(end_ns.min()).item()
        trace.memory = trace.memory.join(trace.events.filter(is_first), on="subject", how="semi")
    yield PassTrace(Pass.LAYERS, trace, [first_run, *steps])


def _within(steps: list[Step], numbers: Iterable[int | None], durations: Iterable[int]) -> Iterator[Step]:
    """A step for each run of a script's session, laid end to end in the script's step of that number."""
    taken: Counter[int] = Counter()
    for number, duration in zip(numbers, durations, strict=False):
        if number is None:
            yield Step(Pass.LAYERS, warmup=True, start_ns=0, duration_ns=duration)
        else:
            step = steps[number]
            yield replace(step, start_ns=step.start_ns + min(taken[number], step.duration_ns), duration_ns=duration)
            taken[number] += duration


def _whole_calls(capture: Capture, timed: list[tuple[int, int, int]]) -> Iterator[PassTrace]:
    """A script's session that could not be looked into is one layer."""
    if timed:
        calls = pl.DataFrame(timed, schema=["number", "start_ns", "duration_ns"], orient="row")
        nodes = calls.with_columns(name=pl.lit("(session)"), type=pl.lit("InferenceSession"), lane=pl.lit(""))
        trace = Trace(capture.manifest, *events_and_subjects(nodes), steps=calls.drop("number"))
        steps = _within(capture.steps(Pass.LAYERS), calls["number"], calls["duration_ns"])
        yield PassTrace(Pass.LAYERS, trace, list(steps))


def external_data(file: Path) -> list[Path]:
    graph = read_graph(file) if file.suffix.lower() == ".onnx" else None
    names = map(Path, graph.files) if graph else ()
    return [file.parent / name for name in names if not name.is_absolute() and ".." not in name.parts]


def _timer_cost(capture: Capture, plain_ns: float) -> TimerCost:
    """On the calibration chain: what its nodes took beyond their plain time, and the gaps between them."""
    chain = correlate(profile.read(capture.source(CALIBRATION_TRACE), Manifest(origin="run")))

    def per_step(table: str) -> float:
        return chain[table].group_by("step").agg(pl.col("host_ns").sum()).select(pl.col("host_ns").median()).item()

    inside = max(0, per_step("timings") - plain_ns)
    return TimerCost(inside / CALIBRATION_NODES, per_step("gaps") / CALIBRATION_NODES)
