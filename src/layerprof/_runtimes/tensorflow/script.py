"""Reads what the probe recorded of a script's functions: XSpaces, and the graphs that give their nodes' shapes."""

import re
from bisect import bisect
from collections.abc import Iterator, Mapping
from dataclasses import replace

import polars as pl

from layerprof_probe.protocol.messages import Pass
from layerprof_probe.runtimes.tensorflow import GRAPH_MARK, Operation, RecordedCalls

from ..._model.categories import PRODUCTS, category
from ..._model.signatures import Signature
from ..base.capture import Capture, PassTrace
from ..shared.xla import input_pipeline, live, tables
from ..shared.xla.labels import Label
from ..shared.xla.spans import tie
from ..shared.xla.tensorflow_nodes import phase

#: A fused node has the name of its last member, and its product is at most this many before that.
MOST_FUSED = 4
#: The nodes of a loop or a branch are run under a number that their graph does not have.
_UNFOLDED = re.compile(r"/(body|cond|then|else)/_\d+/")


def read(capture: Capture) -> Iterator[PassTrace]:
    recorded = capture.recorded(RecordedCalls)
    if not recorded.traces:
        return
    found = live.read(capture, recorded.traces)
    host, steps = found.activity.host, live.steps(found.activity.host)
    in_pipeline = input_pipeline.in_pipeline(host, found.executions)
    executions = [work for work, is_data in zip(found.executions, in_pipeline, strict=True) if not is_data]
    spans = tie(live.within(live.calls(host), executions), live.within(live.calls(host), found.device_work), steps)
    if not spans:
        return
    graphs = [{each.node.name: each for each in graph} for graph in recorded.graphs]
    marks = [event for event in host if event.name.startswith(GRAPH_MARK)]
    labels, signatures, graph_numbers = [], [], []
    for place, (start_ns, label) in enumerate((span.start_ns, span.label) for span in spans if span.label):
        begun = bisect(marks, start_ns, key=lambda event: event.start_ns)
        number = int(marks[begun - 1].name.removeprefix(GRAPH_MARK)) if begun else len(graphs)
        graph = graphs[number] if number < len(graphs) else {}
        if not label.program and (operation := graph.get(_UNFOLDED.sub(r"/\1/", label.name))):
            label = replace(label, location=operation.location, phase="optimizer" if operation.is_update else None)
            signatures.append((place, _signature(label, operation, graph)))
        labels.append(label)
        graph_numbers.append(number)
    named_phase = pl.coalesce("phase", phase(pl.col("name"), pl.col("type")))
    trace = tables.trace(capture.manifest, spans, steps, labels, named_phase, signatures)
    # A node is one layer, summed over the calls of its graph. Two graphs may share its name.
    subjects = trace.subjects.with_columns(occurrence=pl.Series(graph_numbers))
    subjects = subjects.with_columns((pl.col("occurrence").rank("dense").over("name") - 1).cast(pl.Int32))
    trace = replace(trace, subjects=subjects, phases=live.phases(host))
    yield PassTrace(Pass.LAYERS, trace, capture.steps(Pass.LAYERS))


def _signature(label: Label, last: Operation, graph: Mapping[str, Operation]) -> Signature:
    members = [last]
    if category(label.type) in PRODUCTS:
        while category(members[0].node.type) not in PRODUCTS:
            if len(members) > MOST_FUSED or not members[0].node.inputs:
                return Signature()
            members.insert(0, graph[members[0].node.inputs[0]])
    first, *fused = members
    inputs = list(zip(first.input_shapes, first.input_types, strict=True))
    inputs += [(each.input_shapes[1], each.input_types[1]) for each in fused if len(each.input_shapes) > 1]
    signature = Signature(attributes=dict(first.node.attributes))
    if fused and category(last.node.type) == "activation":
        signature.attributes["activation"] = last.node.type
    if all(shape is not None for shape, _ in inputs):
        signature.input_shapes = [shape or [] for shape, _ in inputs]
        signature.input_types = [dtype for _, dtype in inputs]
    if None not in last.output_shapes:
        signature.output_shapes = [shape or [] for shape in last.output_shapes]
        signature.output_types = [*last.output_types]
    return signature
