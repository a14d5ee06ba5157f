"""TensorRT's profile from `trtexec --exportProfile`, with the layer information of `--exportLayerInfo` beside it."""

import re
from typing import Annotated, Any

import msgspec
import polars as pl

from ..._decode import compression
from ..._decode.source import Source
from ..._model.dtypes import canonical
from ..._model.manifest import Manifest
from ..._model.schema import LayerKind, Names
from ..._model.signatures import Signature, Signatures
from ..._model.trace import Trace
from . import notes

#: How the name of a layer begins that TensorRT inserted to change a layout or a type.
_REFORMAT = "Reformatting CopyNode"

Size = Annotated[int, msgspec.Meta(ge=-1, le=2**40)]


class Entry(msgspec.Struct, rename="camel"):
    count: int | None = None
    name: str | None = None
    average_ms: Annotated[float, msgspec.Meta(ge=0, le=1e9)] | None = None


class Tensor(msgspec.Struct, rename="pascal"):
    dimensions: list[Size] = []
    layout: str = msgspec.field(default="", name="Format/Datatype")
    datatype: str = ""


class Layer(msgspec.Struct, rename="pascal"):
    name: str
    layer_type: str | None = None
    inputs: list[Tensor] = []
    outputs: list[Tensor] = []
    kernel: list[Size] = []
    window_size: list[Size] = []
    groups: Size = 1
    has_bias: int = 0
    tactic_name: str = ""
    metadata: str = ""


class Graph(msgspec.Struct, rename="pascal"):
    layers: list[Layer | str]


def recognises(source: Source) -> bool:
    return (source.head.lstrip().startswith(b"[") and b'"averageMs"' in source.head) or is_graph(source)


def is_graph(source: Source) -> bool:
    return re.match(rb'\s*\{\s*"Layers"\s*:', source.head) is not None


def is_companion(source: Source) -> bool:
    """Whether a file is layer information that is read along with its profile, and not by itself."""
    return _partner(source, "graph", "profile") is not None and is_graph(source)


def _partner(source: Source, own: str, other: str) -> Source | None:
    """The file whose name has the other word in place of this one's. Either may be compressed."""
    start, word, end = source.path.name.rpartition(own)
    if not word:
        return None
    plain = end.rpartition(".")[0] if end.endswith(compression.SUFFIXES) else end
    ends = [end, plain, *(plain + suffix for suffix in compression.SUFFIXES)]
    return next(filter(None, (source.beside(start + other + each) for each in ends)), None)


def read(source: Source, manifest: Manifest) -> Trace:
    if is_graph(source):
        raise source.broken(
            "is TensorRT's layer information, which has no times. Give the X.profile.json that goes with it."
        )
    entries = source.json(list[Entry], "a TensorRT profile")
    timed = [
        (entry.name, entry.average_ms) for entry in entries if entry.name is not None and entry.average_ms is not None
    ]
    if skipped := sum(entry.count is None for entry in entries) - len(timed):
        manifest.notes.append(notes.incomplete_layers_skipped(skipped))
    if not timed:
        raise source.broken("has no layers. Run trtexec with --dumpProfile --exportProfile.")
    manifest.runtime, manifest.device = "tensorrt", "cuda"
    manifest.notes.append(notes.tensorrt_means(entries[0].count or None))
    known, signatures = _layer_information(source, manifest), Signatures()
    rows = [_row(name, milliseconds, known.get(name), signatures) for name, milliseconds in timed]
    types: dict[str, Any] = {"type": pl.String, "sources": Names, "signature": pl.Int32}
    frame = pl.DataFrame(rows, schema_overrides=types).with_columns(kind=pl.lit(LayerKind.NODE))
    # Means have parts of a nanosecond. Rounding their running sum keeps the total exact.
    elapsed = pl.col("exact_ns").cum_sum().round()
    frame = frame.with_columns(device_ns=elapsed - elapsed.shift(fill_value=0))
    return Trace(manifest, subjects=frame.drop("exact_ns"), signatures=signatures)


def _layer_information(source: Source, manifest: Manifest) -> dict[str, Layer]:
    graph = _partner(source, "profile", "graph")
    layers = graph.json(Graph, "TensorRT layer information").layers if graph and is_graph(graph) else []
    known = {layer.name: layer for layer in layers if isinstance(layer, Layer)}
    if not known:
        manifest.notes.append(notes.profile_lacks_layer_information())
    return known


def _row(name: str, milliseconds: float, layer: Layer | None, signatures: Signatures) -> dict[str, Any]:
    return describe(name, layer) | {
        "name": name,
        "exact_ns": milliseconds * 1e6,
        "signature": signatures.number(signature(layer)) if layer else None,
    }


def _type_in_name(name: str) -> str | None:
    if name.startswith(_REFORMAT):
        return "Reformat"
    # A compiled part of the graph is named after its first and last nodes only, which say nothing of its work.
    if name.startswith("{ForeignNode["):
        return "ForeignNode"
    return None


def describe(name: str, layer: Layer | None) -> dict[str, Any]:
    """A layer's `type`, its `sources`, and whether it was `inserted`."""
    inserted = name.startswith(_REFORMAT)
    sources = re.findall(r"\[ONNX Layer: ([^\]]{0,1000})\]", layer.metadata) if layer else []
    parts = re.split(
        r" \+ | \|\| |, ", re.sub(r"PWN\(|(?<!\* \d)(?<!\* \d\d)(?<!\* \d\d\d)\){1,200}(?=,|$| \+)", "", name)
    )
    return {
        "type": layer.layer_type if layer else _type_in_name(name),
        "sources": [] if inserted else sources or parts,
        "inserted": inserted,
    }


def _element_type(tensor: Tensor) -> str | None:
    """Newer releases give it by itself. In older ones it is a word of a sentence: "Row major linear FP16 format"."""
    words = re.findall(r"\w+", f"{tensor.datatype} {tensor.layout}".lower())
    return next(filter(None, map(canonical, words)), None)


def signature(layer: Layer) -> Signature:
    def side(tensors: list[Tensor]) -> list[Any]:
        if any(-1 in each.dimensions for each in tensors):
            return [None, None]
        return [[each.dimensions for each in tensors], [_element_type(each) for each in tensors]]

    attributes = {
        "kernel": layer.kernel or layer.window_size,
        "groups": layer.groups,
        "bias": bool(layer.has_bias),
        "tf32": "tf32" in layer.tactic_name,
    }
    (input_shapes, input_types), (output_shapes, output_types) = side(layer.inputs), side(layer.outputs)
    return Signature(input_shapes, input_types, output_shapes, output_types, attributes)
