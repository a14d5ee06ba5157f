"""Chooses the loop that stands for a script, and writes what was recorded of it."""

from __future__ import annotations

import json
import platform
import statistics
import sys
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from types import CodeType

from .. import machine
from ..protocol.commands import Failure, FailureKind
from ..protocol.memory import RAN_OUT, Memory
from ..protocol.messages import (
    FAILURE,
    SCRIPT_RESULT,
    Activity,
    LoopResult,
    Part,
    Pass,
    RangeKind,
    RangeTime,
    Result,
    Role,
    ScriptResult,
    ScriptStep,
    Threads,
)
from ..protocol.note_kinds import model_not_seen
from ..protocol.notes import Note
from ..runtimes import OTHER_RUNTIMES, specs
from . import activities
from .calls import Priority
from .functions import Functions
from .loop_recording import Iteration, LoopRecording
from .loops import Loops
from .notes import (
    ended_before_layers,
    layers_were_timed_alone,
    loader_shares_the_core,
    other_requests,
    other_threads_are_in_layers,
    recording_was_cut,
    runtimes_not_recorded,
    short_wait_is_unseen,
    step_is_a_request,
    step_is_a_turn,
)
from .schedule import FEW_STEPS

#: The note on what a step is lists this many kinds of call.
MOST_LISTED = 6
#: A loader that the steps wait for during this share of their time is busy throughout them.
BUSY_LOADER_SHARE = 0.2


def save(
    folder: Path,
    loops: Loops,
    warnings: Sequence[Note],
    script_folder: Path,
    memory: Memory | None,
    threads: Threads,
    is_final: bool,
) -> None:
    """Unless `is_final`, the recording goes on, and only what is complete is written."""
    aside = {signal.key for activity in loops.activities.listed for signal in activity.boundaries}
    aside |= set(filter(loops.is_superseded, loops.recordings))
    candidates = [each for key, each in loops.recordings.items() if key not in aside or each is loops.main]
    recording = max(candidates, key=_importance, default=None) if is_final else loops.main
    if recording is not None and not recording.sessions and recording.signal.priority is Priority.MARK:
        recording = None
    if recording is None or not recording.iterations:
        has_failed_early = recording is None and loops.has_raised
        why = "It failed before its first step." if has_failed_early else _why_no_steps(recording)
        message = " ".join([why, *(each.text for each in [*warnings, *_unseen()])])
        _write(folder / FAILURE, Failure(FailureKind.REFUSED, message))
        return
    main = _of_loop(recording, loops.functions)
    main.notes.extend([*warnings, *_unseen()])
    if recording.is_training and not recording.has_model:
        main.notes.append(model_not_seen())
    if not recording.is_complete and not recording.schedule.has_had(Pass.LAYERS):
        main.notes.append(ended_before_layers(len(recording.iterations)))
    if recording.shares_its_trace:
        main.notes.append(other_threads_are_in_layers())
    elif recording.has_held_others:
        main.notes.append(layers_were_timed_alone())
    others = [each for each in candidates if each.signal.is_request and each is not recording]
    if others and recording.signal.is_request:
        main.notes.append(other_requests({each.signal.title: _usual_ns(each) for each in others[:MOST_LISTED]}))
    if recording.was_hurried:
        main.notes.append(recording_was_cut(len(recording.iterations)))
    log, listed = loops.logs.get(recording.signal.key), loops.activities.listed
    turns = log.finished(loops.functions, listed) if log else []
    if log and log.unseen_wait_ns:
        main.notes.append(short_wait_is_unseen(log.unseen_wait_ns))
    activities = [_of_activity(each, number, loops, is_final) for number, each in enumerate(listed)]
    _write(folder / SCRIPT_RESULT, ScriptResult(main, turns, activities, str(script_folder), memory, threads))


def save_ran_out(folder: Path, memory: Memory) -> None:
    _write(folder / RAN_OUT, memory)


def save_failure(folder: Path, details: str) -> None:
    _write(folder / FAILURE, Failure(FailureKind.RAISED, "layerprof could not go on recording.", details))


def _write(file: Path, content: object) -> None:
    """The process may be killed at any moment, and an earlier result is better than half of this one."""
    partial = file.with_suffix(".partial")
    partial.write_text(json.dumps(content, default=vars), encoding="utf-8")
    partial.replace(file)


def _of_activity(activity: activities.Activity, number: int, loops: Loops, is_final: bool) -> Activity:
    """One that has been joined to another has that one's name."""
    own = [loops.recordings[each.key] for each in activity.boundaries if each.key in loops.recordings]
    recording = max(own, key=lambda each: len(each.iterations), default=None)
    is_ready = recording and recording.iterations and (is_final or recording.is_complete) and activity.number == number
    loop = _of_loop(recording, loops.functions) if recording and is_ready else None
    return Activity(activity.full_name, activity.location, loop, activity.is_part_of_steps)


def _of_loop(recording: LoopRecording, loop: Collection[CodeType]) -> LoopResult:
    recording.move_to_device_clock()
    functions = Functions(loop, (sample for iteration in recording.iterations for sample in iteration.samples))
    in_workers = recording.loader.workers_samples.per_batch() if recording.loader.workers_samples else []
    steps = [*(_as_message(each, functions, in_workers) for each in recording.iterations), *recording.interrupted]
    steps.sort(key=lambda step: step.start_ns)
    if recording.parts is None:
        recording.parts = list(_parts(recording))
    notes, workers = list(_notes(recording)), recording.loader.workers
    return LoopResult(steps, recording.parts, recording.is_training, workers, notes, recording.steps_with_lead)


def _as_message(iteration: Iteration, functions: Functions, in_workers: Sequence[RangeTime]) -> ScriptStep:
    """`in_workers` has the times of one batch."""
    assert iteration.pass_ is not None
    ranges = iteration.times.ranges.values()
    sampled = functions.times(iteration.samples)
    if iteration.pass_ is Pass.FUNCTIONS:
        batches = max((each.calls or 0 for each in ranges if each.kind is RangeKind.DATA), default=0)
        sampled += [replace(each, duration_ns=batches * each.duration_ns) for each in in_workers]
    return ScriptStep(
        iteration.number,
        iteration.pass_,
        iteration.start_ns,
        iteration.times.duration_ns,
        outside_ns=iteration.outside_ns,
        ranges=[*ranges, *sampled],
        calls=[title for title, _ in iteration.calls],
        input_size=iteration.input_size,
        fingerprint=hash((tuple(iteration.calls), frozenset(each.name for each in ranges))),
    )


def _usual_ns(recording: LoopRecording) -> int:
    """Profiled steps are longer, and only stand in where there is no other."""
    recording.move_to_device_clock()
    plain = [each for each in recording.iterations if each.pass_ is Pass.LATENCY] or recording.iterations
    return round(statistics.median([each.times.duration_ns for each in plain] or [0]))


def _importance(recording: LoopRecording) -> tuple[int, ...]:
    """Training or the user's own marks come first, however short. Among equals, the loop that took longest."""
    priority, count = recording.signal.priority, len(recording.iterations)
    is_main_loop = count > 0 and priority > Priority.MODEL
    total_ns = sum(iteration.times.duration_ns for iteration in recording.iterations)
    if recording.signal.is_request and count:
        # Short calls are followed more often than long ones.
        total_ns = _usual_ns(recording) * max(recording.ended, recording.requests)
    return priority if is_main_loop else 0, min(count, FEW_STEPS), priority, total_ns, recording.ended


def _why_no_steps(recording: LoopRecording | None) -> str:
    if recording is None:
        *first, last = (spec.title for spec in specs() if spec.watch)
        launchers = " or ".join(spec.launcher for spec in specs() if spec.launcher)
        return (
            f"No {', '.join(first)} or {last} model was seen in this process. Code that is neither in a module nor "
            "in a compiled function cannot be seen, and nor can other processes. For several ranks: "
            f"{launchers} ... -m layerprof record -o DIR SCRIPT.py."
        )
    if recording.interrupted:
        reasons = dict.fromkeys(str(step.interruption) for step in recording.interrupted)
        return f"No step could be counted: {' or '.join(reasons)}."
    return (
        f"There were too few steps: the loop made {recording.ended} turn(s), each ending with a "
        f"{recording.signal.title}, and the first {max(1, recording.skip)} are left out. Run it for longer, "
        "lower --skip, or use layerprof run."
    )


def unwatched_runtimes() -> dict[str, str]:
    """Their titles, by their packages."""
    return {**OTHER_RUNTIMES, **{spec.packages[0].name: spec.title for spec in specs() if not spec.watch}}


def _unseen() -> Iterator[Note]:
    if titles := [title for name, title in unwatched_runtimes().items() if name in sys.modules]:
        yield runtimes_not_recorded(titles)


def _notes(recording: LoopRecording) -> Iterator[Note]:
    calls, steps, skipped = list(_contents(recording.iterations)), len(recording.iterations), max(1, recording.skip)
    if recording.signal.is_request:
        yield step_is_a_request(calls, steps, skipped)
    else:
        yield step_is_a_turn(recording.signal.title, calls, steps, skipped)
    has_thread = recording.loader.queued and not recording.loader.workers
    if has_thread and machine.cores() == 1 and _data_share(recording.iterations) > BUSY_LOADER_SHARE:
        yield loader_shares_the_core()


def _data_share(iterations: Sequence[Iteration]) -> float:
    ranges = [each for iteration in iterations for each in iteration.times.ranges.values()]
    waited_ns = sum(each.self_ns for each in ranges if each.kind is RangeKind.DATA)
    return waited_ns / max(1, sum(iteration.times.duration_ns for iteration in iterations))


def _contents(iterations: Sequence[Iteration]) -> Iterator[str]:
    """The most frequent calls, and how many of each a step has."""
    counts = [Counter(_TITLES.get(title, title) for title, _ in iteration.calls) for iteration in iterations]
    totals: Counter[str] = sum(counts, Counter())
    for title, _ in totals.most_common(MOST_LISTED):
        least, most = min(each[title] for each in counts), max(each[title] for each in counts)
        yield f"{most} × {title}" if least == most else f"{least} to {most} × {title}"
    if len(totals) > MOST_LISTED:
        yield f"and {len(totals) - MOST_LISTED} more"


_TITLES = {
    "backward": "backward pass",
    "forward": "loss",
    "optimizer": "optimizer step",
}


def _parts(recording: LoopRecording) -> Iterator[Part]:
    where = (platform.node(), machine.describe())
    for models, session in recording.sessions.items():
        context, recorded = recording.contexts[models], session.recorder.finish()
        # An interruption may have come between the end of a recorder's step and that of the iteration.
        steps = [replace(step, warmup=True) if step.start_ns > recording.ended_ns else step for step in session.steps]
        usage = models.usage(max(recording.waits_ns, key=recording.waits_ns.__getitem__, default=None))
        if usage and usage.models and (line := recording.line_of_model):
            usage = replace(usage, lines={**usage.lines, Role.MODEL_CALL: line})
        facts = replace(models.facts(), inputs=recording.inputs.get(models, []), usage=usage)
        result = Result(models.runtime, facts, steps, context.notes, None, *where, recorded)
        yield Part(context.folder.name, models.name, result)
