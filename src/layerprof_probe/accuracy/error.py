"""How far one tensor is from another, summed over examples."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from ..loading.packages import require
from ..protocol.examination import EQUAL_DB
from ..runtimes.base import Arrays

#: The elements that are converted to float64 at a time.
PIECE = 2**20
#: The smallest value that models put in the place of a masked score.
MASK_SIZE = 1e4


def channel_axis(array: Any) -> int:
    return 1 if array.ndim > 3 else -1


class Error:
    def __init__(self) -> None:
        self.signal = self.other = self.noise = self.product = self.largest = 0.0
        #: "A" if the reference has NaN, or infinity that the other lacks; "B" likewise.
        self.not_finite: set[str] = set()
        self._channels: dict[int, Any] = {}

    def add(self, reference: Any, other: Any) -> None:
        """They have one shape. Infinities that are the same in both, as in a mask, are left out."""
        np = require("numpy")
        if not reference.size:
            return
        reference, other = np.atleast_1d(reference, other)
        axis = channel_axis(reference) % reference.ndim
        width, after = reference.shape[axis], math.prod(reference.shape[axis + 1 :])
        sides = [each.reshape(-1, width, after) for each in (reference, other)]
        rows = max(1, PIECE // (width * after))
        for first in range(0, len(sides[0]), rows):
            self._add_piece(*(each[first : first + rows].astype(np.float64) for each in sides))

    def _add_piece(self, a: Any, b: Any) -> None:
        np = require("numpy")
        is_finite = np.isfinite(a) & np.isfinite(b)
        if not is_finite.all():
            self.not_finite |= {side for side, own in (("A", a), ("B", b)) if (~np.isfinite(own) & (a != b)).any()}
            a, b = np.where(is_finite, a, 0), np.where(is_finite, b, 0)
        difference = b - a
        energies = np.stack([np.einsum("rcn,rcn->c", each, each) for each in (a, difference)])
        self._channels[a.shape[1]] = self._channels.get(a.shape[1], 0) + energies
        self.signal += float(energies[0].sum())
        self.noise += float(energies[1].sum())
        self.other += float(np.vdot(b, b))
        self.product += float(np.vdot(a, b))
        self.largest = max(self.largest, float(np.abs(difference).max()))

    @property
    def sqnr_db(self) -> float | None:
        return None if self.not_finite else decibels(self.signal, self.noise)

    @property
    def cosine(self) -> float | None:
        if self.not_finite:
            return None
        if not self.signal or not self.other:
            return float(not self.noise)
        return max(-1.0, min(1.0, self.product / math.sqrt(self.signal) / math.sqrt(self.other)))

    @property
    def channel_sqnr_db(self) -> float | None:
        """The median, since one large channel can hide the damage to all the others."""
        each = [decibels(*pair) for energies in self._channels.values() for pair in energies.T.tolist() if pair[0]]
        return self.sqnr_db if self.not_finite or not each else sorted(each)[len(each) // 2]


def decibels(signal: float, noise: float) -> float:
    if not noise or not signal:
        return -EQUAL_DB if noise else EQUAL_DB
    return max(-EQUAL_DB, min(EQUAL_DB, 10 * (math.log10(signal) - math.log10(noise))))


def agreement_db(first: Sequence[Arrays], second: Sequence[Arrays]) -> float:
    """Of the worst output of two runs of one model."""
    worst = EQUAL_DB
    for ours, theirs in zip(first, second):
        if len(ours) != len(theirs):
            return -EQUAL_DB
        worst = min([worst, *map(_output_agreement_db, ours.values(), theirs.values())])
    return worst


def _output_agreement_db(a: Any, b: Any) -> float:
    """NaN in the same places is agreement. All but floats either are equal or do not agree at all."""
    np = require("numpy")
    if a.shape != b.shape:
        return -EQUAL_DB
    if a.dtype.kind != "f" or b.dtype.kind != "f":
        return EQUAL_DB if a.dtype.kind == b.dtype.kind and np.array_equal(a, b) else -EQUAL_DB
    # A huge value that is the same in both, as in a mask, would hide the change in the others.
    left_out = (np.isnan(a) & np.isnan(b)) | ((a == b) & (np.abs(a) >= MASK_SIZE))
    error = Error()
    error.add(np.where(left_out, 0, a), np.where(left_out, 0, b))
    return -EQUAL_DB if error.sqnr_db is None else error.sqnr_db
