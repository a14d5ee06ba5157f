"""Reads what the probe recorded from PyTorch: its own timers, and a trace of the profiler's for each other pass."""

from collections.abc import Iterator

import numpy as np
import polars as pl

from layerprof_probe.protocol import Pass
from layerprof_probe.runtimes.pytorch import MARK, OUTPUTS, Recorded

from ..._model.columns import COLUMNS
from ..._model.schema import LayerKind, SpanKind, SpanKinds, numbered
from ..._model.trace import SUBJECTS, TimerCost, Trace
from ..base.capture import Capture, PassTrace
from . import cpu_libraries, names
from .execution_trace import read_outputs
from .kineto_events import Events


def read(capture: Capture) -> Iterator[PassTrace]:
    recorded = capture.recorded(Recorded)
    instruments = _instruments(recorded)
    if recorded.timers:
        yield PassTrace(Pass.LAYERS, _timed(capture, recorded, instruments), capture.steps(Pass.LAYERS))
    for pass_ in map(Pass, recorded.traces):
        if pass_ is not Pass.KERNELS or recorded.printed:
            yield PassTrace(pass_, _profiled(capture, recorded, instruments, pass_), capture.steps(pass_))


def _instruments(recorded: Recorded) -> pl.DataFrame:
    """As subjects. The mark of a phase has only its `phase`."""
    rows = [
        {
            "name": each.path,
            "type": each.type,
            "is_layer": each.leaf,
            "parameter_bytes": each.parameter_bytes,
            "phase": each.phase,
            "kind": LayerKind.COMPILED if each.is_compiled else None,
            "parent": each.parent,
            "modules": each.modules,
            "sources": None if each.modules is None else [path for path in each.modules if path],
        }
        for each in recorded.instruments
    ]
    return pl.DataFrame(rows, schema={name: SUBJECTS[name] for name in rows[0]})


def _timed(capture: Capture, recorded: Recorded, instruments: pl.DataFrame) -> Trace:
    end, start, index = np.array(recorded.timers, dtype=np.int64).reshape(-1, 3).T
    readings = pl.DataFrame({"start_ns": start, "duration_ns": end - start, "subject": index})
    calls = readings.filter(pl.col("subject") >= 0)
    calls = calls.with_columns(instruments["phase"].gather(calls["subject"]))
    events = calls.filter(pl.col("phase").is_null()).drop("phase")
    return Trace(
        capture.manifest,
        events.with_columns(kind=pl.lit(SpanKind.MODULE), name=pl.lit(""), lane=pl.lit("")),
        instruments,
        is_nested=True,
        steps=readings.filter(pl.col("subject") < 0).drop("subject"),
        phases=calls.drop_nulls("phase").select("start_ns", "phase").sort("start_ns"),
        timer=TimerCost(*recorded.timer_cost_ns),
    )


def _profiled(capture: Capture, recorded: Recorded, instruments: pl.DataFrame, pass_: Pass) -> Trace:
    outputs = read_outputs(capture.folder / OUTPUTS) if pass_ is Pass.SHAPES else None
    decoded = Events(map(capture.source, recorded.traces[pass_]), capture.manifest, outputs)
    events = decoded.take(f"^{MARK}")
    steps = names.steps(events)
    is_mark = pl.col("kind") == SpanKind.MODULE
    marks = numbered(events.filter(is_mark).sort("start_ns", -pl.col("duration_ns"), "order"), "subject")
    called = instruments[marks["name"].cast(pl.String).str.strip_prefix(MARK).cast(pl.Int32)]
    if pass_ is Pass.SHAPES and len(recorded.shapes) == called.height:
        schema = {name: SUBJECTS[name] for name in ("input_shapes", "output_shapes", "output_bytes", "dtype")}
        called = called.hstack(pl.DataFrame(list(map(vars, recorded.shapes)), schema=schema))
    label = pl.coalesce("phase", pl.when(pl.col("name") == "").then("type").otherwise("name"))
    kind = pl.when(pl.col("phase").is_null()).then(pl.lit(SpanKind.MODULE)).otherwise(pl.lit(SpanKind.ANNOTATION))
    parts = [
        events.filter(~is_mark),
        marks.with_columns(called.select(name=label.cast(pl.Categorical), kind=kind.cast(SpanKinds)).get_columns()),
    ]
    if pass_ is Pass.KERNELS:
        base_ns = decoded.header.get("baseTimeNanoseconds", 0)
        parts.append(cpu_libraries.events(recorded.printed, base_ns, steps["lane"][0]))
    return Trace(
        capture.manifest,
        pl.concat(parts, how="diagonal"),
        called,
        is_nested=True,
        layer_types=names.layer_types(events),
        steps=steps,
        phases=called.select(marks["start_ns"], "phase").drop_nulls(),
        signatures=decoded.signatures,
        allocations=decoded.take_allocations(capture.manifest.on_accelerator),
        has_all_allocations=pass_ is Pass.MEMORY,
        modules=_module_tree(instruments),
    )


def _module_tree(instruments: pl.DataFrame) -> pl.DataFrame:
    modules = instruments.filter(pl.col("phase").is_null(), pl.col("kind").is_null())
    return modules.group_by("name", maintain_order=True).agg(
        pl.col("type").last(), COLUMNS["parameter_bytes"].combined()
    )
