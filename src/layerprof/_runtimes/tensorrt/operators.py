"""Where TensorRT's layers differ from the rules that graph runtimes share: weights are not among their inputs."""

from dataclasses import replace

from ..._model.operation import Convolution, Elementwise, Operation
from ..base import graph_operators
from ..base.call import Call, also_reading, need, whole_numbers


def _convolution(call: Call) -> Operation:
    x, output, kernel = call.input(0, axes=2), call.output(axes=2), graph_operators.sizes(call, "kernel")
    groups, bias = whole_numbers([call.attributes.get("groups"), call.attributes.get("bias")])
    need(kernel and groups)
    weight = [x[1], output[1] // groups, *kernel]
    positions = x if "deconv" in call.word else output
    found = also_reading(
        call.does(Convolution(positions, positions[1], weight), Elementwise(output, times=bias)), weight
    )
    return replace(found, precision="tf32") if call.attributes.get("tf32") else found


operation = graph_operators.by_category({"convolution": _convolution})
