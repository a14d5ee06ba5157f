"""PyTorch's Kineto traces, whether the probe recorded them or the user did."""

import polars as pl

from .._correlate import nesting, steps
from .._correlate.assemble import assemble
from .._correlate.memory import with_memory
from .._correlate.pytorch import find_layers
from .._model.manifest import Manifest
from .._model.recording import Recording
from .._model.schema import Kind
from .._model.signatures import Signatures
from .kineto_events import Events

STEP_MARK = r"^ProfilerStep#"


def linked(events: Events, module_pattern: str) -> pl.DataFrame:
    """The spans with their links. Marks that PyTorch files under operators get their true kinds."""
    spans = events.spans()
    kind = (
        pl.when(nesting.on_device)
        .then("kind")
        .when(nesting.named(spans, module_pattern))
        .then(pl.lit("module", Kind))
        .when(nesting.named(spans, rf"{STEP_MARK}|^Optimizer\.\w+#|^enumerate\(DataLoader\)#"))
        .then(pl.lit("annotation", Kind))
        .otherwise("kind")
    )
    return nesting.link(spans.with_columns(kind=kind))


def build(manifest: Manifest, events: Events, spans: pl.DataFrame, modules: pl.DataFrame) -> Recording:
    marks = spans.filter(pl.col("kind") == "annotation", nesting.named(spans, STEP_MARK))
    step_table, spans = steps.divide(spans, marks)
    runs, parents = find_layers(spans, modules)
    recording = assemble(manifest, step_table, spans, _with_shapes(runs, spans, events.signatures), parents)
    recording = recording.replace(calls=events.signatures.frame())
    memory = events.memory(manifest.on_accelerator)
    return recording if memory is None else with_memory(recording, memory, outputs_dropped=manifest.origin == "run")


def _with_shapes(runs: pl.DataFrame, spans: pl.DataFrame, signatures: Signatures) -> pl.DataFrame:
    """An operator's run takes its shapes from its call. A module's keeps those that the probe saw."""
    if not signatures.distinct:
        return runs
    facts = signatures.layer_facts()
    of_run = [column.gather(spans["call"].gather(runs["span"])) for column in facts]
    return runs.with_columns(pl.coalesce(each.name, pl.lit(each)) if each.name in runs else each for each in of_run)
