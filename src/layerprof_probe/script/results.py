"""Chooses the loop that stands for a script, and writes what was recorded of it."""

from __future__ import annotations

import itertools
import json
import math
import platform
import statistics
import sys
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from types import CodeType

from .. import machine
from ..protocol.messages import FAILURE, SCRIPT_RESULT, Failure, Part, Pass, Pattern, Result, ScriptResult, Variation
from ..protocol.note_kinds import model_not_seen
from ..protocol.notes import Note
from ..runtimes import specs
from ..timing.variation import JUMP_NS
from .calls import Rank
from .notes import (
    rare_work_outside_models,
    runtimes_not_recorded,
    stalled_steps_left_out,
    step_is_a_request,
    step_is_a_turn,
    steps_not_recorded,
    workers_got_ahead,
)
from .sampler import functions
from .schedule import DRAINING_STEPS
from .take import Take, Turn

REQUEST_TITLE = "request"
NO_FORWARD = model_not_seen().text
#: Runtimes with no folder here, whose models a script may run all the same.
OTHER_RUNTIMES = {"tensorrt": "TensorRT", "ai_edge_litert": "LiteRT"}
#: Enough for each pass to have one.
FEW_STEPS = 4
#: Models stalled in a step if they took this many times as long as in its peers, and few steps did so.
STALL_RATIO, PEERS, MOST_STALLED = 1.4, 7, 1 / 8
#: A step is heavy if it takes this many times the middle one.
HEAVY_RATIO = 2
#: Work in a few steps gets a note if it is longer than a busy machine's pauses, and adds this share to the loop.
RARE_NS, RARE_SHARE = 20_000_000, 0.1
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
    variation = _variation(take.turns, workers > 0)
    if variation.pattern is not Pattern.SAME and not variation.in_time_only and (stalls := _without_stalls(take.turns)):
        notes.append(stalled_steps_left_out(stalls))
    if workers and not _without_lead(take.turns, workers):
        notes.append(workers_got_ahead())
    if variation.pattern is Pattern.SAME:
        notes += rare_work(take.turns)
        _without_heavy_samples(take.turns)
    ranges = [[*turn.ranges, *functions(turn.samples, loop)] for turn in take.turns]
    steps = [turn.step() for turn in take.turns]
    result = ScriptResult(steps, ranges, list(_parts(take)), take.is_training, variation, notes)
    (folder / SCRIPT_RESULT).write_text(json.dumps(result, default=vars), encoding="utf-8")


def _merit(take: Take) -> tuple[int, ...]:
    """Training or the user's own marks come first, however short. Among equals, the loop that took longest."""
    rank, count = take.signal.rank, len(take.turns)
    sure = rank if count and rank > Rank.MODEL else 0
    return sure, min(count, FEW_STEPS), rank, sum(turn.duration_ns for turn in take.turns), take.ended


def _why_no_steps(take: Take | None) -> str:
    if take is None:
        titles = " or ".join(spec.title for spec in specs() if spec.watch)
        return (
            f"No {titles} model was seen in this process. Models in other processes, or wholly inside a compiled "
            "function, cannot be seen. For several ranks: torchrun ... -m layerprof record -o DIR SCRIPT.py."
        )
    if take.set_aside:
        return f"No step could be counted: {' or '.join(take.set_aside)}."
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
    for reason, count in take.set_aside.items():
        yield steps_not_recorded(count, reason)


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


def _variation(turns: Sequence[Turn], has_workers: bool) -> Variation:
    """The wait for workers comes in bursts, which a trimmed mean would take for outliers."""
    if len({(tuple(turn.calls), frozenset(each.name for each in turn.ranges)) for turn in turns}) > 1:
        return Variation(Pattern.IRREGULAR)
    times = [turn.duration_ns for turn in turns if turn.pass_ in (Pass.LATENCY, Pass.LAYERS)]
    heavy = [time for time in times if time > HEAVY_RATIO * statistics.median(times) + JUMP_NS]
    if has_workers or len(heavy) > max(2, len(times) / 20):
        return Variation(Pattern.IRREGULAR, in_time_only=True)
    return Variation(Pattern.SAME)


def _without_lead(turns: Sequence[Turn], workers: int) -> bool:
    """Keeps the plain steps that came after the workers' lead was used up, in whole bursts, if there are any."""
    profiled = [place for place, turn in enumerate(turns[:5]) if turn.pass_ in (Pass.OPERATORS, Pass.MEMORY)]
    settled = max(profiled, default=-1) + 1 + DRAINING_STEPS
    runs = [
        list(run) for pass_, run in itertools.groupby(turns[settled:], lambda turn: turn.pass_) if pass_ is Pass.LATENCY
    ]
    kept = {id(turn) for run in runs for turn in run[len(run) % workers :]}
    for turn in turns if kept else ():
        if turn.pass_ is Pass.LATENCY and id(turn) not in kept:
            turn.pass_ = None
    return bool(kept)


def _without_stalls(turns: Sequence[Turn]) -> int:
    """Plain means are not trimmed. A step's peers made the same calls, on the next larger inputs that there are."""

    def size(turn: Turn) -> int:
        return sum(math.prod(shape) for _, shapes in turn.calls for shape in shapes)

    def in_models_ns(turn: Turn) -> int:
        return turn.duration_ns - sum(each.self_ns for each in turn.ranges)

    timed = sorted((turn for turn in turns if turn.pass_ in (Pass.LATENCY, Pass.LAYERS)), key=size)
    alike = defaultdict(list)
    for turn in timed:
        alike[tuple(title for title, _ in turn.calls)].append(turn)
    stalled = []
    for group in (each for each in alike.values() if len(each) >= PEERS):
        for place, turn in enumerate(group):
            peers = group[min(place, len(group) - PEERS) :][:PEERS]
            usual = statistics.median(in_models_ns(each) * max(1, size(turn) / max(1, size(each))) for each in peers)
            if in_models_ns(turn) > STALL_RATIO * usual + JUMP_NS:
                stalled.append(turn)
    if len(stalled) > MOST_STALLED * len(timed):
        return 0
    for turn in stalled:
        turn.pass_ = None
    return len(stalled)


def rare_work(turns: Sequence[Turn]) -> Iterator[Note]:
    """Trimming hides what a script does now and then, which may still be much of its time."""
    usual = statistics.median(turn.duration_ns for turn in turns)
    outside = [sum(each.self_ns for each in turn.ranges) for turn in turns]
    usual_outside = statistics.median(outside)
    extras = [time - usual_outside for time in outside if time - usual_outside > HEAVY_RATIO * usual + RARE_NS]
    if sum(extras) > RARE_SHARE * usual * len(turns):
        yield rare_work_outside_models(len(extras), len(turns), statistics.mean(extras))


def _without_heavy_samples(turns: Sequence[Turn]) -> None:
    """Sampled times are plain means, so they leave out the outliers that the latency is trimmed of."""
    usual = statistics.median(turn.duration_ns for turn in turns)
    for turn in turns:
        if turn.pass_ is Pass.FUNCTIONS and turn.duration_ns > HEAVY_RATIO * usual + JUMP_NS:
            turn.pass_ = None


def _parts(take: Take) -> Iterator[Part]:
    where = (platform.node(), machine.describe())
    for subject, session in take.sessions.items():
        context, recorded = take.contexts[subject], session.recorder.finish()
        # An interruption may have come between the end of a recorder's step and that of the turn.
        steps = [replace(step, warmup=True) if step.start_ns > take.ended_ns else step for step in session.steps]
        result = Result(subject.runtime, subject.facts(), steps, context.notes, None, *where, recorded)
        yield Part(context.folder.name, subject.name, result)
