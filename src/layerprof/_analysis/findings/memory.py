"""Findings about memory."""

import math
from collections.abc import Sequence

import polars as pl

from layerprof_probe.protocol.memory import Growth, Keeper, Memory, Piled
from layerprof_probe.protocol.notes import Note

from ..._model.recording import Recording
from ..._model.topics import FindingKind
from ..tables import holders, loop
from ..text import evidence
from ..text import memory_notes as says
from .diagnosis import Diagnosis, first_named
from .finding import Finding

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
        named = first_named(large)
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


def urgent(recording: Recording) -> list[Finding]:
    """Memory that ran out, or that will. These come before any finding about time."""
    memory = recording.manifest.memory or Memory()
    found = [
        _of_growth(recording, growth, [each for each in memory.growth if each.is_on_device == growth.is_on_device])
        for growth in memory.growth[: says.MOST_GROWING]
    ]
    found += [_of_pile(recording, each) for each in memory.piled]
    if ran_out := memory.ran_out:
        totals, place = holders.by_kind(recording), says.where(ran_out.place)
        seen = says.allocation_failed(
            place, ran_out.asked_bytes, ran_out.is_on_device, sum(totals.values()), says.kinds(totals)
        )
        if ran_out.killed_at_bytes:
            seen = says.process_was_killed(ran_out.killed_at_bytes, place)
        advice = says.to_free(ran_out, memory.held, memory.growth)
        found.insert(
            0, Finding(FindingKind.OUT_OF_MEMORY, seen, advice, None, [], 100, location=ran_out.place.location)
        )
    return found


def _of_growth(recording: Recording, growth: Growth, alike: Sequence[Growth]) -> Finding:
    """`alike` has all that grows in the same memory. The first of those has the forecast for them all."""
    rate = growth.bytes_per_step or 0
    whole_rate, all_rate = growth.whole_bytes_per_step, sum(each.whole_bytes_per_step for each in alike)
    process_rate = says.faster_process(alike) if growth is alike[0] else None
    has_forecast = growth is alike[0] and all_rate
    rise = sum(each.rise_per_step for each in alike)
    steps = None
    if growth.free_bytes and has_forecast:
        steps = _steps_to_fill(growth.free_bytes, process_rate or all_rate, rise)
    step_us = float(loop.activities(recording)["total_us"].sum()) / loop.step_count(recording)
    # Steps that keep ever more also take ever longer.
    seconds = steps * step_us / 1e6 if steps and not rise else None
    match growth.keeper:
        case Keeper.CYCLES:
            seen = says.garbage_waits(growth.holder, rate)
        case Keeper.NOTHING:
            seen = says.memory_grows_unheld(rate, steps, seconds, len(alike) > 1)
        case Keeper.LINE:
            seen = says.line_grew(growth.holder, growth.grown_bytes or 0)
        case _:
            seen = says.memory_grows(
                growth.holder,
                whole_rate,
                growth.nodes_per_step,
                growth.made_by,
                process_rate,
                steps,
                seconds,
                len(alike) > 1,
                growth.rise_per_step > 0,
                growth.process_bytes_per_step is None and not growth.is_on_device,
            )
    return _grows(recording, growth, seen, growth.grown_bytes or 0)


def _steps_to_fill(free_bytes: int, rate: float, rise: float) -> float:
    """Solves free = rate × steps + rise × steps² / 2."""
    return 2 * free_bytes / (rate + math.sqrt(rate**2 + 2 * rise * free_bytes))


def _of_pile(recording: Recording, piled: Piled) -> Finding:
    rate = piled.growth.whole_bytes_per_step
    seen = says.graph_piles_up(piled.activity, piled.growth.holder, rate, piled.calls)
    return _grows(recording, piled.growth, seen, rate * piled.calls)


def _grows(recording: Recording, growth: Growth, seen: Note, grown_bytes: float) -> Finding:
    pct = 100 * grown_bytes / max(1, grown_bytes, sum(holders.by_kind(recording).values()))
    return Finding(FindingKind.MEMORY_GROWS, seen, says.for_growth(growth), None, [], pct, location=growth.location)
