"""Finds layers whose time is in none of their operators, but in the user's hooks or Python code."""

import polars as pl

from layerprof_probe.protocol.messages import Pass

from ..._correlate import nesting
from ..._model.recording import Recording
from ..._model.schema import LayerKind, SpanKind
from ..._model.topics import FindingKind
from ..._model.trace import named
from ..._runtimes import runtime
from ..measures.times import counted_steps
from ..text import advice, evidence
from .diagnosis import Diagnosis, most_time

NOTABLE_PCT = 10
#: Calling a module takes far less than this.
LEAST_US = 500
#: Its operators have at most this share of such a layer. They are timed in other steps, whose inputs may be smaller.
MOST_SHARE, MOST_SHARE_IF_STEPS_DIFFER = 0.25, 0.05
#: Beside a layer with so many times as much, such time is more likely a pause of the machine.
DWARFED_RATIO = 10


def code_in_layers(diagnosis: Diagnosis) -> None:
    manifest, wrappers = diagnosis.manifest, runtime(diagnosis.manifest.runtime).hook_callers
    if not wrappers or not manifest.is_live or manifest.runs_on_device or diagnosis.situation.is_compiled:
        return
    most_share = MOST_SHARE_IF_STEPS_DIFFER if manifest.steps_differ else MOST_SHARE
    code_us = pl.col("duration_us") - pl.col("operators_us")
    layers = diagnosis.layers.join(_in_operators(diagnosis.recording, wrappers), on="layer", maintain_order="left")
    layers = layers.filter(
        pl.col("kind").is_in([LayerKind.MODULE, LayerKind.GRADIENT]),
        pl.col("operators_us") < most_share * pl.col("duration_us"),
        code_us > LEAST_US * pl.col("runs").fill_null(1),
    )
    layers = layers.filter(DWARFED_RATIO * code_us > code_us.max())
    if not layers.height:
        return
    layers = layers.with_columns(duration_us=code_us).drop("operators_us")
    names, phase = layers["name"].n_unique(), most_time(layers, "phase")
    seen = evidence.time_in_layers_code(
        diagnosis.pct_of(layers), diagnosis.basis, most_time(layers, "name") or "", names, phase == "backward"
    )
    diagnosis.claim(FindingKind.SLOW_CODE, seen, diagnosis.time_us(layers), layers, NOTABLE_PCT, advice.CODE_IN_LAYER)


def _in_operators(recording: Recording, wrappers: str) -> pl.DataFrame:
    """For each layer that has any, its operators' time in a step."""
    spans, steps = recording["spans"], counted_steps(recording).filter(pl.col("pass") == Pass.OPERATORS)["step"]
    is_counted = pl.col("step").is_in(steps.implode())
    works = nesting.mask(spans, is_counted & (pl.col("kind") == SpanKind.OPERATOR) & ~named(spans, wrappers))
    is_outermost = works & (nesting.enclosing(nesting.indexes(spans["parent"]), works) < 0)
    outermost = spans.select("layer", "duration_ns").filter(is_outermost)
    return outermost.group_by("layer").agg(operators_us=pl.col("duration_ns").sum() / 1000 / max(1, len(steps)))
