"""Cuts an ONNX graph into smaller ones. It works on protobuf's wire format, since the onnx package may be absent."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from ..shared.protobuf import Fields, decode, encode, texts, values

ELEMENT_TYPES = {
    "float32": 1, "uint8": 2, "int8": 3, "uint16": 4, "int16": 5, "int32": 6, "int64": 7, "bool": 9, "float16": 10,
    "float64": 11, "uint32": 12, "uint64": 13,
}  # fmt: skip
_IR_VERSION, _GRAPH, _OPSET = 1, 7, 8
_NODE, _GRAPH_NAME, _WEIGHT, _INPUT, _OUTPUT, _WEIGHT_NAME = 1, 2, 5, 11, 12, 8
_NODE_INPUT, _NODE_OUTPUT, _NODE_NAME, _NODE_TYPE, _ATTRIBUTE, _DOMAIN = 1, 2, 3, 4, 5, 7
_ATTRIBUTE_NUMBER, _ATTRIBUTE_GRAPH, _ATTRIBUTE_TYPE = 3, 6, 20


@dataclass(frozen=True, eq=False)
class Node:
    fields: Fields

    @staticmethod
    def of(kind: str, domain: str, inputs: Sequence[str], outputs: Sequence[str], **numbers: int) -> Node:
        attributes = [[(1, name), (_ATTRIBUTE_NUMBER, value), (_ATTRIBUTE_TYPE, 2)] for name, value in numbers.items()]
        fields: Fields = [*((_NODE_INPUT, each) for each in inputs), *((_NODE_OUTPUT, each) for each in outputs)]
        fields += [(_NODE_TYPE, kind), (_DOMAIN, domain), *((_ATTRIBUTE, encode(each)) for each in attributes)]
        return Node(decode(encode(fields)))

    @cached_property
    def inputs(self) -> list[str]:
        return texts(self.fields, _NODE_INPUT)

    @cached_property
    def outputs(self) -> list[str]:
        return texts(self.fields, _NODE_OUTPUT)

    @cached_property
    def type(self) -> str:
        return "".join(texts(self.fields, _NODE_TYPE))

    @cached_property
    def domain(self) -> str:
        return "".join(texts(self.fields, _DOMAIN))

    @cached_property
    def label(self) -> str:
        return "".join(texts(self.fields, _NODE_NAME)) or next(iter(self.outputs), self.type)

    @cached_property
    def reads(self) -> set[str]:
        """With what its branches and loop bodies read, some of which is their own."""
        bodies = (body for each in values(self.fields, _ATTRIBUTE) for body in values(decode(each), _ATTRIBUTE_GRAPH))
        inner = (Node(decode(node)).reads for body in bodies for node in values(decode(body), _NODE))
        return set(self.inputs).union(*inner) - {""}

    def reading(self, others: Mapping[str, str]) -> Node:
        """The same node, reading other tensors in the places of some."""
        return Node(
            [
                (
                    number,
                    others[value.decode()].encode() if number == _NODE_INPUT and value.decode() in others else value,
                )
                for number, value in self.fields
            ]
        )


class Graph:
    def __init__(self, content: bytes) -> None:
        self._model = decode(content)
        graph = decode(values(self._model, _GRAPH)[0])
        self.weights = {texts(decode(each), _WEIGHT_NAME)[0]: each for each in values(graph, _WEIGHT)}
        self.outputs = [texts(decode(each), 1)[0] for each in values(graph, _OUTPUT)]
        self.nodes = list(_in_order([Node(decode(each)) for each in values(graph, _NODE)]))

    def part(self, nodes: Sequence[Node], inputs: Mapping[str, str], outputs: Collection[str]) -> bytes:
        """A model of those nodes. `inputs` has the element type of each."""
        used = set(outputs).union(*(node.reads for node in nodes))
        graph: Fields = [(_GRAPH_NAME, "part"), *((_NODE, encode(node.fields)) for node in nodes)]
        graph += [(_WEIGHT, weight) for name, weight in self.weights.items() if name in used]
        for name, dtype in inputs.items():
            tensor_type = encode([(1, encode([(1, ELEMENT_TYPES[dtype])]))])
            graph.append((_INPUT, encode([(1, name), (2, tensor_type)])))
        graph += [(_OUTPUT, encode([(1, name)])) for name in outputs]
        # Before version 4, each weight had to be an input too.
        version = max(4, *values(self._model, _IR_VERSION))
        kept = [(number, value) for number, value in self._model if number not in (_IR_VERSION, _GRAPH)]
        return encode([(_IR_VERSION, version), *kept, (_GRAPH, encode(graph))])


def model_of(node: Node, inputs: Mapping[str, str], weights: Mapping[str, Any]) -> bytes:
    """A model of one standard node."""
    tensors = (
        [
            *((1, size) for size in array.shape),
            (2, ELEMENT_TYPES[array.dtype.name]),
            (_WEIGHT_NAME, name),
            (9, array.tobytes()),
        ]
        for name, array in weights.items()
    )
    held = encode((_WEIGHT, encode(each)) for each in tensors)
    return Graph(encode([(_IR_VERSION, 8), (_OPSET, encode([(2, 17)])), (_GRAPH, held)])).part(
        [node], inputs, node.outputs
    )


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
