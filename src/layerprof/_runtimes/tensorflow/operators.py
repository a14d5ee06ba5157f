"""Where TensorFlow's nodes differ from the rules that graph runtimes share: a filter has its channels last."""

from ..._model.operation import Convolution, Operation
from ..._model.signatures import Shape
from ..base.call import Call
from ..shared.onnx import graph_operators
from ..shared.xla import compiled


def _convolution(call: Call) -> Operation:
    if "backprop" in call.word:
        weight = call.output(axes=2) if "filter" in call.word else call.input(1, axes=2)
        return call.does(Convolution(call.input(2), _channels(call, weight), weight), operand=2)
    weight = call.input(1, axes=2)
    return call.does(Convolution(call.output(), _channels(call, weight), weight), graph_operators.fused(call))


def _channels(call: Call, weight: Shape) -> int:
    return weight[-1] * weight[-2] if "depthwise" in call.word else weight[-1]


_of_node = graph_operators.by_category({"convolution": _convolution})


def operation(call: Call) -> Operation | None:
    return compiled.operation(call) if compiled.is_compiled(call) else _of_node(call)
