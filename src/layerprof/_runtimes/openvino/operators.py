"""Where OpenVINO's nodes need more than the rules that graph runtimes share."""

from math import prod

import msgspec

from ..._model.categories import category
from ..._model.operation import Arithmetic, Convolution, Elementwise, Interpolation, Operation, Recurrent
from ..._model.signatures import Signature
from ..base.call import Call, need
from ..shared.onnx import graph_operators

#: A kernel that OpenVINO generates for several operations.
SUBGRAPH = "Subgraph"
CATEGORIES = {
    **dict.fromkeys((SUBGRAPH, "PowerStatic", "MulAdd", "Eltwise", "Select", "RoPE"), "elementwise"),
    **dict.fromkeys(("MVN", "RMS"), "normalization"),
    **dict.fromkeys(("ShapeOf", "ReadValue", "Assign", "TensorIterator"), "control"),
    **dict.fromkeys(("QKVProjection", "LLMMLP"), "matmul"),
    "Clamp": "activation",
    "FakeQuantize": "conversion",
    "Interpolate": "movement",
}
#: The nodes in their bodies have no counters, so their work is hidden.
_LOOPS = ("Loop", "TensorIterator")


class Part(msgspec.Struct):
    """One of the operations in a node whose own shapes do not give its cost."""

    type: str
    signature: Signature


def category_of(type_name: str) -> str:
    return CATEGORIES.get(type_name) or category(type_name)


def operation(call: Call) -> Operation | None:
    if call.type in _LOOPS:
        return None
    return _of_parts(call) if "parts" in call.attributes else _by_category(call)


def _of_parts(call: Call) -> Operation | None:
    need(call.inputs and call.outputs)
    arithmetic: list[Arithmetic] = []
    for part in msgspec.convert(call.attributes["parts"], list[Part]):
        found = _by_category(Call(part.type, category_of(part.type), part.signature))
        if found is None or found.arithmetic is None:
            return None
        arithmetic += found.arithmetic
    return call.does(*arithmetic)


def _convolution(call: Call) -> Operation:
    """A grouped weight has the groups as an axis of their own, so the channels are read from the data."""
    positions = call.input(0, axes=2) if "backprop" in call.word or "deconv" in call.word else call.output(axes=2)
    return call.does(Convolution(positions, positions[1], call.input(1)), graph_operators.fused(call))


def _matmul(call: Call) -> Operation | None:
    if call.word.startswith("fullyconnected"):
        return graph_operators.product(call, call.input(0, axes=1)[-1])
    return graph_operators.matmul(call)


def _recurrent(call: Call) -> Operation:
    """The last inputs are the two weights and the bias."""
    need(len(call.inputs) >= 5)
    return call.does(Recurrent(prod(call.input(0)[:-1]), call.inputs[-3:-1]))


def _elementwise(call: Call) -> Operation:
    return call.does(Elementwise(call.output(), times=call.attributes.get("fused", 1)))


def _by_category(call: Call) -> Operation | None:
    if call.type != "Interpolate":
        return _shared(call)
    mode = str(call.attributes.get("mode")).lower()
    if "linear" in mode:
        return call.does(Interpolation(call.output()))
    return call.does() if mode == "nearest" else None


_shared = graph_operators.by_category(
    {"convolution": _convolution, "matmul": _matmul, "recurrent": _recurrent, "elementwise": _elementwise}
)
