"""An ONNX model, and inputs for it."""

from __future__ import annotations

import importlib.util
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime as ort

from ...inputs import described, shared_inputs
from ...protocol.errors import Refusal
from ...protocol.messages import Facts
from ..base import Arrays, Context, Recorder, Tap, Workload
from ..shared import graph_example, onnx_files, output_values
from . import CPU_PROVIDER, device_of
from .recorder import OnnxRecorder
from .sessions import Model, open_session
from .settings import settings_for
from .taps import Tapper

DTYPES = {"float": "float32", "double": "float64"}


class OnnxWorkload(Workload):
    has_values = True

    def __init__(self, context: Context) -> None:
        self._context, self.request = context, context.request
        settings, file = settings_for(self.request), onnx_files.locate(context)
        self.model = Model(file, settings, open_session(file, settings))
        self._tapper = Tapper(self.model, context)
        #: A copy of the graph with seeds, for outputs alone.
        self._seeded: Path | None = None
        self.slots = slots = [slot_of(declared) for declared in self.model.session.get_inputs()]
        if self.request.shared:
            self.use(shared_inputs.read(self.request.shared))
        else:
            request = graph_example.as_inputs(context, slots)
            self.feed = described.for_graph(
                slots, request, lambda feed: self.model.session.run(None, feed), context.notes
            )
        self.batch = (
            described.named_batch_size(self.feed, slots) or self.request.batch or described.batch_size(self.feed)
        )

    def step(self) -> None:
        self.model.session.run(None, self.feed)

    def recorder(self) -> Recorder:
        return OnnxRecorder(self._context, self.model, self.feed)

    def inputs(self) -> Arrays:
        return self.feed

    def use(self, example: Arrays) -> None:
        self.feed = self._fitted(example)

    def outputs(self) -> Arrays:
        # A node's generator starts again only in a new session.
        session = open_session(self._seeded, self.model.settings) if self._seeded else self.model.session
        named = zip((each.name for each in session.get_outputs()), session.run(None, self.feed))
        return output_values.of_graph(named, _readable)

    def random_layers(self) -> list[str]:
        if not self._can_read_graph():
            return []
        from .randomness import random_nodes

        return random_nodes(self.model.file)

    def fix_seed(self) -> bool:
        if self._seeded is None and self.random_layers():
            from .randomness import save_seeded

            self._seeded = self._context.folder / "seeded.onnx"
            save_seeded(self.model.file, self.request.seed, self._seeded)
        return self._can_read_graph()

    def tapped(self, examples: Sequence[Arrays], tap: Tap) -> list[Arrays] | None:
        results = self._tapper.run([self._fitted(each) for each in examples], tap)
        return None if results is None else [output_values.of_graph(each.items(), _readable) for each in results]

    def _can_read_graph(self) -> bool:
        return self.model.file.suffix.lower() != ".ort" and importlib.util.find_spec("onnx") is not None

    def _fitted(self, example: Arrays) -> Arrays:
        return shared_inputs.for_graph(example, self.slots, self.request.batch, self._context.notes)

    def facts(self) -> Facts:
        provider = self.model.settings.provider
        return Facts(
            ort.__version__,
            device=device_of(provider),
            provider=None if provider == CPU_PROVIDER else provider,
            threads=self.model.settings.threads,
            batch_size=self.batch,
            inputs=described.describe(self.feed),
        )


def _readable(value: Any) -> Any:
    """ZipMap gives each row of scores as a map from the classes. They become rows again, in the classes' order."""
    is_maps = isinstance(value, list) and all(isinstance(row, dict) for row in value)
    if is_maps and len({frozenset(row) for row in value}) == 1:
        return np.array([[row[key] for key in sorted(row)] for row in value])
    return value


def slot_of(declared: Any) -> described.Slot:
    if not declared.type.startswith("tensor("):
        raise Refusal(f"The input {declared.name} is a {declared.type}. Only models that take tensors can be run.")
    dtype = declared.type[len("tensor(") : -1]
    shape = [None if isinstance(axis, int) and axis < 0 else axis for axis in declared.shape]
    return described.Slot(declared.name, shape, DTYPES.get(dtype, dtype))
