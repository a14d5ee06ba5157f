"""Maps the nodes that OpenVINO ran back to the operations that it read, and those to the nodes of an ONNX graph."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from layerprof_probe.runtimes.openvino import Node

from ..._correlate.fusion import Anchor, Original, claim
from ..._model.categories import PRODUCTS
from ..shared.onnx.graph import Graph
from ..shared.onnx.modules import module_of
from . import graph
from .operators import category_of

#: As OpenVINO's converter names what it made from a PyTorch module.
_CONVERTED = re.compile(r"__module\.([^/]+)/")


@dataclass(frozen=True)
class Source:
    """A node of the user's model."""

    place: int
    name: str
    type: str
    module: str | None = None


def claimed(operations: Sequence[Node], nodes: Sequence[Node], types: Mapping[int, str]) -> dict[int, list[int]]:
    """For each node that has a type, in the order in which they ran, the places of the operations that it stands for.

    A node lists only some of them: a linear layer names its bias, but not its product.
    """
    working = graph.working(operations)
    by_name = {operations[place].name: place for place in working}
    named = {place: [by_name[name] for name in stated_names(nodes[place]) if name in by_name] for place in types}
    kept: dict[str, int] = {}
    anchors = []
    for number, (place, type_name) in enumerate(types.items()):
        ends = named[place]
        for each in ends:
            kept.setdefault(str(each), number)
        if not ends:
            before = [each for reader in _read_next(place, nodes, named) for each in operations[reader].producers]
            ends = [each for each in before if category_of(type_name) in PRODUCTS or operations[each].type == type_name]
        anchors.append(Anchor(type_name, [str(each) for each in ends]))
    originals = [
        Original(str(place), operations[place].type, list(map(str, operations[place].producers)), [str(place)])
        for place in working
    ]
    found = ([int(each.name) for each in own] for own in claim(originals, anchors, kept))
    # An operation that was split, as a norm or a recurrent layer may be, is named by each of its parts.
    return {place: sorted({*own, *named[place]}) for place, own in zip(types, found, strict=True)}


def stated_names(node: Node) -> list[str]:
    listed = node.attributes.get("originalLayersNames", "").split(",")
    return list(dict.fromkeys(filter(None, [node.name, *listed])))


def _read_next(place: int, nodes: Sequence[Node], named: Mapping[int, list[int]]) -> list[int]:
    """A node that was rebuilt has a new name. It ends where the next node with a known name begins."""
    reached = {place}
    for later, own in named.items():
        if reached.intersection(nodes[later].producers):
            if own:
                return [min(own)]
            reached.add(later)
    return []


def of_operations(operations: Sequence[Node], onnx: Graph | None) -> list[list[Source]]:
    """For each operation, the user's nodes that it came from. In an .xml file it is one itself."""
    if onnx is None:
        return [[Source(place, each.name, each.type, _module(each.name))] for place, each in enumerate(operations)]
    makers = {
        tensor: Source(place, node.label, node.type, module_of(node, onnx))
        for place, node in enumerate(onnx.nodes)
        for tensor in node.outputs
    }
    found: list[list[Source]] = [[] for _ in operations]
    # Of the operations that an ONNX node became, only the last has a tensor's name. The others lead to that one.
    leads_to: dict[int, list[Source]] = defaultdict(list)
    for place, operation in reversed(list(enumerate(operations))):
        own = [makers[name] for name in operation.tensor_names if name in makers]
        found[place] = own or sorted(leads_to[place], key=lambda each: each.place)[:1]
        for producer in operation.producers:
            leads_to[producer] += found[place]
    return found


def _module(name: str) -> str | None:
    found = _CONVERTED.match(name)
    return found[1] if found else None
