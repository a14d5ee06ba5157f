"""Cuts an ONNX graph into smaller ones. This needs the onnx package, so timing a model must not import it."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

#: Before this version, each weight had to be an input too.
_OLDEST_IR_VERSION = 4


class Node:
    def __init__(self, proto: onnx.NodeProto) -> None:
        self.proto = proto
        self.type, self.domain = proto.op_type, proto.domain
        self.inputs: list[str] = list(proto.input)
        self.outputs: list[str] = list(proto.output)
        self.label: str = proto.name or next(iter(self.outputs), self.type)
        self.may_be_inlined = not proto.name or proto.name.startswith("_inlfunc_")
        #: With what its branches and loop bodies read, some of which is their own.
        self.reads = _reads(proto)

    @staticmethod
    def of(kind: str, domain: str, inputs: Sequence[str], outputs: Sequence[str], **attributes: Any) -> Node:
        return Node(helper.make_node(kind, inputs, outputs, domain=domain, **attributes))

    def reading(self, others: Mapping[str, str]) -> Node:
        """The same node, reading other tensors in the places of some."""
        changed = onnx.NodeProto()
        changed.CopyFrom(self.proto)
        changed.input[:] = [others.get(name, name) for name in self.inputs]
        return Node(changed)

    def making(self, others: Mapping[str, str]) -> Node:
        """The same node, with other names for some of its outputs."""
        changed = onnx.NodeProto()
        changed.CopyFrom(self.proto)
        changed.output[:] = [others.get(name, name) for name in self.outputs]
        return Node(changed)


class Graph:
    """Weights that are in a file of their own stay there, so a part must be saved in the graph's folder."""

    def __init__(self, file: Path) -> None:
        self._model = onnx.load(file, load_external_data=False)
        self.outputs = [each.name for each in self._model.graph.output]
        self.nodes = list(_in_order([Node(each) for each in self._model.graph.node]))

    def results(self) -> dict[str, str]:
        """The first output of each node, by the node's label."""
        return {node.label: node.outputs[0] for node in self.nodes if node.outputs}

    def part(self, nodes: Sequence[Node], inputs: Mapping[str, str], outputs: Collection[str]) -> bytes:
        """A model of those nodes. `inputs` has the element type of each."""
        used = set(outputs).union(*(node.reads for node in nodes))
        weights = [weight for weight in self._model.graph.initializer if weight.name in used]
        model = helper.make_model(
            _graph_of(nodes, inputs, outputs, weights),
            ir_version=max(_OLDEST_IR_VERSION, self._model.ir_version),
            opset_imports=self._model.opset_import,
            functions=self._model.functions,
        )
        return bytes(model.SerializeToString())


def model_of(node: Node, inputs: Mapping[str, str], weights: Mapping[str, Any]) -> bytes:
    """A model of one standard node."""
    tensors = [numpy_helper.from_array(array, name) for name, array in weights.items()]
    graph = _graph_of([node], inputs, node.outputs, tensors)
    model = helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)])
    return bytes(model.SerializeToString())


def _graph_of(
    nodes: Sequence[Node], inputs: Mapping[str, str], outputs: Collection[str], weights: Sequence[onnx.TensorProto]
) -> onnx.GraphProto:
    declared = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), shape=None)
        for name, dtype in inputs.items()
    ]
    results = [helper.make_empty_tensor_value_info(name) for name in outputs]
    return helper.make_graph([node.proto for node in nodes], "part", declared, results, weights)


def _reads(node: onnx.NodeProto) -> set[str]:
    names = set(node.input)
    for attribute in node.attribute:
        for inner in attribute.g.node:
            names |= _reads(inner)
    return names - {""}


def _in_order(nodes: Sequence[Node]) -> Iterator[Node]:
    """Each node after those that it reads from, and otherwise as they were."""
    makers = {name: node for node in nodes for name in node.outputs}
    done: set[Node] = set()
    for wanted in nodes:
        pending = [wanted]
        while pending:
            node = pending[-1]
            if lacking := [makers[name] for name in sorted(node.reads) if name in makers and makers[name] not in done]:
                pending += lacking
                continue
            pending.pop()
            if node not in done:
                done.add(node)
                yield node
