"""One call of an operator, as a runtime's rules read it to make an Operation."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from math import prod
from typing import Any

from ..._model.categories import plain
from ..._model.operation import Arithmetic, Operation
from ..._model.signatures import Shape, Signature

#: Only a damaged trace has more.
MOST_AXES, MOST_ELEMENTS, MOST_ATTRIBUTE = 32, 2**63, 2**31


class Incomplete(Exception):
    """The source lacks something that the rule needs. Any other exception in a rule is a bug."""


def need(condition: object) -> None:
    if not condition:
        raise Incomplete


def whole_numbers(value: Any) -> list[int]:
    """An attribute that must list sizes."""
    need(isinstance(value, list) and len(value) <= MOST_AXES)
    need(all(isinstance(size, int) and 0 <= size < MOST_ATTRIBUTE for size in value))
    return value


class Call:
    def __init__(self, type_name: str, category: str, signature: Signature) -> None:
        self.type, self.category, self.signature = type_name, category, signature
        self.attributes = signature.attributes
        #: The type without its namespace, letter case and punctuation.
        self.word = plain(type_name)

    @cached_property
    def inputs(self) -> Sequence[Shape]:
        return _sound(self.signature.input_shapes or ())

    @cached_property
    def outputs(self) -> Sequence[Shape]:
        return _sound(self.signature.output_shapes or ())

    def input(self, place: int, axes: int = 0) -> Shape:
        """The shape of an input that must be there, with at least that many axes."""
        need(place < len(self.inputs) and len(self.inputs[place]) >= axes)
        return self.inputs[place]

    def output(self, axes: int = 0) -> Shape:
        need(self.outputs and len(self.outputs[0]) >= axes)
        return self.outputs[0]

    def is_free(self) -> Operation:
        return Operation(self.category, (), (), is_free=True)

    def does(
        self,
        *arithmetic: Arithmetic,
        outputs: Sequence[Shape] = (),
        output_type: str | None = None,
        reads: Sequence[int] | None = None,
        operand: int = 0,
    ) -> Operation:
        """An operation that reads each input once and writes each output once.

        `outputs` and `output_type` stand in where none were recorded. `reads` picks the inputs that are read whole. The
        `operand` is the input whose type is the precision.
        """
        input_types, output_types = self.signature.input_types or (), self.signature.output_types or ()
        places = range(len(self.inputs)) if reads is None else reads
        need(all(place < len(input_types) for place in places))
        precision = self._precision(operand)
        # The members of a list of tensors have no recorded type. Any other tensor with none is of an unknown one.
        untyped = precision if self._takes_list else None
        moved = [
            (self.inputs[place], input_types[place] or untyped)
            for place in places
            if self.inputs[place] or input_types[place]
        ]
        if self.signature.output_shapes is None:
            moved += [(shape, output_type or precision) for shape in _sound(outputs)]
        else:
            need(len(self.outputs) == len(output_types))
            moved += zip(self.outputs, output_types, strict=True)
        return Operation(self.category, arithmetic, moved, precision)

    @property
    def _takes_list(self) -> bool:
        return self.category == "recurrent" or self.word == "cat"

    def _precision(self, operand: int) -> str | None:
        """The type of the first tensor from the operand on. If that is unknown, an index's or a scale's is no guide."""
        for shape, dtype in list(zip(self.inputs, self.signature.input_types or (), strict=False))[operand:]:
            if dtype or (shape and not self._takes_list):
                return dtype
        return next(filter(None, self.signature.output_types or ()), None)

    def copies(self, outputs: Sequence[Shape] = ()) -> Operation:
        """A gather, a slice or an embedding reads only as much as it writes."""
        writing = self.does(outputs=outputs, reads=())
        is_known = outputs or self.signature.output_shapes is not None
        return replace(writing, moved=[*(writing.moved or ()), *(writing.moved or ())] if is_known else None)


def also_reading(operation: Operation, shape: Shape) -> Operation:
    """With a tensor that is not among its inputs, or the part of one that is not read whole."""
    return replace(operation, moved=[*(operation.moved or ()), (_sound([shape])[0], operation.precision)])


def _sound(shapes: Sequence[Shape]) -> Sequence[Shape]:
    for shape in shapes:
        need(len(shape) <= MOST_AXES and all(size is not None and size >= 0 for size in shape))
        need(prod(filter(None, shape)) < MOST_ELEMENTS)
    return shapes
