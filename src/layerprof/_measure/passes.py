"""Joins the traces of a run's passes, and takes from each only what that pass measures well."""

from collections.abc import Iterable, Sequence

import polars as pl

from layerprof_probe.protocol.messages import PLAIN_PASSES, Pass, Step

from .._correlate import step_choice, step_notes
from .._correlate.correlate import correlate
from .._correlate.merge import keep_steps, merge
from .._correlate.steps import plain_steps
from .._correlate.unfit_steps import without_lossy
from .._model.manifest import Manifest
from .._model.recording import Recording
from .._model.schema import LAYER_KEY, SCHEMAS, LayerKind
from .._model.trace import on_device
from .._runtimes.base.capture import SHAPES_PASSES, Capture, PassTrace

_SHAPES = ("input_shapes", "output_shapes", "output_bytes", "dtype")


def join_passes(capture: Capture, traces: Iterable[PassTrace]) -> Recording:
    passes = {each.pass_: _aligned(correlate(each.trace), each) for each in traces}
    if Pass.LAYERS not in passes:
        return Recording(capture.manifest)
    if capture.manifest.on_accelerator:
        passes[Pass.LAYERS] = _with_kernels_checked(passes[Pass.LAYERS], capture.manifest)
    if not capture.manifest.steps_differ:
        capture.manifest.variation = step_choice.of_layers_pass(passes[Pass.LAYERS])
    parts = [passes[Pass.LAYERS]]
    if operators := passes.get(Pass.OPERATORS):
        # The layers' pass has timed only modules, so what ran outside them takes its time from here.
        bare = operators["layers"].filter(pl.col("kind").is_in([LayerKind.OPERATOR, LayerKind.GRADIENT]))
        estimates = operators["timings"].join(bare, on="layer", how="semi", maintain_order="left")
        parts = [
            operators.replace(timings=estimates).only("timings", "spans", "calls"),
            parts[0].only("timings", "gaps"),
        ]
    if details := [passes[pass_] for pass_ in SHAPES_PASSES if pass_ in passes]:
        parts[0] = _without_shapes(parts[0], details[0]["layers"].drop_nulls("input_shapes"))
    for each in details:
        # Its operators were slowed by all that it recorded, and are kept only to tie a CPU's kernels to.
        has_kernels = not capture.manifest.runs_on_device and each["spans"].filter(on_device).height
        spans = each["spans"].drop("call") if has_kernels else each["spans"].clear()
        parts.append(each.replace(spans=spans).only("memory", "modules", "spans"))
    return merge([*parts, Recording(capture.manifest, steps=plain_steps(step_frame(capture.steps(*PLAIN_PASSES))))])


def _with_kernels_checked(recording: Recording, manifest: Manifest) -> Recording:
    if not recording["timings"]["device_ns"].sum():
        manifest.launch_times = True
        manifest.notes.append(step_notes.no_kernel_recorded(manifest.device))
        return recording
    counted = recording["steps"].filter(~pl.col("warmup"))
    return recording.replace(
        steps=recording["steps"].update(without_lossy(counted, recording["spans"], manifest), "step")
    )


def _without_shapes(recording: Recording, known: pl.DataFrame) -> Recording:
    """So that a layer's inputs and outputs are those of one call, all come from the pass that has both."""
    marks = known.select(*LAYER_KEY, is_known=True)
    layers = recording["layers"].join(marks, on=LAYER_KEY, how="left", nulls_equal=True, maintain_order="left")
    return recording.replace(layers=layers.with_columns(pl.when(pl.col("is_known").is_null()).then(pl.col(*_SHAPES))))


def step_frame(steps: Sequence[Step]) -> pl.DataFrame:
    names = ("pass", "warmup", "start_ns", "duration_ns", "first_token_ns")
    rows = [(step.pass_.value, step.warmup, step.start_ns, step.duration_ns, step.first_token_ns) for step in steps]
    return pl.DataFrame(rows, schema={name: SCHEMAS["steps"][name] for name in names}, orient="row")


def _aligned(recording: Recording, traced: PassTrace) -> Recording:
    """The trace's steps become the probe's, in order, and move onto its clock.

    Only the spans of the pass's counted steps are kept. A trace that stopped early has fewer steps.
    """
    own = recording["steps"]
    probe = step_frame(traced.steps[: own.filter("complete").height]).rename(
        {"start_ns": "began", "duration_ns": "took"}
    )
    steps = pl.concat([own.drop(probe.columns, strict=False), probe], how="horizontal_extend").with_columns(
        pl.col("pass").fill_null(traced.pass_.value), pl.col("warmup").fill_null(True)
    )
    shift = steps.select((pl.col("began") - pl.col("start_ns")).fill_null(0)).to_series()

    def moved(frame: pl.DataFrame) -> pl.DataFrame:
        return frame.with_columns(pl.col("start_ns") + shift.gather(frame["step"]))

    steps = moved(steps).with_columns(duration_ns=pl.coalesce("took", "duration_ns"))
    recording = recording.replace(steps=steps, spans=moved(recording["spans"]), timings=moved(recording["timings"]))
    return keep_steps(recording, ~pl.col("warmup") & (pl.col("pass") == traced.pass_))
