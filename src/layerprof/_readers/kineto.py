"""PyTorch's Kineto traces, whether the probe recorded them or the user did."""

import re
from contextlib import suppress
from typing import Any

import polars as pl

from .._correlate import nesting, steps
from .._correlate.assemble import assemble
from .._correlate.memory import with_memory
from .._correlate.pytorch import find_layers, nested_modules
from .._model.manifest import Manifest
from .._model.recording import Recording
from .._model.schema import SCHEMAS, Kind, numbered
from .._model.signatures import Signatures
from . import chrome
from .kineto_events import COUNTER_CATEGORY, KINDS, MODULE_PREFIX, Events
from .source import Source

STEP_MARK = r"^ProfilerStep#"


def recognises(source: Source) -> bool:
    categories = "|".join([*KINDS, "ac2g", "Trace", "cpu_instant_event"])
    signs = rf'"schemaVersion"|"deviceProperties"|"cat":\s*"({categories})"'.encode()
    return chrome.is_trace(source) and re.search(signs, source.head) is not None


def read(source: Source, manifest: Manifest) -> Recording:
    events = Events([source], manifest)
    if not events.count:
        raise source.broken("has no events: no operator and no kernel. Check that the profiler's active steps ran.")
    spans = linked(events.spans(), f"^{MODULE_PREFIX}")
    _describe(manifest, events, spans)
    labels = pl.col("name").cast(pl.String).str.strip_prefix(MODULE_PREFIX)
    modules = _with_parents(nested_modules(spans, labels, ".")).with_columns(pl.col("type").str.replace(r"_\d+$", ""))
    recording = _with_module_inputs(build(manifest, events, spans, modules), events.signatures)
    manifest.rank = _rank(events.header)
    recording = recording.replace(steps=recording["steps"].with_columns(rank=manifest.rank or 0))
    return recording.replace(counters=_counters(source)) if events.has_counters else recording


def _with_parents(modules: pl.DataFrame) -> pl.DataFrame:
    """A recomputed module runs without its parents, so it takes the path that it has where they are present."""
    root = pl.col("path").str.extract(r"^([^.]*)")
    nested = modules.filter(root != pl.col("type")).sort(pl.col("path").str.len_bytes(), "path")
    homes = dict(nested.select("type", "path").unique(maintain_order=True).rows())
    return modules.with_columns(path=root.replace(homes) + pl.col("path").str.strip_prefix(root))


def linked(spans: pl.DataFrame, module_pattern: str) -> pl.DataFrame:
    """The spans with their links. Marks that PyTorch files under operators get their true kinds."""
    kind = (
        pl.when(nesting.on_device)
        .then("kind")
        .when(nesting.named(spans, module_pattern))
        .then(pl.lit("module", Kind))
        .when(nesting.named(spans, rf"{STEP_MARK}|^Optimizer\.\w+#|^enumerate\(DataLoader\)#"))
        .then(pl.lit("annotation", Kind))
        .otherwise("kind")
    )
    spans = spans.with_columns(kind=kind)
    return nesting.link(spans).drop("order", "correlation")


def build(
    manifest: Manifest,
    events: Events,
    spans: pl.DataFrame,
    modules: pl.DataFrame,
    phases: pl.DataFrame | None = None,
    measures_memory: bool = False,
) -> Recording:
    """`measures_memory` says that this is the probe's memory pass, where no event means that nothing was allocated."""
    marks = spans.filter(pl.col("kind") == "annotation", nesting.named(spans, STEP_MARK))
    step_table, spans = steps.divide(spans, marks)
    if manifest.origin != "run" and marks.height:
        step_table = steps.without_unfinished(step_table, spans, manifest, events.cut_short)
    runs, parents = find_layers(spans, modules, phases)
    runs = _with_shapes(runs, spans, events.signatures)
    recording = assemble(manifest, step_table, spans, runs, parents).replace(calls=events.signatures.frame())
    memory = events.memory(manifest.on_accelerator)
    if not memory.height and not measures_memory:
        return recording
    return with_memory(recording, memory, outputs_dropped=measures_memory)


def _describe(manifest: Manifest, events: Events, spans: pl.DataFrame) -> None:
    header = events.header
    manifest.runtime, manifest.separator = "pytorch", "."
    manifest.host = host if isinstance(host := header.get("host_name"), str) else None
    launches = spans.filter(pl.col("kind") == "launch")
    if (work := spans.filter(nesting.on_device)).height:
        vendors = {"^hip": "rocm", "^(ur|pi|ze)[A-Z]": "xpu"}
        found = (
            kind for prefix, kind in vendors.items() if nesting.mask(launches, nesting.named(launches, prefix)).any()
        )
        manifest.device = next(found, "cuda")
        used = sorted({lane.partition("/")[0] for lane in work["lane"].unique()})
        manifest.note_devices(len(used))
        with suppress(LookupError, TypeError, AttributeError):
            # ROCm numbers its devices after the CPUs in events, but from 0 in the header.
            names = {str(each.get("id")): str(each["name"]) for each in header["deviceProperties"] if each["name"]}
            kinds = set(names.values())
            manifest.device_name = kinds.pop() if len(kinds) == 1 else names.get(used[0])
    elif nesting.mask(launches, nesting.named(launches, "Launch")).any():
        manifest.warn("The trace has launches but no kernels, so its times are the host's alone.")
    elif events.cut_short and header.get("deviceProperties"):
        manifest.warn("The file ends before any of the GPU's events, so its times are the host's alone.")
    else:
        manifest.device = "cpu"


def _rank(header: dict[str, Any]) -> int | None:
    with suppress(LookupError, TypeError):
        rank = header["distributedInfo"]["rank"]
        return rank if type(rank) is int and 0 <= rank < 2**31 else None
    return None


def _counters(source: Source) -> pl.DataFrame:
    """CUPTI's ranges, one for each kernel in order. Their own times are those of replaying it, and are not used."""
    decoder = chrome.Decoder(source, chrome.AnyEvent)
    ranges = [event for batch in decoder.batches() for event in batch if event.cat == COUNTER_CATEGORY]
    rows = [
        (number, event.name, name, float(value))
        for number, event in enumerate(chrome.in_order(decoder.timed(ranges)))
        for name, value in (event.args or {}).items()
        if isinstance(value, int | float) and abs(value) < 1e30
    ]
    return pl.DataFrame(
        rows, schema={name: SCHEMAS["counters"][name] for name in ("launch", "kernel", "name", "value")}, orient="row"
    )


def _with_shapes(runs: pl.DataFrame, spans: pl.DataFrame, signatures: Signatures) -> pl.DataFrame:
    """An operator's run takes its shapes from its call. A module's keeps those that the probe saw."""
    if not signatures.distinct:
        return runs
    facts = signatures.layer_facts()
    runs = runs.with_columns(spans["call"].gather(runs["span"]))
    of_run = [column.gather(runs["call"]) for column in facts]
    # A layer's backward work is several operators, so no one's shapes are the layer's.
    known = [pl.when(pl.col("kind") != "gradient").then(pl.lit(each)).alias(each.name) for each in of_run]
    return runs.with_columns(
        pl.coalesce(each.name, new) if each.name in runs else new for each, new in zip(of_run, known, strict=True)
    )


def _with_module_inputs(recording: Recording, signatures: Signatures) -> Recording:
    """A trace has no shapes for a module, so it shows those that its first operator with any was given."""
    layers = recording["layers"]
    if not signatures.distinct or not (layers["kind"] == "module").any():
        return recording
    facts = numbered(signatures.layer_facts(), "call").filter(pl.col("input_shapes").list.len() > 0)
    calls = recording["spans"].select("span", "step", "layer", "call").join(facts.select("call"), on="call")
    firsts = calls.group_by("step", "layer").agg(pl.col("call").sort_by("span").first())
    usual = firsts.group_by("layer").agg(pl.col("call").mode().min()).join(facts, on="call")
    usual = usual.join(layers.filter(kind="module"), on="layer", how="semi")
    return recording.replace(layers=layers.update(usual.select("layer", "input_shapes", "dtype"), on="layer"))
