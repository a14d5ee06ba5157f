"""Where ONNX Runtime's nodes need more than the rules that graph runtimes share."""

from math import prod

from ..._model.operation import Operation, Recurrent
from ..base.call import Call
from ..shared.onnx import graph_operators


def _matmul(call: Call) -> Operation | None:
    found = graph_operators.matmul(call)
    left, output = call.input(0), call.output()
    if found is None and len(left) == len(output):
        # It can fuse a transposition of the batch too, which puts an axis of the matrix first.
        return graph_operators.product(call, left[0] * left[-1] / output[-2])
    return found


def _recurrent(call: Call) -> Operation:
    return call.does(Recurrent(prod(call.input(0)[:-1]), [call.input(1), call.input(2)]))


operation = graph_operators.by_category({"matmul": _matmul, "recurrent": _recurrent})
