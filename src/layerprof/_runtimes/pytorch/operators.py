"""PyTorch's operators as Operations.

Composite operators such as `linear`, `conv2d` and `layer_norm` have no cost of their own here: it is that of the
operators inside them, so that each FLOP is counted once.
"""

import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from math import prod

from ..._model.categories import category
from ..._model.operation import (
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
)
from ..._model.signatures import Shape, Signature
from ..base.call import Call, also_reading, need, whole_numbers
from . import arguments
from .additions import MEMBERS, PACKED, STOPPED


def _name(call: Call) -> str:
    """Without its namespace and outer underscores."""
    return call.type.rpartition("::")[2].strip("_")


def _is_backward(call: Call) -> bool:
    return "backward" in _name(call)


def _matmul(call: Call) -> Operation:
    biased = "add" in _name(call)
    first = 1 if biased else 0
    left, right = call.input(first, axes=1), call.input(first + 1)
    output = [*left[:-1], right[-1]] if len(right) > 1 else left[:-1]
    fused = Elementwise(output, times=biased + ("activation" in _name(call)))
    # Shapes count the pairs of 4-bit values.
    terms = left[-1] * (2 if "float4x2" in (call.signature.input_types or ())[first : first + 1] else 1)
    return call.does(Product(prod(output), terms), fused, outputs=[output], operand=first)


def _linear(call: Call) -> Operation:
    """The weight may be packed, and then only the output tells its size."""
    x, weight = call.input(0, axes=1), call.input(1)
    output = [*x[:-1], weight[0]] if len(weight) == 2 else call.output()
    found = call.does(Product(prod(output), x[-1]), outputs=[output])
    if len(weight) == 2 or not output:
        return found
    is_half = "fp16" in call.type
    return _with_packed(found, [[output[-1], x[-1]]], "float16" if is_half else "int8")


def _with_packed(operation: Operation, weights: Sequence[Shape], dtype: str = "int8") -> Operation:
    """Packed weights are an object, and no tensor, among the inputs. Half-precision ones are computed in float."""
    moved = [*(operation.moved or ()), *((shape, dtype) for shape in weights)]
    return replace(operation, moved=moved, precision="int8" if dtype == "int8" else operation.precision)


def _packed_weights(call: Call) -> list[list[int]]:
    weights = call.attributes.get(PACKED)
    need(isinstance(weights, list) and weights)
    return [whole_numbers(shape) for shape in weights or ()]


def _packed_convolution(call: Call) -> Operation:
    weight = _packed_weights(call)[0]
    need(weight)
    main = Convolution(call.input(0) if "transpose" in call.type else call.output(), weight[0], weight)
    return _with_packed(call.does(main), [weight])


def _packed_recurrent(call: Call) -> Operation:
    weights = _packed_weights(call)
    return _with_packed(call.does(Recurrent(prod(call.input(0)[:-1]), weights)), weights)


def _generated(call: Call) -> Operation | None:
    """A compiler's kernel does the arithmetic of the operators that it took in. What it moves is unknown."""
    arithmetic: list[Arithmetic] = []
    for name, inputs, types, outputs in call.attributes[MEMBERS]:
        signature = Signature(inputs, types, outputs, [None] * len(outputs))
        member = operation(Call(name, category(name), signature))
        if member is None or member.arithmetic is None:
            return None
        arithmetic += member.arithmetic
    return Operation(call.category, arithmetic, None, next(filter(None, call.signature.input_types or ()), None))


def _convolution(call: Call) -> Operation:
    x, weight, bias = call.input(0, axes=2), call.input(1, axes=2), call.input(2)
    transposed = bool(arguments.number(call, 6))
    output = call.output() if call.outputs else _convolved(call, x, weight, transposed)
    main = Convolution(x if transposed else output, weight[0], weight)
    return call.does(main, Elementwise(output, times=bool(bias)), outputs=[output])


def _convolved(call: Call, x: Shape, weight: Shape, transposed: bool) -> Shape:
    stride, padding, dilation = (arguments.for_each_axis(call, place, len(x) - 2) for place in (3, 4, 5))
    need(len(x) == len(weight) and all(stride))
    reach = [
        spread * (kernel - 1) + 1 - 2 * pad for kernel, spread, pad in zip(weight[2:], dilation, padding, strict=True)
    ]
    if transposed:
        extra = arguments.for_each_axis(call, 7, len(x) - 2)
        sizes = [(size - 1) * stride[axis] + reach[axis] + extra[axis] for axis, size in enumerate(x[2:])]
        return [x[0], weight[1] * arguments.number(call, 8), *sizes]
    return [x[0], weight[0], *((size - reach[axis]) // stride[axis] + 1 for axis, size in enumerate(x[2:]))]


def _fused_convolution(call: Call) -> Operation:
    """A tensor to add may come between the input and the weight."""
    weights = [shape for shape in call.inputs[1:3] if len(shape) == len(call.input(0, axes=1))]
    need(weights)
    return call.does(Convolution(call.output(), weights[-1][0], weights[-1]))


def _convolution_backward(call: Call) -> Operation:
    gradient, x, weight = call.input(0), call.input(1), call.input(2, axes=1)
    wanted = arguments.numbers(call, 10)
    need(len(wanted) == 3)
    of_input, of_weight, of_bias = wanted
    outputs = [shape for shape, is_wanted in ((x, of_input), (weight, of_weight)) if is_wanted]
    main = Convolution(x if arguments.number(call, 7) else gradient, weight[0], weight, times=len(outputs))
    return call.does(main, Elementwise(gradient, times=of_bias), outputs=outputs)


#: Where each fused attention has its `is_causal`, forward and backward.
_CAUSAL = {
    "flash_attention_for_cpu": (4, 7),
    "flash": (4, 11),
    "efficient": (6, 11),
    "cudnn": (6, 14),
    "overrideable": (5, 13),
}


def _attention(call: Call) -> Operation:
    backward = _is_backward(call)
    first = 1 if backward else 0
    query, key, value = (call.input(first + place, axes=2) for place in range(3))
    places = [places for word, places in _CAUSAL.items() if word in _name(call)]
    need(places)
    causal = arguments.flag(call, places[0][first])
    # The backward pass has four products for the forward's two, and computes the scores again.
    main = Attention(
        prod(query[:-1]), query[-2], key[-2], query[-1], value[-1], causal, True, times=2.5 if backward else 1
    )
    return call.does(main, outputs=[query, key, value] if backward else [[*query[:-1], value[-1]]])


def _recurrent(call: Call) -> Operation:
    # cuDNN's weights come as a list, followed by states of three axes. oneDNN's come first, for one layer.
    weights = call.inputs[1:3] if "mkldnn" in call.type else [shape for shape in call.inputs[1:] if len(shape) == 2]
    need(weights)
    return call.does(Recurrent(prod(call.input(0)[:-1]), weights, times=2 if _is_backward(call) else 1))


def _norm(call: Call) -> Operation:
    name, backward = _name(call), _is_backward(call)
    is_inference = not backward and arguments.are_recorded(call) and not arguments.flag(call, 5)
    if "no_training" in name or ("batch_norm" in name and is_inference):
        kind = NormKind.STORED_STATISTICS
    else:
        kind = NormKind.ROOT_MEAN_SQUARE if "rms" in name else NormKind.MEAN_AND_VARIANCE
    return call.does(Norm(call.input(0), kind, times=2 if backward else 1), outputs=[call.input(0)])


def _pooling(call: Call) -> Operation:
    name, x = _name(call), call.input(0)
    if _is_backward(call) or "adaptive" in name:
        return call.does(Elementwise(x), outputs=call.inputs[1:2] if _is_backward(call) else ())
    axes, is_max = int(re.findall(r"(\d)d", name)[0]), "max" in name
    window, padding = arguments.for_each_axis(call, 1, axes), arguments.for_each_axis(call, 3, axes)
    stride = arguments.for_each_axis(call, 2, axes) if arguments.numbers(call, 2) else window
    dilation = arguments.for_each_axis(call, 4, axes) if is_max else [1] * axes
    rounds_up = arguments.flag(call, 5 if is_max else 4)
    need(len(x) >= axes and all(stride))
    output = list(x[:-axes])
    for size, kernel, step, pad, spread in zip(x[-axes:], window, stride, padding, dilation, strict=True):
        moves = (size + 2 * pad - spread * (kernel - 1) - 1 + (step - 1 if rounds_up else 0)) // step
        # A last window that would start in the padding is left out.
        output.append(moves + 1 if moves * step < size + pad else moves)
    return call.does(Pooling(output, window), outputs=[output])


def _embedding(call: Call) -> Operation:
    table, ids = call.input(0), call.input(1)
    return call.copies([[*ids, *table[1:]]])


def _embedding_bag(call: Call) -> Operation:
    width, ids, bags = call.input(0, axes=2)[1], call.input(1), call.input(2)
    return also_reading(call.does(Elementwise([*ids, width]), outputs=[[*bags, width]], reads=()), [*ids, width])


def _embedding_backward(call: Call) -> Operation:
    """A dense gradient is as large as the whole table."""
    gradient = call.input(0, axes=1)
    return call.does(Elementwise(gradient), outputs=[[arguments.number(call, 2), gradient[-1]]])


def _outer(call: Call) -> Operation:
    output = [prod(shape) for shape in call.inputs[:2]]
    return call.does(Elementwise(output), outputs=[output])


def _copy(call: Call) -> Operation:
    return call.does(outputs=call.inputs[:1], reads=[1] if len(call.inputs) > 1 else [])


def _foreach(call: Call) -> Operation:
    """One FLOP for each element of one of its lists of tensors, which have no type."""
    elements = sum(prod(shape) for shape in call.inputs if shape)
    (lists,) = whole_numbers([call.attributes.get("lists", 1)])
    need(elements and lists)
    return Operation(call.category, [Elementwise([elements], times=1 / lists)])


def _broadcast(shapes: Sequence[Shape]) -> list[int]:
    rank = max(map(len, shapes), default=0)
    padded = [[1] * (rank - len(shape)) + list(shape) for shape in shapes]
    return [0 if 0 in sizes else max(sizes) for sizes in zip(*padded, strict=True)]


# A pattern must match the whole name, less its namespace and outer underscores. The first that does decides.
_RULES: dict[str, Callable[[Call], Operation | None]] = {
    r"(add|badd|int_|scaled_)?b?mm|addmm_activation|(add)?mv|v?dot": _matmul,
    r"mkldnn_linear|mkl_linear|linear_(pointwise|relu|(relu_)?dynamic(_fp16)?)|weight_int\dpack_mm": _linear,
    r"quantized_(lstm|gru|rnn_\w+?)(_cell_dynamic)?": _packed_recurrent,
    r"convolution": _convolution,
    r"convolution_pointwise": _fused_convolution,
    r"convolution_backward": _convolution_backward,
    r"scaled_dot_product_(flash|efficient|cudnn|fused)_attention\w*": _attention,
    r"mkldnn_rnn_layer(_backward)?|cudnn_rnn|miopen_rnn": _recurrent,
    r"(native|cudnn|miopen|fused)_(batch|layer|group|rms)_norm\w*": _norm,
    r"max_pool[23]d_with_indices(_backward)?|avg_pool[23]d(_backward)?|adaptive_(max|avg)_pool[23]d_backward": _pooling,
    r"adaptive_(max|avg)_pool[23]d|max_pool1d": _pooling,
    r"(log_|safe_|masked_)?softmax(_backward_data)?": lambda call: call.does(
        Softmax(call.input(0)), outputs=[call.input(0)]
    ),
    r"weight_norm_interface(_backward)?": lambda call: call.does(Norm(call.input(0), NormKind.ROOT_MEAN_SQUARE)),
    r"upsample_(bi|tri)?linear\dd": lambda call: call.does(Interpolation(call.output())),
    r"embedding": _embedding,
    r"embedding_bag(_forward_only)?": _embedding_bag,
    r"embedding_dense_backward": _embedding_backward,
    r"outer|ger": _outer,
    r"copy|fill|zero": _copy,
    r"cat|flip|roll|(reflection|replication)_pad\dd": lambda call: call.does(
        outputs=[shape for shape in call.inputs if shape]
    ),
    r"index(_select)?|gather|take|upsample_nearest\w*|im2col": Call.copies,
    r"foreach_\w+": _foreach,
    r"transform_bias_rescale_qkv|thnn_fused_(lstm|gru)_cell\w*": lambda call: call.does(
        Elementwise(call.input(0)), outputs=[call.input(0)]
    ),
    r"(feature_|alpha_)?dropout|resolve_(conj|neg)|resize|set|result_type|record_stream|has_\w+|is_\w+|use_cudnn\w+"
    r"|cudnn_is_acceptable|unsafe_chunk|conj|numpy_T|broadcast_tensors|pin_memory"
    r"|assert_\w+|fused_sdp_choice|reinterpret_tensor|nested_tensor_\w+": Call.is_free,
}
_PATTERNS = [(re.compile(pattern), rule) for pattern, rule in _RULES.items()]
_COMPARISON = re.compile(r"eq|ne|[gl][te]|is(nan|inf|finite)|logical_\w+")
_AUTOGRAD = re.compile(r"Backward\d*$|AccumulateGrad$|CopySlices$|CopyBackwards$")


def _quantised(call: Call) -> Operation | None:
    """These have no operators inside them, as their float namesakes do."""
    if call.category == "convolution":
        return _packed_convolution(call)
    return _linear(call) if _name(call).startswith("linear") else None


def operation(call: Call) -> Operation | None:
    name = _name(call)
    if _AUTOGRAD.search(call.type):
        only_wraps = call.category in ("movement", "conversion") or call.word in ("add", "sum", "accumulategrad")
        return call.is_free() if only_wraps else None
    if MEMBERS in call.attributes:
        return _generated(call)
    if STOPPED in call.attributes:
        return call.is_free()
    if call.type.startswith("quantized::") and (found := _quantised(call)):
        return found
    for pattern, rule in _PATTERNS:
        if pattern.fullmatch(name):
            return rule(call)
    computes = re.search("upsample|quantize|scatter_|index_(add|put)", name)
    if call.category in ("movement", "conversion", "control") and not computes:
        return call.is_free()
    if not call.inputs or not call.type.startswith(("aten::", "quantized::", "prims::")):
        return None
    if name in ("var_mean", "fma"):
        return call.does(Elementwise(call.input(0), times=3 if name == "var_mean" else 2))
    if call.category in ("elementwise", "activation"):
        output = call.output() if call.outputs else _broadcast(call.inputs)
        made = "bool" if _COMPARISON.fullmatch(name) and not call.type.endswith("_") else None
        return call.does(Elementwise(output), outputs=[output], output_type=made, operand=1 if name == "where" else 0)
    # A loss is a composite, and so is the max or min of two tensors.
    is_composite = "entropy" in name or (name in ("max", "min") and len(call.inputs) == 2)
    return call.does(Elementwise(call.input(0))) if call.category == "reduction" and not is_composite else None
