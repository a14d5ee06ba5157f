"""A model's modules, under the user's paths."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from contextlib import suppress
from typing import Any

import torch
from torch.nn.parameter import is_lazy

from . import Instrument, tensors

#: Children that only hold a module's weights: it is still a leaf.
WEIGHT_HOLDERS = {"parametrizations", "_packed_params", "_all_weight_values"}


def user_path(path: str) -> str:
    """Without the level that torch.compile adds."""
    return ".".join(part for part in path.split(".") if part != "_orig_mod")


def modules_of(model: Any) -> list[tuple[str, Any]]:
    return [(path, module) for path, module in model.named_modules() if WEIGHT_HOLDERS.isdisjoint(path.split("."))]


def describe(modules: Sequence[tuple[str, Any]], opaque: Collection[str] = ()) -> list[Instrument]:
    """Each module's path, type and own parameters. A tied weight counts for the first module that has it.

    Those whose paths are `opaque` are leaves, whatever they hold.
    """
    seen: set[int] = set()
    described = []
    for path, module in modules:
        leaf = path in opaque or WEIGHT_HOLDERS.issuperset(name for name, _ in module.named_children())
        own = [weight for weight in module.parameters(recurse=leaf) if id(weight) not in seen and not is_lazy(weight)]
        seen.update(map(id, own))
        # A custom model with no children would be one row that explains nothing, so its operators are the layers.
        if not path and path not in opaque and not type(module).__module__.startswith("torch.nn."):
            leaf = False
        described.append(
            Instrument(
                path=getattr(module, "layerprof_path", user_path(path)),
                type=_type_name(module),
                leaf=leaf,
                parameter_bytes=sum(map(tensors.size_bytes, own)) or _packed_bytes(module),
                packed=_packed_shapes(module) or None,
                channels_last=any(map(_has_channels_last, own)),
            )
        )
    return described


def _type_name(module: Any) -> str:
    module = getattr(module, "_orig_mod", module)
    own = module.original_name if isinstance(module, torch.jit.ScriptModule) else type(module).__name__
    return getattr(module, "layerprof_type", own)


def _has_channels_last(weight: Any) -> bool:
    """A 1x1 filter is in both layouts at once, and tells nothing."""
    is_filter = weight.layout == torch.strided and weight.dim() == 4
    return bool(is_filter and weight.is_contiguous(memory_format=torch.channels_last) and not weight.is_contiguous())


def _packed_shapes(module: Any) -> list[list[int]]:
    if hasattr(module, "_packed_params") and hasattr(module, "out_features"):
        return [[module.out_features, module.in_features]]
    return [tensors.shape(each) for each in _packed_weights(module)]


def _packed_weights(module: Any) -> list[Any]:
    """Of a quantised convolution or recurrent layer."""
    if hasattr(module, "_all_weight_values") or hasattr(module, "_packed_weight_ih"):
        with suppress(AttributeError, RuntimeError, IndexError, TypeError):
            return tensors.within(module.get_weight())
    return [module.weight()] if hasattr(module, "_packed_params") and hasattr(module, "kernel_size") else []


def _packed_bytes(module: Any) -> int | None:
    """A quantised module has no parameters: its weights are packed."""
    if hasattr(module, "_all_weight_values"):
        return sum(map(tensors.size_bytes, _packed_weights(module))) or None
    held = tensors.within(module.state_dict()) if hasattr(module, "_packed_params") else []
    return sum(map(tensors.size_bytes, held))


def is_module(value: object) -> bool:
    # `isinstance` would ask a lazy proxy for its class, which runs code.
    return issubclass(type(value), torch.nn.Module) and "_modules" in vars(value)
