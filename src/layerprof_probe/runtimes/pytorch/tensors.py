"""Finding and converting the tensors inside nested inputs and outputs."""

from __future__ import annotations

import copy
import dataclasses
from collections.abc import Callable, Iterator, Mapping, MutableMapping, MutableSequence, MutableSet
from typing import Any

import torch
from torch.nn.utils.rnn import PackedSequence


def find(value: Any, name: str = "") -> Iterator[tuple[str, Any]]:
    """Every tensor in tuples, lists, mappings and dataclasses, with a name for where it is."""
    if isinstance(value, torch.Tensor):
        yield name, value
    else:
        for key, item in _items(value):
            yield from find(item, f"{name}.{key}" if name else str(key))


def within(value: Any) -> list[Any]:
    """As `find`, without the names. This runs for each call of a module."""
    if isinstance(value, torch.Tensor):
        return [value]
    if isinstance(value, (torch.nn.Module, int, float, type(None))):
        return []
    items = value if type(value) is tuple else [item for _, item in _items(value)]
    return [tensor for item in items for tensor in within(item)]


def convert(value: Any, change: Callable[[Any], Any]) -> Any:
    """A copy of the structure with `change` applied to each tensor."""
    if isinstance(value, torch.Tensor):
        return change(value)
    items = {key: convert(item, change) for key, item in _items(value)}
    if not items:
        return copy.copy(value) if isinstance(value, (MutableSequence, MutableSet, MutableMapping)) else value
    if isinstance(value, PackedSequence):
        # Its sizes must stay on the CPU, wherever its data goes.
        items[1] = value.batch_sizes
    if isinstance(value, (tuple, list)):
        kind: Any = type(value)
        return kind(*items.values()) if hasattr(value, "_fields") else kind(items.values())
    if isinstance(value, MutableMapping):
        duplicate = copy.copy(value)
        for key, item in items.items():
            duplicate[key] = item
        return duplicate
    if isinstance(value, Mapping):
        return items
    duplicate = copy.copy(value)
    for key, item in items.items():
        object.__setattr__(duplicate, key, item)
    return duplicate


def shape(tensor: Any) -> list[int]:
    # A nested tensor, which the fused transformer path makes from a padded batch, has no one shape.
    return [tensor.numel()] if tensor.is_nested else [int(size) for size in tensor.shape]


def dtype_name(tensor: Any) -> str:
    return str(tensor.dtype).replace("torch.", "")


def size_bytes(tensor: Any) -> int:
    return tensor.numel() * tensor.element_size()


def as_array(tensor: Any) -> Any:
    """A copy, with floats that NumPy lacks as float32."""
    tensor = tensor.dequantize() if tensor.is_quantized else tensor.detach()
    tensor = tensor.to_padded_tensor(0) if tensor.is_nested else tensor.to_dense()
    tensor = torch.view_as_real(tensor.resolve_conj()) if tensor.is_complex() else tensor
    is_small = tensor.is_floating_point() and tensor.element_size() < 4
    return tensor.to("cpu", torch.float32 if is_small else None, copy=True).contiguous().numpy()


def _items(value: Any) -> list[tuple[Any, Any]]:
    if isinstance(value, Mapping):
        return list(value.items())
    if isinstance(value, (tuple, list)):
        return list(enumerate(value))
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return [(field.name, getattr(value, field.name, None)) for field in dataclasses.fields(value)]
    return []
