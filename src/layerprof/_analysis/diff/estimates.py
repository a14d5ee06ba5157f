"""Means and shares over examples, with 95% intervals, in constant memory."""

import math

import polars as pl

from ..measures.statistics import t_critical
from .accuracy import Agreement, Estimate

_Z = 1.959964


class Mean:
    def __init__(self) -> None:
        self._count, self._mean, self._squares = 0, 0.0, 0.0
        self._is_share = True

    def add(self, value: float) -> None:
        """Welford's update."""
        self._count += 1
        self._is_share &= value in (0, 1)
        step = value - self._mean
        self._mean += step / self._count
        self._squares += step * (value - self._mean)

    def estimate(self) -> Estimate | None:
        if self._count < 2:
            return Estimate(self._mean) if self._count else None
        if self._is_share:
            low_pct, high_pct = _wilson_pct(min(1, max(0, self._mean)), self._count)
            return Estimate(self._mean, (low_pct / 100, high_pct / 100))
        error = math.sqrt(self._squares / (self._count - 1) / self._count)
        margin = error * t_critical(pl.Series([self._count - 1])).item()
        return Estimate(self._mean, (self._mean - margin, self._mean + margin))


class Share:
    """Of things that agree. Those of one example tend to agree together, so they count as fewer."""

    def __init__(self, counts_examples: bool = False) -> None:
        """With `counts_examples`, an example is one sample, however many things it has."""
        self._counts_examples = counts_examples
        self._examples = self._same = self._count = self._same_squares = self._products = self._count_squares = 0

    def add(self, same: int, count: int) -> None:
        if count:
            self._examples += 1
            self._same += same
            self._count += count
            self._same_squares += same * same
            self._products += same * count
            self._count_squares += count * count

    @property
    def fraction(self) -> float:
        return self._same / self._count

    def agreement(self) -> Agreement | None:
        if not self._count:
            return None
        share = self._same / self._count
        return Agreement(self._same, self._count, Estimate(100 * share, _wilson_pct(share, self._samples(share))))

    def _samples(self, share: float) -> float:
        """As many independent ones as would scatter as much as the examples do."""
        if self._counts_examples:
            return self._examples
        scatter = self._same_squares - 2 * share * self._products + share**2 * self._count_squares
        if self._examples < 2 or scatter <= 0:
            return self._count
        return max(self._examples, min(self._count, share * (1 - share) * self._count**2 / scatter))


def _wilson_pct(share: float, samples: float) -> tuple[float, float]:
    weight = _Z**2 / samples
    middle = (share + weight / 2) / (1 + weight)
    margin = math.sqrt(weight * (share * (1 - share) + weight / 4)) / (1 + weight)
    return 100 * max(0, min(share, middle - margin)), 100 * min(1, max(share, middle + margin))
