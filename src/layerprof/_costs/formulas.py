"""One formula for each family of operators, shared by all runtimes. docs/flops.md gives the conventions."""

from dataclasses import dataclass
from math import prod

from .._model.dtypes import BYTES
from .._model.operation import (
    Arithmetic,
    Attention,
    Convolution,
    Elementwise,
    Interpolation,
    Norm,
    NormKind,
    Operation,
    Pooling,
    Product,
    Recurrent,
    Softmax,
    Stated,
)

#: FLOPs for each element of the input.
NORM_FLOPS = {NormKind.STORED_STATISTICS: 2, NormKind.ROOT_MEAN_SQUARE: 4, NormKind.MEAN_AND_VARIANCE: 7}
SOFTMAX_FLOPS = 5
#: Only a damaged trace has shapes that give more.
MOST_FLOPS = 1e30


@dataclass(frozen=True)
class Cost:
    flops: float
    #: The part of the FLOPs that is in matrix products, convolutions and attention.
    product_flops: float
    moved_bytes: float | None
    precision: str | None


def cost(operation: Operation) -> Cost | None:
    if operation.arithmetic is None:
        return None
    flops = product_flops = 0.0
    for part in operation.arithmetic:
        amount = _flops(part) * part.times
        flops += amount
        if isinstance(part, Product | Convolution | Attention | Recurrent) or (
            isinstance(part, Stated) and part.is_product
        ):
            product_flops += amount
    return Cost(flops, product_flops, _moved_bytes(operation), operation.precision) if 0 <= flops < MOST_FLOPS else None


def _flops(part: Arithmetic) -> float:
    match part:
        case Product():
            return 2 * part.outputs * part.terms
        case Convolution():
            # A weight holds each output channel's own filter, so groups and dilation need no term of their own.
            return 2 * prod(part.positions) * (prod(part.weight) / part.channels) if part.channels else 0
        case Attention():
            return 2 * part.queries * _visible_keys(part) * (part.key_width + part.value_width)
        case Recurrent():
            return 2 * part.tokens * sum(map(prod, part.weights))
        case Elementwise():
            return prod(part.shape)
        case Pooling():
            return prod(part.output) * prod(part.window)
        case Norm():
            return prod(part.shape) * NORM_FLOPS[part.kind]
        case Softmax():
            return prod(part.shape) * SOFTMAX_FLOPS
        case Interpolation():
            # Each output is a weighted sum of the two neighbours on each axis but the batch and the channels.
            return prod(part.output) * 2 * 2 ** len(part.output[2:])
        case Stated():
            return part.flops
    raise TypeError(f"{type(part).__name__} has no formula")


def _visible_keys(part: Attention) -> float:
    """For an average query. A square mask counts as a half, by convention."""
    queries, keys = part.query_length, part.key_length
    if not part.causal or not queries:
        return keys
    if queries == keys:
        return keys / 2
    side = min(queries, keys)
    whole_rows = (queries - side) * keys if part.from_start else (keys - side) * queries
    return (side * (side + 1) / 2 + whole_rows) / queries


def _moved_bytes(operation: Operation) -> float | None:
    if operation.moved is None or any(dtype not in BYTES for _, dtype in operation.moved):
        return None
    return sum(prod(shape) * BYTES[str(dtype)] for shape, dtype in operation.moved)
