"""Finds each row's error so far and its local error, from the reference and the other model's stored tensors.

The local error is what is left when the reference is given the other model's value at every earlier pair.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from ..runtime import Arrays, Examiner, Tap
from .error import Error
from .protocol import Candidate, Examination, RowError
from .store import Store

#: Tensors whose names or shapes leave doubt are a pair only from this cosine.
LEAST_COSINE = 0.5
#: An error does not heal by this much on its way to the outputs, so a pair that is further off is a false one.
MOST_HEALING_DB = 40
#: The other model's tensor as it is, or with its channels moved from last to second.
LAYOUTS: tuple[Callable[[Any], Any], ...] = (
    lambda array: array,
    lambda array: array.transpose(0, -1, *range(1, array.ndim - 1)) if array.ndim > 3 else None,
)


@dataclass
class _Trial:
    candidate: Candidate
    layout: Callable[[Any], Any]
    error: Error = field(default_factory=Error)
    #: The reference's, by example.
    shapes: dict[int, tuple[int, ...]] = field(default_factory=dict)
    is_reshaped: bool = False

    def value(self, store: Store, example: int, shape: tuple[int, ...]) -> Any | None:
        stored = store.get(self.candidate.other, example)
        array = None if stored is None else self.layout(stored)
        if array is None:
            return None
        # A blocked layout pads the channels.
        if array.ndim == len(shape) > 3 and array.shape[2:] == shape[2:] and 0 < array.shape[1] - shape[1] < 16:
            array = array[:, : shape[1]]
        if array.size != math.prod(shape):
            return None
        self.is_reshaped |= array.squeeze().shape != tuple(size for size in shape if size != 1)
        return array.reshape(shape)


def row_errors(
    examiner: Examiner, examples: Sequence[Arrays], asked: Examination, store: Store
) -> tuple[list[RowError], list[Arrays] | None]:
    """In the order in which the reference makes them. With the outputs of the run that substitutes nothing."""
    trials: dict[str, list[_Trial]] = defaultdict(list)
    for candidate in asked.candidates:
        trials[candidate.reference] += [_Trial(candidate, layout) for layout in LAYOUTS]
    order: dict[str, None] = {}

    def measure(place: str, example: int, own: Any) -> None:
        order[place] = None
        for trial in trials[place]:
            if (theirs := trial.value(store, example, own.shape)) is not None:
                trial.shapes[example] = own.shape
                trial.error.add(own, theirs)

    outputs = examiner.tapped(examples, Tap(list(trials), measure, is_reference=True, pieces=asked.pieces))
    pairs = _chosen([trial for listed in trials.values() for trial in listed], asked)
    local = {place: Error() for place in pairs}

    def substitute(place: str, example: int) -> Any | None:
        pair = pairs[place]
        return pair.value(store, example, pair.shapes[example]) if example in pair.shapes else None

    def measure_locally(place: str, example: int, own: Any) -> None:
        if (theirs := substitute(place, example)) is not None and theirs.shape == own.shape:
            local[place].add(own, theirs)

    if pairs:
        examiner.tapped(examples, Tap(list(pairs), measure_locally, True, substitute, asked.pieces))
    paired = [(pairs[place], local[place]) for place in order if place in pairs]
    rows = [
        RowError(
            pair.candidate.row,
            pair.error.sqnr_db,
            own.sqnr_db,
            own.channel_sqnr_db,
            "".join(sorted(pair.error.not_finite)),
        )
        for pair, own in paired
    ]
    return rows, outputs


def _chosen(trials: Sequence[_Trial], asked: Examination) -> dict[str, _Trial]:
    """For each row its first candidate that the values bear out, by the reference's place."""
    by_candidate: dict[Candidate, list[_Trial]] = defaultdict(list)
    for trial in trials:
        if trial.shapes:
            by_candidate[trial.candidate].append(trial)
    pairs: dict[str, _Trial] = {}
    rows = set()
    for candidate in asked.candidates:
        if candidate.row in rows or candidate.reference in pairs or candidate not in by_candidate:
            continue
        best = min(by_candidate[candidate], key=lambda trial: trial.error.noise)
        if _is_borne_out(best, asked.output_sqnr_db):
            pairs[candidate.reference] = best
            rows.add(candidate.row)
    return pairs


def _is_borne_out(trial: _Trial, output_sqnr_db: float | None) -> bool:
    is_sure = trial.candidate.is_sure and not trial.is_reshaped
    sqnr_db, cosine = trial.error.sqnr_db, trial.error.cosine
    if sqnr_db is None or cosine is None:
        return is_sure
    if output_sqnr_db is not None and sqnr_db < min(output_sqnr_db, 120) - MOST_HEALING_DB:
        return False
    return is_sure or cosine >= LEAST_COSINE
