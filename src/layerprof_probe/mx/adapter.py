"""MXNet: the graph on the serial engine, where the trace's operators come in the graph's order."""

from __future__ import annotations

import json
import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from pathlib import Path
from typing import Any

import mxnet as mx
import numpy as np

from .. import inputs, machine
from ..adapter import Adapter, Elapsed, Step
from ..models import SERIAL_MXNET, Live
from ..request import Refusal, Request
from . import loading, runner


class MXNet(Adapter):
    repeated = ("latency", "layers", "native")

    def __init__(self, request: Request, live: Live | None, folder: Path, cleanup: ExitStack) -> None:
        super().__init__(request, folder, cleanup)
        if request.device == "cuda":
            raise Refusal("layerprof runs MXNet on the CPU only. Use --device cpu, or import a trace from the GPU.")
        if not request.model:
            raise Refusal("MXNet must be started on its serial engine. Return the block from a FILE.py:FUNCTION.")
        self.model = loading.load(request, live, self.notes)
        self._export()
        self.step = runner.stepper(folder)
        self.default_engine = self._start_default_engine()
        mx.profiler.set_config(
            filename=str(folder / "trace.json"), profile_memory=False, profile_api=False, continuous_dump=False
        )
        self.mark = mx.profiler.Task(mx.profiler.Domain("layerprof"), "step")

    def instrument(self, name: str) -> AbstractContextManager[Step]:
        return self._traced() if name == "layers" else nullcontext(self.step if name == "latency" else self._native)

    def finish(self) -> dict[str, Any]:
        # Once only: a second dump writes invalid JSON.
        mx.profiler.dump()
        return {
            "runtime": "mxnet",
            "runtime_version": mx.__version__,
            "device": "cpu",
            "threads": self.request.threads or machine.cores(),
            "batch_size": self.request.batch or inputs.batch_size(self.model.arrays),
            "inputs": inputs.describe(self.model.arrays),
            "native_form": "MXNet's default engine",
            "graph": self._nodes(),
        }

    @contextmanager
    def _traced(self) -> Iterator[Step]:
        def step() -> None:
            self.mark.start()
            self.step()
            self.mark.stop()

        mx.profiler.set_state("run")
        try:
            yield step
        finally:
            mx.profiler.set_state("stop")

    def _export(self) -> None:
        self.model.symbol.save(str(self.folder / runner.SYMBOL), remove_amp_cast=False)
        needed = set(self.model.symbol.list_inputs())
        if parameters := {name: each for name, each in self.model.parameters.items() if name in needed}:
            mx.nd.save(str(self.folder / runner.PARAMETERS), parameters)
        arrays = {name: mx.nd.array(array, dtype=array.dtype) for name, array in self.model.arrays.items()}
        mx.nd.save(str(self.folder / runner.INPUTS), arrays)

    def _start_default_engine(self) -> subprocess.Popen[str]:
        """A process has one engine for life, so the default one's steps run in another, between ours."""
        environment = {name: value for name, value in os.environ.items() if name not in SERIAL_MXNET}
        environment["PYTHONPATH"] = os.pathsep.join(sys.path)
        command = [sys.executable, "-c", f"from {runner.__name__} import serve; serve()", str(self.folder)]
        process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=environment, text=True)
        self.cleanup.callback(process.kill)
        assert process.stdout
        process.stdout.readline()
        return process

    def _native(self) -> Elapsed:
        assert self.default_engine.stdout
        print(file=self.default_engine.stdin, flush=True)
        answer = self.default_engine.stdout.readline()
        if not answer:
            raise RuntimeError("The model failed on MXNet's default engine.")
        return Elapsed(answer)

    def _nodes(self) -> list[dict[str, Any]]:
        """The graph's operators in the order in which they run, with their tensors' shapes and types."""
        symbol = self.model.symbol
        internals = symbol.get_internals()
        known = {
            name: each
            for name, each in {**self.model.parameters, **self.model.arrays}.items()
            if name in symbol.list_inputs()
        }
        shapes = internals.infer_shape_partial(**{name: each.shape for name, each in known.items()})[1]
        dtypes = internals.infer_type_partial(**{name: each.dtype for name, each in known.items()})[1]
        graph = json.loads(internals.tojson(remove_amp_cast=False))
        tensors: dict[int, dict[int, Any]] = {}
        for (node, slot, _), shape, dtype in zip(graph["heads"], shapes, dtypes):
            tensors.setdefault(node, {})[slot] = [list(shape) if shape else None, dtype and np.dtype(dtype).name]
        nodes = graph["nodes"]
        return [
            {
                "name": node["name"],
                "type": node["op"],
                "attributes": node.get("attrs", {}),
                "inputs": [tensors[source].get(slot, [None, None]) for source, slot, _ in node["inputs"]],
                "outputs": list(tensors[place].values()),
                "weights": [
                    tensors[source][0]
                    for source, _, _ in node["inputs"]
                    if nodes[source]["name"] in self.model.parameters
                ],
            }
            for place, node in enumerate(nodes)
            if node["op"] != "null"
        ]


def open_adapter(request: Request, live: Live | None, folder: Path, cleanup: ExitStack) -> Adapter:
    return MXNet(request, live, folder, cleanup)
