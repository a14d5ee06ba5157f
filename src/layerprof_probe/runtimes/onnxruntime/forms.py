"""The forms in which an optimised graph keeps a tensor of floats: in blocks of channels, or quantised."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from .graph import Node

NCHWC = "com.microsoft.nchwc"
#: These give the numbers that they were given, in another order or only some of them.
_KEEP_SCALE = {
    "Transpose", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Identity", "MaxPool", "NhwcMaxPool", "Relu", "Clip",
    "Resize", "Slice", "Gather",
}  # fmt: skip


def blocked(nodes: Sequence[Node]) -> set[str]:
    """Such a tensor has the shape NCHW, but is laid out in blocks of channels."""
    found: set[str] = set()
    for node in nodes:
        if node.type != "ReorderOutput" and (node.domain == NCHWC or found.intersection(node.inputs)):
            found.update(node.outputs)
    return found


def unblocked(array: Any, block: int) -> Any:
    batch, channels, *sides = array.shape
    return np.moveaxis(array.reshape(batch, channels // block, *sides, block), -1, 2).reshape(array.shape)


def scales(nodes: Sequence[Node]) -> dict[str, list[str]]:
    """For each quantised tensor, the names of its scale and of any zero point."""
    found: dict[str, list[str]] = {}
    for node in nodes:
        if node.type == "QuantizeLinear":
            names = node.inputs[1:3]
        elif node.type == "QLinearConcat":
            names = node.inputs[:2]
        elif node.type == "QLinearConv":
            names = node.inputs[6:8]
        elif node.type.startswith("QLinear") or (node.type == "QGemm" and len(node.inputs) > 8):
            names = node.inputs[-2:]
        else:
            names = found.get(node.inputs[0], []) if node.type in _KEEP_SCALE else []
        if names := [name for name in names if name]:
            found[node.outputs[0]] = names
    # Rows that are gathered from a quantised weight have a scale only where they are read.
    made = {name for node in nodes for name in node.outputs}
    for node in nodes:
        if node.type == "DequantizeLinear" and made.isdisjoint(node.inputs[1:]):
            found.setdefault(node.inputs[0], [name for name in node.inputs[1:] if name])
    return found


@dataclass(frozen=True)
class Rounding:
    """A QuantizeLinear that alone reads a tensor. It does the work of any ReLU that the quantiser removed."""

    #: The names of its scale and zero point.
    scale: list[str]
    #: Whether the tensor's node is quantised, and merely has no integer kernel. Otherwise the error is the reader's.
    is_own: bool

    def apply(self, array: Any, values: Mapping[str, Any]) -> Any:
        scale, zero = (values[name] for name in self.scale)
        if scale.size != 1 or zero.dtype.kind not in "iu":
            return array
        limits, scale, zero = np.iinfo(zero.dtype), float(scale.item()), int(zero.item())
        if self.is_own:
            return np.clip(np.rint(array / scale), limits.min - zero, limits.max - zero) * scale
        return np.maximum(array, 0) if zero == limits.min else array


def roundings(nodes: Sequence[Node]) -> dict[str, Rounding]:
    makers = {name: node.type for node in nodes for name in node.outputs if name}
    readers = defaultdict(list)
    for node in nodes:
        for name in node.reads:
            readers[name].append(node)
    found = {}
    for node in nodes:
        following = readers[node.outputs[0]] if node.outputs else []
        while len(following) == 1 and following[0].type in ("ReorderOutput", "Transpose"):
            following = readers[following[0].outputs[0]]
        if following and all(each.type == "QuantizeLinear" for each in following):
            scale = following[0].inputs[1:3]
            if len(scale) == 2 and all(name and name not in makers for name in scale):
                sources = {makers[name] for name in node.inputs if name in makers}
                found[node.outputs[0]] = Rounding(scale, is_own=sources == {"DequantizeLinear"})
    return found


def dequantised(array: Any, scale: Any, zero: Any = 0) -> Any | None:
    return (array.astype(np.float32) - np.float32(zero)) * np.float32(scale) if np.size(scale) == 1 else None
