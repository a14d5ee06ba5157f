"""An example for a graph's file, through the Hugging Face processor that was exported with it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from ...inputs import examples
from ...inputs.described import Slot
from ...loading import hub
from ...protocol.errors import Refusal
from ...protocol.messages import Input, Request
from ..base import Context
from .onnx_forms import DEMO

PROCESSOR_FILES = ("tokenizer.json", "tokenizer_config.json", "preprocessor_config.json", "processor_config.json")


def as_inputs(context: Context, slots: Sequence[Slot]) -> Request:
    """The request, with its example's arrays among its inputs, so that they are fitted to the graph as any others."""
    request = context.request
    if request.example is None:
        return request
    names = [slot.name for slot in slots]
    length = next((slot.shape[-1] for slot in slots if slot.name == "input_ids" and slot.shape), None)
    tokens = length if isinstance(length, int) else None
    target = examples.Target(_home(request.model), names, tokens, is_fixed=tokens is not None)
    arrays = examples.arrays(request.example, target, request, context.notes)
    examples.check_other_options(request, arrays, [name for name in names if name.startswith("decoder_")])
    given = list(request.inputs)
    for name, array in arrays.items():
        file = context.folder / f"example-{name}.npy"
        np.save(file, array)
        given.append(Input(name, file=str(file)))
    return replace(request, inputs=given)


def _home(model: str) -> hub.Address:
    if model.startswith(hub.PREFIX):
        return hub.parse(model)
    # Repositories keep their graphs in a folder `onnx`, and the processor above it.
    for folder in list(Path(model).absolute().parents)[:2] if model != DEMO else ():
        if any((folder / name).is_file() for name in PROCESSOR_FILES):
            return hub.Address(str(folder))
    raise Refusal(
        f"--example needs a tokenizer or a processor beside the model, and {model} has none. Save it there with "
        f"save_pretrained, or {examples.USE_INPUT}."
    )
