"""PyTorch's execution trace, read for the one thing that its profiler lacks: what each operator returned."""

import functools
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import msgspec
import polars as pl

from ..._decode.repair import LENIENT
from ..._model.dtypes import canonical
from ..._model.signatures import Signature, Signatures
from ..._model.trace import Trace

# PyTorch does not escape the text of arguments, so the file as a whole may not be JSON. These parts always are.
_NODE = re.compile(r'"outputs": (\{"values".*?\}),\s*"attrs": \[\{"name": "rf_id", "type": "uint64", "value": (\d+)')


def read_outputs(path: Path) -> dict[int, Signature]:
    """By record function id."""
    nodes = _NODE.findall(path.read_text(errors="replace") if path.exists() else "")
    # What follows the values is the same for most calls.
    described = functools.cache(_described)
    found = ((function, described(text[text.rfind('"shapes": ') :])) for text, function in nodes)
    return {int(function): signature for function, signature in found if signature}


def _described(text: str) -> Signature | None:
    try:
        outputs = LENIENT.decode("{" + text)
    except ValueError:
        return None
    tensors = [each for pair in zip(outputs["shapes"], outputs["types"], strict=False) for each in _tensors(*pair)]
    return Signature(output_shapes=[shape for shape, _ in tensors], output_types=[dtype for _, dtype in tensors])


def _tensors(shape: Any, type_name: str) -> Iterator[tuple[list[int], str]]:
    names = re.findall(r"Tensor\(([^()]*)", type_name)
    for each, name in zip([shape] if type_name.startswith("Tensor") else shape, names, strict=False):
        if (dtype := canonical(name)) and all(isinstance(size, int) for size in each):
            yield each, dtype


class Outputs:
    """What operators returned in the pass that saw it, for calls with the same inputs in other passes."""

    def __init__(self) -> None:
        self._whole: dict[tuple[str, bytes], Signature | None] = {}

    def learn(self, trace: Trace) -> None:
        for name, call in _distinct_calls(trace).iter_rows():
            signature = trace.signatures.distinct[call]
            if signature.output_shapes is None:
                continue
            key = (name, _inputs(signature))
            known = self._whole.setdefault(key, signature)
            # Packed weights are not among the inputs, so two calls may look alike and have different weights.
            if known and known.output_shapes != signature.output_shapes and name.startswith("quantized::"):
                self._whole[key] = None

    def add_to(self, trace: Trace) -> None:
        calls, own, trace.signatures = _distinct_calls(trace), trace.signatures.distinct, Signatures()
        numbers = [
            trace.signatures.number(self._whole.get((name, _inputs(own[call]))) or own[call])
            for name, call in calls.rows()
        ]
        calls = calls.with_columns(whole=pl.Series(numbers, dtype=pl.Int32))
        events = trace.events.join(calls, on=["name", "call"], how="left", maintain_order="left")
        trace.events = events.drop("call").rename({"whole": "call"})


def _distinct_calls(trace: Trace) -> pl.DataFrame:
    return trace.events.select("name", "call").drop_nulls().unique(maintain_order=True)


def _inputs(signature: Signature) -> bytes:
    return msgspec.json.encode((signature.input_shapes, signature.input_types, signature.attributes))
