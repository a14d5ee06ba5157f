"""Makes other forms of an ONNX graph, with ONNX Runtime's own tools. This needs the onnx package."""

from __future__ import annotations

import inspect
import json
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime as ort
from onnxruntime import quantization

from ...inputs import shared_inputs
from ...protocol.errors import Refusal
from ...protocol.transforms import IN_FLOAT, Call
from ..base import Arrays, Job
from ..shared import onnx_files, recipes
from ..shared.onnx_forms import LARGE_BYTES
from . import CPU_PROVIDER, recipe_steps
from .workload import slot_of

_PRODUCTS = ("Conv", "ConvTranspose", "Gemm", "MatMul")


def build(job: Job) -> Call:
    source, name, settings = job.source, job.transform.name, dict(job.transform.settings)
    assert isinstance(source, Path)
    if name == recipe_steps.smooth.__name__:
        settings["maxima"] = _channel_maxima(source, job)
    if name == recipe_steps.quantise_statically.__name__:
        settings["ranges"] = _ranges(source, job)
        settings[IN_FLOAT] = list(dict.fromkeys([*settings[IN_FLOAT], *_head(source, settings["types"])]))
        if settings.pop("reduces_for_signed_inputs", False):
            settings["in_7_bits"] = _weights_of_signed_inputs(source, settings["ranges"], settings[IN_FLOAT])
    if onnx_files.size_bytes(source) > LARGE_BYTES:
        settings["is_large"] = True
    return recipes.run(getattr(recipe_steps, name), source, job, **settings)


def _session(file: Path, job: Job) -> Any:
    options = ort.SessionOptions()
    options.intra_op_num_threads = job.request.threads or 0
    return ort.InferenceSession(str(file), options, [CPU_PROVIDER])


def _feeds(session: Any, job: Job) -> Iterator[Arrays]:
    slots = [slot_of(declared) for declared in session.get_inputs()]
    return (shared_inputs.for_graph(shared_inputs.read(file), slots, None, []) for file in job.examples)


def _channel_maxima(source: Path, job: Job) -> Path:
    """For each tensor that is multiplied by weights: the nodes that do so, and each channel's largest magnitude."""
    file = job.data_folder / "maxima.json"
    if file.exists():
        return file
    model = onnx.load(source, load_external_data=False)
    matrices = {each.name for each in model.graph.initializer if len(each.dims) == 2 and each.data_type == each.FLOAT}
    readers = defaultdict(list)
    for node in model.graph.node:
        is_turned = any(each.name == "transA" and each.i for each in node.attribute)
        if node.op_type in ("MatMul", "Gemm") and node.input[1] in matrices and not is_turned:
            readers[node.input[0]].append(node.name)
    if not readers:
        raise Refusal("It has no matmul with float32 weights to smooth.")
    shown = {each.name for each in model.graph.output}
    model.graph.output.extend(onnx.helper.make_empty_tensor_value_info(name) for name in readers if name not in shown)
    # Beside the source, which may have its weights in a file of their own.
    tapped = source.with_name("tapped.onnx")
    onnx.save(model, tapped)
    session = _session(tapped, job)
    tapped.unlink()
    maxima: dict[str, Any] = {}
    for feed in _feeds(session, job):
        for name, array in zip(readers, session.run(list(readers), feed)):
            own = np.abs(array).reshape(-1, array.shape[-1]).max(0, initial=0)
            maxima[name] = np.maximum(maxima.get(name, 0), own)
    found = {
        name: {"nodes": nodes, "maxima": [float(f"{each:.3g}") for each in maxima[name]]}
        for name, nodes in readers.items()
    }
    file.write_text(json.dumps(found))
    return file


class _Reader(quantization.CalibrationDataReader):
    def __init__(self, feeds: Iterator[Arrays]) -> None:
        self._feeds = feeds

    def get_next(self) -> Arrays | None:
        return next(self._feeds, None)


def _ranges(source: Path, job: Job) -> Path:
    """The quantiser's own file of each tensor's range."""
    if "calibration_cache_path" not in inspect.signature(quantization.quantize_static).parameters:
        raise Refusal("This ONNX Runtime cannot save a calibration. Upgrade it, with: pip install -U onnxruntime.")
    types = job.transform.settings["types"]
    file = job.data_folder / ("ranges.json" if "MatMul" in types else "convolution_ranges.json")
    if not file.exists():
        quantization.quantize_static(
            source,
            job.target,
            _Reader(_feeds(_session(source, job), job)),
            op_types_to_quantize=types,
            calibration_cache_path=file,
            use_external_data_format=onnx_files.size_bytes(source) > LARGE_BYTES,
        )
        for made in job.target.parent.iterdir():
            made.unlink()
    return file


def _head(source: Path, types: list[str]) -> list[str]:
    """The nodes after the last products. They take little time, and often join values of different scales."""
    before_a_product: set[str] = set()
    head = []
    for node in reversed(onnx.load(source, load_external_data=False).graph.node):
        if (node.op_type in _PRODUCTS and node.op_type in types) or before_a_product.intersection(node.output):
            before_a_product.update(node.input)
        elif node.op_type in types:
            head.append(node.name)
    return head[::-1]


def _weights_of_signed_inputs(source: Path, ranges: Path, in_float: list[str]) -> list[str]:
    """Signed values are stored around 128, so their sums overflow far more often than those after a ReLU."""
    known = quantization.calibrate.load_tensors_data(ranges)
    graph = onnx.load(source, load_external_data=False).graph
    weights = {each.name for each in graph.initializer}
    convolutions = [node for node in graph.node if node.op_type == "Conv" and node.name not in in_float]
    return [
        node.input[1]
        for node in convolutions
        if node.input[1] in weights and node.input[0] in known and known[node.input[0]].range_value[0] < 0
    ]
