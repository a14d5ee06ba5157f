"""What changed between two recordings of scripts, besides their layers: the wait for data, the code and the loop."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from layerprof_probe.protocol.messages import Pass, RangeKind

from ..._model.recording import Recording
from ..._model.schema import LoopKind
from ..measures.times import counted_steps
from ..tables import loop
from ..tables.summary import figures
from . import verdicts

DATA, CODE, WHOLE_LOOP = "Data", "Your code", "Whole loop"
#: A part must change by this much of a step to be faster or slower.
LEAST_SHARE = 0.02


@dataclass(frozen=True)
class Part:
    label: str
    a_us: float
    b_us: float
    verdict: str
    is_whole_loop: bool


def of_runs(a: Sequence[Recording], b: Sequence[Recording]) -> list[Part]:
    """From one recording a side, or from several that took turns in pairs."""
    first, second = ([_times_us(each) for each in side] for side in (a, b))
    step_us = max(figures(side[0]).latency_us or 0 for side in (a, b))
    labels = [label for label in (DATA, CODE) if any(each[label] for each in (*first, *second))]
    if min(loop.steps_pct(each) for each in (*a, *b)) < loop.MOSTLY_STEPS_PCT or _loops_part_from_steps(a, b):
        labels.append(WHOLE_LOOP)
    parts = []
    for label in labels:
        before, after = (np.array([each[label] for each in side]) for side in (first, second))
        if abs(after.mean() - before.mean()) < LEAST_SHARE * step_us:
            verdict = "same" if len(a) > 1 else "unsure"
        elif len(a) > 1:
            error, degrees = verdicts.error_of_steps(*(pl.concat(each["bursts"] for each in side) for side in (a, b)))
            share = min(1.0, step_us / before.mean()) if label == WHOLE_LOOP else 0
            verdict = _of_pairs(before + LEAST_SHARE * step_us, after + LEAST_SHARE * step_us, share * error, degrees)
        else:
            verdict = verdicts.far_apart(_samples_us(a[0], label), _samples_us(b[0], label))
        parts.append(Part(label, float(before.mean()), float(after.mean()), verdict, label == WHOLE_LOOP))
    return parts


def _loops_part_from_steps(a: Sequence[Recording], b: Sequence[Recording]) -> bool:
    """Whether one side has more than the other of what a usual step leaves out."""
    before, after = (
        np.array([_times_us(each)[WHOLE_LOOP] / (_step_us(each) or math.nan) for each in side]) for side in (a, b)
    )
    if len(a) < 2 or not abs(after.mean() - before.mean()) >= LEAST_SHARE:
        return False
    return _of_pairs(before, after) in ("faster", "slower")


def _of_pairs(a: verdicts.Matrix, b: verdicts.Matrix, steps_error: float = 0, degrees: int = 1) -> str:
    ratios = np.log(b / a)
    error = float(ratios.std(ddof=1)) / math.sqrt(len(ratios))
    change = verdicts.Change(float(ratios.mean()), error + 1e-12, len(ratios) - 1)
    verdict = verdicts.of_change(change.widened(steps_error, degrees))
    return verdicts.far_apart(a, b) if verdict == "unsure" else verdict


def _step_us(recording: Recording) -> float | None:
    return _paired_step_us(recording) or figures(recording).latency_us


def _paired_step_us(recording: Recording) -> float | None:
    """The mean of the steps that both sides timed, where they were compared step by step."""
    bursts = recording["bursts"]
    return float(bursts["duration_ns"].to_numpy().mean()) / 1000 if bursts["turn"].n_unique() > 1 else None


def _times_us(recording: Recording) -> dict[str, float]:
    summary, rows = figures(recording), loop.activities(recording)
    whole_us = float(rows["total_us"].sum()) / loop.step_count(recording)
    if step_us := _paired_step_us(recording):
        between_us = float(rows.filter(pl.col("kind").is_in([LoopKind.CALLS, LoopKind.RARE]))["total_us"].sum())
        whole_us = step_us + between_us / loop.step_count(recording)
    return {DATA: summary.data_us or 0, CODE: summary.code_us or 0, WHOLE_LOOP: whole_us or summary.latency_us or 0}


def _samples_us(recording: Recording, label: str) -> verdicts.Matrix:
    """In each unprofiled step. Workers deliver in bursts, so the mean stands beside them."""
    mean_us = _times_us(recording)[label]
    if label == WHOLE_LOOP:
        return np.full(verdicts.FEWEST_STEPS, mean_us)
    is_own = (pl.col("kind") == RangeKind.DATA) == (label == DATA)
    times = recording["ranges"].filter(is_own).group_by("step").agg(pl.col("self_ns").sum())
    steps = counted_steps(recording).filter(pl.col("pass") == Pass.LATENCY).join(times, on="step", how="left")
    return (steps["self_ns"].fill_null(0).to_numpy() / 1000 + mean_us) / 2
