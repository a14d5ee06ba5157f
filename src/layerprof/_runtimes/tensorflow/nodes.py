"""TensorFlow's records of nodes, from step statistics or from a timeline, as a trace."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import polars as pl

from layerprof_probe.runtimes.tensorflow import Node

from ..._correlate.fusion import Anchor, Original, claim, computed
from ..._model.categories import category
from ..._model.dtypes import tensor_bytes
from ..._model.errors import InputError
from ..._model.manifest import Manifest
from ..._model.schema import Names, numbered
from ..._model.signatures import Signature, Signatures, Tensor
from ..._model.trace import ALLOCATIONS, MEMORY, Trace, end_ns
from ..shared.graph_trace import KERNELS, events_and_subjects
from ..shared.xla.tensorflow_nodes import phase
from . import notes

#: By a pattern for the types of node that hide others, the warning that says so.
_OPAQUE = {
    r"_?Xla(Run|Launch)\w*": notes.opaque_xla_cluster,
    r"(Stateless)?(While|If|Case)": notes.opaque_control_flow,
    r"(Stateful)?PartitionedCall": notes.opaque_function_call,
}
#: Grappler's names for a node that it rebuilt from the one named after this.
_REWRITTEN = re.compile(r"(ArithmeticOptimizer|ConstantFolding)/(\w+?_)?")
#: Saving a model wraps it in calls, which are no part of the user's names.
_CALLS = re.compile(r"^((Stateful)?PartitionedCall/)+")


@dataclass
class Record:
    """One execution of a node on a host lane, or of its kernel on a stream."""

    device: str
    name: str
    type: str
    start_ns: int
    duration_ns: int
    thread: int | str = 0
    inputs: list[str] = field(default_factory=list)
    #: By slot. None where the format has no shapes.
    outputs: dict[int, Tensor] | None = None
    memory: dict[str, Any] = field(default_factory=dict)
    #: When it allocated (positive) and freed (negative), as (nanoseconds, bytes).
    allocations: list[tuple[int, int]] = field(default_factory=list)


def is_on_host(record: Record) -> bool:
    """Whether it is the executor's record of a node, and not a GPU tracer's of a kernel or its launch."""
    return not re.search(r"/(stream:|memcpy|sync|host:)", record.device)


def trace(manifest: Manifest, steps: Sequence[Sequence[Record]], graph: Sequence[Node] = ()) -> Trace:
    """`graph` has the user's nodes before optimisation, which give each layer's sources."""
    host = [[record for record in step if is_on_host(record)] for step in steps]
    records = [record for step in host for record in step]
    if not records:
        raise InputError(f"{manifest.model} records no node. Run the session with trace_level=FULL_TRACE.")
    kernels = _kernels([record for step in steps for record in step])
    on_gpu = any("gpu" in record.device.lower() for record in records)
    manifest.runtime = "tensorflow"
    if kernels.height:
        manifest.device = "cuda"
    elif not on_gpu:
        manifest.device = "cpu"
    else:
        manifest.device = None
        manifest.notes.append(notes.gpu_nodes_without_kernels())
    for pattern, warning in _OPAQUE.items():
        if any(re.fullmatch(pattern, kind) for kind in {record.type for record in records}):
            manifest.notes.append(warning())

    signatures = Signatures()
    sources = _sources(records, graph) if graph else {}
    attributes = {node.name: node.attributes for node in graph}
    # A fused node has the name of its last member.
    attributes |= {node.name: {"activation": node.type} for node in graph if category(node.type) == "activation"}
    launching = set(kernels.filter(~pl.col("name").str.contains("(?i)mem(cpy|set)"))["node"])
    rows = [row for step in host for row in _rows(step, signatures, sources, attributes, launching)]
    types: dict[str, Any] = {
        "sources": Names,
        "runtime_name": pl.String,
        "parent": pl.String,
        "call": pl.Int32,
        "parameter_bytes": pl.Int64,
    }
    nodes = pl.DataFrame(rows, schema_overrides=types).with_columns(
        # XSP leaves out constants and TensorFlow's own nodes, whose time is then the framework's.
        is_layer=~pl.col("type").is_in(["Const", "HostConst"]) & ~pl.col("name").str.starts_with("_"),
        phase=phase(pl.col("name"), pl.col("type")),
        inserted=pl.col("sources").list.len() == 0,
        number_in_file=pl.Series([number for number, step in enumerate(host) for _ in step]),
    )
    marks = nodes.group_by("number_in_file").agg(
        pl.col("start_ns").min(), duration_ns=end_ns.max() - pl.col("start_ns").min()
    )
    events, subjects = events_and_subjects(nodes, kernels)
    return Trace(
        manifest,
        events,
        subjects,
        steps=marks.drop("number_in_file"),
        signatures=signatures,
        memory=_memory(records),
        allocations=_allocations(records),
    )


def _kernels(records: Sequence[Record]) -> pl.DataFrame:
    """Each kernel is on its own stream's lane and again on `stream:all`; each copy is again on `memcpy`."""
    own = [record for record in records if re.search(r"/stream:(?!all)", record.device)]
    once = own or [record for record in records if re.search(r"/(stream:all|memcpy)", record.device)]
    copies = {(record.name, record.start_ns) for record in records if "/memcpy" in record.device}

    def title(record: Record) -> str:
        unnamed_copy = (record.name, record.start_ns) in copies and not record.type.lower().startswith("mem")
        return f"MEMCPY in {record.type}" if unnamed_copy else record.type

    rows = []
    for each in once:
        device, _, stream = each.device.rpartition("/")
        rows.append((title(each), each.name, each.device, device, stream, each.start_ns, each.duration_ns))
    return pl.DataFrame(rows, schema=KERNELS, orient="row")


def _rows(
    step: Sequence[Record],
    signatures: Signatures,
    sources: dict[str, list[Original]],
    attributes: dict[str, Any],
    launching: set[str],
) -> list[dict[str, Any]]:
    """`launching` has the names of the nodes that have kernels."""
    # Timelines that were joined by process number may have a step's GPU nodes under the CPU's name.
    launchers = {record.device for record in step if record.name in launching}
    gpus = {record.device for record in step if "gpu" in record.device.lower()}
    if not launchers & gpus:
        gpus |= launchers
    made: dict[tuple[str, int], Tensor] = {}
    constants = {record.name for record in step if record.type == "Const"}
    owners: dict[tuple[str, int], str] = {}
    rows = []
    for record in step:
        data = [
            (name, int(slot or 0)) for name, slot in re.findall(r"(?m)^([^^].*?)(?::(\d+))?$", "\n".join(record.inputs))
        ]
        # A Merge reads only one of its inputs.
        inputs = [made.get(each) for each in data if each in made or record.type != "Merge"]
        # A weight counts for the first node that reads it.
        owned = [
            each for each in set(data) if each[0] in constants and owners.setdefault(each, record.name) == record.name
        ]
        weights = [made[each] for each in owned if each in made]
        signature = Signature(attributes=attributes.get(record.name, {}))
        if record.outputs is not None:
            made |= {(record.name, slot): tensor for slot, tensor in record.outputs.items()}
            signature.output_shapes, signature.output_types = _unzip(list(record.outputs.values()))
            if None not in inputs:
                signature.input_shapes, signature.input_types = _unzip(inputs)
        name, own = _CALLS.sub("", record.name) if sources else record.name, sources.get(record.name)
        # In the name tree a convolution belongs to its own module, not to that of the norm that was folded into it.
        main = next((node.name for node in reversed(own or ()) if category(node.type) == category(record.type)), None)
        rows.append(
            {
                "name": name,
                "runtime_name": None if name == record.name else record.name,
                "type": record.type,
                "lane": f"{record.device.rpartition('/')[2]}/{record.thread}",
                "device": "cuda" if record.device in gpus else "cpu",
                "start_ns": record.start_ns,
                "duration_ns": record.duration_ns,
                "sources": None if own is None else [_CALLS.sub("", node.name) for node in own],
                "parent": _CALLS.sub("", main).rpartition("/")[0] if main and main != record.name else None,
                "parameter_bytes": None if record.outputs is None else tensor_bytes(*_unzip(weights)),
                "call": signatures.number(signature),
            }
        )
    return rows


def _unzip(tensors: Sequence[Any]) -> tuple[list[list[int]], list[str | None]]:
    return [shape for shape, _ in tensors], [dtype for _, dtype in tensors]


def _sources(records: Sequence[Record], graph: Sequence[Node]) -> dict[str, list[Original]]:
    """A fused node keeps the name of its last member, so each is anchored at the node whose name it has."""
    original = [
        Original(
            node.name,
            node.type,
            [each.partition(":")[0] for each in node.inputs if each[0] != "^"],
            [node.name],
        )
        for node in graph
        if node.type != "Placeholder"
    ]
    names = {record.name: record.type for record in records if record.type != "Const"}
    kept = {name: place for place, name in enumerate(names)}
    live = {node.name for node in computed(original, (), {"Const"})}
    candidates = [node for node in original if node.name in kept or (node.name in live and node.type != "Identity")]
    claimed = claim(candidates, [Anchor(kind, [_REWRITTEN.sub("", name)]) for name, kind in names.items()], kept)
    return dict(zip(names, claimed, strict=True))


def _memory(records: Sequence[Record]) -> pl.DataFrame:
    figures = next((record.memory for record in records if record.memory), None)
    if figures is None:
        return pl.DataFrame()
    rows = [record.memory or {"allocator": None} for record in records]
    return numbered(pl.DataFrame(rows, schema={name: MEMORY[name] for name in figures}), "subject")


def _allocations(records: Sequence[Record]) -> pl.DataFrame:
    rows = [(subject, *event) for subject, record in enumerate(records) for event in record.allocations]
    schema = {name: ALLOCATIONS[name] for name in ("subject", "start_ns", "bytes")}
    return pl.DataFrame(rows, schema=schema, orient="row")
