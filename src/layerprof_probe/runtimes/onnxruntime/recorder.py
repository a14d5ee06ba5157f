"""ONNX Runtime's profiler, in a twin of the model's session."""

from __future__ import annotations

import shutil
import statistics
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from ...protocol import Pass
from ...runtime import Context, Recorder
from . import CALIBRATION_GRAPH, CALIBRATION_TRACE, OPTIMISED_GRAPH, TRACE, Recorded
from .sessions import Model, open_session


class OnnxRecorder(Recorder):
    def __init__(self, context: Context, model: Model, feed: dict[str, Any]) -> None:
        self.context, self.model = context, model
        self.twin = open_session(model.file, context, trace="trace", optimised=OPTIMISED_GRAPH)
        # Only a session's first run allocates node by node, so it is the memory pass.
        self.twin.run(None, feed)

    @contextmanager
    def recording(self, pass_: Pass) -> Iterator[None]:
        plain, self.model.session = self.model.session, self.twin
        try:
            yield
        finally:
            self.model.session = plain

    def finish(self) -> Recorded:
        shutil.move(self.twin.end_profiling(), self.context.folder / TRACE)
        return Recorded(str(self.model.file.absolute()), self._calibrate())

    def _calibrate(self) -> float:
        """The calibration graph's plain latency. Its trace goes beside the model's."""
        graph = self.context.folder / CALIBRATION_GRAPH
        plain = open_session(graph, self.context, optimise=False)
        traced = open_session(graph, self.context, trace="calibration", optimise=False)
        feed = {declared.name: np.ones(declared.shape, np.float32) for declared in plain.get_inputs()}
        durations = []
        for _ in range(15):
            traced.run(None, feed)
            plain.run(None, feed)
            start = time.perf_counter_ns()
            plain.run(None, feed)
            durations.append(time.perf_counter_ns() - start)
        shutil.move(traced.end_profiling(), self.context.folder / CALIBRATION_TRACE)
        return statistics.median(durations)
