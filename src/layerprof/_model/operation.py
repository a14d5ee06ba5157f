"""One call of an operator, in one layout for every runtime. This is all that the formulas see."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import Enum, auto

from .signatures import Shape


@dataclass(frozen=True)
class Arithmetic:
    #: How often it is done. A backward pass is a multiple of the forward one.
    times: float = field(default=1, kw_only=True)


@dataclass(frozen=True)
class Product(Arithmetic):
    """Each output is a sum of `terms` products."""

    outputs: int
    terms: float


@dataclass(frozen=True)
class Convolution(Arithmetic):
    #: The output and its channels; for a transposed convolution, the input and its channels.
    positions: Shape
    channels: int
    weight: Shape


@dataclass(frozen=True)
class Attention(Arithmetic):
    #: Over all batches and heads.
    queries: int
    #: Those of one sequence.
    query_length: int
    key_length: int
    key_width: int
    value_width: int
    causal: bool
    #: Where there are more keys than queries: whether the mask lines up their starts, and not their ends.
    from_start: bool = False


@dataclass(frozen=True)
class Recurrent(Arithmetic):
    tokens: int
    #: Of every layer and direction.
    weights: Sequence[Shape]


@dataclass(frozen=True)
class Elementwise(Arithmetic):
    """One operation for each element: of the output, or for a reduction of the input."""

    shape: Shape


@dataclass(frozen=True)
class Pooling(Arithmetic):
    output: Shape
    window: Shape


class NormKind(Enum):
    #: A batch norm in inference.
    STORED_STATISTICS = auto()
    ROOT_MEAN_SQUARE = auto()
    MEAN_AND_VARIANCE = auto()


@dataclass(frozen=True)
class Norm(Arithmetic):
    shape: Shape
    kind: NormKind


@dataclass(frozen=True)
class Softmax(Arithmetic):
    shape: Shape


@dataclass(frozen=True)
class Interpolation(Arithmetic):
    output: Shape


@dataclass(frozen=True)
class Stated(Arithmetic):
    """A compiler's own count."""

    flops: int
    #: Whether it is of a matrix product, a convolution or attention.
    is_product: bool


@dataclass(frozen=True)
class Operation:
    category: str
    #: None where the operator is unknown, or the source lacks its operands.
    arithmetic: Sequence[Arithmetic] | None = None
    #: The shape and element type of all that it reads and writes. None where that is unknown.
    moved: Sequence[tuple[Shape, str | None]] | None = None
    #: The element type that the arithmetic is done in.
    precision: str | None = None
    #: A view, or a wrapper whose work, if it has any, is in the operators inside it.
    is_free: bool = False
