"""Where a model and its inputs are, and moving them."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any

import torch

from ...inputs.described import is_length
from ...protocol.errors import Refusal, out_of_memory
from . import accelerator
from .call import Call


def of_weights(model: Any) -> list[Any]:
    return list(dict.fromkeys(tensor.device for tensor in (*model.parameters(), *model.buffers())))


def main_device(model: Any, call: Call, asked: str | None) -> Any:
    """A model that has any part on an accelerator runs there."""
    found = of_weights(model) or [tensor.device for tensor in call.tensors().values()] or [torch.device("cpu")]
    own = next((device for device in found if device.type != "cpu"), found[0])
    device = torch.device(asked) if asked and asked != own.type else own
    if device.type == "meta":
        raise Refusal("The model is on meta, where it has no values and takes no time. Move it to a real device.")
    # An empty tensor says which device one with no index stands for.
    return torch.empty(0, device=device).device


def must_move(model: Any, device: Any, asked: str | None) -> bool:
    """A model that is spread over several devices stays so, unless one of them is named."""
    if asked is None:
        return False
    return any(each != device if ":" in asked else each.type != device.type for each in of_weights(model))


def placed(model: Any, call: Call, device: Any, staying: Collection[str]) -> Call:
    """Inputs go to the device, except lengths and those named in `staying`, unless the model then fails.

    Packing a sequence needs its lengths on the CPU, and a model that was put in place by its owner knows best.
    """
    named = call.tensors()
    lengths = [name for name, each in named.items() if is_length(name) and not each.is_floating_point()]
    kept = {id(named[name]) for name in (*staying, *lengths) if name in named and named[name].device != device}
    careful = call.convert(lambda tensor: tensor if id(tensor) in kept else _moved(tensor, device))
    if not kept:
        return careful
    try:
        careful.run(model)
    except RuntimeError as error:
        if out_of_memory(error):
            raise
        return call.convert(lambda tensor: _moved(tensor, device))
    return careful


def _moved(tensor: Any, device: Any) -> Any:
    return tensor.detach().to(device).requires_grad_(tensor.requires_grad)


def accelerators_of(model: Any, device: Any) -> list[Any]:
    """All that a step must wait for."""
    return accelerator.among([device, *of_weights(model)])
