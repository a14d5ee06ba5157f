"""Reads what the probe recorded from OpenVINO."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import polars as pl

from layerprof_probe.protocol.messages import Pass
from layerprof_probe.runtimes.openvino import IR_SUFFIX, WEIGHTS_SUFFIX, Recorded
from layerprof_probe.runtimes.shared import onnx_forms

from ..._model.manifest import Manifest
from ..._model.signatures import Signatures
from ..._model.trace import Trace
from ..base.capture import Capture, PassTrace
from ..shared.graph_trace import events_and_subjects
from ..shared.onnx.graph import Graph, read_graph
from . import layers, notes, running_means


def read(capture: Capture) -> Iterator[PassTrace]:
    recorded, steps, manifest = capture.recorded(Recorded), capture.steps(Pass.LAYERS), capture.manifest
    signatures = Signatures()
    nodes = layers.described(recorded, _onnx_graph(Path(recorded.file), manifest), signatures)
    manifest.notes.append(notes.times_from_running_means())
    times_us = [running_means.times_us(recorded.counters[name].means_us)[1:] for name in nodes["counter"]]
    durations = np.rint(1000 * np.array(times_us).reshape(nodes.height, len(steps)).T).astype(np.int64)
    # Each run was cut to whole microseconds before it was summed.
    durations[durations > 0] += 500
    # Rounding may leave a tiny model's nodes with more than their step, and none must spill into the next.
    lengths = np.maximum([step.duration_ns for step in steps], durations.sum(axis=1) + 1)
    step_starts = np.cumsum(lengths) - lengths
    starts = step_starts[:, None] + np.cumsum(durations, axis=1) - durations
    runs = pl.concat([nodes] * len(steps)).with_columns(
        start_ns=starts.ravel(), duration_ns=durations.ravel(), lane=pl.lit("")
    )
    kernels = runs.drop_nulls("kernel").select(
        "start_ns", "duration_ns", name="kernel", node="counter", lane=pl.lit("kernels")
    )
    marks = pl.DataFrame({"start_ns": step_starts, "duration_ns": lengths})
    trace = Trace(manifest, *events_and_subjects(runs, kernels), steps=marks, signatures=signatures)
    yield PassTrace(Pass.LAYERS, trace, steps)


def _onnx_graph(file: Path, manifest: Manifest) -> Graph | None:
    if file.suffix.lower() != onnx_forms.SUFFIX:
        return None
    graph = read_graph(file)
    if graph is None:
        manifest.notes.append(notes.openvino_graph_not_read())
    return graph


def weights_file(file: Path) -> list[Path]:
    return [file.with_suffix(WEIGHTS_SUFFIX)] if file.suffix.lower() == IR_SUFFIX else []
