"""Findings about memory. They follow those about time, since a share of one is no share of the other."""

from collections.abc import Iterator

import polars as pl

from layerprof_probe.protocol.amounts import size

from ..._model.situation import Advice
from .case import MOST_NAMED, Case, Finding

WORKSPACE_BYTES, ACTIVATION_BYTES = 32 * 2**20, 128 * 2**20
#: The least share of the peak, in percent, that a workspace or the saved activations must have.
WORKSPACE_PCT, ACTIVATION_PCT = 10, 50


def workspace(case: Case) -> Iterator[Finding]:
    output = pl.coalesce("output_bytes", "buffer_bytes", "allocated_bytes", 0)
    # Blocks that follow one another are not held at once.
    layers = case.all_layers.with_columns(pl.col("temp_bytes").clip(upper_bound=pl.col("peak_bytes").fill_null(2**62)))
    found = layers.filter(pl.col("temp_bytes") >= pl.max_horizontal(WORKSPACE_BYTES, 4 * output))
    if not found.height:
        return
    found = found.sort("temp_bytes", descending=True, maintain_order=True)
    name, most = found.select("name", "temp_bytes").row(0)
    held = layers.select((pl.col("allocator_in_use_bytes").fill_null(0) + pl.col("temp_bytes")).max()).item()
    if (share := 100 * most / max(case.figures.peak_memory_bytes or held, most)) >= WORKSPACE_PCT:
        evidence = f"{name} takes {size(most)} of temporary memory, several times the size of its output."
        advice = "Cap the library's workspace, split the batch, or replace the layer with one that needs less."
        yield Finding(
            "outsized workspace", found["name"].head(MOST_NAMED).to_list(), evidence, advice, share, None, most
        )


def activations(case: Case) -> Iterator[Finding]:
    layers, peak = case.all_layers, case.figures.peak_memory_bytes
    has_backward = case.time_us(layers.filter(phase="backward")) > case.time_us(layers) / 10
    if not peak or not has_backward or layers["recomputed"].any():
        return
    saved = layers.filter(pl.col("phase") == "forward", pl.col("live_at_peak_bytes") > 0)
    saved = saved.sort("live_at_peak_bytes", descending=True, maintain_order=True)
    total = int(saved["live_at_peak_bytes"].sum())
    if total >= ACTIVATION_BYTES and (share := 100 * total / peak) >= ACTIVATION_PCT:
        evidence = f"{share:.0f}% of the peak memory is activations that the forward pass saves for the backward one."
        advice = case.advice(
            "activations", Advice("Recompute them in the backward pass, by checkpointing each block."), saved
        ).text
        listed = saved["name"].unique(maintain_order=True).head(MOST_NAMED).to_list()
        yield Finding(
            "activations", listed, f"{evidence} That matters if memory limits the batch.", advice, share, None, total
        )
