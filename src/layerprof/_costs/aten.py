"""Takes what the formulas need from PyTorch's operators.

Composite operators such as `linear`, `conv2d` and `layer_norm` have no cost of their own here: it is that of the
operators inside them, so that each FLOP is counted once.
"""

import json
import re
from collections.abc import Callable
from typing import Any

from .._model.categories import category, plain
from .._model.signatures import Shape, Signature
from . import formulas
from .formulas import FREE, Cost, broadcast, copying, count, moving, per_element, product


class Call:
    def __init__(self, name: str, signature: Signature) -> None:
        self.name, self.signature = name, signature
        self.shapes = signature.input_shapes or ()
        self.backward = "backward" in name

    def argument(self, place: int) -> Any:
        """Raises LookupError or ValueError where the trace did not record it."""
        return json.loads(self.signature.attributes["args"][place].lower())

    def flag(self, place: int) -> bool:
        listed = self.signature.attributes.get("args", [])
        return place < len(listed) and listed[place] == "True"

    def output(self) -> Shape | None:
        return next(iter(self.signature.output_shapes or ()), None)


def _matmul(call: Call) -> Cost:
    biased = "add" in call.name
    left, right = call.shapes[biased : biased + 2]
    output = [*left[:-1], *right[-1:]] if len(right) > 1 else left[:-1]
    cost = product(count(output), left[-1], bias=biased).plus(count(output) * ("activation" in call.name))
    return moving(cost, call.signature, [output], operand=int(biased))


def _linear(call: Call) -> Cost | None:
    """The weight may be packed, and then only the output tells its size."""
    x, weight = call.shapes[:2]
    output = [*x[:-1], weight[0]] if len(weight) == 2 else call.output()
    return None if output is None else moving(product(count(output), x[-1]), call.signature, [output])


def _convolution(call: Call) -> Cost:
    x, weight, bias = call.shapes[:3]
    transposed = call.argument(6)
    output = call.output() or _convolved(call, x, weight, transposed)
    cost = formulas.convolution(x if transposed else output, weight, weight[0], count(output) * bool(bias))
    return moving(cost, call.signature, [output])


def _convolved(call: Call, x: Shape, weight: Shape, transposed: bool) -> Shape:
    stride, padding, dilation, extra = (_each_axis(call.argument(place), len(x) - 2) for place in (3, 4, 5, 7))
    sizes = []
    for axis, (size, kernel) in enumerate(zip(x[2:], weight[2:], strict=True)):
        reach = dilation[axis] * (kernel - 1) + 1 - 2 * padding[axis]
        sizes.append(
            (size - 1) * stride[axis] + reach + extra[axis] if transposed else (size - reach) // stride[axis] + 1
        )
    return [x[0], weight[1] * call.argument(8) if transposed else weight[0], *sizes]


def _each_axis(values: list[int], axes: int) -> list[int]:
    return values * axes if len(values) == 1 else values


def _fused_convolution(call: Call) -> Cost | None:
    weight = next(shape for shape in call.shapes[1:3][::-1] if len(shape) == len(call.shapes[0]))
    output = call.output()
    return None if output is None else moving(formulas.convolution(output, weight, weight[0]), call.signature)


def _convolution_backward(call: Call) -> Cost:
    gradient, x, weight = call.shapes[:3]
    of_input, of_weight, of_bias = call.argument(10)
    cost = formulas.convolution(x if call.argument(7) else gradient, weight, weight[0]).times(of_input + of_weight)
    return moving(cost.plus(count(gradient) * of_bias), call.signature, [x] * of_input + [weight] * of_weight)


#: Where each fused attention has its `is_causal`, forward and backward.
_CAUSAL = {
    "flash_attention_for_cpu": (4, 7),
    "flash": (4, 11),
    "efficient": (6, 11),
    "cudnn": (6, 14),
    "overrideable": (5, 13),
}


def _attention(call: Call) -> Cost:
    query, key, value = call.shapes[call.backward : call.backward + 3]
    causal = call.flag(next(places for word, places in _CAUSAL.items() if word in call.name)[call.backward])
    cost = formulas.attention(count(query[:-1]), key[-2], query[-2], query[-1], value[-1], causal)
    # The backward pass has four products for the forward's two, and computes the scores again.
    outputs = [query, key, value] if call.backward else [[*query[:-1], value[-1]]]
    return moving(cost.times(2.5 if call.backward else 1), call.signature, outputs)


def _recurrent(call: Call) -> Cost | None:
    x = call.shapes[0]
    # cuDNN's weights come as a list, followed by states of three axes. oneDNN's come first, for one layer.
    weights = call.shapes[1:3] if "mkldnn" in call.name else [shape for shape in call.shapes[1:] if len(shape) == 2]
    cost = formulas.recurrent(count(x[:-1]), weights).times(2 if call.backward else 1)
    return moving(cost, call.signature) if weights else None


def _norm(call: Call) -> Cost:
    each = formulas.RMS_NORM if "rms" in call.name else formulas.NORM
    if "no_training" in call.name or (
        "batch_norm" in call.name and not call.backward and "args" in call.signature.attributes and not call.flag(5)
    ):
        each = formulas.BATCH_NORM_INFERENCE
    return moving(per_element(call.shapes[0], each * (2 if call.backward else 1)), call.signature, call.shapes[:1])


def _pooling(call: Call) -> Cost:
    x = call.shapes[0]
    if call.backward or "adaptive" in call.name:
        return moving(per_element(x), call.signature, call.shapes[1:2] if call.backward else ())
    axes = int(re.findall(r"(\d)d", call.name)[0])
    window, stride, padding = (_each_axis(call.argument(place), axes) for place in (1, 2, 3))
    is_max = "max" in call.name
    dilation, rounds_up = _each_axis(call.argument(4) if is_max else [1], axes), call.flag(4 + is_max)
    output = list(x[:-axes])
    for size, kernel, step, pad, spread in zip(x[-axes:], window, stride or window, padding, dilation, strict=True):
        moves = (size + 2 * pad - spread * (kernel - 1) - 1 + (step - 1) * rounds_up) // step
        # A last window that would start in the padding is left out.
        output.append(moves + (moves * step < size + pad))
    return moving(per_element(output, count(window)), call.signature, [output])


def _interpolation(call: Call) -> Cost | None:
    output = call.output()
    return None if output is None else moving(formulas.interpolation(output), call.signature)


def _softmax(call: Call) -> Cost:
    return moving(per_element(call.shapes[0], formulas.SOFTMAX), call.signature, call.shapes[:1])


def _embedding(call: Call) -> Cost:
    table, ids = call.shapes[:2]
    return copying(call.signature, [[*ids, *table[1:]]])


def _embedding_bag(call: Call) -> Cost:
    (_, width), ids, bags = call.shapes[:3]
    return moving(per_element([*ids, width]), call.signature, [[*bags, width]], reads=()).reading([*ids, width])


def _embedding_backward(call: Call) -> Cost:
    """A dense gradient is as large as the whole table."""
    gradient = call.shapes[0]
    return moving(per_element(gradient), call.signature, [[call.argument(2), gradient[-1]]])


def _outer(call: Call) -> Cost:
    output = [count(shape) for shape in call.shapes[:2]]
    return moving(per_element(output), call.signature, [output])


def _copy(call: Call) -> Cost:
    return moving(Cost(0), call.signature, call.shapes[:1], reads=range(1, min(2, len(call.shapes))))


def _joined(call: Call) -> Cost:
    return moving(Cost(0), call.signature, [shape for shape in call.shapes if shape])


def _foreach(call: Call) -> Cost | None:
    """One FLOP for each element of one of its lists of tensors, which have no type."""
    elements = sum(count(shape) for shape in call.shapes if shape)
    return Cost(elements / call.signature.attributes.get("lists", 1)) if elements else None


def _qkv(call: Call) -> Cost:
    return moving(per_element(call.shapes[0]), call.signature, call.shapes[:1])


# A pattern must match the whole name, less its namespace and outer underscores. The first that does decides.
_RULES: dict[str, Callable[[Call], Cost | None]] = {
    r"(add|badd|int_|scaled_)?b?mm|addmm_activation|(add)?mv|v?dot": _matmul,
    r"mkldnn_linear|mkl_linear|linear_(pointwise|dynamic|relu)|weight_int\dpack_mm": _linear,
    r"convolution": _convolution,
    r"convolution_pointwise": _fused_convolution,
    r"convolution_backward": _convolution_backward,
    r"scaled_dot_product_(flash|efficient|cudnn|fused)_attention\w*": _attention,
    r"mkldnn_rnn_layer(_backward)?|cudnn_rnn|miopen_rnn": _recurrent,
    r"(native|cudnn|miopen|fused)_(batch|layer|group|rms)_norm\w*": _norm,
    r"max_pool[23]d_with_indices(_backward)?|avg_pool[23]d(_backward)?|adaptive_(max|avg)_pool[23]d_backward": _pooling,
    r"adaptive_(max|avg)_pool[23]d|max_pool1d": _pooling,
    r"(log_|safe_|masked_)?softmax(_backward_data)?": _softmax,
    r"weight_norm_interface(_backward)?": lambda call: moving(
        per_element(call.shapes[0], formulas.RMS_NORM), call.signature
    ),
    r"upsample_(bi|tri)?linear\dd": _interpolation,
    r"embedding": _embedding,
    r"embedding_bag(_forward_only)?": _embedding_bag,
    r"embedding_dense_backward": _embedding_backward,
    r"outer|ger": _outer,
    r"copy|fill|zero": _copy,
    r"cat|flip|roll|(reflection|replication)_pad\dd": _joined,
    r"index(_select)?|gather|take|upsample_nearest\w*|im2col": lambda call: copying(call.signature),
    r"foreach_\w+": _foreach,
    r"transform_bias_rescale_qkv|thnn_fused_(lstm|gru)_cell\w*": _qkv,
    r"(feature_|alpha_)?dropout|resolve_(conj|neg)|resize|set|result_type|record_stream|has_\w+|is_\w+|use_cudnn\w+"
    r"|cudnn_is_acceptable|unsafe_chunk|conj|numpy_T|broadcast_tensors|pin_memory"
    r"|assert_\w+|fused_sdp_choice|reinterpret_tensor|nested_tensor_\w+": lambda call: FREE,
}
_PATTERNS = [(re.compile(pattern), rule) for pattern, rule in _RULES.items()]
_COMPARISON = re.compile(r"eq|ne|[gl][te]|is(nan|inf|finite)|logical_\w+")
_AUTOGRAD = re.compile(r"Backward\d*$|AccumulateGrad$|CopySlices$|CopyBackwards$")


def cost(name: str, signature: Signature) -> Cost | None:
    word, kind = name.rpartition("::")[2].strip("_"), category(name)
    if _AUTOGRAD.search(name):
        return FREE if kind in ("movement", "conversion") or plain(name) in ("add", "sum", "accumulategrad") else None
    call = Call(word, signature)
    for pattern, rule in _PATTERNS:
        if pattern.fullmatch(word):
            return rule(call)
    if kind in ("movement", "conversion", "control") and not re.search(
        "upsample|quantize|scatter_|index_(add|put)", word
    ):
        return FREE
    if not call.shapes or not name.startswith("aten::"):
        return None
    if kind in ("elementwise", "activation"):
        output = call.output() or broadcast(call.shapes)
        made = "bool" if _COMPARISON.fullmatch(word) and not name.endswith("_") else None
        return moving(per_element(output), signature, [output], operand=int(word == "where"), output_type=made)
    # A loss is a composite, and so is the max or min of two tensors.
    is_composite = "entropy" in word or (word in ("max", "min") and len(call.shapes) == 2)
    return moving(per_element(call.shapes[0]), signature) if kind == "reduction" and not is_composite else None
