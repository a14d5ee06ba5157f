"""Records two scripts in turns, until it is clear which is faster."""

import functools
import secrets
import statistics
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import msgspec
import polars as pl

from layerprof_probe.protocol.messages import Progress, ScriptRequest
from layerprof_probe.protocol.trials import TrialRequest, TrialResult

from ..._analysis.diff import script_parts, speed, training
from ..._analysis.diff.accuracy import Checked
from ..._analysis.diff.rules import Rule
from ..._analysis.diff.verdicts import FEWEST_PROCESSES, FEWEST_STEPS
from ..._analysis.tables.summary import figures
from ..._correlate.loop import Loop
from ..._correlate.merge import merge
from ..._model.errors import InputError
from ..._model.recording import Recording
from ..cpu_peaks import with_peaks
from . import result
from .trials import Job, Trials, check_ran

USUAL_SECONDS, MOST_ROUNDS = 60, 10
#: So many steps of each script are timed, so that a checkpoint in every hundredth shows.
LEAST_STEPS = 200
#: The few steps of the latency do not stand for the others if they are this many times as long or as short.
UNLIKE_RATIO = 1.15


@dataclass(frozen=True)
class Limits:
    """Each is None where the user gave none."""

    steps: int | None
    seconds: float | None
    rounds: int | None
    timeout: float | None


def measure_both(
    trials: Trials,
    commands: Sequence[Sequence[str]],
    limits: Limits,
    rules: Sequence[Rule],
    progress: Progress,
) -> tuple[Recording, Recording]:
    steps, rounds = limits.steps, limits.rounds
    seconds, began = limits.seconds or USUAL_SECONDS, time.monotonic()
    each_seconds = None if steps else seconds / FEWEST_PROCESSES
    requests = [
        ScriptRequest(None, steps, True, list(command), seconds=each_seconds, least_steps=LEAST_STEPS)
        for command in commands
    ]
    sides: tuple[list[Recording], list[Recording]] = ([], [])
    values: tuple[list[TrialResult], list[TrialResult]] = ([], [])
    pairing = secrets.token_hex(8)
    for done in range(1, (rounds or MOST_ROUNDS) + 1):
        # The first round shows the scripts as they are, and the others whether only their random numbers differ.
        jobs = [Job(request, TrialRequest(forces_streams=done > 1), limits.timeout) for request in requests]
        processes = trials.round(jobs, functools.partial(progress, f"Recording both, run {done}", 0, 0), needed=2)
        loops = {}
        for side, process in sorted(enumerate(processes), key=lambda each: each[1].failure is None):
            values[side].append(check_ran(process, f"{'AB'[side]}: {commands[side][0]}"))
            recording, loops[side] = _read(process.folder, commands[side][0], "AB"[side], done - 1)
            sides[side].append(recording)
        compared_ns = _times_to_compare([loops[0], loops[1]], [side[-1] for side in sides])
        for recordings, times_ns in zip(sides, compared_ns, strict=True):
            recordings[-1] = recordings[-1].replace(bursts=_bursts(times_ns, done - 1))
        a, b = (_joined(side, pairing) for side in sides)
        b.manifest.comparison = {}
        is_late = (time.monotonic() - began) * (done + 1) / done > seconds
        pace = speed.between(a, b)
        if not rounds and done >= FEWEST_PROCESSES and (is_late or (pace and pace.is_clear)):
            break
    losses = training.agreement(*values)
    checked = Checked(rules=list(map(str, rules)), losses=losses, parts=script_parts.of_runs(*sides))
    b.manifest.comparison = msgspec.to_builtins(checked)
    return with_peaks(a, progress), with_peaks(b, progress)


def _read(folder: Path, script: str, letter: str, process: int) -> tuple[Recording, Loop]:
    try:
        recording, loop = result.read_with_loop(folder, script)
    except InputError as error:
        raise InputError(f"{letter}: {error.message}", error.failure) from None
    if not figures(recording).latency_us:
        raise InputError(f"{letter}: {script} has too few steps to time. Run it for longer.")
    return recording.replace(steps=recording["steps"].with_columns(process=process)), loop


def _times_to_compare(loops: Sequence[Loop], recordings: Sequence[Recording]) -> list[dict[int, float]]:
    """The latency, or all the plain steps where its few cannot stand for them. Every process takes the same few."""
    latencies_ns = [1000 * (figures(each).latency_us or 0) for each in recordings]
    common = sorted(set.intersection(*(set(loop.plain_steps_ns) for loop in loops)))
    if len(common) >= FEWEST_STEPS:
        sides = [{number: loop.plain_steps_ns[number] for number in common} for loop in loops]
        ratios = [statistics.fmean(side.values()) / each for side, each in zip(sides, latencies_ns, strict=True)]
        if any(loop.inputs_vary for loop in loops) or not 1 / UNLIKE_RATIO < min(ratios) <= max(ratios) < UNLIKE_RATIO:
            return sides
    return [{0: each} for each in latencies_ns]


def _bursts(times_ns: dict[int, float], process: int) -> pl.DataFrame:
    frame = pl.DataFrame({"turn": list(times_ns), "duration_ns": [round(each) for each in times_ns.values()]})
    return frame.with_columns(process=process, example=0, steps=1)


def _joined(recordings: Sequence[Recording], pairing: str) -> Recording:
    whole = merge(recordings)
    whole.manifest.pairing = pairing
    return whole
