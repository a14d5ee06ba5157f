"""MXNet's profiler, and the graph that names what it records."""

from __future__ import annotations

import json
from collections.abc import Iterator
from contextlib import contextmanager

import mxnet as mx
import numpy as np

from ...protocol.messages import Pass
from ..base import Context, Recorder
from . import STEP_CATEGORY, TRACE, Node, Recorded, Tensor
from .loading import Symbolic


class MXNetRecorder(Recorder):
    def __init__(self, context: Context, model: Symbolic) -> None:
        self.model = model
        mx.profiler.set_config(
            filename=str(context.folder / TRACE), profile_memory=False, profile_api=False, continuous_dump=False
        )
        self.mark = mx.profiler.Task(mx.profiler.Domain(STEP_CATEGORY), "step")

    @contextmanager
    def recording(self, pass_: Pass) -> Iterator[None]:
        mx.profiler.set_state("run")
        try:
            yield
        finally:
            mx.profiler.set_state("stop")

    @contextmanager
    def marking_step(self) -> Iterator[None]:
        self.mark.start()
        yield
        self.mark.stop()

    def finish(self) -> Recorded:
        # Once only: a second dump writes invalid JSON.
        mx.profiler.dump()
        return Recorded(_nodes(self.model))


def _nodes(model: Symbolic) -> list[Node]:
    internals = model.symbol.get_internals()
    needed = set(model.symbol.list_inputs())
    known = {name: each for name, each in {**model.parameters, **model.arrays}.items() if name in needed}
    shapes = internals.infer_shape_partial(**{name: each.shape for name, each in known.items()})[1]
    dtypes = internals.infer_type_partial(**{name: each.dtype for name, each in known.items()})[1]
    graph = json.loads(internals.tojson(remove_amp_cast=False))
    tensors: dict[int, dict[int, Tensor]] = {}
    for (node, slot, _), shape, dtype in zip(graph["heads"], shapes, dtypes):
        tensors.setdefault(node, {})[slot] = Tensor(list(shape) if shape else None, dtype and np.dtype(dtype).name)
    nodes = graph["nodes"]
    # A weight counts for the first node that reads it.
    owners = {source: place for place, node in reversed(list(enumerate(nodes))) for source, _, _ in node["inputs"]}
    return [
        Node(
            node["name"],
            node["op"],
            node.get("attrs", {}),
            inputs=[tensors[source].get(slot, Tensor()) for source, slot, _ in node["inputs"]],
            outputs=list(tensors[place].values()),
            weights=[
                tensors[source][0]
                for source, _, _ in node["inputs"]
                if nodes[source]["name"] in model.parameters and owners[source] == place
            ],
        )
        for place, node in enumerate(nodes)
        if node["op"] != "null"
    ]
