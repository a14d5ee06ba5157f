"""Reads what the probe recorded from PyTorch, and takes from each pass only what that pass measures well."""

from typing import Any

import numpy as np
import polars as pl

from .._correlate import nesting, steps
from .._correlate.assemble import TimerCost, assemble
from .._correlate.merge import keep_steps, merge
from .._correlate.pytorch import find_layers
from .._model.columns import COLUMNS
from .._model.recording import Recording
from .._model.schema import SCHEMAS, Kind
from .._readers import cpu_libraries, kineto
from .._readers.execution_trace import read_outputs
from .._readers.kineto_events import Events
from .passes import Capture, aligned

MODULE_MARK = "layerprof#"
#: What the probe wraps: modules, marks of a `phase`, and the sites of a compiled model, which have a `kind`.
_MODULES: dict[str, Any] = {"path": pl.String, "leaf": pl.Boolean} | {
    name: SCHEMAS["layers"][name]
    for name in ("type", "parameter_bytes", "phase", "kind", "parent", "sources", "modules")
}


def read(capture: Capture) -> Recording:
    modules = pl.DataFrame(capture.result["modules"], schema=_MODULES)
    if capture.manifest.on_accelerator:
        parts = [_traced(capture, "layers", modules)]
    else:
        operators = _traced(capture, "operators", modules)
        bare = operators["layers"].filter(pl.col("kind").is_in(["operator", "gradient"]))["layer"]
        estimates = operators["timings"].filter(pl.col("layer").is_in(bare.implode()))
        parts = [operators.replace(timings=estimates).only("timings", "spans"), _timed(capture, modules)]
    parts += [
        _traced(capture, "shapes", modules).only("spans", "calls"),
        _traced(capture, "memory", modules).only("memory"),
    ]
    if capture.result["printed"]:
        parts.append(_traced(capture, "kernels", modules).only("spans"))
    recording = keep_steps(_share_calls(merge([*parts, capture.plain()])), pl.col("pass") != "shapes")
    tree = (
        modules.filter(pl.col("phase").is_null(), pl.col("kind").is_null())
        .group_by(name="path", maintain_order=True)
        .agg(pl.col("type").last(), COLUMNS["parameter_bytes"].combined())
    )
    return recording.replace(modules=tree)


def _timed(capture: Capture, modules: pl.DataFrame) -> Recording:
    end, start, index = np.array(capture.result["timers"], dtype=np.int64).reshape(-1, 3).T
    calls = pl.DataFrame({"start_ns": start, "duration_ns": end - start, "index": index})
    marks, calls = calls.filter(pl.col("index") < 0), calls.filter(pl.col("index") >= 0)
    calls = calls.with_columns(phase=modules["phase"].gather(calls["index"]))
    spans = calls.filter(pl.col("phase").is_null()).with_columns(
        kind=pl.lit("module", Kind), name=pl.lit(""), lane=pl.lit("")
    )
    step_table, spans = steps.divide(nesting.link(spans), marks)
    runs, parents = find_layers(
        spans, modules[spans["index"]].with_columns(spans["span"]), calls.drop_nulls("phase").sort("start_ns")
    )
    timer = TimerCost(**capture.result["timer_cost"])
    recording = assemble(capture.manifest, step_table, spans, runs, parents, timer)
    return aligned(recording, capture.steps("layers")).only("timings", "gaps")


def _traced(capture: Capture, name: str, modules: pl.DataFrame) -> Recording:
    outputs = read_outputs(capture.folder / "outputs.json") if name == "shapes" else None
    events = Events(map(capture.source, capture.result["traces"][name]), capture.manifest, outputs)
    spans = events.spans()
    if name == "kernels":
        lane = spans.filter(nesting.named(spans, kineto.STEP_MARK))["lane"][0]
        kernels = cpu_libraries.spans(capture.result["printed"], events.header.get("baseTimeNanoseconds", 0), lane)
        spans = pl.concat([spans, kernels], how="diagonal")
    spans = kineto.linked(spans, f"^{MODULE_MARK}")
    marks = spans.filter(pl.col("kind") == "module").sort("start_ns", "span")
    index = marks["name"].cast(pl.String).str.strip_prefix(MODULE_MARK).cast(pl.Int32)
    called = modules[index].with_columns(marks["span"], marks["start_ns"])
    if name == "shapes" and len(capture.result["shapes"]) == called.height:
        schema = {each: SCHEMAS["layers"][each] for each in ("input_shapes", "output_shapes", "output_bytes", "dtype")}
        called = called.with_columns(pl.DataFrame(capture.result["shapes"], schema=schema).get_columns())
    label = called.select(
        pl.coalesce("phase", pl.when(pl.col("path") == "").then("type").otherwise("path"))
    ).to_series()
    phases = called.drop_nulls("phase")
    spans = spans.with_columns(
        name=spans["name"].cast(pl.String).scatter(marks["span"], label).cast(pl.Categorical),
        kind=pl.when(pl.col("span").is_in(phases["span"].implode())).then(pl.lit("annotation", Kind)).otherwise("kind"),
    )
    called = called.filter(pl.col("phase").is_null()).drop("start_ns")
    recording = kineto.build(capture.manifest, events, spans, called, phases, measures_memory=name == "memory")
    return aligned(recording, capture.steps(name))


def _share_calls(recording: Recording) -> Recording:
    """Each operator gets the signature of the one in its place in the shapes pass."""
    place = ["layer", "name", "ordinal"]
    spans = recording["spans"].with_columns(ordinal=pl.int_range(pl.len()).over("step", "layer", "name"))
    known = spans.drop_nulls(["call", "layer"]).select(*place, "call").unique(place, keep="first")
    return recording.replace(spans=spans.drop("call").join(known, on=place, how="left", maintain_order="left"))
