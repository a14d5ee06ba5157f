"""What both of OpenVINO's graphs are asked: which nodes run in a step, and on what tensors."""

import re
from collections.abc import Sequence

from layerprof_probe.runtimes.openvino import Node, Tensor

from ..._model.dtypes import canonical
from ..._model.signatures import Signature

#: As the model that was read calls them, and as the graph that ran does.
_INPUTS, _OUTPUTS = ("Parameter", "Input"), ("Result", "Output")
#: These give a new value in each step, whatever their inputs.
_SOURCES = ("ReadValue", "MemoryInput", "RandomUniform")


def kind(node: Node) -> str:
    return node.attributes.get("layerType", node.type)


def varying(nodes: Sequence[Node]) -> set[int]:
    """The places of those that depend on an input. The others are weights, and are worked out once."""
    found: set[int] = set()
    for place, node in enumerate(nodes):
        if kind(node) in (*_INPUTS, *_SOURCES) or found.intersection(node.producers):
            found.add(place)
    return found


def working(nodes: Sequence[Node]) -> list[int]:
    """The places of those that do a step's work."""
    return sorted(place for place in varying(nodes) if kind(nodes[place]) not in (*_INPUTS, *_OUTPUTS))


def dtype(name: str) -> str | None:
    if whole := re.fullmatch(r"([iu])(\d+)", name):
        return canonical(f"{'uint' if whole[1] == 'u' else 'int'}{whole[2]}")
    return canonical({"boolean": "bool", "nf4": "float4"}.get(name, name))


def signature(node: Node) -> Signature:
    found = Signature()
    if inputs := _known(node.inputs):
        found.input_shapes, found.input_types = inputs
    if outputs := _known(node.outputs):
        found.output_shapes, found.output_types = outputs
    return found


def _known(tensors: Sequence[Tensor]) -> tuple[list[list[int]], list[str | None]] | None:
    """An input that is absent, as a bias may be, has no type and no elements."""
    shapes = [[] if name == "dynamic" and shape == [0] else shape for shape, name in tensors]
    known = [shape for shape in shapes if shape is not None]
    return (known, [dtype(name) for _, name in tensors]) if len(known) == len(tensors) else None
