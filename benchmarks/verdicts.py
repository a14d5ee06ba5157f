"""Is a figure worse or better than at the base, or does it differ only by noise? Lower is always better."""

import statistics


def spread(base, now):
    """The two sides' ranges, added. Each leaves out its lowest and highest round, which one stall could set."""
    total = 0
    for rounds in (base, now):
        middle = sorted(rounds)[1:-1]
        total += middle[-1] - middle[0]
    return total


def verdict(base, now, tolerance):
    """A change must exceed both the spread and the tolerance."""
    difference = statistics.median(now) - statistics.median(base)
    if abs(difference) <= max(spread(base, now), tolerance):
        return "level"
    return "worse" if difference > 0 else "better"
