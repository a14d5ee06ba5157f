"""Sums over a pair of tensors, for the whole and for each slice along each axis. They add up over examples."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..protocol.examination import EQUAL_DB
from .error import decibels

#: The rows of an array of sums. A is the reference, and B the other.
COUNT, TOTAL_A, ENERGY_A, ENERGY_B, PRODUCT, NOISE, NONZERO_A, FRACTIONS, UNEQUAL = range(9)
#: A longer axis is one of samples or positions, along which nothing is joined.
LONGEST_AXIS = 2**18
#: From here up, every float32 is a whole number.
LARGEST_WHOLE = 2**23
#: The elements that are converted to float64 at a time.
PIECE = 2**20


@dataclass
class Sums:
    whole: Any
    #: By axis, a column for each slice. An axis whose length differs between examples is left out.
    by_axis: dict[int, Any]
    rank: int

    @staticmethod
    def of(a: Any, b: Any, is_counted: Any) -> Sums:
        """The three have one shape, with at least one axis."""
        lengths = {axis: length for axis, length in enumerate(a.shape) if 1 < length <= LONGEST_AXIS}
        sums = Sums(np.zeros(9), {axis: np.zeros((9, length)) for axis, length in lengths.items()}, a.ndim)
        longest = int(np.argmax(a.shape))
        step = max(1, PIECE * a.shape[longest] // max(1, a.size))
        for first in range(0, a.shape[longest], step):
            stretch = slice(first, first + step)
            piece = (slice(None),) * longest + (stretch,)
            for row, term in enumerate(_terms(a[piece], b[piece], is_counted[piece])):
                sums.whole[row] += term.sum()
                for axis, columns in sums.by_axis.items():
                    others = tuple(each for each in range(a.ndim) if each != axis)
                    columns[row, stretch if axis == longest else slice(None)] += term.sum(others)
        return sums

    def __add__(self, other: Sums) -> Sums:
        by_axis = {
            axis: columns + other.by_axis[axis]
            for axis, columns in self.by_axis.items()
            if self.rank == other.rank and axis in other.by_axis and other.by_axis[axis].shape == columns.shape
        }
        return Sums(self.whole + other.whole, by_axis, self.rank)


def _terms(a: Any, b: Any, is_counted: Any) -> list[Any]:
    a, b = (np.where(is_counted, each, 0).astype(np.float64) for each in (a, b))
    has_fraction = (a != np.round(a)) | (b != np.round(b)) | (np.abs(a) >= LARGEST_WHOLE)
    return [is_counted, a, a * a, b * b, a * b, (b - a) ** 2, a != 0, has_fraction, a != b]


def cosine(sums: Any) -> float:
    if not sums[ENERGY_A] or not sums[ENERGY_B]:
        return float(not sums[NOISE])
    return float(np.clip(sums[PRODUCT] / math.sqrt(sums[ENERGY_A]) / math.sqrt(sums[ENERGY_B]), -1, 1))


def sqnr_db(sums: Any) -> float:
    return decibels(float(sums[ENERGY_A]), float(sums[NOISE]))


def spread(sums: Any) -> Any:
    """A's energy about its mean. Where A is constant, all of its energy."""
    about_mean = sums[ENERGY_A] - sums[TOTAL_A] ** 2 / np.maximum(1, sums[COUNT])
    return np.where(about_mean > 1e-13 * sums[ENERGY_A], about_mean, sums[ENERGY_A])


def spread_db(sums: Any) -> float:
    """As the SQNR, but a large mean cannot hide an error that is as large as the values' differences."""
    return decibels(float(spread(sums)), float(sums[NOISE])) if sums[NOISE] else EQUAL_DB
