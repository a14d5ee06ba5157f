"""ONNX Runtime's events leave out the weights that it has packed. With no graph, other shapes may still tell them."""

import math

from ..._model.categories import category
from ..._model.signatures import Tensor

_GATES = {"LSTM": 4, "DynamicQuantizeLSTM": 4, "GRU": 3, "RNN": 1}
_FLOAT_PRODUCTS = ("MatMul", "FusedMatMul", "Gemm", "FusedGemm")
_INTEGER_PRODUCTS = ("MatMulInteger", "MatMulIntegerToFloat", "DynamicQuantizeMatMul", "QLinearMatMul", "QGemm")


def packed_weights(kind: str, inputs: list[Tensor], outputs: list[Tensor]) -> list[Tensor] | None:
    """The weights that belong after the first input but are missing, or None if some are and cannot be told."""
    if not inputs or not outputs or not inputs[0][0] or not all(inputs[0][0] + outputs[0][0]):
        return []
    (x, dtype), output, ranks = inputs[0], outputs[0][0], [len(shape) for shape, _ in inputs[1:]]
    if kind in _GATES and output and ranks[:2] != [3, 3]:
        directions, hidden = output[1 if len(output) == 4 else 0], output[-1]
        dtype = "int8" if "Quantize" in kind else dtype
        return [([directions, _GATES[kind] * hidden, width], dtype) for width in (x[-1], hidden)]
    if kind in _FLOAT_PRODUCTS + _INTEGER_PRODUCTS and output:
        terms, width = math.prod(x) // max(1, math.prod(output[:-1])), output[-1]
        if "Gemm" in kind:
            present = any(len(shape) == 2 and math.prod(shape) == terms * width for shape, _ in inputs[1:])
        else:
            present = bool(ranks) if kind in _FLOAT_PRODUCTS else max(ranks, default=0) >= 2
        return [] if present else [([terms, width], dtype if kind in _FLOAT_PRODUCTS else "int8")]
    if category(kind) == "convolution":
        return [] if len(x) in ranks[:3] else None
    is_missing = kind in ("Attention", "QAttention", "MatMulNBits") and (not ranks or ranks[0] < 2)
    return None if is_missing else []
