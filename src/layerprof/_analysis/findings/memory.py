"""Findings about memory. They follow those about time, since a share of one is no share of the other."""

import polars as pl

from ..._model.topics import FindingKind
from ..text import evidence
from .diagnosis import MOST_NAMED, Diagnosis, first_named
from .finding import NamedLayer

WORKSPACE_BYTES = 32 * 2**20
ACTIVATION_BYTES = 128 * 2**20
#: The least share of the peak, in percent, that a workspace or the saved activations must have.
WORKSPACE_PCT = 10
ACTIVATION_PCT = 50


def workspace(diagnosis: Diagnosis) -> None:
    output = pl.coalesce("output_bytes", "buffer_bytes", "allocated_bytes", 0)
    # Blocks that follow one another are not held at once.
    layers = diagnosis.all_layers.with_columns(
        pl.col("temp_bytes").clip(upper_bound=pl.col("peak_bytes").fill_null(2**62))
    )
    large = layers.filter(pl.col("temp_bytes") >= pl.max_horizontal(WORKSPACE_BYTES, 4 * output))
    if not large.height:
        return
    large = large.sort("temp_bytes", descending=True, maintain_order=True)
    name, temp_bytes = large.select("name", "temp_bytes").row(0)
    held = layers.select((pl.col("allocator_in_use_bytes").fill_null(0) + pl.col("temp_bytes")).max()).item()
    pct = 100 * temp_bytes / max(diagnosis.summary.peak_memory_bytes or held, temp_bytes)
    if pct >= WORKSPACE_PCT:
        kind, seen = FindingKind.OUTSIZED_WORKSPACE, evidence.large_workspace(name, temp_bytes)
        named = [NamedLayer(*row) for row in large.head(MOST_NAMED).select("name", "phase").rows()]
        diagnosis.add(kind, seen, diagnosis.advice(kind, large), named, pct, cost_bytes=temp_bytes)


def activations(diagnosis: Diagnosis) -> None:
    layers, peak = diagnosis.all_layers, diagnosis.summary.peak_memory_bytes
    has_backward = diagnosis.time_us(layers.filter(phase="backward")) > diagnosis.time_us(layers) / 10
    if not peak or not has_backward or layers["recomputed"].any():
        return
    saved = layers.filter(pl.col("phase") == "forward", pl.col("live_at_peak_bytes") > 0)
    saved = saved.sort("live_at_peak_bytes", descending=True, maintain_order=True)
    total = int(saved["live_at_peak_bytes"].sum())
    pct = 100 * total / peak
    if total >= ACTIVATION_BYTES and pct >= ACTIVATION_PCT:
        kind, seen = FindingKind.ACTIVATIONS, evidence.saved_activations(pct)
        diagnosis.add(kind, seen, diagnosis.advice(kind, saved), first_named(saved), pct, cost_bytes=total)
