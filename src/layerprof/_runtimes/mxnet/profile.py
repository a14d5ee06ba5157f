"""MXNet's profile: a Chrome trace with each operator's type but not its name, which only the graph has."""

import re

import polars as pl

from layerprof_probe.runtimes.mxnet import STEP_CATEGORY, Node, Tensor

from ..._decode import chrome
from ..._decode.source import Source
from ..._model.dtypes import tensor_bytes
from ..._model.errors import InputError
from ..._model.manifest import Manifest
from ..._model.signatures import Signature, Signatures
from ..._model.trace import Trace
from ..shared.graph_trace import events_and_subjects

#: The engine's own work, which is framework time.
HOUSEKEEPING = ["DeleteVariable", "WaitForVar", "DeleteOperator", "CachedOp", "_CachedOp", "SetupExec"]
#: Work that the engine adds to the graph's.
_INSERTED = [
    "Reorder",
    "Reorder2Default",
    "CopyCPU2CPU",
    "_copy",
    "ResourceRandomSetSeed",
    "ResourceParallelRandomSetSeed",
]


def recognises(source: Source) -> bool:
    return chrome.is_trace(source) and re.search(rb'"name":\s*"cpu/0"|"cat":\s*"operator"', source.head) is not None


def read(source: Source, manifest: Manifest, graph: list[Node] | None = None) -> Trace:
    """`graph` has the symbol's operators in order. They name the trace's, if the two are seen to line up."""
    decoder = chrome.Decoder(source, chrome.AnyEvent)
    events = [event for batch in decoder.batches() for event in batch]
    # Each operator is written twice: as B and E on its device, and again as b and e.
    operators, lone = chrome.join_pairs(
        [event for event in events if event.cat == "operator" and event.ph in ("B", "E")]
    )
    decoder.skipped += lone
    operators = chrome.in_order(decoder.timed(operators))
    decoder.report(manifest)
    if not operators:
        raise source.broken("records no operator. Set the profiler's state to 'run' while the model runs.")
    devices = {event.pid: str((event.args or {}).get("name")) for event in events if event.name == "process_name"}
    nodes = chrome.times(operators).with_columns(
        type=pl.Series([event.name for event in operators]),
        lane=pl.Series([f"{devices.get(event.pid, event.pid)}/{event.tid}" for event in operators]),
    )
    nodes = nodes.with_columns(
        name="type",
        holds=~pl.col("type").is_in(HOUSEKEEPING) & (pl.col("duration_ns") > 1000),
        is_layer=~pl.col("type").is_in(HOUSEKEEPING),
        device=pl.when(pl.col("lane").str.starts_with("gpu")).then(pl.lit("cuda")).otherwise(pl.lit("cpu")),
        phase=pl.when(pl.col("type").str.starts_with("_backward")).then(pl.lit("backward"))
        .when(pl.col("type").str.ends_with("_update")).then(pl.lit("optimizer")).otherwise(pl.lit("forward")),
    )  # fmt: skip
    manifest.runtime = "mxnet"
    if graph is None:
        # The engine waits for each GPU operator, so its time is the operator's whole, and there are no kernels.
        manifest.device = None if (nodes["device"] == "cuda").any() else "cpu"
        return Trace(manifest, *events_and_subjects(nodes))
    ends = [[event for event in events if event.cat == STEP_CATEGORY and event.ph == half] for half in "be"]
    begin, end = (pl.Series(chrome.starts(side)).sort() for side in ends)
    marks = pl.DataFrame({"start_ns": begin, "duration_ns": end - begin})
    signatures = Signatures()
    named = _named(nodes, marks, graph, signatures)
    return Trace(manifest, *events_and_subjects(named), steps=marks, signatures=signatures)


def _named(nodes: pl.DataFrame, marks: pl.DataFrame, graph: list[Node], signatures: Signatures) -> pl.DataFrame:
    """Each operator with the name and shapes of the graph's node in its place."""
    places: list[int | None] = []
    matched = 0
    for kind, is_layer in nodes.select("type", "is_layer").iter_rows():
        expected = graph[matched % len(graph)]
        if kind != expected.type and is_layer and kind not in _INSERTED:
            raise _misaligned(f"it has {kind} where the graph has {expected.type} ({expected.name})")
        places.append(matched % len(graph) if kind == expected.type else None)
        matched += kind == expected.type
    if matched != len(graph) * marks.height:
        raise _misaligned(
            f"it has {matched} of the graph's operators where {marks.height} step(s) have {len(graph)} each"
        )
    facts = pl.DataFrame(
        [(node.name, _signature(node, signatures), _weight_bytes(node)) for node in graph],
        schema={"name": pl.String, "call": pl.Int32, "parameter_bytes": pl.Int64},
        orient="row",
    )
    place = pl.Series(places, dtype=pl.Int32)
    name, *rest = (column.gather(place) for column in facts)
    return nodes.with_columns(*rest, name=pl.coalesce(pl.lit(name), "type"), inserted=place.is_null())


def _misaligned(how: str) -> InputError:
    return InputError(
        f"MXNet's trace does not line up with the graph: {how}. No layer could be named for certain. Leave out "
        "control flow and custom operators, or record the trace yourself and read it with layerprof show."
    )


def _signature(node: Node, signatures: Signatures) -> int:
    return signatures.number(Signature(*_side(node.inputs), *_side(node.outputs), node.attributes))


def _side(tensors: list[Tensor]) -> tuple[list[list[int]] | None, list[str | None] | None]:
    """Shapes and types. One shape that depends on the data makes the whole side unknown."""
    shapes = [each.shape for each in tensors if each.shape is not None]
    return (shapes, [each.dtype for each in tensors]) if len(shapes) == len(tensors) else (None, None)


def _weight_bytes(node: Node) -> int | None:
    return tensor_bytes([each.shape or [] for each in node.weights], [each.dtype for each in node.weights])
