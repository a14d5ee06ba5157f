"""Where TensorRT's layers differ from the rules that graph runtimes share: weights are not among their inputs."""

from dataclasses import replace

from ..._model.operation import Convolution, Elementwise, Operation
from ..base.call import Call, also_reading, need, whole_numbers
from ..shared.onnx import graph_operators

#: Types that the shared words miss or mistake. Those in lower case are from Myelin, TensorRT's compiler. Its `kgen`
#: and `fusion` kernels, like plugins, may hold any work, so they have no category.
_TYPES = {
    "convolution": ["correlation"],
    "elementwise": ["Unary", "UnaryOp"],
    "reduction": ["NMS", "Cumulative"],
    "movement": ["Padding", "ReverseSequence", "GridSample", "KVCacheUpdate", "move"],
    "control": [
        "cjmp", "jmp", "wait", "signal", "shape_call", "TrainStation", "Assertion", "Condition", "ConditionalInput",
        "ConditionalOutput", "TripLimit", "Recurrence", "Iterator", "LoopOutput", "DeviceToShapeHost",
        "ShapeHostToDevice",
    ],
    "activation": ["CaskSoftMaxV2"],
}  # fmt: skip
CATEGORIES = {name: category for category, names in _TYPES.items() for name in names}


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


_by_category = graph_operators.by_category({"convolution": _convolution})


def operation(call: Call) -> Operation | None:
    # It interpolates, where the rule for movement would only copy.
    return None if call.type == "GridSample" else _by_category(call)
