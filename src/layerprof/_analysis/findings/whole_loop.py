"""Findings about what a script's loop does besides its steps. Their cost is shared out over the steps."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

from layerprof_probe.protocol.messages import LOADER_START, Cause

from ..._correlate.loop import IDLE_AFTER_SYNC, RARE_IN_MODELS, RARE_LOADING, STARTING_WORKERS
from ..._model.recording import Recording
from ..._model.schema import LoopKind
from ..._model.situation import Advice
from ..._model.topics import FindingKind
from ..tables import loop, summary
from ..text import advice, evidence
from .diagnosis import LEAST_PCT, Diagnosis
from .finding import Finding
from .whole_step import KEPT_WORKERS_SHARE

#: Work that was seen once may never come again. It is a finding only if it took this long.
ONCE_US = 1_000_000
#: So many things, such as an evaluation, may be compiled for the first time in the middle of a loop.
FIRST_COMPILES = 2
SLOWED_PCT = 15


def other_activities(diagnosis: Diagnosis, diagnose: Callable[[Recording], list[Finding]]) -> None:
    recording = diagnosis.recording
    own = {each.manifest.activity: each for each in recording.activities}
    for row in loop.activities(recording).to_dicts():
        if row["kind"] in (LoopKind.STEPS, LoopKind.INNER_CALLS) or (row["loop_pct"] or 0) < LEAST_PCT:
            continue
        if row["kind"] == LoopKind.RARE and not _may_come_again(recording, row):
            continue
        cost_us = row["total_us"] / loop.step_count(recording)
        activity = own.get(row["name"])
        inner = list(_scaled(diagnose(activity), row, cost_us, _slowed_pct(activity, row))) if activity else []
        diagnosis.findings += inner
        if 2 * sum(each.stake_pct for each in inner) < row["loop_pct"]:
            _add_whole(diagnosis, row, cost_us)


def _may_come_again(recording: Recording, row: dict[str, Any]) -> bool:
    if row["name"] == Cause.COMPILING:
        compilation = recording.manifest.compilation
        return bool(compilation and compilation.recompiles) or row["calls"] > FIRST_COMPILES
    return bool(row["recurs"]) or row["total_us"] >= ONCE_US


def _slowed_pct(activity: Recording, row: dict[str, Any]) -> float | None:
    """Very short calls run with cold caches after our work between them. None where that is slight."""
    pct = 100 * ((summary.figures(activity).latency_us or 0) / row["duration_us"] - 1) if row["duration_us"] else 0
    return pct if pct > SLOWED_PCT else None


def _scaled(
    findings: list[Finding], row: dict[str, Any], cost_us: float, slowed_pct: float | None
) -> Iterator[Finding]:
    """Their layers are the activity's, and no rows of the steps' table."""
    for each in findings:
        share = min(1, each.stake_pct / 100)
        # A large layer is the steps' to name, since it is most often the same model.
        if each.cost_us and each.kind is not FindingKind.DOMINANT_LAYER and share * row["loop_pct"] >= LEAST_PCT:
            seen = evidence.within_activity(row["loop_pct"], row["name"], each.evidence.text, slowed_pct)
            figures = {"stake_pct": share * row["loop_pct"], "cost_us": share * cost_us}
            gain_us = each.gain_us and each.gain_us / each.cost_us * share * cost_us
            yield replace(each, evidence=seen, layers=[], gain_us=gain_us, **figures)


def _add_whole(diagnosis: Diagnosis, row: dict[str, Any], cost_us: float) -> None:
    kind = FindingKind.OTHER_CALLS if row["kind"] == LoopKind.CALLS else FindingKind.RARE_WORK
    code = dict(diagnosis.recording["lines"].rows()).get(row["location"], "")
    situation = replace(diagnosis.situation, rare_work=(row["function"] or "", code))
    if row["name"] == Cause.COMPILING:
        kind = FindingKind.RECOMPILES
    elif row["name"] == IDLE_AFTER_SYNC:
        kind = FindingKind.SYNCS
    elif row["name"] == RARE_LOADING:
        kind = FindingKind.WAITING_FOR_DATA
    elif row["name"] == STARTING_WORKERS:
        kind, situation = FindingKind.WAITING_FOR_DATA, replace(situation, types=[LOADER_START])
    remedy: Advice = advice.for_finding(diagnosis.recording, kind, situation)
    if row["name"] == Cause.GARBAGE:
        remedy = advice.LESS_GARBAGE
    elif row["name"] in RARE_IN_MODELS:
        remedy = advice.SLOW_STEPS
    gain_us = KEPT_WORKERS_SHARE * cost_us if row["name"] == STARTING_WORKERS else None
    figures = [row[name] for name in ("loop_pct", "name", "calls", "duration_us", "function", "location")]
    figures.append(row["kind"] == LoopKind.RARE)
    seen = evidence.time_in_activity(*figures)
    diagnosis.add(kind, seen, remedy, [], row["loop_pct"], cost_us, None, gain_us, row["location"])
