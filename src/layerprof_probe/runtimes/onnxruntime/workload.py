"""An ONNX model, and inputs for it."""

from __future__ import annotations

from typing import Any

import onnxruntime as ort

from ...inputs import described, shared_inputs
from ...protocol.errors import Refusal
from ...protocol.messages import Facts
from ..base import Context, Workload
from ..shared import graph_example, onnx_files
from . import CPU_PROVIDER, device_of
from .sessions import Model, open_session
from .settings import settings_for

DTYPES = {"float": "float32", "double": "float64"}


class OnnxWorkload(Workload):
    def __init__(self, context: Context) -> None:
        self.request = context.request
        settings, file = settings_for(self.request), onnx_files.locate(context)
        self.model = Model(file, settings, open_session(file, settings))
        self.slots = slots = [_slot(declared) for declared in self.model.session.get_inputs()]
        if self.request.shared:
            arrays = shared_inputs.read(self.request.shared)
            self.feed = shared_inputs.for_graph(arrays, slots, self.request.batch, context.notes)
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


def _slot(declared: Any) -> described.Slot:
    if not declared.type.startswith("tensor("):
        raise Refusal(f"The input {declared.name} is a {declared.type}. Only models that take tensors can be run.")
    dtype = declared.type[len("tensor(") : -1]
    shape = [None if isinstance(axis, int) and axis < 0 else axis for axis in declared.shape]
    return described.Slot(declared.name, shape, DTYPES.get(dtype, dtype))
