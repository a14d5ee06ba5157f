"""Which nodes of a file are quantised, and what the quantiser must be told for each to run in float."""

from collections import defaultdict
from pathlib import Path

from ..shared.onnx.graph import Node, read_graph
from .places import unquantised_name

_QUANTISE, _DEQUANTISE = "QuantizeLinear", "DequantizeLinear"
#: ONNX Runtime moves a QuantizeLinear back across these, or folds them into it.
_TRANSPARENT = {"Relu", "Clip", "MaxPool", "Reshape", "Transpose", "Squeeze", "Unsqueeze", "Slice", "Identity"}


def quantised_nodes(file: Path) -> dict[str, list[str]]:
    """Each node whose result is rounded to integers, with the nodes that must be left in float along with it.

    Those are its readers. A reader that is quantised has its input rounded, so the error would stay. And as it loads a
    file, ONNX Runtime quantises any Conv or Gemm that lies between two quantised nodes.
    """
    graph = read_graph(file) if file.suffix.lower() == ".onnx" else None
    nodes = graph.nodes if graph else []
    makers = {tensor: node for node in nodes for tensor in node.outputs}
    readers: dict[str, list[Node]] = defaultdict(list)
    for node in nodes:
        for tensor in node.inputs:
            readers[tensor].append(node)
    found = {}
    for node in nodes:
        if not node.name or node.type in (_QUANTISE, _DEQUANTISE, *_TRANSPARENT):
            continue
        following = _following(node, readers)
        sources = {makers[each].type for each in node.inputs if each in makers} - {"Constant"}
        is_between = sources == {_DEQUANTISE} and any(each.type == _QUANTISE for each in following)
        if is_between or node.type.startswith(("QLinear", "QGemm")):
            names = (each.name for each in following if each.name and each.type not in (_QUANTISE, _DEQUANTISE))
            found[unquantised_name(node.name)] = list(dict.fromkeys(map(unquantised_name, names)))
    return found


def _following(node: Node, readers: dict[str, list[Node]]) -> list[Node]:
    """As far as the first nodes that compute something of their own."""
    found = []
    for tensor in node.outputs:
        for reader in readers[tensor]:
            found.append(reader)
            if reader.type in (_QUANTISE, _DEQUANTISE, *_TRANSPARENT):
                found += _following(reader, readers)
    return found
