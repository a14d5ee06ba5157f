"""Where a model and its inputs are, and moving them."""

from __future__ import annotations

from collections.abc import Collection
from contextlib import ExitStack
from typing import Any

import torch

from ...inputs.described import is_length
from ...protocol.errors import Refusal, out_of_memory
from .call import Call


def of_weights(model: Any) -> list[Any]:
    return list(dict.fromkeys(tensor.device for tensor in (*model.parameters(), *model.buffers())))


def main_device(model: Any, call: Call, asked: str | None) -> Any:
    """A model that has any part on a GPU runs there."""
    found = of_weights(model) or [tensor.device for tensor in call.tensors().values()] or [torch.device("cpu")]
    own = next((device for device in found if device.type != "cpu"), found[0])
    device = torch.device(asked) if asked and asked != own.type else own
    if device.type not in ("cpu", "cuda"):
        raise Refusal(f"The model is on {device.type}, which layerprof cannot measure. Move it to cpu or cuda.")
    return device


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


def gpus_of(model: Any, device: Any) -> list[Any]:
    """All that a step must wait for."""
    return [each for each in of_weights(model) if each.type == "cuda"] or ([device] if device.type == "cuda" else [])


def seed_gpus(gpus: list[Any], seed: int, cleanup: ExitStack) -> None:
    """Each has a random state of its own."""
    for gpu in gpus:
        cleanup.callback(torch.cuda.set_rng_state, torch.cuda.get_rng_state(gpu), gpu)
        with torch.cuda.device(gpu):
            torch.cuda.manual_seed(seed)
