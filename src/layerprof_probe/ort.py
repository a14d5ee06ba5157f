"""ONNX Runtime: one plain session for latency, and a second with its profiler on."""

from __future__ import annotations

import shutil
import statistics
import time
from contextlib import AbstractContextManager, ExitStack, nullcontext
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime as ort

from . import inputs, machine
from .adapter import Adapter, Step
from .models import Live
from .request import Refusal, Request, first_line, out_of_memory, require

DTYPES = {"float": "float32", "double": "float64"}
PROVIDERS = {"cpu": "CPUExecutionProvider", "cuda": "CUDAExecutionProvider"}
#: A chain of trivial nodes that layerprof puts in the folder, on which the profiler's cost per node is measured.
CALIBRATION = "calibration.onnx"


class OnnxRuntime(Adapter):
    def __init__(self, request: Request, folder: Path, cleanup: ExitStack) -> None:
        super().__init__(request, folder, cleanup)
        self.device = request.device or "cpu"
        self.file = _download(request.model[3:]) if request.model.startswith("hf:") else Path(request.model)
        self.plain = self._session(self.file)
        self.traced = self._session(self.file, trace="trace", optimised="optimised.onnx")
        slots = [_slot(declared) for declared in self.plain.get_inputs()]
        self.feed = inputs.for_graph(slots, request, lambda feed: self.plain.run(None, feed), self.notes)
        self.batch = inputs.named_batch_size(self.feed, slots) or request.batch or inputs.batch_size(self.feed)
        # Only a session's first run allocates node by node, so it is the memory pass.
        self.traced.run(None, self.feed)

    def instrument(self, name: str) -> AbstractContextManager[Step]:
        session = self.traced if name == "layers" else self.plain
        return nullcontext(lambda: session.run(None, self.feed))

    def finish(self) -> dict[str, Any]:
        shutil.move(self.traced.end_profiling(), self.folder / "trace.json")
        return {
            "runtime": "onnxruntime",
            "runtime_version": ort.__version__,
            "device": self.device,
            "threads": self.request.threads or machine.cores(),
            "batch_size": self.batch,
            "inputs": inputs.describe(self.feed),
            "graph": str(self.file.absolute()),
            "calibration_ns": self._calibrate(),
        }

    def _calibrate(self) -> float:
        """The calibration graph's plain latency. Its trace goes beside the model's."""
        plain = self._session(self.folder / CALIBRATION, optimise=False)
        traced = self._session(self.folder / CALIBRATION, trace="calibration", optimise=False)
        feed = {declared.name: np.ones(declared.shape, np.float32) for declared in plain.get_inputs()}
        durations = []
        for _ in range(15):
            traced.run(None, feed)
            plain.run(None, feed)
            start = time.perf_counter_ns()
            plain.run(None, feed)
            durations.append(time.perf_counter_ns() - start)
        shutil.move(traced.end_profiling(), self.folder / "calibration.json")
        return statistics.median(durations)

    def _session(self, file: Path, trace: str = "", optimised: str = "", optimise: bool = True) -> Any:
        options = ort.SessionOptions()
        options.log_severity_level = 3
        options.intra_op_num_threads = self.request.threads or 0
        # Otherwise one session's idle threads spin on the cores that the other is being timed on.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        if not optimise:
            options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
        if trace:
            options.enable_profiling = True
            options.profile_file_prefix = str(self.folder / trace)
        if optimised:
            options.optimized_model_filepath = str(self.folder / optimised)
            options.add_session_config_entry("session.optimized_model_external_initializers_file_name", "weights.bin")
        provider = PROVIDERS[self.device]
        if provider not in ort.get_available_providers():
            raise Refusal("This ONNX Runtime has no CUDA support. Install onnxruntime-gpu, or use --device cpu.")
        try:
            session = ort.InferenceSession(str(file), options, providers=[provider])
        except Exception as error:
            if out_of_memory(error):
                raise
            raise Refusal(
                f"ONNX Runtime cannot load {file}: {first_line(error)}. Check that the file is whole, that any "
                "external data lies beside it, and that ONNX Runtime is recent enough for it."
            ) from None
        if provider not in session.get_providers():
            raise Refusal("ONNX Runtime could not start CUDA. Check the driver and cuDNN, or use --device cpu.")
        session.disable_fallback()
        return session


def open_adapter(request: Request, live: Live | None, folder: Path, cleanup: ExitStack) -> Adapter:
    return OnnxRuntime(request, folder, cleanup)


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
