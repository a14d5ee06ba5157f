"""Reads what the probe recorded from ONNX Runtime."""

from pathlib import Path

import polars as pl

from .._correlate.assemble import TimerCost
from .._correlate.merge import keep_steps, merge
from .._model.manifest import Manifest
from .._model.recording import Recording
from .._readers import onnxruntime
from .._readers.onnx_graph import read_graph
from .graphs import CALIBRATION_NODES
from .passes import Capture, aligned


def read(capture: Capture) -> Recording:
    original, optimised = read_graph(Path(capture.result["graph"])), read_graph(capture.folder / "optimised.onnx")
    graphs = (original, optimised) if original and optimised else None
    if graphs is None:
        capture.manifest.warn("The graph could not be read, so layers have ONNX Runtime's names and no sources.")
    timer = None if capture.manifest.on_accelerator else _timer_cost(capture)
    recording = onnxruntime.build(capture.source("trace.json"), capture.manifest, graphs, timer)
    first_run = {"pass": "memory", "warmup": False, "start_ns": 0, "duration_ns": None}
    recording = aligned(recording, [first_run, *capture.steps("layers")])
    return merge([keep_steps(recording, pl.col("pass") == "layers"), capture.plain()])


def _timer_cost(capture: Capture) -> TimerCost:
    """On the calibration chain: what its nodes took beyond their plain time, and the gaps between them."""
    chain = onnxruntime.build(capture.source("calibration.json"), Manifest(origin="run"))

    def per_step(table: str) -> float:
        return chain[table].group_by("step").agg(pl.col("host_ns").sum()).select(pl.col("host_ns").median()).item()

    inside = max(0, per_step("timings") - capture.result["calibration_ns"])
    return TimerCost(inside / CALIBRATION_NODES, per_step("gaps") / CALIBRATION_NODES)
