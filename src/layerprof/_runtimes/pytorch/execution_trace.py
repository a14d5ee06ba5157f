"""PyTorch's execution trace, read for the one thing that its profiler lacks: what each operator returned."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ..._decode.repair import LENIENT
from ..._model.dtypes import canonical
from ..._model.signatures import Signature

# PyTorch does not escape the text of arguments, so the file as a whole may not be JSON. These parts always are.
_NODE = re.compile(r'"outputs": (\{"values".*?\}),\s*"attrs": \[\{"name": "rf_id", "type": "uint64", "value": (\d+)')


def read_outputs(path: Path) -> dict[int, Signature]:
    """By record function id."""
    found = {}
    for text, function in _NODE.findall(path.read_text(errors="replace") if path.exists() else ""):
        try:
            outputs = LENIENT.decode(text)
        except ValueError:
            continue
        tensors = [each for pair in zip(outputs["shapes"], outputs["types"], strict=False) for each in _tensors(*pair)]
        found[int(function)] = Signature(
            output_shapes=[shape for shape, _ in tensors], output_types=[dtype for _, dtype in tensors]
        )
    return found


def _tensors(shape: Any, type_name: str) -> Iterator[tuple[list[int], str]]:
    names = re.findall(r"Tensor\(([^()]*)", type_name)
    for each, name in zip([shape] if type_name.startswith("Tensor") else shape, names, strict=False):
        if (dtype := canonical(name)) and all(isinstance(size, int) for size in each):
            yield each, dtype
