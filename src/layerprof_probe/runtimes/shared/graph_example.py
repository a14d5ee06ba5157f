"""An example for a graph's file, through the Hugging Face processor that was exported with it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ...inputs import examples
from ...inputs.described import Slot
from ...loading import hub
from ...protocol.errors import Refusal
from ...protocol.messages import Input, Request
from ..base import Context
from . import onnx_files, onnx_header
from .onnx_forms import SUFFIX


def as_inputs(context: Context, slots: Sequence[Slot]) -> Request:
    """The request, with its example's arrays among its inputs, so that they are fitted to the graph as any others."""
    request = context.request
    if request.example is None:
        return request
    names = [slot.name for slot in slots]
    length = next((slot.shape[-1] for slot in slots if slot.name == "input_ids" and slot.shape), None)
    tokens = length if isinstance(length, int) else None
    target = examples.Target(_home(request), names, tokens, is_fixed=tokens is not None)
    arrays = examples.arrays(request.example, target, request, context.notes)
    examples.check_other_options(request, arrays, [name for name in names if name.startswith("decoder_")])
    given = list(request.inputs)
    for name, array in arrays.items():
        file = context.folder / f"example-{name}.npy"
        np.save(file, array)
        given.append(Input(name, file=str(file)))
    return replace(request, inputs=given)


def fixed_tokens(context: Context) -> int | None:
    """The one length of text that an ONNX model takes, if it has one."""
    if not context.request.model.lower().endswith(SUFFIX):
        return None
    return onnx_header.last_axis(onnx_files.locate(context), "input_ids")


def _home(request: Request) -> hub.Address:
    if home := request.processor or examples.home_of(request.model):
        return examples.address_of(home)
    raise Refusal(
        f"--example needs a tokenizer or a processor beside the model, and {request.model} has none. Save it there "
        f"with save_pretrained, or {examples.USE_INPUT}."
    )
