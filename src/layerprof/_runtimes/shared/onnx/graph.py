"""The nodes of an ONNX graph, without its weights."""

import ast
import mmap
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ...._decode.protobuf import Skipped, messages, parse, text, without

ONNX = messages(
    {
        "Model": "ir_version=1:int64 graph=7:Graph opset_import=8:Opset*",
        "Opset": "domain=1:string version=2:int64",
        "Graph": "node=1:Node* name=2:string initializer=5:Tensor* input=11:Value* output=12:Value*",
        "Node": "input=1:string* output=2:string* name=3:string op_type=4:string attribute=5:Attribute* "
        "domain=7:string metadata_props=9:Entry*",
        "Entry": "key=1:string value=2:string",
        "Attribute": "name=1:string f=2:float i=3:int64 s=4:bytes g=6:Graph ints=8:int64* type=20:int32",
        "Tensor": "dims=1:int64* data_type=2:int32 name=8:string raw_data=9:bytes external_data=13:Entry*",
        "Value": "name=1:string type=2:Type",
        "Type": "tensor_type=1:TensorType",
        "TensorType": "elem_type=1:int32 shape=2:Shape",
        "Shape": "dim=1:Dimension*",
        "Dimension": "dim_value=1:int64 dim_param=2:string",
    }
)
#: Where a model keeps its tensors' values: in a graph's initializers, and in the tensors and graphs of attributes.
_TENSOR: Skipped = dict.fromkeys((4, 5, 6, 7, 9, 10, 11))
_GRAPH: Skipped = {5: _TENSOR}
_GRAPH[1] = {5: {5: _TENSOR, 6: _GRAPH}}
_VALUES: Skipped = {7: _GRAPH}
#: The types of attribute that are read.
INT, STRING, GRAPH, INTS = 2, 3, 5, 7
ELEMENT_TYPES = {
    1: "float32", 2: "uint8", 3: "int8", 4: "uint16", 5: "int16", 6: "int32", 7: "int64", 9: "bool", 10: "float16",
    11: "float64", 12: "uint32", 13: "uint64", 16: "bfloat16", 17: "float8", 19: "float8", 21: "uint4", 22: "int4",
}  # fmt: skip


@dataclass(frozen=True, eq=False)
class Node:
    #: Empty where the graph gives none.
    name: str
    type: str
    inputs: list[str]
    outputs: list[str]
    attributes: dict[str, Any]
    #: The PyTorch module that it came from, where the exporter recorded that.
    scope: str | None

    @property
    def label(self) -> str:
        return self.name or next(iter(self.outputs), self.type)


@dataclass
class Graph:
    #: In topological order. Those of a branch or a loop body come before the node that holds them.
    nodes: list[Node] = field(default_factory=list)
    #: The shape and element type of each weight.
    weights: dict[str, tuple[list[int], str | None]] = field(default_factory=dict)
    #: The files that hold its external data.
    files: set[str] = field(default_factory=set)


def read_graph(path: Path) -> Graph | None:
    if not path.is_file() or not path.stat().st_size:
        return None
    with (
        path.open("rb") as file,
        mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content,
        memoryview(content) as view,
    ):
        model = parse(ONNX.Model, without(view, _VALUES))
    if model is None:
        return None
    graph = Graph()
    graph.nodes += _nodes(model.graph, graph)
    return graph


def _nodes(message: Any, graph: Graph) -> Iterator[Node]:
    for weight in message.initializer:
        graph.weights[text(weight.name)] = (list(weight.dims), ELEMENT_TYPES.get(weight.data_type))
        graph.files.update(text(entry.value) for entry in weight.external_data if entry.key == "location")
    for node in message.node:
        attributes: dict[str, Any] = {}
        for each in node.attribute:
            if each.type == GRAPH:
                yield from _nodes(each.g, graph)
            elif each.type in (INT, INTS, STRING):
                attributes[each.name] = {INT: each.i, INTS: list(each.ints), STRING: text(each.s)[:200]}[each.type]
        inputs, outputs = list(map(text, node.input)), list(map(text, node.output))
        yield Node(text(node.name), text(node.op_type), inputs, outputs, attributes, _scope(node))


def _scope(node: Any) -> str | None:
    """The dynamo exporter lists the modules that it was inside, outermost first, and then the operator."""
    for entry in node.metadata_props:
        if entry.key == "pkg.torch.onnx.name_scopes":
            with suppress(ValueError, SyntaxError, IndexError, TypeError):
                return str(ast.literal_eval(entry.value)[-2])
    return None
