"""Reads what the probe recorded from ONNX Runtime."""

from collections.abc import Iterator
from pathlib import Path

import polars as pl

from layerprof_probe.protocol import Pass, Step
from layerprof_probe.runtimes.onnxruntime import CALIBRATION_TRACE, OPTIMISED_GRAPH, TRACE, Recorded

from ..._correlate.correlate import correlate
from ..._decode.onnx import read_graph
from ..._model.manifest import Manifest
from ..._model.trace import TimerCost
from ..base.capture import Capture, PassTrace
from . import profile
from .built_in import CALIBRATION_NODES


def read(capture: Capture) -> Iterator[PassTrace]:
    recorded = capture.recorded(Recorded)
    original, optimised = read_graph(Path(recorded.graph)), read_graph(capture.folder / OPTIMISED_GRAPH)
    graphs = (original, optimised) if original and optimised else None
    if graphs is None:
        capture.manifest.warn("The graph could not be read, so layers have ONNX Runtime's names and no sources.")
    trace = profile.read(capture.source(TRACE), capture.manifest, graphs)
    if recorded.calibration_ns is not None:
        capture.manifest.clock_ns = 1000
        trace.timer = _timer_cost(capture, recorded.calibration_ns)
    first_run = Step(Pass.MEMORY, warmup=False, start_ns=0, duration_ns=trace.steps["duration_ns"][0])
    yield PassTrace(Pass.LAYERS, trace, [first_run, *capture.steps(Pass.LAYERS)])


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
