"""MXNet's profile: a Chrome trace with each operator's type but not its name, which only the graph has."""

import re
from typing import Any

import polars as pl

from .._correlate.nodes import from_nodes
from .._model.dtypes import tensor_bytes
from .._model.errors import InputError
from .._model.manifest import Manifest
from .._model.recording import Recording
from .._model.signatures import Signature, Signatures
from . import chrome
from .source import Source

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


def read(source: Source, manifest: Manifest, graph: list[dict[str, Any]] | None = None) -> Recording:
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
        return from_nodes(manifest, nodes)[0]
    ends = [[event for event in events if event.cat == "layerprof" and event.ph == half] for half in "be"]
    begin, end = (pl.Series(chrome.starts(side)).sort() for side in ends)
    marks = pl.DataFrame({"start_ns": begin, "duration_ns": end - begin})
    signatures = Signatures()
    return from_nodes(manifest, _named(nodes, marks, graph, signatures), marks, signatures=signatures)[0]


def _named(
    nodes: pl.DataFrame, marks: pl.DataFrame, graph: list[dict[str, Any]], signatures: Signatures
) -> pl.DataFrame:
    """Each operator with the name and shapes of the graph's node in its place."""
    places: list[int | None] = []
    matched = 0
    for kind, is_layer in nodes.select("type", "is_layer").iter_rows():
        expected = graph[matched % len(graph)]
        if kind != expected["type"] and is_layer and kind not in _INSERTED:
            raise _misaligned(f"it has {kind} where the graph has {expected['type']} ({expected['name']})")
        places.append(matched % len(graph) if kind == expected["type"] else None)
        matched += kind == expected["type"]
    if matched != len(graph) * marks.height:
        raise _misaligned(
            f"it has {matched} of the graph's operators where {marks.height} step(s) have {len(graph)} each"
        )
    facts = pl.DataFrame(
        [(node["name"], _signature(node, signatures), _weight_bytes(node)) for node in graph],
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


def _signature(node: dict[str, Any], signatures: Signatures) -> int:
    """A shape that depends on the data is unknown, and with it that side of the signature."""
    sides: list[Any] = []
    for tensors in (node["inputs"], node["outputs"]):
        known = all(shape is not None for shape, _ in tensors)
        sides += [[each[part] for each in tensors] if known else None for part in (0, 1)]
    return signatures.number(Signature(*[*sides, node["attributes"]]))


def _weight_bytes(node: dict[str, Any]) -> int | None:
    return tensor_bytes([shape or [] for shape, _ in node["weights"]], [dtype for _, dtype in node["weights"]])
