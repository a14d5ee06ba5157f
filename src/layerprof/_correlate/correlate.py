"""The one way from a trace to a recording."""

from collections.abc import Iterator
from contextlib import suppress

import polars as pl

from .._model.labels import without_secrets
from .._model.recording import Recording
from .._model.schema import numbered
from .._model.trace import Trace
from . import nesting, notes, repeats, replay, shapes, start_up, stated_memory, step_choice, steps, unfit_steps
from .assemble import assemble
from .identity import with_occurrence
from .layers import find_layers
from .memory import replay_allocations
from .merge import merge


def correlate(trace: Trace) -> Recording:
    """Frees the trace's events as it goes, so the trace cannot be used again."""
    if trace.manifest.has_only_memory:
        return Recording(trace.manifest)
    if "start_ns" in trace.events:
        if not trace.manifest.is_live and replay.has_capture(trace) and replay.has_replay(trace):
            with suppress(replay.Mismatch):
                replay.add_capture(trace, trace)
        recording = merge([_of_process(trace, events, rank) for rank, events in _ranks(trace)])
        if not trace.manifest.is_live:
            recording = step_choice.in_trace(recording)
    else:
        recording = _of_table(trace)
    stated = {"modules": trace.modules, "counters": trace.counters, "totals": trace.totals}
    recording = recording.replace(calls=trace.signatures.frame(), **stated)
    return recording if trace.manifest.is_live else without_secrets(recording)


def _ranks(trace: Trace) -> Iterator[tuple[int, pl.DataFrame]]:
    if trace.manifest.on_accelerator:
        trace.events = unfit_steps.without_timeless_work(trace.events)
    if "process" in trace.events:
        yield from enumerate(trace.take_events().sort("process").partition_by("process", maintain_order=True))
    else:
        yield trace.manifest.rank or 0, trace.take_events()


def _of_process(trace: Trace, events: pl.DataFrame, rank: int) -> Recording:
    manifest, marks = trace.manifest, trace.steps
    if "process" in marks:
        marks = marks.filter(process=events["process"][0])
    if "device" in events and (devices := events["device"].drop_nulls().n_unique()) > 1:
        manifest.notes.append(notes.process_used_several_devices(devices))
    for column in {"process", "stream"} & set(events.columns):
        events.drop_in_place(column)

    spans = nesting.link(events)
    if "is_replayed" in spans:
        spans = spans.with_columns(duration_ns=pl.when("is_replayed").then(0).otherwise("duration_ns"))
    is_marked = bool(marks.height)
    if not is_marked and not manifest.is_live:
        marks = repeats.inferred_steps(spans, trace.signatures.frame(), "is_range" not in trace.subjects, manifest)
        manifest.steps_inferred |= bool(marks.height)
        if marks.height and trace.stopped_ns is not None:
            steps.warn_of_last_pause(marks, spans, trace.stopped_ns, manifest)
    step_table, spans = steps.divide(spans, marks)
    if trace.may_stop_mid_step and (is_marked or (marks.height and trace.cut_short)):
        step_table = steps.without_unfinished(step_table, spans, manifest, trace.cut_short)
    if not manifest.is_live:
        if manifest.on_accelerator and not trace.cut_short:
            step_table = unfit_steps.without_lossy(step_table, spans, manifest)
        manifest.marks_steps = bool(marks.height)
        step_table = start_up.set_apart(step_table, spans, manifest, trace.start_up_causes)
        step_table = unfit_steps.without_stall(step_table, spans, manifest)
        spans = nesting.with_callers(spans) if trace.is_nested else spans
    phases = step_table.select("start_ns", "phase").drop_nulls() if "phase" in step_table else trace.phases
    runs, parents = find_layers(spans, trace, phases) if trace.is_nested else _stated_layers(spans, trace)
    runs = shapes.with_shapes(runs, spans, trace.signatures)
    step_table = steps.with_time_outside(step_table, trace.phases).with_columns(rank=rank)
    recording = assemble(manifest, step_table, spans, runs, parents, trace.timer)
    if "label" in trace.subjects:
        recording = shapes.with_module_inputs(recording, trace.signatures)
    if trace.messages.height:
        stated = spans.filter(pl.col("start_ns").is_in(trace.messages["start_ns"].implode()))
        found = stated.select("span", "lane", "start_ns").join(trace.messages, on=["lane", "start_ns"])
        recording = recording.replace(messages=found.sort("span"))
    return _with_memory(recording, spans, trace)


def _stated_layers(spans: pl.DataFrame, trace: Trace) -> tuple[pl.DataFrame, pl.DataFrame]:
    """As `find_layers`, for a source that names its layers itself. There are no parents."""
    executions = spans.drop_nulls("subject").sort("subject")
    runs = trace.subjects[executions["subject"]].with_columns(executions["span"]).filter("is_layer")
    return runs, pl.DataFrame(schema={"span": pl.Int32, "module": pl.String})


def _with_memory(recording: Recording, spans: pl.DataFrame, trace: Trace) -> Recording:
    if not trace.memory.height:
        is_recorded = trace.allocations.height or trace.has_all_allocations
        return replay_allocations(recording, trace.allocations, trace.has_all_allocations) if is_recorded else recording
    placed = recording["spans"].with_columns(spans["subject"]).drop_nulls("subject").sort("subject")
    placed = placed.with_columns(trace.subjects["is_layer"].gather(placed["subject"]))
    if "arena_bytes" in trace.memory:
        return stated_memory.from_arena(recording, trace.memory, placed)
    return stated_memory.from_own_figures(recording, trace.memory, trace.allocations, placed)


def _of_table(trace: Trace) -> Recording:
    """A source with no clock is one step, in which each subject is a layer with the time that the source gives."""
    layers = numbered(trace.subjects, "layer").with_columns(step=0, phase=pl.lit("forward"))
    if "signature" in layers:
        layers = layers.with_columns(column.gather(layers["signature"]) for column in trace.signatures.layer_facts())

    def in_step(frame: pl.DataFrame) -> pl.DataFrame:
        return frame.with_columns(step=0, layer="subject") if frame.height else frame

    return Recording(
        trace.manifest,
        steps=steps.plain_steps(pl.DataFrame({"complete": [True]})),
        layers=with_occurrence(layers),
        timings=layers,
        spans=numbered(in_step(trace.take_events()), "span"),
        memory=in_step(trace.memory),
    )
