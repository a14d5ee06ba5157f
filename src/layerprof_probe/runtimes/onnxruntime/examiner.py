"""An ONNX model's outputs, and the values that its nodes make.

Making a tensor an output would stop its node from being fused or quantised. So the graph is saved as it was optimised,
and that is run, piece by piece, with optimisation off.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
import onnxruntime as ort

from ...inputs import shared_inputs
from ..base import Arrays, Context, Examiner, Tap
from . import OPTIMISED_GRAPH
from .notes import layer_errors_need_onnx
from .sessions import open_session
from .settings import Settings
from .workload import OnnxWorkload

if TYPE_CHECKING:
    from .graph import Graph


class OnnxExaminer(Examiner):
    def __init__(self, context: Context) -> None:
        self._context, self._workload = context, OnnxWorkload(context)
        self._model = self._workload.model
        self._graph: Graph | None = None
        #: The element type of each tensor that has been seen.
        self._types: dict[str, Any] = {}

    def inputs(self) -> Arrays:
        return self._workload.feed

    def outputs(self, example: Arrays) -> Arrays:
        session = self._model.session
        values = session.run(None, self._feed(example))
        named = zip((each.name for each in session.get_outputs()), values)
        return {name: value for name, value in named if isinstance(value, np.ndarray) and value.dtype.kind in "fiub"}

    def tapped(self, examples: Sequence[Arrays], tap: Tap) -> list[Arrays] | None:
        try:
            from .graph import Graph
            from .tapped_run import TappedRun
        except ModuleNotFoundError as error:
            if error.name != "onnx":
                raise
            self._context.notes.append(layer_errors_need_onnx())
            return None
        if self._graph is None:
            # The pieces need its memory.
            self._model.session = None
            saved = self._context.folder / OPTIMISED_GRAPH
            settings = _unoptimised(self._model.settings) if tap.is_reference else self._model.settings
            open_session(self._model.file, settings, optimised=saved, keeps_weights=True)
            if not saved.exists():
                return None
            self._graph = Graph(saved)
        run = TappedRun(
            self._graph, tap, _unoptimised(self._model.settings), self._context.folder / "part.onnx", self._types
        )
        return run.outputs([self._feed(each) for each in examples])

    def _feed(self, example: Arrays) -> Arrays:
        return shared_inputs.for_graph(example, self._workload.slots, self._context.request.batch, self._context.notes)


def _unoptimised(settings: Settings) -> Settings:
    """With no arena, so that each tensor's memory goes back as soon as it has been seen."""
    off = {"graph_optimization_level": ort.GraphOptimizationLevel.ORT_DISABLE_ALL, "enable_cpu_mem_arena": False}
    return replace(settings, attributes=settings.attributes | off)
