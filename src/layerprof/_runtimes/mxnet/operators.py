"""Where MXNet's operators differ from the rules that graph runtimes share."""

from math import isqrt, prod

from ..._model.operation import Operation, Recurrent
from ..base.call import Call, need
from ..shared.onnx import graph_operators


def _matmul(call: Call) -> Operation | None:
    terms = _terms(call)
    return graph_operators.matmul(call) if terms is None else graph_operators.product(call, terms)


def _terms(call: Call) -> float | None:
    """The terms of each sum, in those products that are not a batch of matrices."""
    if call.word == "fullyconnected":
        return call.input(1, axes=2)[1]
    if call.word == "dot":
        need(prod(call.output()))
        return isqrt(prod(call.input(0)) * prod(call.input(1)) // prod(call.output()))
    if call.word.endswith("valatt"):
        return call.input(1, axes=1)[-1]
    if call.word.endswith("qk"):
        heads = graph_operators.sizes(call, "heads")
        need(heads and heads[0])
        return call.input(0, axes=1)[-1] / heads[0] / (3 if "self" in call.word else 1)
    return None


def _recurrent(call: Call) -> Operation:
    """All its weights are one flat input."""
    return call.does(Recurrent(prod(call.input(0)[:-1]), [call.input(1)]))


operation = graph_operators.by_category({"matmul": _matmul, "recurrent": _recurrent})
