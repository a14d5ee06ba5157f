"""What is known of each node that ran, other than its time: the user's name for it, its sources and its call."""

from collections.abc import Sequence
from typing import Any

import msgspec
import polars as pl

from layerprof_probe.runtimes.openvino import Node, Recorded

from ..._model.categories import PRODUCTS
from ..._model.dtypes import tensor_bytes
from ..._model.schema import SCHEMAS
from ..._model.signatures import Signature, Signatures
from ..shared.onnx.graph import Graph
from . import graph, sources
from .operators import SUBGRAPH, Part, category_of
from .sources import Source

_STORED = ("name", "runtime_name", "type", "sources", "modules", "inserted", "parameter_bytes")
_COLUMNS = {name: SCHEMAS["layers"][name] for name in _STORED} | {
    "call": pl.Int32,
    "counter": pl.String,
    "kernel": pl.String,
}
#: These do no arithmetic, and in a fused node they are mostly the working out of shapes.
_NO_ARITHMETIC = ("movement", "control", "conversion")


def described(recorded: Recorded, onnx: Graph | None, signatures: Signatures) -> pl.DataFrame:
    """In the order in which they ran. `counter` is the node's key in the recorded counters."""
    nodes, operations = recorded.nodes, recorded.operations
    timed = [place for place in graph.working(nodes) if nodes[place].name in recorded.counters]
    timed.sort(key=lambda place: int(nodes[place].attributes["execOrder"]))
    types = {place: recorded.counters[nodes[place].name].type for place in timed}
    origins = sources.of_operations(operations, onnx)
    unowned_weights = set(range(len(nodes))) - graph.varying(nodes)
    rows: dict[int, dict[str, Any]] = {}
    for place, claimed in sources.claimed(operations, nodes, types).items():
        node, parts = nodes[place], [operations[each] for each in claimed]
        own = sorted({source for each in claimed for source in origins[each]}, key=lambda source: source.place)
        type_name = _type(types[place], parts)
        name, category = _name(node, type_name, own), category_of(type_name)
        # OpenVINO writes some ONNX nodes as several operations, of which only the last makes the user's tensor.
        if onnx and own and category not in PRODUCTS and not any(part.tensor_names for part in parts):
            name += f" ({type_name})"
        rows[place] = {
            "name": name,
            "runtime_name": None if name == node.name else node.name,
            "type": type_name,
            "sources": [source.name for source in own],
            "modules": [source.module for source in own],
            "inserted": not own and category in _NO_ARITHMETIC,
            "parameter_bytes": _weight_bytes(node, unowned_weights),
            "call": signatures.number(_call(node, types[place], parts)),
            "counter": node.name,
            "kernel": _kernel(node),
        }
        unowned_weights.difference_update(node.producers)
    _name_reorders(rows, nodes)
    return pl.DataFrame(list(rows.values()), schema=_COLUMNS)


def _name_reorders(rows: dict[int, dict[str, Any]], nodes: Sequence[Node]) -> None:
    """After the layer that each is for. OpenVINO joins the names on both sides of one, which reads as a false path."""
    readers = {producer: place for place in reversed(rows) for producer in nodes[place].producers}
    named = {place: row["name"].removesuffix(f" ({row['type']})") for place, row in rows.items() if row["sources"]}
    for place, row in rows.items():
        if row["inserted"] and row["type"] == "Reorder":
            beside = [each for each in (readers.get(place, place), *nodes[place].producers) if each in named]
            if beside:
                row |= {"name": f"{named[beside[0]]} (Reorder)", "runtime_name": nodes[place].name}


def _type(stated: str, parts: Sequence[Node]) -> str:
    """A generated kernel may be anything from a sum to a whole attention, so its type says which."""
    types = {part.type for part in parts}
    if stated != SUBGRAPH:
        return stated
    if "ScaledDotProductAttention" in types or {"MatMul", "Softmax"} <= types:
        return "AttentionSubgraph"
    return "MatMulSubgraph" if "MatMul" in types else stated


def _name(node: Node, type_name: str, own: Sequence[Source]) -> str:
    """That of the source that does its main work. OpenVINO's own is mostly that of the last, or of an output."""
    wanted = category_of(type_name)
    alike = [each.name for each in own if category_of(each.type) == wanted]
    if wanted == "attention":
        alike = alike or [each.name for each in own if each.type == "Softmax"]
    names = alike or [each.name for each in own]
    return node.name if node.name in names or not names else names[-1]


def _call(node: Node, stated_type: str, parts: Sequence[Node]) -> Signature:
    signature, category = graph.signature(node), category_of(stated_type)
    attributes: dict[str, Any] = {}
    products = sum(category_of(part.type) in PRODUCTS for part in parts)
    has_other_products = category != "attention" and products > (category in PRODUCTS)
    if parts and (stated_type == SUBGRAPH or has_other_products):
        attributes["parts"] = msgspec.to_builtins(
            [_part(each) for each in parts if category_of(each.type) not in _NO_ARITHMETIC]
        )
    elif category == "elementwise":
        attributes["fused"] = len(sources.stated_names(node))
    elif any(category_of(part.type) == "activation" or part.type == "Erf" for part in parts):
        attributes["activation"] = True
    for part in parts:
        if category_of(part.type) == category:
            attributes |= _attributes(part)
    signature.attributes = attributes
    return signature


def _part(operation: Node) -> Part:
    return Part(operation.type, msgspec.structs.replace(graph.signature(operation), attributes=_attributes(operation)))


def _attributes(operation: Node) -> dict[str, Any]:
    """Under the names that the shared rules know."""
    return {"is_causal" if name == "causal" else name: value for name, value in operation.attributes.items()}


def _weight_bytes(node: Node, unowned: set[int]) -> int | None:
    """A weight counts for the first node that reads it, in the type in which that node holds it."""
    weights = dict(pair for pair in zip(node.producers, node.inputs, strict=True) if pair[0] in unowned)
    held = [(shape, graph.dtype(name)) for shape, name in weights.values() if shape is not None and 0 not in shape]
    return tensor_bytes([shape for shape, _ in held], [dtype for _, dtype in held])


def _kernel(node: Node) -> str | None:
    name = node.attributes.get("primitiveType", "")
    return None if not name or name.startswith(("unknown", "undef")) else name
