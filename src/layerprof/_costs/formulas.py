"""One formula for each family of operators, shared by all runtimes. docs/flops.md gives the conventions."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from .._model.dtypes import BYTES
from .._model.signatures import Shape, Signature

#: FLOPs for each element of the input.
BATCH_NORM_INFERENCE, NORM, RMS_NORM, SOFTMAX = 2, 7, 4, 5


@dataclass(frozen=True)
class Cost:
    flops: float
    #: The part of the FLOPs that is in matrix products and convolutions.
    product_flops: float = 0
    moved_bytes: float | None = None
    precision: str | None = None

    def plus(self, flops: float) -> "Cost":
        return replace(self, flops=self.flops + flops)

    def reading(self, shape: Shape) -> "Cost":
        """With the bytes of that much of an input that is not read whole."""
        if self.moved_bytes is None or self.precision is None:
            return self
        return replace(self, moved_bytes=self.moved_bytes + count(shape) * BYTES[self.precision])

    def times(self, factor: float) -> "Cost":
        return replace(self, flops=self.flops * factor, product_flops=self.product_flops * factor)


#: A view, or a wrapper whose work, if it has any, is in the operators inside it.
FREE = Cost(0, 0, 0)


def count(shape: Shape) -> int:
    return math.prod(shape)


def product(outputs: int, terms: float, bias: bool = False) -> Cost:
    """Each output is a sum of `terms` products: a matrix product or a convolution."""
    return Cost(2 * outputs * terms + outputs * bias, 2 * outputs * terms)


def convolution(positions: Shape, weight: Shape, channels: int, biased_outputs: int = 0) -> Cost:
    """`positions` is the output and `channels` its channels; for a transposed one, the input's.

    A weight holds each output channel's own filter, so groups and dilation need no term of their own.
    """
    return product(count(positions), count(weight) / channels).plus(biased_outputs)


def attention(queries: int, keys: int, length: int, key_width: int, value_width: int, causal: bool) -> Cost:
    """`queries` counts all batches and heads, so grouped-query attention needs no term. `length` is one query's."""
    visible = keys / 2 if causal and keys == length else keys
    return product(queries, visible * (key_width + value_width))


def recurrent(tokens: int, weights: Sequence[Shape]) -> Cost:
    """Each token meets each weight of each layer and direction once."""
    return product(tokens, sum(map(count, weights)))


def per_element(shape: Shape, flops: float = 1) -> Cost:
    """Elementwise work and norms; with the input's shape, reductions; with the window's size, pooling."""
    return Cost(count(shape) * flops)


def interpolation(output: Shape) -> Cost:
    """Each output is a weighted sum of the two neighbours on each axis but the batch and the channels."""
    return per_element(output, 2 * 2 ** len(output[2:]))


def broadcast(shapes: Sequence[Shape]) -> list[int]:
    rank = max(map(len, shapes), default=0)
    padded = [[1] * (rank - len(shape)) + list(shape) for shape in shapes]
    return [0 if 0 in sizes else max(sizes) for sizes in zip(*padded, strict=True)]


def moving(
    cost: Cost,
    signature: Signature,
    outputs: Sequence[Shape] = (),
    reads: Sequence[int] | None = None,
    operand: int = 0,
    output_type: str | None = None,
) -> Cost:
    """The cost with its bytes: each input read once and each output written once.

    `outputs` and `output_type` stand in where none were recorded. `reads` picks the inputs that are read whole. The
    `operand` is the input whose type is the precision.
    """
    shapes, dtypes = signature.input_shapes or (), signature.input_types or ()
    precision = next(filter(None, [*dtypes[operand:], *(signature.output_types or ())]), None)
    places = range(len(shapes)) if reads is None else reads
    tensors = [(shapes[place], dtypes[place]) for place in places if shapes[place] or dtypes[place]]
    if signature.output_shapes is None:
        tensors += [(shape, output_type) for shape in outputs]
    else:
        tensors += zip(signature.output_shapes, signature.output_types or (), strict=True)
    sizes = [count(shape) * BYTES[dtype] if (dtype := own or precision) else None for shape, own in tensors]
    return replace(cost, moved_bytes=None if None in sizes else sum(filter(None, sizes)), precision=precision)


def copying(signature: Signature, outputs: Sequence[Shape] = ()) -> Cost:
    """A gather, a slice or an embedding reads only as much as it writes."""
    written = moving(Cost(0), signature, outputs, reads=())
    known = written.moved_bytes is not None and (outputs or signature.output_shapes is not None)
    return replace(written, moved_bytes=2 * (written.moved_bytes or 0) if known else None)
