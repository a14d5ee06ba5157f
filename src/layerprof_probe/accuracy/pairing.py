"""Finds each row's error so far and its local error, from the reference and the other model's stored tensors.

The local error is what is left when the reference is given the other model's value at every earlier pair.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from ..loading.packages import require
from ..protocol.examination import Candidate, Examination, RowError
from ..runtimes.base import Arrays, Tap, Workload
from . import effects
from .error import Error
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

    @property
    def is_sure(self) -> bool:
        return self.candidate.is_sure and not self.is_reshaped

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
        # A product's rows may be merged into one axis, which keeps their order.
        ours, theirs = ([size for size in each if size != 1] for each in (shape, array.shape))
        self.is_reshaped |= ours != theirs and not (ours[-1:] == theirs[-1:] and min(len(ours), len(theirs)) <= 2)
        return array.reshape(shape)


def row_errors(
    workload: Workload, examples: Sequence[Arrays], asked: Examination, store: Store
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

    outputs = workload.tapped(examples, Tap(list(trials), measure, is_reference=True, pieces=asked.pieces))
    pairs = _chosen([trial for listed in trials.values() for trial in listed], asked)
    local = {place: Error() for place in pairs}
    wanted = {place for place, pair in pairs.items() if pair.candidate.row in asked.effect_rows}
    differences = store.within("differences")

    def substitute(place: str, example: int) -> Any | None:
        pair = pairs[place]
        return pair.value(store, example, pair.shapes[example]) if example in pair.shapes else None

    def measure_locally(place: str, example: int, own: Any) -> None:
        if (theirs := substitute(place, example)) is not None and theirs.shape == own.shape:
            local[place].add(own, theirs)
            if place in wanted and example < effects.MOST_EXAMPLES:
                differences.put(place, example, _difference(own, theirs))

    if pairs:
        workload.tapped(examples, Tap(list(pairs), measure_locally, True, substitute, asked.pieces))
    effect_db: dict[str, float] = {}
    if outputs and not differences.is_full:
        measured = [place for place in order if place in wanted and differences.get(place, 0) is not None]
        worst_first = sorted(measured, key=lambda place: local[place].channel_sqnr_db or 0)
        effect_db = effects.effects(workload, examples, outputs, worst_first, differences)
    rows = [
        RowError(
            pairs[place].candidate.row,
            pairs[place].error.sqnr_db,
            local[place].sqnr_db,
            local[place].channel_sqnr_db,
            "".join(sorted(pairs[place].error.not_finite)),
            effect_db.get(place),
        )
        for place in order
        if place in pairs
    ]
    return rows, outputs


def _difference(own: Any, theirs: Any) -> Any:
    """In the reference's type. It is 0 where they are equal, as two infinities of a mask are."""
    np = require("numpy")
    return np.subtract(theirs, own, out=np.zeros_like(own), where=theirs != own)


def _chosen(trials: Sequence[_Trial], asked: Examination) -> dict[str, _Trial]:
    """By the reference's place: for each result, the sure pair if the values agree, else the closest that does."""
    results: dict[tuple[int, int], list[_Trial]] = defaultdict(list)
    for trial in trials:
        if trial.shapes and _is_borne_out(trial, asked.output_sqnr_db):
            results[trial.candidate.row, trial.candidate.stretch].append(trial)
    best = (max(listed, key=lambda each: (each.is_sure, each.error.sqnr_db or 0)) for listed in results.values())
    return {trial.candidate.reference: trial for trial in best}


def _is_borne_out(trial: _Trial, output_sqnr_db: float | None) -> bool:
    sqnr_db, cosine = trial.error.sqnr_db, trial.error.cosine
    if sqnr_db is None or cosine is None:
        return trial.is_sure
    if output_sqnr_db is not None and sqnr_db < min(output_sqnr_db, 120) - MOST_HEALING_DB:
        return False
    return trial.is_sure or cosine >= LEAST_COSINE
