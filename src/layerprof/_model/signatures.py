"""The distinct sets of shapes, types and attributes that operators were called with."""

from collections.abc import Sequence
from itertools import zip_longest
from typing import Any

import msgspec
import polars as pl

from .dtypes import tensor_bytes
from .schema import SCHEMAS, numbered

Shape = Sequence[int]
#: A shape and an element type.
Tensor = tuple[list[int], str | None]


class Signature(msgspec.Struct):
    """Inputs keep their positions. One that is absent or is not a tensor has an empty shape and no type."""

    input_shapes: Sequence[Shape] | None = None
    input_types: Sequence[str | None] | None = None
    output_shapes: Sequence[Shape] | None = None
    output_types: Sequence[str | None] | None = None
    attributes: dict[str, Any] = {}


class Signatures:
    """Collects signatures, giving each distinct one a number."""

    def __init__(self) -> None:
        self._numbers: dict[bytes, int] = {}
        self.distinct: list[Signature] = []

    def number(self, signature: Signature) -> int:
        number = self._numbers.setdefault(msgspec.json.encode(signature), len(self.distinct))
        if number == len(self.distinct):
            self.distinct.append(signature)
        return number

    def frame(self) -> pl.DataFrame:
        columns = {name: [getattr(each, name) for each in self.distinct] for name in Signature.__struct_fields__}
        columns["attributes"] = [msgspec.json.encode(attributes).decode() for attributes in columns["attributes"]]
        return numbered(pl.DataFrame(columns, schema={name: SCHEMAS["calls"][name] for name in columns}), "call")

    def layer_facts(self) -> pl.DataFrame:
        """For each signature, the columns of a layer that is one call with it."""
        names = ("input_shapes", "output_shapes", "output_bytes", "dtype")
        schema = {name: SCHEMAS["layers"][name] for name in names}
        return pl.DataFrame([_layer_facts(each) for each in self.distinct], schema=schema, orient="row")


def _layer_facts(signature: Signature) -> tuple[Any, ...]:
    inputs, outputs = signature.input_shapes, signature.output_shapes
    input_types, output_types = signature.input_types or [], signature.output_types or []
    if inputs is not None:
        inputs = [shape for shape, dtype in zip_longest(inputs, input_types) if shape or dtype]
    size = None if outputs is None else tensor_bytes(outputs, output_types)
    return inputs, outputs, size, next(filter(None, [*output_types, *input_types]), None)
