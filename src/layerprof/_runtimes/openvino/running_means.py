"""Each run's time, from a counter that gives only the mean of all the runs so far, rounded down.

After n runs the total is known to within n microseconds. Plain differences of n times the mean would have that error,
which is more than a small layer takes, and would often be negative. So the totals are taken to lie on the shortest line
through their bounds: the steadiest times that would have given these readings.
"""

from collections.abc import Sequence
from math import inf


def times_us(means_us: Sequence[int]) -> list[float]:
    lows = [0, *(runs * mean for runs, mean in enumerate(means_us, 1))]
    highs = [low + max(0, runs - 1) for runs, low in enumerate(lows)]
    if means_us and any(means_us):
        # The line ends in the middle of its last bounds. No total is less than an earlier one.
        lows[-1] = highs[-1] = (max(lows) + highs[-1]) // 2
    else:
        highs = lows
    times: list[float] = []
    total = 0
    while len(times) < len(means_us):
        start = len(times)
        end, reached = _next_bend(lows, highs, start, total)
        times += [max(0, reached - total) / (end - start)] * (end - start)
        total = reached
    return times


def _next_bend(lows: Sequence[int], highs: Sequence[int], start: int, total: int) -> tuple[int, int]:
    """The run and the total at which a straight line from here must turn, to stay within the bounds."""
    least, most = -inf, inf
    on_low = on_high = start
    for run in range(start + 1, len(lows)):
        low, high = (lows[run] - total) / (run - start), (highs[run] - total) / (run - start)
        if low > most:
            return on_high, highs[on_high]
        if high < least:
            return on_low, lows[on_low]
        if low >= least:
            least, on_low = low, run
        if high <= most:
            most, on_high = high, run
    return len(lows) - 1, lows[-1]
