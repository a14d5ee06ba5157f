"""Joins the traces of a run's passes, and takes from each only what that pass measures well."""

from collections.abc import Iterable, Sequence

import polars as pl

from layerprof_probe.protocol import Pass, Step
from layerprof_probe.session import PLAIN_PASSES

from .._correlate.correlate import correlate
from .._correlate.merge import keep_steps, merge
from .._correlate.steps import plain_steps
from .._model.recording import Recording
from .._model.schema import SCHEMAS, LayerKind
from .._runtimes.base.capture import Capture, PassTrace

#: The tables that each further pass gives.
_TAKEN = {Pass.SHAPES: ("spans", "calls", "modules"), Pass.MEMORY: ("memory",), Pass.KERNELS: ("spans",)}


def join_passes(capture: Capture, traces: Iterable[PassTrace]) -> Recording:
    passes = {each.pass_: _aligned(correlate(each.trace), each) for each in traces}
    parts = [passes[Pass.LAYERS]]
    if operators := passes.get(Pass.OPERATORS):
        # The layers' pass has timed only modules, so what ran outside them takes its time from here.
        bare = operators["layers"].filter(pl.col("kind").is_in([LayerKind.OPERATOR, LayerKind.GRADIENT]))
        estimates = operators["timings"].join(bare, on="layer", how="semi", maintain_order="left")
        parts = [operators.replace(timings=estimates).only("timings", "spans"), parts[0].only("timings", "gaps")]
    parts += [passes[pass_].only(*tables) for pass_, tables in _TAKEN.items() if pass_ in passes]
    plain = Recording(capture.manifest, steps=plain_steps(_frame(capture.steps(*PLAIN_PASSES))))
    recording = merge([*parts, plain])
    return keep_steps(_share_calls(recording), pl.col("pass") != Pass.SHAPES) if Pass.SHAPES in passes else recording


def _frame(steps: Sequence[Step]) -> pl.DataFrame:
    names = ("pass", "warmup", "start_ns", "duration_ns", "first_token_ns")
    rows = [(step.pass_.value, step.warmup, step.start_ns, step.duration_ns, step.first_token_ns) for step in steps]
    return pl.DataFrame(rows, schema={name: SCHEMAS["steps"][name] for name in names}, orient="row")


def _aligned(recording: Recording, traced: PassTrace) -> Recording:
    """The trace's steps become the probe's, in order, and move onto its clock.

    Only the spans of the pass's counted steps are kept. A trace that stopped early has fewer steps.
    """
    own = recording["steps"]
    probe = _frame(traced.steps[: own.filter("complete").height]).rename({"start_ns": "began", "duration_ns": "took"})
    steps = pl.concat([own.drop(probe.columns, strict=False), probe], how="horizontal_extend").with_columns(
        pl.col("pass").fill_null(traced.pass_.value), pl.col("warmup").fill_null(True)
    )
    shift = steps.select((pl.col("began") - pl.col("start_ns")).fill_null(0)).to_series()

    def moved(frame: pl.DataFrame) -> pl.DataFrame:
        return frame.with_columns(pl.col("start_ns") + shift.gather(frame["step"]))

    steps = moved(steps).with_columns(duration_ns=pl.coalesce("took", "duration_ns"))
    recording = recording.replace(steps=steps, spans=moved(recording["spans"]), timings=moved(recording["timings"]))
    return keep_steps(recording, ~pl.col("warmup") & (pl.col("pass") == traced.pass_))


def _share_calls(recording: Recording) -> Recording:
    """Each operator gets the signature of the one in its place in the shapes pass."""
    place = ["layer", "name", "ordinal"]
    spans = recording["spans"].with_columns(ordinal=pl.int_range(pl.len()).over("step", "layer", "name"))
    known = spans.drop_nulls(["call", "layer"]).select(*place, "call").unique(place, keep="first")
    return recording.replace(spans=spans.drop("call").join(known, on=place, how="left", maintain_order="left"))
