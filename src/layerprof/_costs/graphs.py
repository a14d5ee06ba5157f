"""Takes what the formulas need from the nodes of ONNX Runtime, TensorFlow, MXNet and TensorRT."""

import math
import re
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from .._model.categories import category, plain
from .._model.signatures import Shape, Signature
from . import formulas
from .formulas import FREE, Cost, copying, count, moving, per_element, product

_VIEWS = re.compile(
    r"reshape(like)?|(un)?squeeze|expanddims?|flatten|identity\w*|dropout|stopgradient|blockgrad|(host)?const(ant)?"
)
_PARTIAL_READS = re.compile(r".*(gather|slice|take|embedding|tile|expand|broadcast|constantofshape|fill|range).*")


class Node:
    def __init__(self, runtime: str, kind: str, signature: Signature) -> None:
        self.runtime, self.word, self.signature = runtime, plain(kind), signature
        self.inputs, self.attributes = signature.input_shapes or (), signature.attributes
        self.output = (signature.output_shapes or ())[0]

    def sizes(self, *names: str) -> list[int]:
        """An attribute that lists sizes, which MXNet writes as text."""
        value: Any = next((self.attributes[name] for name in names if name in self.attributes), [])
        return [int(size) for size in re.findall(r"\d+", value)] if isinstance(value, str) else value

    def fused(self, core: int) -> int:
        """FLOPs fused onto the output: a bias and a residual beyond the `core` inputs, and an activation."""
        added = sum(bool(shape) for shape in self.inputs[core : core + 2])
        return count(self.output) * (added + ("activation" in self.attributes))


def _convolution(node: Node) -> Cost | None:
    x = node.inputs[0]
    weight: Shape
    if node.runtime == "tensorrt":
        transposed, kernel, groups = "deconv" in node.word, node.sizes("kernel"), node.attributes["groups"]
        weight = [x[1], node.output[1] // groups, *kernel]
        cost = formulas.convolution(x if transposed else node.output, weight, (x if transposed else node.output)[1])
        cost = moving(cost.plus(count(node.output) * node.attributes["bias"]), node.signature)
        cost = replace(cost, precision="tf32") if node.attributes.get("tf32") else cost
        with_weights = moving(Cost(0), Signature([weight], node.signature.input_types)).moved_bytes
        return (
            replace(cost, moved_bytes=(cost.moved_bytes or 0) + with_weights if with_weights else None)
            if kernel
            else None
        )
    if node.runtime == "tensorflow":
        if "backprop" in node.word:
            weight, gradient = node.output if "filter" in node.word else node.inputs[1], node.inputs[2]
            return moving(formulas.convolution(gradient, weight, _channels(node, weight)), node.signature, operand=2)
        weight = node.inputs[1]
        return moving(formulas.convolution(node.output, weight, _channels(node, weight), node.fused(2)), node.signature)
    weight = node.inputs[3 if "qlinear" in node.word else 1]
    extra = 0 if "qlinear" in node.word or "integer" in node.word else node.fused(2)
    transposed = "transpose" in node.word or "deconv" in node.word
    return moving(formulas.convolution(x if transposed else node.output, weight, weight[0], extra), node.signature)


def _channels(node: Node, weight: Shape) -> int:
    return weight[-1] * (weight[-2] if "depthwise" in node.word else 1)


def _matmul(node: Node) -> Cost | None:
    left, output = node.inputs[0], node.output
    if node.word == "einsum":
        return _einsum(node)
    terms = _mxnet_terms(node) if node.runtime == "mxnet" else None
    if terms is None:
        terms = left[-1] if len(left) == 1 or len(output) < 2 or _is_vector(node) else _terms(node)
    if terms is None:
        return None
    quantised = re.search("integer|qlinear|quantize|nbits|qgemm", node.word)
    cost = moving(product(count(output), terms).plus(0 if quantised else node.fused(2)), node.signature)
    return replace(cost, precision="int8") if quantised and "nbits" not in node.word else cost


def _is_vector(node: Node) -> bool:
    return len(node.inputs[3 if "qlinear" in node.word and len(node.inputs) == 8 else 1]) == 1


def _mxnet_terms(node: Node) -> float | None:
    """The terms of each sum, in those of MXNet's products that are not a batch of matrices."""
    if node.word == "fullyconnected":
        return node.inputs[1][1]
    if node.word == "dot":
        return math.isqrt(count(node.inputs[0]) * count(node.inputs[1]) // count(node.output))
    if node.word.endswith("valatt"):
        return node.inputs[1][-1]
    if node.word.endswith("qk"):
        return node.inputs[0][-1] / int(node.attributes["heads"]) / (3 if "self" in node.word else 1)
    return None


def _terms(node: Node) -> float | None:
    """Whichever way the left side is transposed, its matrix has the output's rows and the terms of each sum."""
    left, output = node.inputs[0], node.output
    batches = zip(reversed(left[:-2]), reversed(output[:-2]), strict=False)
    if output[-2] in left[-2:] and all(ours in (1, theirs) for ours, theirs in batches):
        return count(left[-2:]) / output[-2]
    # ONNX Runtime can fuse a transposition of the batch too, which puts an axis of the matrix first.
    return left[0] * left[-1] / output[-2] if node.runtime == "onnxruntime" and len(left) == len(output) else None


def _einsum(node: Node) -> Cost | None:
    operands = node.attributes["equation"].replace(" ", "").partition("->")[0].split(",")
    if len(operands) != 2:
        return None
    sizes: dict[object, int] = {}
    for letters, shape in zip(operands, node.inputs, strict=True):
        before, _, after = letters.partition("...")
        spread = range(len(shape) - len(before) - len(after), 0, -1)
        for axis, size in zip([*before, *spread, *after], shape, strict=True):
            sizes[axis] = max(size, sizes.get(axis, 0))
    return moving(product(count(list(sizes.values())), 1), node.signature)


def _attention(node: Node) -> Cost | None:
    query, output, attributes = node.inputs[0], node.output, node.attributes
    causal = bool(attributes.get("unidirectional") or attributes.get("is_causal") or node.word == "groupqueryattention")
    # ONNX Runtime's own Attention takes the weights of the three projections, and makes them itself.
    if len(node.inputs[1]) == 2:
        cost = formulas.attention(count(query[:2]), query[1], query[1], output[-1], output[-1], causal)
        projections = product(count(query[:2]) * node.inputs[1][1], query[-1], bias=True)
        return moving(Cost(cost.flops + projections.flops, cost.flops + projections.product_flops), node.signature)
    present = [shape for shape in (node.signature.output_shapes or ())[1:2] if len(shape) == 4]
    keys = next(iter(present), node.inputs[1] or query)[-2]
    # Where keys are packed with the queries, both are as wide as the output.
    width = query[-1] if node.inputs[1] else output[-1]
    return moving(formulas.attention(count(output[:-1]), keys, output[-2], width, output[-1], causal), node.signature)


def _recurrent(node: Node) -> Cost | None:
    tokens = count(node.inputs[0][:-1])
    weights = node.inputs[1:2] if node.runtime == "mxnet" else node.inputs[1:3] if node.runtime == "onnxruntime" else ()
    return moving(formulas.recurrent(tokens, weights), node.signature) if weights else None


def _norm(node: Node) -> Cost:
    is_rms = "simplified" in node.word or "rms" in node.word or "l2" in node.word
    each = formulas.BATCH_NORM_INFERENCE if "batch" in node.word else formulas.RMS_NORM if is_rms else formulas.NORM
    cost = per_element(node.output, each + ("skip" in node.word))
    return moving(cost, node.signature, reads=() if "embed" in node.word else None)


def _pooling(node: Node) -> Cost | None:
    if "global" in node.word or "adaptive" in node.word or node.attributes.get("global_pool") == "True":
        return moving(per_element(node.inputs[0]), node.signature)
    window = node.sizes("kernel_shape", "ksize", "kernel")
    return moving(per_element(node.output, count(window)), node.signature) if window else None


def _elementwise(node: Node) -> Cost:
    each = formulas.SOFTMAX if "softmax" in node.word else 2 if node.word == "biasgelu" else 1
    if node.word in ("sum", "addn", "min", "max", "mean"):
        each = len(node.inputs) - (node.word != "mean")
    return moving(per_element(node.output, each), node.signature)


def _movement(node: Node) -> Cost | None:
    if "quantize" in node.word:
        return moving(per_element(node.output, 2), node.signature)
    way = node.word + str(node.attributes.get("mode") or node.attributes.get("sample_type"))
    if re.search("resize|upsampl", node.word) and "nearest" not in way:
        return moving(formulas.interpolation(node.output), node.signature) if "linear" in way else None
    return copying(node.signature) if _PARTIAL_READS.fullmatch(node.word) else moving(Cost(0), node.signature)


_BY_CATEGORY: dict[str, Callable[[Node], Cost | None]] = {
    "convolution": _convolution,
    "matmul": _matmul,
    "attention": _attention,
    "recurrent": _recurrent,
    "normalization": _norm,
    "pooling": _pooling,
    "activation": _elementwise,
    "elementwise": _elementwise,
    "reduction": lambda node: (
        None if re.search("nms|suppression", node.word) else moving(per_element(node.inputs[0]), node.signature)
    ),
    "embedding": lambda node: _elementwise(node) if "rotary" in node.word else copying(node.signature),
    "movement": _movement,
    "conversion": _movement,
}


def cost(runtime: str, kind: str, signature: Signature) -> Cost | None:
    family = category(kind, runtime)
    # A call or a loop that was not opened up hides its work.
    if _VIEWS.fullmatch(plain(kind)) or (
        family == "control" and not re.search(r"(?i)call|while|^(stateless)?if", kind)
    ):
        return FREE
    if signature.input_shapes is None or family not in _BY_CATEGORY or "weights_unknown" in signature.attributes:
        return None
    return _BY_CATEGORY[family](Node(runtime, kind, signature))
