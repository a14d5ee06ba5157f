"""The XSpace of TensorFlow 2 and JAX, as `.xplane.pb` or as the `trace.json` that is made from it."""

import re
from collections.abc import Iterator
from dataclasses import replace

import polars as pl

from ...._decode import chrome
from ...._decode.source import Source
from ...._model.manifest import Manifest
from ...._model.signatures import Signature
from ...._model.trace import ALLOCATIONS, MEMORY, Trace
from ...base.runtime import Format
from . import allocations, files, input_pipeline, notes, reading, tables, work
from .events import Event, Space
from .labels import Label, node_signature
from .spans import tie, waits
from .steps import find_steps
from .tensorflow_nodes import phase

#: Where fewer nodes than this allocate, the main allocator recorded nothing, and only some small one did.
FEWEST_ALLOCATING_SHARE = 0.02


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


PROTOBUF = Format("xspace", recognises, read)
JSON = Format("xspace-json", recognises_json, read_json)


def _trace(source: Source, manifest: Manifest, space: Space) -> Trace:
    found = reading.read(space, manifest)
    activity, executions, device_work = found.activity, found.executions, found.device_work
    if not executions and not device_work:
        advice = found.unread.text if found.unread else "Run the model while the profiler is on."
        raise source.broken(f"records no operation and no GPU kernel. {advice}")
    steps = find_steps(activity, device_work or executions, manifest)
    spans = tie(executions, device_work, steps) + (waits(activity.host) if device_work else [])
    # An operator's place among these is its subject, and those that the host recorded come first.
    of_operators = [span.label for span in spans if span.label]
    for place, is_data in enumerate(input_pipeline.in_pipeline(activity.host, executions)):
        if is_data:
            of_operators[place] = input_pipeline.renamed(of_operators[place])
    manifest.runtime = _runtime(set(of_operators), activity.host)
    if manifest.runtime == "jax" and not space.programs and not any(label.sources for label in of_operators):
        manifest.notes.append(notes.no_hlo())
    blocks = allocations.blocks_by_execution(activity.host, executions)
    trace = tables.trace(
        manifest, spans, steps, of_operators, _phase(), _node_signatures(of_operators, executions, blocks)
    )
    stated, changes = _memory(executions, blocks, "device" if device_work else "host")
    return replace(trace, memory=stated, allocations=changes)


def _runtime(labels: set[Label], host: list[Event]) -> str | None:
    """Other frameworks compile with XLA too."""
    if any(label.program and re.match(r"p?jit|pmap", label.program.name) for label in labels):
        return "jax"
    if any(label.program is None for label in labels):
        return "tensorflow"
    return "jax" if any(event.name.startswith("PjitFunction") for event in host) else None


def _node_signatures(
    labels: list[Label], executions: list[work.Work], blocks: dict[int, list[allocations.Block]]
) -> Iterator[tuple[int, Signature]]:
    """By an execution's place. An instruction's signature is in its label, but a node's shapes may change."""
    for place, execution in enumerate(executions):
        if not labels[place].signature and ("shape" in execution.event.stats or place in blocks):
            yield place, node_signature(execution.event, allocations.outputs(blocks.get(place, [])))


def _phase() -> pl.Expr:
    name = pl.col("name")
    stated_or_named = pl.coalesce("phase", phase(name, pl.col("type")))
    return pl.when(~name.str.starts_with(input_pipeline.PREFIX)).then(stated_or_named)


def _memory(
    executions: list[work.Work], blocks: dict[int, list[allocations.Block]], side: str
) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Each execution's figures, and its allocations and frees. An allocator that records none leaves them unknown."""
    sides = {block.side for owned in blocks.values() for block in owned}
    allocating = sum(any(block.side == side for block in owned) for owned in blocks.values())
    if allocating <= FEWEST_ALLOCATING_SHARE * len(executions):
        return pl.DataFrame(), pl.DataFrame()
    rows = [
        allocations.figures(blocks.get(place, []), execution.event.end_ns, side, sides) | {"subject": place}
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
