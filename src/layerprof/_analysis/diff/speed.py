"""How much faster one side is than the other, and how sure that is."""

import math
from dataclasses import dataclass

import numpy as np
import polars as pl

from layerprof_probe.protocol.messages import Pass

from ..._model.recording import Recording
from ..._model.table import Table
from ..measures.statistics import t_tails, trimmed
from ..measures.times import counted_steps, step_us, trim
from . import verdicts
from .accuracy import Estimate
from .verdicts import FEWEST_PROCESSES, USUAL_PROCESSES, Change

SPEED_COLUMNS = [
    "a_us", "b_us", "speedup", "speedup_low", "speedup_high", "verdict", "processes", "a_p95_us", "b_p95_us",
]  # fmt: skip
#: More measuring would tell nobody anything once the interval reaches only this far either side.
NARROW = 0.015
#: A change is clear from the fewest processes if chance is this unlikely, and the interval reaches only this far.
PLAIN_ALPHA, PLAIN_REACH = 0.001, 0.05
#: The standard deviation of the bias that one pair of processes keeps for life, as measured on a busy machine.
PAIR_BIAS = 0.014


@dataclass(frozen=True)
class Speed:
    a_us: float
    b_us: float
    #: On the side that has fewer.
    processes: int
    #: Of B's latency against A's. None with too few processes.
    change: Change | None
    verdict: str
    #: Where a dataset was timed: how many of its examples, and each side's 95th percentile over them.
    examples: int | None = None
    p95_us: tuple[float, float] | None = None

    @property
    def speed_up(self) -> float:
        return self.a_us / self.b_us

    @property
    def interval(self) -> tuple[float, float] | None:
        """The speed-up's, at 95%."""
        if self.change is None:
            return None
        return self.speed_up / math.exp(self.change.margin), self.speed_up * math.exp(self.change.margin)

    @property
    def change_interval_pct(self) -> tuple[float, float]:
        """Of B's latency against A's. It must have an interval."""
        assert self.interval
        return 100 * (1 / self.interval[1] - 1), 100 * (1 / self.interval[0] - 1)

    @property
    def is_clear(self) -> bool:
        if self.change is None:
            return False
        if self.processes < USUAL_PROCESSES:
            is_plain = t_tails(self.change.log_ratio / self.change.error, self.change.degrees) < PLAIN_ALPHA
            return is_plain and self.change.margin < PLAIN_REACH and self.verdict != "unsure"
        return self.verdict != "unsure" or self.change.margin < NARROW


def between(a: Recording, b: Recording) -> Speed | None:
    """None if a side has no latency."""
    if were_timed_together(a, b):
        return _paired(a["bursts"], b["bursts"], a.manifest.is_script)
    first, second = step_us(a, Pass.LATENCY), step_us(b, Pass.LATENCY)
    if not first or not second or not first.mean or not second.mean:
        return None
    samples = _latencies(a), _latencies(b)
    change, verdict = verdicts.between(*samples), verdicts.of_whole(*samples)
    if verdict == "unsure" and a.manifest.is_script and b.manifest.is_script:
        verdict = verdicts.far_apart(*(_plain_steps(side)["duration_ns"].to_numpy() for side in (a, b)))
    return Speed(first.mean, second.mean, min(map(len, samples)), change, verdict)


def were_timed_together(a: Recording, b: Recording) -> bool:
    return are_sides_of_one_comparison(a, b) and a["bursts"].height > 0


def are_sides_of_one_comparison(a: Recording, b: Recording) -> bool:
    """In either order. A profile is no pair with itself."""
    is_one_run = a.manifest.pairing is not None and a.manifest.pairing == b.manifest.pairing
    return is_one_run and (a.manifest.comparison != b.manifest.comparison or not a["bursts"].equals(b["bursts"]))


def of_one_pair(a: pl.DataFrame, b: pl.DataFrame) -> Estimate:
    """B's speed-up, from a few turns of one process each. It is their median, which one stall cannot move."""
    step_ns = pl.col("duration_ns").sum() / pl.col("steps").sum()
    first, second = (side.group_by("turn").agg(ns=step_ns).sort("turn")["ns"].to_numpy() for side in (a, b))
    ratios = np.log(first / second)
    middle = float(np.median(ratios))
    # For normal scatter, a median's error is 1.86 median deviations over the root of the count.
    error = 1.86 * float(np.median(np.abs(ratios - middle))) / math.sqrt(len(ratios))
    margin = Change(middle, math.hypot(error, PAIR_BIAS), max(2, len(ratios) - 1)).margin
    return Estimate(math.exp(middle), (math.exp(middle - margin), math.exp(middle + margin)))


def product(first: Estimate, second: Estimate) -> Estimate:
    """Of two speed-ups that were measured apart."""
    value = first.value * second.value
    margin = math.hypot(*(math.log(each.interval[1] / each.value) for each in (first, second) if each.interval))
    return Estimate(value, (value / math.exp(margin), value * math.exp(margin)))


def table(found: Speed | None) -> Table:
    rows = []
    if found:
        low, high = found.interval or (None, None)
        a_p95, b_p95 = found.p95_us or (None, None)
        rows = [(found.a_us, found.b_us, found.speed_up, low, high, found.verdict, found.processes, a_p95, b_p95)]
    frame = pl.DataFrame(rows, schema=SPEED_COLUMNS, orient="row")
    return Table.of("speed", frame, SPEED_COLUMNS, SPEED_COLUMNS[:6])


def by_example(bursts: pl.DataFrame) -> pl.DataFrame:
    """Each example's mean time, as `us`. No step is trimmed away, since a rare heavy one is part of the cost."""
    return bursts.group_by("example").agg(us=pl.col("duration_ns").sum() / pl.col("steps").sum() / 1000).sort("example")


def _paired(a: pl.DataFrame, b: pl.DataFrame, is_script: bool) -> Speed:
    processes = a["process"].unique().to_list()
    a_us, b_us = mean_us(a), mean_us(b)
    change = None
    if len(processes) >= FEWEST_PROCESSES:
        # The jackknife: each pair of processes is left out in turn, since each has a bias of its own.
        others = [pl.col("process") != process for process in processes]
        ratios = np.log([mean_us(b.filter(kept)) / mean_us(a.filter(kept)) for kept in others])
        error = math.sqrt((len(processes) - 1) * ratios.var())
        change = Change(math.log(b_us / a_us), error + 1e-12, len(processes) - 1)
        change = change.widened(*verdicts.error_of_steps(a, b)) if is_script else change
    verdict = verdicts.of_change(change)
    if a["example"].n_unique() < 2:
        return Speed(a_us, b_us, len(processes), change, verdict)
    a_p95, b_p95 = (float(np.percentile(by_example(side)["us"], 95)) for side in (a, b))
    return Speed(a_us, b_us, len(processes), change, verdict, a["example"].n_unique(), (a_p95, b_p95))


def mean_us(bursts: pl.DataFrame) -> float:
    return float(by_example(bursts)["us"].to_numpy().mean())


def _plain_steps(recording: Recording) -> pl.DataFrame:
    return counted_steps(recording).filter(pl.col("pass") == Pass.LATENCY)


def _latencies(recording: Recording) -> verdicts.Matrix:
    means = trimmed(_plain_steps(recording), ["process"], "duration_ns", trim(recording.manifest))
    return means.sort("process")["mean"].to_numpy()
