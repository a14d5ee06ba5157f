"""The XSpace of TensorFlow 2 and JAX, as `.xplane.pb` or as the `trace.json` that is made from it."""

import re
from collections import defaultdict

import polars as pl

from ..._decode import chrome
from ..._decode.source import Source
from ..._model.manifest import Manifest
from ..._model.schema import LayerKind, SpanKind
from ..._model.signatures import Signatures
from ..._model.trace import ALLOCATIONS, EVENTS, MEMORY, STEPS, SUBJECTS, Trace
from ..._runtimes.tensorflow.nodes import phase
from . import files, input_pipeline, memory, planes, work
from .events import Event, Space
from .labels import Label, Labels, Program, node_signature
from .spans import Span, tie
from .steps import find_steps

_SPAN_COLUMNS = ("kind", "name", "lane", "start_ns", "duration_ns", "correlation", "device", "stream")


def recognises(source: Source) -> bool:
    return re.match(rb"(?s)\n.{1,5}(\x08.{1,10})?\x12.(/host:|/device:|Task Environment)", source.magic) is not None


def recognises_json(source: Source) -> bool:
    return (
        chrome.is_trace(source)
        and re.search(rb'"name":\s*"(/host:CPU|/device:[A-Z]+:\d+)[^"]*(?<!Compute)"', source.head) is not None
    )


def read(source: Source, manifest: Manifest) -> Trace:
    return _trace(source, manifest, files.from_protobuf(source, manifest))


def read_json(source: Source, manifest: Manifest) -> Trace:
    return _trace(source, manifest, files.from_json(source, manifest))


def _trace(source: Source, manifest: Manifest, space: Space) -> Trace:
    activity, labels = planes.sort_lines(space, manifest), Labels(space.programs)
    executions, device_work = work.on_host(activity, labels), work.on_devices(activity, labels)
    unread = planes.describe_unread(activity.unread) if activity.unread else None
    if not executions and not device_work:
        advice = unread or "Run the model while the profiler is on."
        raise source.broken(f"records no operation and no GPU kernel. {advice}")
    if unread:
        manifest.warn(f"{unread} Their time is in no figure.")
    if labels.damaged:
        manifest.warn(f"The HLO of {len(labels.damaged):,} program(s) is damaged, so layers may lack paths and shapes.")
    if labels.named_by_kernel:
        manifest.note(
            f"{labels.named_by_kernel:,} kernel(s) of replayed graphs were matched with fusions by name. "
            "Identical fusions share a kernel, so one of them has the time of all."
        )

    steps = find_steps(activity, device_work or executions, manifest)
    spans = tie(executions, device_work, steps)
    # An operator's place among these is its subject, and those that the host recorded come first.
    of_operators = [span.label for span in spans if span.label]
    for place, is_data in enumerate(input_pipeline.in_pipeline(activity.host, executions)):
        if is_data:
            of_operators[place] = input_pipeline.renamed(of_operators[place])
    manifest.runtime = _runtime(set(of_operators), activity.host)
    if manifest.runtime == "jax" and not space.programs and not any(label.sources for label in of_operators):
        manifest.note("This file has no HLO, so modules and the backward pass are unknown. Open the .xplane.pb file.")
    blocks = memory.blocks_by_execution(activity.host, executions)
    signatures = Signatures()
    calls = _calls(of_operators, executions, blocks, signatures)
    stated, allocations = _memory(executions, blocks, "device" if device_work else "host")
    return Trace(
        manifest,
        _events(spans, calls),
        _subjects(of_operators),
        steps=pl.DataFrame(
            [(start, end - start) for start, end in steps],
            schema={name: STEPS[name] for name in ("start_ns", "duration_ns")},
            orient="row",
        ),
        signatures=signatures,
        memory=stated,
        allocations=allocations,
    )


def _runtime(labels: set[Label], host: list[Event]) -> str | None:
    """Other frameworks compile with XLA too."""
    if any(label.program and re.match(r"p?jit|pmap", label.program.name) for label in labels):
        return "jax"
    if any(label.program is None for label in labels):
        return "tensorflow"
    return "jax" if any(event.name.startswith("PjitFunction") for event in host) else None


def _calls(
    labels: list[Label], executions: list[work.Work], blocks: dict[int, list[memory.Block]], signatures: Signatures
) -> list[int | None]:
    """Each operator's signature. An instruction's is always the same, but a node's shapes may change."""
    of_instructions = {label: signatures.number(label.signature) for label in dict.fromkeys(labels) if label.signature}
    calls = [of_instructions.get(label) for label in labels]
    for place, execution in enumerate(executions):
        if calls[place] is None and ("shape" in execution.event.stats or place in blocks):
            calls[place] = signatures.number(node_signature(execution.event, memory.outputs(blocks.get(place, []))))
    return calls


def _events(spans: list[Span], calls: list[int | None]) -> pl.DataFrame:
    schema = {name: EVENTS[name] for name in _SPAN_COLUMNS}
    events = pl.DataFrame({name: [getattr(span, name) for span in spans] for name in schema}, schema=schema)
    is_operator = pl.col("kind") == SpanKind.OPERATOR
    events = events.with_columns(subject=pl.when(is_operator).then(is_operator.cum_sum() - 1), holds=is_operator)
    return events.with_columns(call=pl.Series(calls, dtype=EVENTS["call"]).gather(events["subject"]))


def _subjects(labels: list[Label]) -> pl.DataFrame:
    """One for each execution."""
    rows = {label: row for row, label in enumerate(dict.fromkeys(labels))}
    columns: dict[str, list[object]] = {
        "name": [label.name for label in rows],
        "type": [label.type for label in rows],
        "is_layer": [label.is_layer for label in rows],
        "phase": ["backward" if label.is_backward else None for label in rows],
        "sources": [[source.path for source in label.sources] or None for label in rows],
        "modules": [[".".join(source.scopes) for source in label.sources] or None for label in rows],
        "parent": ["/".join(label.sources[-1].scopes) if label.sources else None for label in rows],
    }
    # An instruction is one layer, summed over devices and over a loop's iterations. Two programs may share its name.
    if all(label.program for label in rows):
        programs: dict[str, dict[Program | None, int]] = defaultdict(dict)
        columns["occurrence"] = [
            programs[label.name].setdefault(label.program, len(programs[label.name])) for label in rows
        ]
    name = pl.col("name")
    stated_or_named = pl.coalesce("phase", phase(name, pl.col("type")))
    distinct = pl.DataFrame(columns, schema={column: SUBJECTS[column] for column in columns}).with_columns(
        kind=pl.lit(LayerKind.NODE), phase=pl.when(~name.str.starts_with(input_pipeline.PREFIX)).then(stated_or_named)
    )
    return distinct[pl.Series([rows[label] for label in labels], dtype=pl.UInt32)]


def _memory(
    executions: list[work.Work], blocks: dict[int, list[memory.Block]], side: str
) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Each execution's figures, and its allocations and frees. An allocator that records none leaves them unknown."""
    sides = {block.side for owned in blocks.values() for block in owned}
    if side not in sides:
        return pl.DataFrame(), pl.DataFrame()
    rows = [
        memory.figures(blocks.get(place, []), execution.event.end_ns, side, sides) | {"subject": place}
        for place, execution in enumerate(executions)
    ]
    changes = [
        (place, *change)
        for place, owned in blocks.items()
        for block in owned
        if block.side == side
        for change in block.changes()
    ]
    return (
        pl.DataFrame(rows, schema={name: MEMORY[name] for name in rows[0]}),
        pl.DataFrame(
            changes, schema={name: ALLOCATIONS[name] for name in ("subject", "start_ns", "bytes")}, orient="row"
        ),
    )
