"""The nodes of an ONNX graph that draw random numbers. This needs the onnx package."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from pathlib import Path

import onnx
from onnx import helper, numpy_helper

from ..shared.onnx_header import external_data

_RANDOM = ("RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike", "Multinomial", "Bernoulli")
#: A seed is a 32-bit float, which holds whole numbers exactly only so far.
_SEEDS = 2**24


def random_nodes(file: Path) -> list[str]:
    return [_label(node) for node in _random(onnx.load(file, load_external_data=False))]


def save_seeded(file: Path, seed: int, copy: Path) -> None:
    """The runtime's own seeds follow a node's index, which quantising changes. These follow the order of the names."""
    model = onnx.load(file)
    for number, node in enumerate(sorted(_random(model), key=_label)):
        own = (seed + number) % _SEEDS + 1
        others = [attribute for attribute in node.attribute if attribute.name != "seed"]
        del node.attribute[:]
        node.attribute.extend(
            [*others, helper.make_attribute("seed", own if node.op_type == "Dropout" else float(own))]
        )
    onnx.save(model, copy, save_as_external_data=bool(external_data(file)), location=f"{copy.name}.data")


def _random(model: onnx.ModelProto) -> list[onnx.NodeProto]:
    nodes = list(_with_subgraphs([*model.graph.node, *(node for each in model.functions for node in each.node)]))
    constants = {weight.name: weight for weight in model.graph.initializer}
    constants |= {node.output[0]: node.attribute[0].t for node in nodes if node.op_type == "Constant"}

    def is_training(dropout: onnx.NodeProto) -> bool:
        switch = dropout.input[2] if len(dropout.input) > 2 else ""
        if switch in constants and constants[switch].data_location != onnx.TensorProto.EXTERNAL:
            return bool(numpy_helper.to_array(constants[switch]))
        return bool(switch)

    return [node for node in nodes if node.op_type in _RANDOM or (node.op_type == "Dropout" and is_training(node))]


def _with_subgraphs(nodes: Iterable[onnx.NodeProto]) -> Iterator[onnx.NodeProto]:
    for node in nodes:
        yield node
        for attribute in node.attribute:
            yield from _with_subgraphs(attribute.g.node)


def _label(node: onnx.NodeProto) -> str:
    return node.name or node.output[0]
