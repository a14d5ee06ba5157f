"""The forms in which an optimised graph keeps a tensor of floats: in blocks of channels, or quantised."""

from __future__ import annotations

from collections.abc import Sequence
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
    return found


def dequantised(array: Any, scale: Any, zero: Any = 0) -> Any | None:
    return (array.astype(np.float32) - np.float32(zero)) * np.float32(scale) if np.size(scale) == 1 else None
