"""An ONNX model, and inputs for it."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import onnxruntime as ort

from ... import inputs, machine
from ...errors import Refusal, first_line
from ...packages import require
from ...protocol import Facts
from ...runtime import Context, Workload
from . import DEMO, DEMO_GRAPH
from .sessions import Model, open_session

DTYPES = {"float": "float32", "double": "float64"}


class OnnxWorkload(Workload):
    def __init__(self, context: Context) -> None:
        self.request = context.request
        file = _file(context)
        self.model = Model(file, open_session(file, context))
        slots = [_slot(declared) for declared in self.model.session.get_inputs()]
        self.feed = inputs.for_graph(
            slots, self.request, lambda feed: self.model.session.run(None, feed), context.notes
        )
        self.batch = inputs.named_batch_size(self.feed, slots) or self.request.batch or inputs.batch_size(self.feed)

    def step(self) -> None:
        self.model.session.run(None, self.feed)

    def facts(self) -> Facts:
        return Facts(
            ort.__version__,
            device=self.request.device or "cpu",
            threads=self.request.threads or machine.cores(),
            batch_size=self.batch,
            inputs=inputs.describe(self.feed),
        )


def _file(context: Context) -> Path:
    model = context.request.model
    if model == DEMO:
        context.notes.append("The demo is MobileNet v1 at 160×160, with random weights.")
        return context.folder / DEMO_GRAPH
    return _download(model.removeprefix("hf:")) if model.startswith("hf:") else Path(model)


def _slot(declared: Any) -> inputs.Slot:
    if not declared.type.startswith("tensor("):
        raise Refusal(f"The input {declared.name} is a {declared.type}. Only models that take tensors can be run.")
    dtype = declared.type[len("tensor(") : -1]
    shape = [None if isinstance(axis, int) and axis < 0 else axis for axis in declared.shape]
    return inputs.Slot(declared.name, shape, DTYPES.get(dtype, dtype))


def _download(name: str) -> Path:
    hub = require("huggingface_hub")
    parts = name.split("/")
    repository, file = "/".join(parts[:2]), "/".join(parts[2:])
    try:
        path = Path(hub.hf_hub_download(repository, file))
    except Exception as error:
        raise Refusal(
            f"Cannot get hf:{name}: {first_line(error)}. Check the name (hf:ORG/NAME/PATH.onnx) and the connection."
        ) from None
    # External data is named inside the graph; exporters call it after the graph's own file.
    if path.name.encode() not in path.read_bytes():
        return path
    hub.snapshot_download(repository, allow_patterns=[f"{file}?*"])
    return path
