"""The functions that a recipe has copies of. Each stands alone, and imports what it needs."""

from __future__ import annotations

from pathlib import Path
from typing import Any


def export(
    model: Any,
    target: Path,
    example: Any,
    inputs: list[str],
    outputs: list[str],
    dynamic_axes: dict[str, dict[int, str]],
    dynamo: bool,
    in_float32: bool = False,
    is_large: bool = False,
) -> None:
    """To ONNX. `example` has the positional and the keyword arguments of a call."""
    import copy
    import dataclasses

    import torch
    from torch.utils._pytree import tree_leaves, tree_map_only

    def tensors_in(value: Any) -> list[Any]:
        if isinstance(value, dict) or dataclasses.is_dataclass(value):
            items = value.items() if isinstance(value, dict) else vars(value).items()
            value = [item for name, item in items if name != "past_key_values"]
        if isinstance(value, (tuple, list)):
            return [tensor for item in value for tensor in tensors_in(item)]
        return [value] if isinstance(value, torch.Tensor) else []

    class OnTensors(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.model = copy.deepcopy(model).float() if in_float32 else model

        def forward(self, *tensors: Any) -> Any:
            given = iter(tensors)
            args, kwargs = tree_map_only(torch.Tensor, lambda _: next(given), example)
            return tuple(tensors_in(self.model(*args, **kwargs)))

    tensors = tuple(each for each in tree_leaves(example) if isinstance(each, torch.Tensor))
    options: dict[str, Any] = {"dynamic_axes": dynamic_axes, "opset_version": 17}
    if dynamo:
        shapes = tuple(dynamic_axes.get(name, {}) for name in inputs)
        options = {"dynamic_shapes": (shapes,) if dynamic_axes else None, "external_data": is_large, "verbose": False}
    options.update(input_names=inputs, output_names=outputs, dynamo=dynamo)
    # ONNX has no operator for the fused path of PyTorch's own transformer layers.
    had_fast_path = torch.backends.mha.get_fastpath_enabled()
    torch.backends.mha.set_fastpath_enabled(False)
    try:
        with torch.no_grad():
            torch.onnx.export(OnTensors().eval(), tensors, str(target), **options)
    finally:
        torch.backends.mha.set_fastpath_enabled(had_fast_path)
