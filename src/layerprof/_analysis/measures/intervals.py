"""Sets of time, in which overlapping spans count once."""

import numpy as np
import numpy.typing as npt
import polars as pl

Times = npt.NDArray[np.int64]


class Intervals:
    """`starts` and `ends` are in order, and no two overlap."""

    def __init__(self, starts: Times, ends: Times) -> None:
        order = np.argsort(starts, kind="stable")
        self.ends = np.maximum.accumulate(ends[order])
        self.starts = np.maximum(starts[order], np.append(starts[order[:1]], self.ends[:-1]))
        self._totals = np.cumsum(self.ends - self.starts)

    @staticmethod
    def of(spans: pl.DataFrame) -> "Intervals":
        return Intervals(*bounds(spans))

    @property
    def length(self) -> int:
        return int(self._totals[-1]) if len(self._totals) else 0

    def within(self, starts: Times, ends: Times) -> Times:
        """How much of each window is in the set."""
        return self._until(ends) - self._until(starts)

    def _until(self, times: Times) -> Times:
        if not len(self.starts):
            return np.zeros(len(times), np.int64)
        last = np.searchsorted(self.starts, times, side="right") - 1
        return np.where(last < 0, 0, self._totals[last] - (self.ends[last] - times).clip(0))


def bounds(spans: pl.DataFrame) -> tuple[Times, Times]:
    starts = spans["start_ns"].to_numpy()
    return starts, starts + spans["duration_ns"].to_numpy()
