"""How much an XLA instruction computes and moves, counted from the shapes in its HloProto.

A `proto` here is one HloInstructionProto, and `operands` are those of its operands.
"""

import re
from collections.abc import Iterable, Sequence
from math import prod
from typing import Any, NamedTuple

from ...._decode.protobuf import text

_ELEMENTWISE = frozenset({
    "abs", "acos", "acosh", "add", "and", "asin", "asinh", "atan2", "atanh", "cbrt", "ceil", "clamp", "compare",
    "cosh", "cosine", "count-leading-zeros", "divide", "erf", "exponential", "exponential-minus-one", "floor",
    "is-finite", "log", "log-plus-one", "logistic", "maximum", "minimum", "multiply", "negate", "not", "or", "popcnt",
    "power", "reduce-precision", "remainder", "round-nearest-afz", "round-nearest-even", "rsqrt", "select",
    "shift-left", "shift-right-arithmetic", "shift-right-logical", "sign", "sine", "sinh", "sqrt", "subtract", "tan",
    "tanh", "xor",
})  # fmt: skip
_MOVING = frozenset({
    "bitcast", "bitcast-convert", "broadcast", "complex", "concatenate", "constant", "convert", "copy",
    "dynamic-slice", "dynamic-update-slice", "gather", "get-tuple-element", "imag", "iota", "pad", "parameter", "real",
    "reshape", "reverse", "slice", "transpose", "tuple",
})  # fmt: skip
#: These read only as much of their first operand as they write.
_SLICING = ("slice", "dynamic-slice", "gather")
_GEMM_TARGET = re.compile(r"__cublas\$(gemm|lt\$matmul(\$f8)?)")
_GEMM_AXES = re.compile(rb'"lhs_contracting_dimensions":\s*\[([^\]]{0,200})\]')
_FORWARD_TARGETS = ("__cudnn$convForward", "__cudnn$convBiasActivationForward")
#: Of the values of a PrecisionConfig.
_HIGHEST = 2
#: Only a damaged file has more.
_MOST_AXES, _MOST_COUNT = 32, 2**63


class Arithmetic(NamedTuple):
    #: In matrix products and convolutions.
    multiply_adds: int = 0
    other_operations: int = 0
    #: Whether a product must keep all of float32's digits. By default XLA may round its operands to TF32.
    is_exact: bool = False


class Unknown(Exception):
    """The instruction has no rule, or lacks what its rule needs."""


def arithmetic(proto: Any, operands: Sequence[Any]) -> Arithmetic | None:
    """None for a loop or a call too, whose work is that of the instructions inside it."""
    try:
        is_exact = _HIGHEST in proto.precision.of_operands or b'"HIGHEST"' in proto.settings
        return total([_arithmetic(proto, operands)._replace(is_exact=is_exact)])
    except Unknown:
        return None


def total(parts: Iterable[Arithmetic | None]) -> Arithmetic | None:
    multiply_adds, others, is_exact = 0, 0, False
    for part in parts:
        if part is None:
            return None
        multiply_adds, others = multiply_adds + part.multiply_adds, others + part.other_operations
        is_exact |= part.is_exact
    return Arithmetic(multiply_adds, others, is_exact) if 0 <= multiply_adds < _MOST_COUNT > others >= 0 else None


def elements_read(proto: Any, place: int, operand: Any) -> int:
    """Of one operand, which is an array."""
    if place == 0 and proto.opcode in _SLICING:
        return elements(proto)
    # An update is made in place.
    return 0 if place == 0 and proto.opcode == "dynamic-update-slice" else elements(operand)


def elements(proto: Any) -> int:
    return prod(_sizes(proto))


def _arithmetic(proto: Any, operands: Sequence[Any]) -> Arithmetic:
    opcode = proto.opcode
    if opcode in _MOVING:
        return Arithmetic()
    if opcode in _ELEMENTWISE:
        return Arithmetic(other_operations=elements(proto))
    if opcode == "dot" and proto.HasField("dot_axes"):
        return Arithmetic(_dot(proto, _at(operands, 0), proto.dot_axes.contracted))
    if opcode == "convolution":
        return Arithmetic(_convolution(proto, _at(operands, 0), _at(operands, 1), proto))
    if opcode == "reduce":
        # The second half of its operands are the initial values.
        return Arithmetic(other_operations=sum(map(elements, operands[: len(operands) // 2])))
    if opcode == "reduce-window":
        return Arithmetic(other_operations=elements(proto) * _window(proto))
    if opcode == "select-and-scatter":
        return Arithmetic(other_operations=elements(_at(operands, 1)) * _window(proto))
    if opcode == "scatter":
        return Arithmetic(other_operations=elements(_at(operands, 2)))
    if opcode == "custom-call":
        return _library_call(proto, operands)
    raise Unknown


def _library_call(proto: Any, operands: Sequence[Any]) -> Arithmetic:
    """ROCm's libraries are called by CUDA's names. A convolution's axes are those of the forward one."""
    target, first, second = text(proto.target), _at(operands, 0), _at(operands, 1)
    if _GEMM_TARGET.fullmatch(target) and (axes := _GEMM_AXES.search(proto.settings)):
        multiply_adds = _dot(proto, first, map(int, re.findall(rb"\d+", axes[1])))
    elif target in _FORWARD_TARGETS:
        multiply_adds = _convolution(proto, first, second, proto)
    elif target == "__cudnn$convBackwardInput":
        multiply_adds = _convolution(proto, proto, second, first)
    elif target == "__cudnn$convBackwardFilter":
        multiply_adds = _convolution(proto, first, proto, second)
    else:
        raise Unknown
    # Later operands are a bias and a residual, or else scalar scales.
    return Arithmetic(multiply_adds, elements(proto) * sum(bool(_sizes(each)) for each in operands[2:]))


def _dot(result: Any, left: Any, contracted: Iterable[int]) -> int:
    return elements(result) * _product_of_axes(left, contracted)


def _convolution(proto: Any, image: Any, kernel: Any, result: Any) -> int:
    if not proto.HasField("convolution_axes"):
        raise Unknown
    axes, pairs = proto.convolution_axes, 1
    windows = proto.window.axes[:_MOST_AXES]
    for window, of_input, of_output in zip(windows, axes.input_spatial, axes.output_spatial, strict=False):
        inputs, outputs = _at(_sizes(image), of_input), _at(_sizes(result), of_output)
        # A transposed convolution or a gradient has zeros between or around its inputs, so it is counted by the inputs.
        is_transposed = window.input_dilation > 1 or outputs > inputs
        pairs *= inputs * min(outputs, window.size) if is_transposed else outputs * window.size
    outputs_at_a_place = elements(result) // (_product_of_axes(result, axes.output_spatial) or 1)
    input_channels = elements(kernel) // (_window(proto) * _product_of_axes(kernel, [axes.kernel_output]) or 1)
    return pairs * outputs_at_a_place * input_channels


def _window(proto: Any) -> int:
    return prod(axis.size for axis in proto.window.axes[:_MOST_AXES])


def _product_of_axes(proto: Any, axes: Iterable[int]) -> int:
    sizes = _sizes(proto)
    return prod(_at(sizes, axis) for axis in set(axes))


def _sizes(proto: Any) -> Sequence[int]:
    """Of the first result. A library call returns its workspace after that."""
    shape = proto.shape.members[0] if proto.shape.members else proto.shape
    return shape.dimensions[:_MOST_AXES]


def _at(listed: Sequence[Any], place: int) -> Any:
    if not 0 <= place < len(listed):
        raise Unknown
    return listed[place]
