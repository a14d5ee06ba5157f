"""The PyTorch module that a node of an ONNX graph came from."""

import re

from .graph import Graph, Node

_WEIGHT = re.compile(r"(.+)\.weight")


def module_of(node: Node, graph: Graph) -> str | None:
    """The dynamo exporter labels a convolution by the batch norm folded into it: its own path is in its weight."""
    weights = (found[1] for name in node.inputs[1:2] if name in graph.weights and (found := _WEIGHT.fullmatch(name)))
    return next(weights, node.scope) if node.scope is not None and "Conv" in node.type else node.scope
