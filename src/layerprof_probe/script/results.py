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
from ..protocol.messages import (
    FAILURE,
    SCRIPT_RESULT,
    Failure,
    Part,
    Result,
    ScriptResult,
    ScriptStep,
)
from ..protocol.note_kinds import model_not_seen
from ..protocol.notes import Note
from ..runtimes import OTHER_RUNTIMES, specs
from .calls import Rank
from .notes import (
    runtimes_not_recorded,
    step_is_a_request,
    step_is_a_turn,
)
from .sampler import functions
from .take import Take, Turn

REQUEST_TITLE = "request"
NO_FORWARD = model_not_seen().text
#: Enough for each pass to have one.
FEW_STEPS = 4
#: The note on what a step is lists this many kinds of call.
MOST_LISTED = 6


def save(
    folder: Path,
    takes: Sequence[Take],
    loop: Collection[CodeType],
    warnings: Sequence[Note],
    workers: int,
    failure: str | None,
) -> None:
    take = max(takes, key=_merit, default=None)
    if take is not None and not take.sessions and take.signal.rank is Rank.MARK:
        take = None
    if failure or take is None or not take.turns:
        why = f"{failure}layerprof could not go on recording." if failure else _why_no_steps(take)
        message = " ".join([why, *(each.text for each in [*warnings, *_unseen()])])
        (folder / FAILURE).write_text(json.dumps(vars(Failure(message, refused=not failure))), encoding="utf-8")
        return
    notes = [*_notes(take), *warnings, *_unseen()]
    if take.is_training and not take.has_model:
        notes.append(model_not_seen())
    steps = [*(_as_message(turn, loop) for turn in take.turns), *take.interrupted]
    steps.sort(key=lambda step: step.start_ns)
    result = ScriptResult(steps, list(_parts(take)), take.is_training, workers, notes)
    (folder / SCRIPT_RESULT).write_text(json.dumps(result, default=vars), encoding="utf-8")


def _as_message(turn: Turn, loop: Collection[CodeType]) -> ScriptStep:
    assert turn.pass_ is not None
    return ScriptStep(
        turn.number,
        turn.pass_,
        turn.start_ns,
        turn.duration_ns,
        outside_ns=sum(each.self_ns for each in turn.ranges),
        ranges=[*turn.ranges, *functions(turn.samples, loop)],
        calls=[title for title, _ in turn.calls],
        input_size=sum(math.prod(shape) for _, shapes in turn.calls for shape in shapes),
        fingerprint=hash((tuple(turn.calls), frozenset(each.name for each in turn.ranges))),
    )


def _merit(take: Take) -> tuple[int, ...]:
    """Training or the user's own marks come first, however short. Among equals, the loop that took longest."""
    rank, count = take.signal.rank, len(take.turns)
    sure = rank if count and rank > Rank.MODEL else 0
    return sure, min(count, FEW_STEPS), rank, sum(turn.duration_ns for turn in take.turns), take.ended


def _why_no_steps(take: Take | None) -> str:
    if take is None:
        titles = " or ".join(spec.title for spec in specs() if spec.watch)
        launchers = " or ".join(spec.launcher for spec in specs() if spec.launcher)
        return (
            f"No {titles} model was seen in this process. Models in other processes, or wholly inside a compiled "
            f"function, cannot be seen. For several ranks: {launchers} ... -m layerprof record -o DIR SCRIPT.py."
        )
    if take.interrupted:
        reasons = dict.fromkeys(str(step.interruption) for step in take.interrupted)
        return f"No step could be counted: {' or '.join(reasons)}."
    return (
        f"There were too few steps: the loop made {take.ended} turn(s), each ending with a {take.signal.title}, and "
        f"the first {max(1, take.skip)} are left out. Run it for longer, lower --skip, or use layerprof run."
    )


def _unseen() -> Iterator[Note]:
    others = {spec.packages[0].name: spec.title for spec in specs() if not spec.watch}
    if titles := [title for name, title in {**OTHER_RUNTIMES, **others}.items() if name in sys.modules]:
        yield runtimes_not_recorded(titles)


def _notes(take: Take) -> Iterator[Note]:
    describe = list(_contents(take.turns)), len(take.turns), max(1, take.skip)
    if take.signal.title == REQUEST_TITLE:
        yield step_is_a_request(*describe)
    else:
        yield step_is_a_turn(take.signal.title, *describe)


def _contents(turns: Sequence[Turn]) -> Iterator[str]:
    """The most frequent calls, and how many of each a step has."""
    counts = [Counter(_TITLES.get(title, title) for title, _ in turn.calls) for turn in turns]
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


def _parts(take: Take) -> Iterator[Part]:
    where = (platform.node(), machine.describe())
    for subject, session in take.sessions.items():
        context, recorded = take.contexts[subject], session.recorder.finish()
        # An interruption may have come between the end of a recorder's step and that of the turn.
        steps = [replace(step, warmup=True) if step.start_ns > take.ended_ns else step for step in session.steps]
        result = Result(subject.runtime, subject.facts(), steps, context.notes, None, *where, recorded)
        yield Part(context.folder.name, subject.name, result)
