"""Decides which differences in time are real. Processes, not steps, are the independent samples."""

from dataclasses import dataclass

import numpy as np
import numpy.typing as npt
import polars as pl

from ..measures.statistics import t_critical, t_tails

Matrix = npt.NDArray[np.float64]

FEWEST_PROCESSES, USUAL_PROCESSES = 3, 5
#: The chance of any false verdict among a diff's rows, and of one on the whole.
ROWS_ALPHA, WHOLE_ALPHA = 0.02, 0.01
#: A row must change by this much of itself, and by this much of all layers' time; the whole by the last.
LEAST_CHANGE, LEAST_SHARE, LEAST_WHOLE_CHANGE = 0.10, 0.002, 0.02
#: Two wholes are as fast as each other if the 95% interval reaches no further than this from no change.
SAME_WITHIN = 0.03
#: A row that seems steadier than the others has its scatter averaged with theirs, as this many more samples.
BORROWED_DEGREES = 8
FEWEST_ROWS_FOR_DRIFT = 5
#: No machine's noise makes most steps of one run take this many times as long as most of another's.
FAR_APART, FEWEST_STEPS = 2, 3


@dataclass(frozen=True)
class Verdicts:
    verdicts: list[str]
    #: Each row's change, as a ratio less 1, once drift is allowed for.
    changes: Matrix
    #: The same with the drift left in; the upper end of its 95% interval; and the least that could get a verdict.
    unadjusted: Matrix
    highs: Matrix
    least: Matrix
    #: Whether chance is ruled out, however small the change.
    are_real: npt.NDArray[np.bool_]

    @staticmethod
    def all_alike(verdict: str, change: float, rows: int) -> "Verdicts":
        changes = np.full(rows, change)
        return Verdicts([verdict] * rows, changes, changes, changes, np.zeros(rows), np.zeros(rows, bool))


@dataclass(frozen=True)
class Change:
    """The logarithm of B's time over A's, with its standard error."""

    log_ratio: float
    error: float
    degrees: int

    @property
    def is_real(self) -> bool:
        """Whether chance is ruled out, however small the change."""
        return t_tails(self.log_ratio / self.error, self.degrees) <= WHOLE_ALPHA

    @property
    def margin(self) -> float:
        """Half the width of the 95% interval."""
        return self.error * t_critical(pl.Series([self.degrees])).item()

    def widened(self, error: float, degrees: int) -> "Change":
        """By another error that is independent of its own, with Welch's degrees of freedom."""
        both = float(np.hypot(self.error, error))
        pooled = both**4 / (self.error**4 / self.degrees + error**4 / degrees)
        return Change(self.log_ratio, both, max(1, round(pooled)))


def between(a: Matrix, b: Matrix) -> Change | None:
    """From each process's time."""
    if min(len(a), len(b)) < FEWEST_PROCESSES:
        return None
    change, error, degrees = _compare(np.log(a)[:, None], np.log(b)[:, None])
    return Change(float(change[0]), float(error[0]), degrees)


def error_of_steps(a: pl.DataFrame, b: pl.DataFrame) -> tuple[float, int]:
    """Of the ratio of two scripts' means, from which steps were timed, with its degrees of freedom.

    Every process takes the same steps, so processes cannot show it. It is small where both scripts get the same data.
    """
    first, second = (
        side.group_by("turn").agg(pl.col("duration_ns").mean()).sort("turn")["duration_ns"] for side in (a, b)
    )
    if len(first) < 2:
        return 0, 1
    differences = (second / second.mean() - first / first.mean()).to_numpy()
    return float(differences.std(ddof=1)) / len(first) ** 0.5, len(first) - 1


def of_whole(a: Matrix, b: Matrix) -> str:
    return "same" if np.array_equal(a, b) else of_change(between(a, b))


def far_apart(a: Matrix, b: Matrix) -> str:
    """From the steps of one run a side."""
    if min(len(a), len(b)) < FEWEST_STEPS:
        return "unsure"
    (a_low, a_high), (b_low, b_high) = np.percentile(a, [25, 75]), np.percentile(b, [25, 75])
    if b_low > FAR_APART * a_high:
        return "slower"
    return "faster" if a_low > FAR_APART * b_high else "unsure"


def of_change(change: Change | None) -> str:
    if change is None:
        return "unsure"
    if change.is_real and abs(change.log_ratio) >= np.log1p(LEAST_WHOLE_CHANGE):
        return "slower" if change.log_ratio > 0 else "faster"
    return "same" if abs(change.log_ratio) + change.margin <= np.log1p(SAME_WITHIN) else "unsure"


def of_rows(a: Matrix, b: Matrix) -> Verdicts:
    """Each matrix has a row for each process, and a column of times for each row of the diff."""
    if np.array_equal(a, b):
        return Verdicts.all_alike("same", 0.0, a.shape[1])
    if min(len(a), len(b)) < FEWEST_PROCESSES:
        return Verdicts.all_alike("unsure", np.nan, a.shape[1])
    typical = np.median(a, axis=0)
    least_us = LEAST_SHARE * typical.sum()
    sizable = np.maximum(typical, np.median(b, axis=0)) >= least_us
    # A row that takes no time has no logarithm, so each gets a hundredth of the least that could matter.
    logs = [np.log(side + least_us / 100 + 1e-9) for side in (a, b)]
    unadjusted = np.expm1(logs[1].mean(axis=0) - logs[0].mean(axis=0))
    if sizable.sum() >= FEWEST_ROWS_FOR_DRIFT:
        logs = _without_drift(logs, sizable)
    change, error, degrees = _compare(*logs)
    if sizable.sum() >= FEWEST_ROWS_FOR_DRIFT:
        shared = np.median(error[sizable] ** 2)
        error = np.maximum(
            error, np.sqrt((degrees * error**2 + BORROWED_DEGREES * shared) / (degrees + BORROWED_DEGREES))
        )
        degrees += BORROWED_DEGREES
    least = np.log1p(np.maximum(LEAST_CHANGE, least_us / (typical + 1e-9)))
    alpha = ROWS_ALPHA / max(1, int(sizable.sum()))
    verdicts = [
        _verdict(*each, degrees, alpha, least[row]) if sizable[row] else "same"
        for row, each in enumerate(zip(change, error, strict=True))
    ]
    are_real = np.array([t_tails(each, degrees) <= alpha for each in change / error], bool)
    highs = np.expm1(change + error * t_critical(pl.Series([degrees])).item())
    return Verdicts(verdicts, np.expm1(change), unadjusted, highs, least_us / (typical + 1e-9), are_real)


def _without_drift(logs: list[Matrix], sizable: npt.NDArray[np.bool_]) -> list[Matrix]:
    """Take out what all of a process's rows have in common. A shift of one whole side that is real stays in."""
    reference = np.median(logs[0], axis=0)
    drifts = [np.median((side - reference)[:, sizable], axis=1) for side in logs]
    if of_whole(*map(np.exp, drifts)) in ("slower", "faster"):
        return logs
    return [side - drift[:, None] for side, drift in zip(logs, drifts, strict=True)]


def _compare(a: Matrix, b: Matrix) -> tuple[Matrix, Matrix, int]:
    """Student's test: the difference of the means, its standard error, and the degrees of freedom.

    No process is trimmed away: some layers have two speeds, and trimming would hide the rarer one's scatter.
    """
    error = np.sqrt(a.var(axis=0, ddof=1) / len(a) + b.var(axis=0, ddof=1) / len(b))
    return b.mean(axis=0) - a.mean(axis=0), error + 1e-12, 2 * min(len(a), len(b)) - 2


def _verdict(change: float, error: float, degrees: int, alpha: float, least: float) -> str:
    if abs(change) >= least:
        return "unsure" if t_tails(change / error, degrees) > alpha else "slower" if change > 0 else "faster"
    return "same" if t_tails((least - abs(change)) / error, degrees) < 0.1 else "unsure"
