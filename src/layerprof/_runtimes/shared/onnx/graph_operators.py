"""Rules for the nodes of graph runtimes, by category and in ONNX's layout. A runtime replaces those that differ."""

import re
from collections.abc import Callable, Mapping
from dataclasses import replace
from math import prod

from ...._model.operation import (
    Attention,
    Convolution,
    Elementwise,
    Interpolation,
    Norm,
    NormKind,
    Operation,
    Pooling,
    Product,
    Softmax,
)
from ...base.call import Call, need, whole_numbers

Rule = Callable[[Call], Operation | None]

_VIEWS = re.compile(
    r"reshape(like)?|(un)?squeeze|expanddims?|flatten|identity\w*|dropout|stopgradient|blockgrad|(host)?const(ant)?"
)
_PARTIAL_READS = re.compile(r".*(gather|slice|take|embedding|tile|expand|broadcast|constantofshape|fill|range).*")
#: A call or a loop that was not opened up hides its work.
_OPAQUE = re.compile(r"(?i)call|while|^(stateless)?if")


def by_category(own: Mapping[str, Rule]) -> Rule:
    rules = {**_RULES, **own}

    def operation(call: Call) -> Operation | None:
        if _VIEWS.fullmatch(call.word) or (call.category == "control" and not _OPAQUE.search(call.type)):
            return call.is_free()
        need(call.signature.input_shapes is not None and call.outputs and "weights_unknown" not in call.attributes)
        return rules[call.category](call) if call.category in rules else None

    return operation


def sizes(call: Call, *names: str) -> list[int]:
    """The first of these attributes that is there. It lists sizes, perhaps as text."""
    value: object = next((call.attributes[name] for name in names if name in call.attributes), [])
    return whole_numbers([int(size) for size in re.findall(r"\d{1,12}", value)] if isinstance(value, str) else value)


def fused(call: Call) -> Elementwise:
    """Work on a product's output: a bias and a residual, which follow its two operands, and an activation."""
    added = sum(bool(shape) for shape in call.inputs[2:4])
    return Elementwise(call.output(), times=added + ("activation" in call.attributes))


def convolution(call: Call) -> Operation:
    weight = call.input(3 if "qlinear" in call.word else 1, axes=1)
    transposed = "transpose" in call.word or "deconv" in call.word
    main = Convolution(call.input(0) if transposed else call.output(), weight[0], weight)
    return call.does(main) if "qlinear" in call.word or "integer" in call.word else call.does(main, fused(call))


def matmul(call: Call) -> Operation | None:
    if call.word == "einsum":
        return _einsum(call)
    return product(call, terms_of(call))


def product(call: Call, terms: float | None) -> Operation | None:
    if terms is None:
        return None
    main = Product(prod(call.output()), terms)
    if not re.search("integer|qlinear|quantize|nbits|qgemm", call.word):
        return call.does(main, fused(call))
    return call.does(main) if "nbits" in call.word else replace(call.does(main), precision="int8")


def terms_of(call: Call) -> float | None:
    """Whichever way the left side is transposed, its matrix has the output's rows and the terms of each sum."""
    left, output = call.input(0, axes=1), call.output()
    if len(left) == 1 or len(output) < 2:
        return left[-1]
    if len(call.input(3 if "qlinear" in call.word and len(call.inputs) == 8 else 1)) == 1:
        return left[-1]
    need(output[-2])
    batches = zip(reversed(left[:-2]), reversed(output[:-2]), strict=False)
    if output[-2] in left[-2:] and all(ours in (1, theirs) for ours, theirs in batches):
        return prod(left[-2:]) / output[-2]
    return None


def _einsum(call: Call) -> Operation:
    equation = call.attributes.get("equation")
    need(isinstance(equation, str))
    operands = str(equation).replace(" ", "").partition("->")[0].split(",")
    need(len(operands) == len(call.inputs) == 2)
    lengths: dict[object, int] = {}
    for letters, shape in zip(operands, call.inputs, strict=True):
        before, _, after = letters.partition("...")
        spread = range(len(shape) - len(before) - len(after), 0, -1)
        axes = [*before, *spread, *after]
        need(len(axes) == len(shape))
        for axis, size in zip(axes, shape, strict=True):
            lengths[axis] = max(size, lengths.get(axis, 0))
    return call.does(Product(prod(lengths.values()), 1))


def _attention(call: Call) -> Operation:
    query, key, output = call.input(0, axes=2), call.input(1), call.output(axes=2)
    attributes, width = call.attributes, output[-1]
    causal = bool(attributes.get("unidirectional") or attributes.get("is_causal") or call.word == "groupqueryattention")
    # One form takes the weights of the three projections in place of the keys, and makes them itself.
    if len(key) == 2:
        tokens = prod(query[:2])
        return call.does(
            Attention(tokens, query[1], query[1], width, width, causal),
            Product(tokens * key[1], query[-1]),
            Elementwise([tokens, key[1]]),
        )
    present = [shape for shape in call.outputs[1:2] if len(shape) == 4]
    keys = next(iter(present), key or query)
    need(len(keys) >= 2)
    # Where keys are packed with the queries, both are as wide as the output.
    key_width = query[-1] if key else width
    return call.does(Attention(prod(output[:-1]), output[-2], keys[-2], key_width, width, causal))


def _norm(call: Call) -> Operation:
    if "batch" in call.word:
        kind = NormKind.STORED_STATISTICS
    elif re.search("simplified|rms|l2", call.word):
        kind = NormKind.ROOT_MEAN_SQUARE
    else:
        kind = NormKind.MEAN_AND_VARIANCE
    residual = Elementwise(call.output(), times="skip" in call.word)
    return call.does(Norm(call.output(), kind), residual, reads=() if "embed" in call.word else None)


def _pooling(call: Call) -> Operation | None:
    if "global" in call.word or "adaptive" in call.word or call.attributes.get("global_pool") == "True":
        return call.does(Elementwise(call.input(0)))
    window = sizes(call, "kernel_shape", "ksize", "kernel")
    return call.does(Pooling(call.output(), window)) if window else None


def _elementwise(call: Call) -> Operation:
    if "softmax" in call.word:
        return call.does(Softmax(call.output()))
    times = 2 if call.word == "biasgelu" else 1
    if call.word in ("sum", "addn", "min", "max", "mean"):
        times = len(call.inputs) if call.word == "mean" else len(call.inputs) - 1
    return call.does(Elementwise(call.output(), times=times))


def _reduction(call: Call) -> Operation | None:
    return None if re.search("nms|suppression", call.word) else call.does(Elementwise(call.input(0)))


def _embedding(call: Call) -> Operation:
    return _elementwise(call) if "rotary" in call.word else call.copies()


def _movement(call: Call) -> Operation | None:
    if "quantize" in call.word:
        return call.does(Elementwise(call.output(), times=2))
    way = call.word + str(call.attributes.get("mode") or call.attributes.get("sample_type"))
    if re.search("resize|upsampl", call.word) and "nearest" not in way:
        return call.does(Interpolation(call.output())) if "linear" in way else None
    return call.copies() if _PARTIAL_READS.fullmatch(call.word) else call.does()


_RULES: dict[str, Rule] = {
    "convolution": convolution,
    "matmul": matmul,
    "attention": _attention,
    "normalization": _norm,
    "pooling": _pooling,
    "activation": _elementwise,
    "elementwise": _elementwise,
    "reduction": _reduction,
    "embedding": _embedding,
    "movement": _movement,
    "conversion": _movement,
}
