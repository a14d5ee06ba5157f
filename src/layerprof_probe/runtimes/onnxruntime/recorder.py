"""ONNX Runtime's profiler, in a twin of the model's session."""

from __future__ import annotations

import shutil
import statistics
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime as ort

from ...protocol.messages import Pass
from ..base import Context, Recorder
from ..shared import onnx_files
from . import CALIBRATION_GRAPH, CALIBRATION_TRACE, OPTIMISED_GRAPH, TRACE, Recorded, device_of
from .sessions import Model, open_session
from .settings import Settings

#: A larger model is not held twice: its plain session is closed before the twin is opened.
LARGE_BYTES = 256 * 2**20


class OnnxRecorder(Recorder):
    def __init__(self, context: Context, model: Model, feed: dict[str, Any]) -> None:
        self.folder, self.model, self.feed = context.folder, model, feed
        self.on_cpu = device_of(model.settings.provider) == "cpu"
        self.is_large = onnx_files.size_bytes(model.file) > LARGE_BYTES
        self.takes_turns = self.on_cpu and not self.is_large
        self.twin = self._open_twin() if self.takes_turns else None

    def _open_twin(self) -> Any:
        file, settings, optimised = self.model.file, self.model.settings, self.folder / OPTIMISED_GRAPH
        if self.is_large:
            # A session that saves its graph keeps the weights beside their packed copies.
            unpacked = replace(settings, entries=settings.entries | {"session.disable_prepacking": "1"})
            open_session(file, unpacked, optimised=optimised)
        twin = open_session(file, settings, self.folder / "trace", None if self.is_large else optimised)
        # Only a session's first run allocates node by node, so it is the memory pass.
        twin.run(None, self.feed)
        return twin

    @contextmanager
    def recording(self, pass_: Pass) -> Iterator[None]:
        if self.twin is None:
            self.model.session = None
            self.twin = self._open_twin()
        plain, self.model.session = self.model.session, self.twin
        try:
            yield
        finally:
            self.model.session = plain

    def finish(self) -> Recorded:
        assert self.twin
        shutil.move(self.twin.end_profiling(), self.folder / TRACE)
        plain_ns = calibrate(self.folder / CALIBRATION_GRAPH, self.model.settings, self.folder) if self.on_cpu else None
        return Recorded(str(self.model.file.absolute()), plain_ns)


def calibrate(graph: Path, own: Settings, folder: Path) -> float:
    """The calibration graph's plain latency. Its trace goes to the folder."""
    unoptimised = {"graph_optimization_level": ort.GraphOptimizationLevel.ORT_DISABLE_ALL}
    settings = replace(own, attributes=own.attributes | unoptimised)
    plain, traced = open_session(graph, settings), open_session(graph, settings, folder / "calibration")
    feed = {declared.name: np.ones(declared.shape, np.float32) for declared in plain.get_inputs()}
    durations = []
    for _ in range(15):
        traced.run(None, feed)
        plain.run(None, feed)
        start = time.perf_counter_ns()
        plain.run(None, feed)
        durations.append(time.perf_counter_ns() - start)
    shutil.move(traced.end_profiling(), folder / CALIBRATION_TRACE)
    return statistics.median(durations)
