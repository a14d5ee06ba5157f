"""Reads what the probe recorded from PyTorch: its own timers, and a trace of the profiler's for each other pass."""

from collections.abc import Iterator

import msgspec
import numpy as np
import numpy.typing as npt
import polars as pl

from layerprof_probe.protocol.messages import Pass
from layerprof_probe.runtimes.pytorch import BEGIN, END, LINE, MARK, PAUSE, RESUME, STEP_INDEX, TIMERS, Recorded

from ..._model.columns import COLUMNS
from ..._model.schema import LayerKind, SpanKind, SpanKinds, numbered
from ..._model.signatures import Signature
from ..._model.trace import SUBJECTS, TimerCost, Trace, end_ns, named
from ..base.capture import SHAPES_PASSES, Capture, PassTrace
from . import additions, cpu_libraries, names, notes
from .execution_trace import Outputs, read_outputs
from .kineto_events import Events

WHOLE_PHASES = {"backward": "backward pass", "optimizer": "optimizer step"}
DISPATCH_MODE = "PythonDispatchMode"


def read(capture: Capture) -> Iterator[PassTrace]:
    recorded = capture.recorded(Recorded)
    instruments = _instruments(recorded)
    capture.manifest.channels_last = any(each.channels_last for each in recorded.instruments)
    capture.manifest.upper_bounds = recorded.has_waited
    readings = np.fromfile(capture.folder / TIMERS, np.int64).reshape(-1, 3)
    if len(readings):
        yield PassTrace(Pass.LAYERS, _timed(capture, recorded, instruments, readings), capture.steps(Pass.LAYERS))
    if recorded.elsewhere:
        modules = instruments["name"].gather(recorded.elsewhere).to_list()
        capture.manifest.notes.append(
            notes.modules_in_other_threads(modules, has_shapes=Pass.SHAPES in recorded.traces)
        )
    shapes_pass = next((each for each in SHAPES_PASSES if each in recorded.traces), None)
    outputs = Outputs()
    for pass_ in sorted(map(Pass, recorded.traces), key=lambda each: each is not shapes_pass):
        trace, called = _profiled(capture, recorded, instruments, pass_, has_shapes=pass_ is shapes_pass)
        # This comes first, since packed weights tell apart calls that have the same inputs.
        additions.add_to(trace, recorded.instruments, called)
        if pass_ is shapes_pass:
            outputs.learn(trace)
        elif pass_ in (Pass.LAYERS, Pass.OPERATORS):
            outputs.add_to(trace)
        yield PassTrace(pass_, trace, capture.steps(pass_))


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
            "location": each.location,
            "sources": None if each.modules is None else [path for path in each.modules if path],
        }
        for each in recorded.instruments
    ]
    return pl.DataFrame(rows, schema={name: SUBJECTS[name] for name in rows[0]})


def _timed(capture: Capture, recorded: Recorded, instruments: pl.DataFrame, rows: npt.NDArray[np.int64]) -> Trace:
    end, start, index = rows.T
    readings = pl.DataFrame({"start_ns": start, "duration_ns": end - start, "subject": index})
    calls = readings.filter(pl.col("subject") != STEP_INDEX)
    calls = calls.with_columns(instruments["phase"].gather(calls["subject"]))
    events = calls.filter(pl.col("phase").is_null()).drop("phase")
    phases = calls.drop_nulls("phase").select("start_ns", "phase").sort("start_ns")
    # A script may end in the first such step, which then does not count.
    if all(step.warmup for step in capture.steps(Pass.OPERATORS)):
        step_ends = readings.filter(subject=STEP_INDEX).select(pl.col("start_ns") + pl.col("duration_ns"))
        bounds = pl.concat([phases, step_ends], how="diagonal").sort("start_ns")
        events, instruments = _with_whole_phases(events, instruments, bounds)
    if recorded.elsewhere:
        # All threads share a lane, so that a parent's wait for one is not counted beside that thread's layers.
        events = events.with_columns(holds=~instruments["is_layer"].gather(events["subject"]))
    return Trace(
        capture.manifest,
        events.with_columns(kind=pl.lit(SpanKind.MODULE), name=pl.lit(""), lane=pl.lit("")),
        instruments,
        is_nested=True,
        steps=readings.filter(subject=STEP_INDEX).drop("subject"),
        phases=phases,
        timer=TimerCost(*recorded.timer_cost_ns),
    )


def _with_whole_phases(
    events: pl.DataFrame, instruments: pl.DataFrame, phases: pl.DataFrame
) -> tuple[pl.DataFrame, pl.DataFrame]:
    """With no operators to divide them, a backward pass and an optimizer's step are each one layer."""
    types = list(WHOLE_PHASES.values())
    wholes = pl.DataFrame({"name": [f"({each})" for each in types], "type": types, "is_layer": True})
    subject = pl.col("phase").replace_strict(
        list(WHOLE_PHASES), range(instruments.height, instruments.height + wholes.height), default=None
    )
    spans = phases.select("start_ns", duration_ns=-pl.col("start_ns").diff(-1), subject=subject).drop_nulls()
    return pl.concat([events, spans], how="diagonal_relaxed"), pl.concat([instruments, wholes], how="diagonal")


def _profiled(
    capture: Capture, recorded: Recorded, instruments: pl.DataFrame, pass_: Pass, has_shapes: bool
) -> tuple[Trace, pl.Series]:
    """With the instrument of each subject."""
    outputs: dict[int, Signature] = {}
    if has_shapes:
        for name in recorded.outputs:
            outputs |= read_outputs(capture.folder / name)
    decoded = Events(map(capture.source, recorded.traces[pass_]), capture.manifest, outputs)
    events, allocations = decoded.take(f"^{MARK}"), decoded.take_allocations(capture.manifest.runs_on_device)
    events, allocations = _without_pauses(events, [events, allocations])
    begins, ends = (_instants(events, name) for name in (BEGIN, END))
    steps = begins.select("start_ns", "lane", duration_ns=ends["start_ns"] - begins["start_ns"])
    events = events.filter(~pl.col("name").is_in([BEGIN, END, PAUSE, RESUME]))
    if has_shapes:
        events = _with_locations(events, recorded.lines)
    if recorded.has_waited and pass_ is Pass.OPERATORS:
        events = _without_waiting_mode(events)
    is_mark = pl.col("kind") == SpanKind.MODULE
    marks = numbered(events.filter(is_mark).sort("start_ns", -pl.col("duration_ns"), "order"), "subject")
    indexes = marks["name"].cast(pl.String).str.strip_prefix(MARK).cast(pl.Int32)
    called = instruments[indexes].hstack(_call_shapes(indexes, recorded)) if has_shapes else instruments[indexes]
    if has_shapes:
        called = called.with_columns(pl.col("location").fill_null(marks["location"]))
    label = pl.coalesce("phase", pl.when(pl.col("name") == "").then("type").otherwise("name"))
    kind = pl.when(pl.col("phase").is_null()).then(pl.lit(SpanKind.MODULE)).otherwise(pl.lit(SpanKind.ANNOTATION))
    parts = [
        events.filter(~is_mark),
        marks.with_columns(called.select(name=label.cast(pl.Categorical), kind=kind.cast(SpanKinds)).get_columns()),
    ]
    if pass_ is Pass.KERNELS and recorded.printed:
        base_ns = decoded.header.get("baseTimeNanoseconds", 0)
        parts.append(cpu_libraries.events(recorded.printed, base_ns, steps["lane"][0]))
    trace = Trace(
        capture.manifest,
        pl.concat(parts, how="diagonal"),
        called,
        is_nested=True,
        layer_types=names.layer_types(events),
        steps=steps,
        phases=called.select(marks["start_ns"], "phase").drop_nulls(),
        messages=decoded.messages(),
        signatures=decoded.signatures,
        allocations=allocations,
        has_all_allocations=pass_ in (Pass.MEMORY, Pass.KERNELS),
        modules=_module_tree(instruments),
    )
    return trace, indexes


def _with_locations(events: pl.DataFrame, lines: list[str | None]) -> pl.DataFrame:
    """Each event has the line that was last marked in its thread. The marks themselves are dropped."""
    is_mark = named(events, f"^{LINE}")
    numbers = pl.col("name").cast(pl.String).str.strip_prefix(LINE).cast(pl.Int32)
    marks = events.filter(is_mark).select("lane", "start_ns", line=numbers).sort("start_ns")
    events = numbered(events.filter(~is_mark), "row").sort("start_ns")
    events = events.join_asof(marks, on="start_ns", by="lane", check_sortedness=False).sort("row")
    return events.with_columns(location=pl.Series(lines, dtype=pl.String).gather(events["line"])).drop("row", "line")


def _without_waiting_mode(events: pl.DataFrame) -> pl.DataFrame:
    """Within each operator, the probe's dispatch mode runs it a second time by name, and then waits for the device."""
    modes = events.filter(name=DISPATCH_MODE).select("lane", "start_ns", until=end_ns).sort("start_ns")
    placed = numbered(events, "row").sort("start_ns").join_asof(modes, on="start_ns", by="lane", check_sortedness=False)
    return placed.filter((end_ns > pl.col("until")).fill_null(True)).sort("row").drop("row", "until")


def _instants(events: pl.DataFrame, name: str) -> pl.DataFrame:
    return events.filter(name=name).sort("start_ns")


def _without_pauses(events: pl.DataFrame, frames: list[pl.DataFrame]) -> list[pl.DataFrame]:
    """The frames on a clock that stood still while the profiler was being emptied."""
    paused, resumed = (_instants(events, name)["start_ns"] for name in (PAUSE, RESUME))
    if paused.is_empty():
        return frames
    lost = pl.concat([pl.Series([0]), (resumed - paused).cum_sum()])
    return [
        frame.with_columns(frame["start_ns"] - lost.gather(resumed.search_sorted(frame["start_ns"], side="right")))
        for frame in frames
    ]


def _call_shapes(indexes: pl.Series, recorded: Recorded) -> pl.DataFrame:
    """For each call in the trace, the shapes of its instrument's call in the same place."""
    names = ("input_shapes", "output_shapes", "output_bytes", "dtype")
    schema = {"instrument": pl.Int32} | {name: SUBJECTS[name] for name in names}
    place = pl.int_range(pl.len()).over("instrument").alias("place")
    # Polars takes nested lists many times faster as JSON.
    known = pl.read_json(msgspec.json.encode(recorded.shapes), schema=schema).with_columns(place)
    calls = indexes.to_frame("instrument").with_columns(place)
    return calls.join(known, on=["instrument", "place"], how="left", maintain_order="left").select(names)


def _module_tree(instruments: pl.DataFrame) -> pl.DataFrame:
    modules = instruments.filter(pl.col("phase").is_null(), pl.col("kind").is_null())
    return modules.group_by("name", maintain_order=True).agg(
        pl.col("type").last(), COLUMNS["parameter_bytes"].combined()
    )
