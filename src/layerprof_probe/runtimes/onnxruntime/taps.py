"""The values that an ONNX model's nodes make.

Making a tensor an output would stop its node from being fused or quantised. So the graph is saved as it was optimised,
and that is run, piece by piece, with optimisation off.
"""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING, Any

import onnxruntime as ort

from ..base import Arrays, Context, Tap
from . import OPTIMISED_GRAPH
from .notes import layer_errors_need_onnx
from .sessions import Model, open_session
from .settings import Settings

if TYPE_CHECKING:
    from .graph import Graph


class Tapper:
    def __init__(self, model: Model, context: Context) -> None:
        self._model, self._folder, self._notes = model, context.folder, context.notes
        self._graph: Graph | None = None
        #: The tensor that each place stands for.
        self._results: dict[str, str] = {}
        #: The element type of each tensor that has been seen.
        self._types: dict[str, Any] = {}

    def run(self, feeds: list[Arrays], tap: Tap) -> list[Arrays] | None:
        try:
            from .graph import Graph
            from .offset_run import outputs_with_offsets
            from .tapped_run import TappedRun
        except ModuleNotFoundError as error:
            if error.name != "onnx":
                raise
            self._notes.append(layer_errors_need_onnx())
            return None
        if self._graph is None:
            # The pieces need its memory.
            self._model.session = None
            saved = self._folder / OPTIMISED_GRAPH
            settings = _unoptimised(self._model.settings) if tap.is_reference else self._model.settings
            open_session(self._model.file, settings, optimised=saved, keeps_weights=True)
            if not saved.exists():
                return None
            self._graph = Graph(saved)
            self._results = self._graph.results()
            # A call of a function is replaced by the function's own nodes, of which the last makes the call's tensor.
            if self._model.file.suffix.lower() == ".onnx" and any(node.may_be_inlined for node in self._graph.nodes):
                self._results = Graph(self._model.file).results() | self._results
        made = {name for node in self._graph.nodes for name in node.outputs}
        places = {self._results[place]: place for place in tap.places if self._results.get(place) in made}
        settings, part = _unoptimised(self._model.settings), self._folder / "part.onnx"
        if tap.offset:
            return outputs_with_offsets(self._graph, places, self._types, tap.offset, feeds, settings, part)
        return TappedRun(self._graph, tap, places, settings, part, self._types).outputs(feeds)


def _unoptimised(settings: Settings) -> Settings:
    """With no arena, so that each tensor's memory goes back as soon as it has been seen."""
    off = {"graph_optimization_level": ort.GraphOptimizationLevel.ORT_DISABLE_ALL, "enable_cpu_mem_arena": False}
    return replace(settings, attributes=settings.attributes | off)
