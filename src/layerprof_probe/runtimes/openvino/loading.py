"""Reads a model's file, and says what inputs it takes."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import openvino as ov

from ...inputs import described, shared_inputs
from ...loading import hub
from ...loading.packages import require
from ...protocol.errors import Refusal, out_of_memory
from ...protocol.messages import Request
from ..base import Context
from ..shared import onnx_files, onnx_forms, onnx_header
from . import IR_SUFFIX, WEIGHTS_SUFFIX
from .failures import cannot_load, reason
from .notes import model_reshaped


def locate(context: Context) -> Path:
    model = context.request.model
    address = hub.parse(model) if model.startswith(hub.PREFIX) else None
    if not (address.file if address else model).lower().endswith(IR_SUFFIX):
        return onnx_files.locate(context)
    if address is None:
        return Path(model)
    download, weights = require("huggingface_hub").hf_hub_download, Path(address.file).with_suffix(WEIGHTS_SUFFIX)
    try:
        file = Path(download(address.repository, address.file, revision=address.revision))
        download(address.repository, weights.as_posix(), revision=address.revision)
    except Exception as error:
        raise hub.refusal(address, error) from None
    return file


def read(core: Any, file: Path) -> Any:
    try:
        return core.read_model(file)
    except Exception as error:
        if out_of_memory(error):
            raise
        raise cannot_load(file, error) from None


def port_name(port: Any) -> str:
    """A tensor may have several names, or none. The node at the model's edge is named after the user's."""
    own = port.get_node().get_friendly_name().removesuffix("/sink_port_0")
    return own if own in port.get_names() else min(port.get_names(), default=own)


def slots(model: Any, file: Path) -> list[described.Slot]:
    symbols = onnx_header.axis_names(file) if file.suffix.lower() == onnx_forms.SUFFIX else {}
    found = []
    for port in model.inputs:
        name, declared = port_name(port), port.get_partial_shape()
        shape: list[int | str | None] | None = None
        if declared.rank.is_static:
            names = symbols.get(name) or [None] * len(declared)
            shape = [axis.get_length() if axis.is_static else symbol for axis, symbol in zip(declared, names)]
        element = port.get_element_type()
        found.append(described.Slot(name, shape, "string" if element == ov.Type.string else element.to_dtype().name))
    return found


def resize(model: Any, declared: Sequence[described.Slot], context: Context) -> None:
    """Models are mostly saved with fixed sizes, and OpenVINO can work out the rest from other ones."""
    given, batch, changed = _given_shapes(declared, context.request), context.request.batch, {}
    # Where a model has a dynamic axis, a fixed first axis may be something other than the batch.
    sets_batch = batch and not any(port.get_partial_shape().is_dynamic for port in model.inputs)
    for place, slot in enumerate(declared):
        own = list(slot.shape or ())
        wanted = given.get(slot.name, [batch, *own[1:]] if sets_batch and len(own) > 1 else own)
        if len(wanted) == len(own) and any(isinstance(axis, int) and axis != size for axis, size in zip(own, wanted)):
            changed[place] = wanted
    if not changed:
        return
    sizes = ", ".join(f"{declared[place].name}={'x'.join(map(str, shape))}" for place, shape in changed.items())
    try:
        model.reshape({place: ov.PartialShape(shape) for place, shape in changed.items()})
    except RuntimeError as error:
        raise Refusal(
            f"The model has fixed sizes, and OpenVINO cannot reshape it to {sizes}: {reason(error)}. Correct --input "
            "or --batch, or export the model with dynamic axes."
        ) from None
    context.notes.append(model_reshaped(sizes))


def _given_shapes(declared: Sequence[described.Slot], request: Request) -> dict[str, list[Any]]:
    if request.shared:
        arrays = shared_inputs.repeated(shared_inputs.read(request.shared), request.batch)
    else:
        given = described.by_name(request.inputs, [slot.name for slot in declared])
        arrays = {name: described.from_spec(name, spec, request, "float32", 1) for name, spec in given.items()}
    return {name: list(array.shape) for name, array in arrays.items()}
