"""ONNX Runtime's profile: a Chrome trace with an event for each node, and for each kernel in a CUDA build."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Annotated, Any

import msgspec
import polars as pl

from layerprof_probe.runtimes.onnxruntime import CPU_PROVIDER, device_of

from ..._decode import chrome
from ..._decode.source import Source
from ..._model.dtypes import canonical, tensor_bytes
from ..._model.manifest import Manifest
from ..._model.schema import Names, numbered
from ..._model.signatures import Signature, Signatures, Tensor
from ..._model.trace import Trace
from ..shared.graph_trace import events_and_subjects
from ..shared.onnx.graph import Graph, Node
from . import notes
from .packed import packed_weights
from .sources import Origin, origins

NODE_SUFFIX = "_kernel_time"
#: ONNX Runtime stops recording here, and says so only on stderr.
EVENT_CAP = 1_000_000
_HOLDERS = ["If", "Loop", "Scan", "BeamSearch", "GreedySearch", "Sampling", "WhisperBeamSearch"]

Size = Annotated[int, msgspec.Meta(ge=-(2**50), le=2**50)]
Tensors = list[dict[str, list[Size]]]


class Args(msgspec.Struct, gc=False):
    op_name: str = ""
    provider: str = ""
    input_type_shape: Tensors | None = None
    output_type_shape: Tensors | None = None
    output_size: Size | None = None
    parameter_size: Size | None = None
    mem_requested_in_use_delta: Size | None = None
    mem_bytes_requested_in_use: Size | None = None
    mem_bytes_in_use: Size | None = None
    parent_name: str = ""
    stream: str | int = 0


class Event(chrome.Event):
    args: Args = msgspec.field(default_factory=Args)


def recognises(source: Source) -> bool:
    return chrome.is_trace(source) and re.search(rb'"cat"\s*:\s*"(Session|Node)"', source.head) is not None


def read(source: Source, manifest: Manifest, graphs: tuple[Graph, Graph] | None = None) -> Trace:
    """`graphs` are the user's graph and its optimised form, which give sources, attributes and weights' shapes."""
    decoder = chrome.Decoder(source, Event)
    events = [event for batch in decoder.batches() for event in batch]
    capped = len(events) >= EVENT_CAP
    events = decoder.timed([event for event in events if event.ph == "X"])
    decoder.report(manifest)
    if capped:
        manifest.notes.append(notes.event_limit_reached(EVENT_CAP))
    nodes = [event for event in events if event.cat == "Node" and event.name.endswith(NODE_SUFFIX)]
    kernels = [event for event in events if event.cat == "Kernel"]
    if not nodes:
        raise source.broken("records no node. Run the session at least once before end_profiling().")
    manifest.runtime = "onnxruntime"
    _place(manifest, nodes, has_kernels=bool(kernels))

    signatures = Signatures()
    frame = _node_facts(nodes, signatures, graphs).with_columns(
        *chrome.times(nodes), holds=pl.col("type").is_in(_HOLDERS)
    )
    work = chrome.times(kernels).with_columns(
        name=pl.Series([event.name for event in kernels], dtype=pl.String),
        stream=pl.Series([str(event.args.stream) for event in kernels], dtype=pl.String),
        node=pl.Series([event.args.parent_name.removesuffix(NODE_SUFFIX) for event in kernels], dtype=pl.String),
    )
    runs = [event for event in events if event.name == "model_run"]
    marks = chrome.times(runs).with_columns(lane=pl.Series([str(event.tid) for event in runs], dtype=pl.String))
    traced, subjects = events_and_subjects(frame, work.with_columns(lane="stream " + pl.col("stream")))
    return Trace(manifest, traced, subjects, steps=marks, signatures=signatures, memory=_arena(nodes))


def _place(manifest: Manifest, nodes: Sequence[Event], has_kernels: bool) -> None:
    """The device is where the nodes really ran, whichever provider was asked for."""
    providers = Counter(event.args.provider or CPU_PROVIDER for event in nodes)
    if manifest.provider and manifest.provider not in providers:
        manifest.notes.append(notes.all_nodes_fell_back(manifest.provider, list(providers)))
        manifest.provider = None
    elif manifest.provider and (others := {each.name for each in nodes if each.args.provider != manifest.provider}):
        used = [name for name in providers if name != manifest.provider]
        manifest.notes.append(notes.some_nodes_fell_back(len(others), manifest.provider, used))
    off_cpu = [name for name, _ in providers.most_common() if device_of(name) != "cpu"]
    if off_cpu:
        manifest.device = device_of(off_cpu[0])
    else:
        manifest.device = "cuda" if has_kernels else "cpu"
    if off_cpu and not has_kernels:
        manifest.launch_times = True
        manifest.notes.append(notes.provider_recorded_no_kernels(off_cpu[0]))


def _node_facts(nodes: Sequence[Event], signatures: Signatures, graphs: tuple[Graph, Graph] | None) -> pl.DataFrame:
    in_graph = _match(nodes, graphs[1]) if graphs else {}
    mapped = origins(*graphs) if graphs else {}
    weights = graphs[1].weights if graphs else {}
    #: A weight counts for the first node that reads it.
    owners: dict[str, Node] = {}
    rows = []
    for event in nodes:
        args, name = event.args, event.name.removesuffix(NODE_SUFFIX)
        node = in_graph.get(event.name)
        origin: Origin | None = mapped.get(node) if node else None
        owned = {name for name in node.inputs if owners.setdefault(name, node) is node} if node else set()
        signature, parameter_bytes = _call(args, node, weights, origin, owned)
        rows.append(
            {
                "name": origin.name if origin else name,
                "runtime_name": name if origin and origin.name != name else None,
                "type": args.op_name or name,
                "lane": str(event.tid),
                "sources": origin.sources if origin else None,
                "modules": origin.modules if origin else None,
                "inserted": not origin.sources if origin else None,
                "device": device_of(args.provider) or None,
                "output_bytes": tensor_bytes(signature.output_shapes, signature.output_types or ())
                if origin and origin.filters and signature.output_shapes
                else args.output_size,
                "parameter_bytes": parameter_bytes,
                "call": signatures.number(signature),
            }
        )
    types: dict[str, Any] = {
        "runtime_name": pl.String,
        "sources": Names,
        "modules": Names,
        "inserted": pl.Boolean,
        "device": pl.String,
    }
    return pl.DataFrame(rows, schema_overrides=types | {"output_bytes": pl.Int64, "parameter_bytes": pl.Int64})


def _match(nodes: Sequence[Event], optimised: Graph) -> dict[str, Node]:
    """The graph's node for each event name. Nodes with no name are run in the order in which they were saved."""
    named = Counter(node.name + NODE_SUFFIX for node in optimised.nodes if node.name)
    # Branches may reuse a name, and then an event could be either node's.
    by_name = {key: node for node in optimised.nodes if named[key := node.name + NODE_SUFFIX] == 1}
    nameless = defaultdict(list)
    for node in optimised.nodes:
        if not node.name:
            nameless[node.type].append(node)
    unmatched = {event.name: event.args.op_name for event in nodes if event.name not in named}
    counts = Counter(unmatched.values())
    # A branch that was not taken would shift the order, so then those nodes stay unmatched.
    queues = {kind: iter(listed) for kind, listed in nameless.items() if len(listed) == counts[kind]}
    return by_name | {name: next(queues[kind]) for name, kind in unmatched.items() if kind in queues}


def _call(
    args: Args, node: Node | None, weights: dict[str, Tensor], origin: Origin | None, owned: set[str]
) -> tuple[Signature, int | None]:
    """An event's signature, and the bytes of its weights."""

    def tensors(listed: Tensors | None) -> list[Tensor]:
        return [(shape, canonical(dtype)) for tensor in listed or () for dtype, shape in tensor.items()]

    inputs, outputs = tensors(args.input_type_shape), tensors(args.output_type_shape)
    signature, size = Signature(attributes=node.attributes if node else {}), args.parameter_size
    if node:
        inputs = _in_their_places(inputs, node, weights)
        read = {name: weights[name] for name in node.inputs if name in weights}
        if origin and origin.filters and len(inputs) == len(node.inputs) and outputs:
            inputs, outputs = _unpadded(inputs, outputs[0], *origin.filters)
            read = {name: tensor for name, tensor in zip(node.inputs, inputs, strict=True) if name in weights}
        if read:
            own = [tensor for name, tensor in read.items() if name in owned]
            size = tensor_bytes([shape for shape, _ in own], [dtype for _, dtype in own])
    elif (packed := packed_weights(args.op_name, inputs, outputs)) is None:
        signature.attributes, size = {"weights_unknown": True}, None
    elif packed:
        inputs[1:1] = packed
        size = (extra := tensor_bytes(*zip(*packed, strict=True))) and extra + (size or 0)
    if args.input_type_shape is not None:
        signature.input_shapes, signature.input_types = [each[0] for each in inputs], [each[1] for each in inputs]
    if args.output_type_shape is not None:
        signature.output_shapes, signature.output_types = [each[0] for each in outputs], [each[1] for each in outputs]
    return signature, size


def _unpadded(
    inputs: list[Tensor], output: Tensor, weight: list[int], groups: int
) -> tuple[list[Tensor], list[Tensor]]:
    """The NCHWc layout pads a convolution's channels to a whole block. Its shapes and FLOPs are the user's."""
    (x, _), _, *added = inputs
    made = [output[0][0], weight[0], *output[0][2:]]
    shapes = [[x[0], weight[1] * groups, *x[2:]], weight]
    shapes += [shape and (made if len(shape) > 1 else weight[:1]) for shape, _ in added]
    return [(shape, dtype) for shape, (_, dtype) in zip(shapes, inputs, strict=True)], [(made, output[1])]


def _in_their_places(recorded: list[Any], node: Node, weights: dict[str, Any]) -> list[Any]:
    """The event leaves out absent inputs, and weights that the runtime has packed. The graph has both."""
    placed: list[Any] = []
    queue = list(recorded)
    packed = sum(map(bool, node.inputs)) - len(recorded)
    for tensor in node.inputs:
        if not tensor:
            placed.append(([], None))
        elif packed > 0 and tensor in weights and (not queue or queue[0][0] != weights[tensor][0]):
            placed.append(weights[tensor])
            packed -= 1
        elif queue:
            placed.append(queue.pop(0))
    return placed


def _arena(nodes: Sequence[Event]) -> pl.DataFrame:
    listed = [event.args for event in nodes]
    figures = {
        "allocated_bytes": [args.mem_requested_in_use_delta for args in listed],
        "arena_bytes": [args.mem_bytes_requested_in_use for args in listed],
        "allocator_in_use_bytes": [args.mem_bytes_in_use for args in listed],
        "allocator": [args.provider.replace("ExecutionProvider", " arena") for args in listed],
    }
    return numbered(pl.DataFrame(figures), "subject")
