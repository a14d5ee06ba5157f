"""Chooses the loop that stands for a script, and writes what was recorded of it."""

from __future__ import annotations

import json
import math
import platform
import sys
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from types import CodeType

from .. import machine
from ..protocol.commands import Failure, FailureKind
from ..protocol.messages import (
    FAILURE,
    SCRIPT_RESULT,
    Part,
    Result,
    ScriptResult,
    ScriptStep,
)
from ..protocol.note_kinds import model_not_seen
from ..protocol.notes import Note
from ..runtimes import OTHER_RUNTIMES, specs
from .calls import Priority
from .loop_recording import Iteration, LoopRecording
from .notes import (
    runtimes_not_recorded,
    step_is_a_request,
    step_is_a_turn,
)
from .sampler import functions

REQUEST_TITLE = "request"
#: Enough for each pass to have one.
FEW_STEPS = 4
#: The note on what a step is lists this many kinds of call.
MOST_LISTED = 6


def save(
    folder: Path,
    recordings: Sequence[LoopRecording],
    loop: Collection[CodeType],
    warnings: Sequence[Note],
    workers: int,
    failure: str | None,
) -> None:
    recording = max(recordings, key=_importance, default=None)
    if recording is not None and not recording.sessions and recording.signal.priority is Priority.MARK:
        recording = None
    if failure or recording is None or not recording.iterations:
        why = "layerprof could not go on recording." if failure else _why_no_steps(recording)
        message = " ".join([why, *(each.text for each in [*warnings, *_unseen()])])
        kind = FailureKind.RAISED if failure else FailureKind.REFUSED
        (folder / FAILURE).write_text(json.dumps(vars(Failure(kind, message, failure or ""))), encoding="utf-8")
        return
    recording.move_to_device_clock()
    notes = [*_notes(recording), *warnings, *_unseen()]
    if recording.is_training and not recording.has_model:
        notes.append(model_not_seen())
    steps = [*(_as_message(iteration, loop) for iteration in recording.iterations), *recording.interrupted]
    steps.sort(key=lambda step: step.start_ns)
    result = ScriptResult(
        steps, list(_parts(recording)), recording.is_training, workers, notes, recording.steps_with_lead
    )
    (folder / SCRIPT_RESULT).write_text(json.dumps(result, default=vars), encoding="utf-8")


def _as_message(iteration: Iteration, loop: Collection[CodeType]) -> ScriptStep:
    assert iteration.pass_ is not None
    ranges = iteration.times.ranges.values()
    return ScriptStep(
        iteration.number,
        iteration.pass_,
        iteration.start_ns,
        iteration.times.duration_ns,
        outside_ns=sum(each.self_ns for each in ranges),
        ranges=[*ranges, *functions(iteration.samples, loop)],
        calls=[title for title, _ in iteration.calls],
        input_size=sum(math.prod(shape) for _, shapes in iteration.calls for shape in shapes),
        fingerprint=hash((tuple(iteration.calls), frozenset(each.name for each in ranges))),
    )


def _importance(recording: LoopRecording) -> tuple[int, ...]:
    """Training or the user's own marks come first, however short. Among equals, the loop that took longest."""
    priority, count = recording.signal.priority, len(recording.iterations)
    is_main_loop = count > 0 and priority > Priority.MODEL
    total_ns = sum(iteration.times.duration_ns for iteration in recording.iterations)
    return priority if is_main_loop else 0, min(count, FEW_STEPS), priority, total_ns, recording.ended


def _why_no_steps(recording: LoopRecording | None) -> str:
    if recording is None:
        titles = " or ".join(spec.title for spec in specs() if spec.watch)
        launchers = " or ".join(spec.launcher for spec in specs() if spec.launcher)
        return (
            f"No {titles} model was seen in this process. Models in other processes, or wholly inside a compiled "
            f"function, cannot be seen. For several ranks: {launchers} ... -m layerprof record -o DIR SCRIPT.py."
        )
    if recording.interrupted:
        reasons = dict.fromkeys(str(step.interruption) for step in recording.interrupted)
        return f"No step could be counted: {' or '.join(reasons)}."
    return (
        f"There were too few steps: the loop made {recording.ended} turn(s), each ending with a "
        f"{recording.signal.title}, and the first {max(1, recording.skip)} are left out. Run it for longer, "
        "lower --skip, or use layerprof run."
    )


def _unseen() -> Iterator[Note]:
    others = {spec.packages[0].name: spec.title for spec in specs() if not spec.watch}
    if titles := [title for name, title in {**OTHER_RUNTIMES, **others}.items() if name in sys.modules]:
        yield runtimes_not_recorded(titles)


def _notes(recording: LoopRecording) -> Iterator[Note]:
    calls, steps, skipped = list(_contents(recording.iterations)), len(recording.iterations), max(1, recording.skip)
    if recording.signal.title == REQUEST_TITLE:
        yield step_is_a_request(calls, steps, skipped)
    else:
        yield step_is_a_turn(recording.signal.title, calls, steps, skipped)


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
        result = Result(models.runtime, models.facts(), steps, context.notes, None, *where, recorded)
        yield Part(context.folder.name, models.name, result)
