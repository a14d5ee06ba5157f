"""How much faster a changed script's loop is, from rounds in which it took turns with the plain one."""

import math
from collections.abc import Sequence

import numpy as np

from ..diff.speed import PAIR_BIAS, Speed
from ..diff.verdicts import Change, of_change

BLOCKS = 8
#: Blocks of one process are not independent, so they count for no more than this.
MOST_DEGREES = 10


def of_rounds(plain: Sequence[Sequence[int]], changed: Sequence[Sequence[int]], unseen_us: float = 0) -> Speed:
    """Each has every turn's nanoseconds, for each round. Nothing is trimmed, since rare work is part of the loop."""
    turns = min(map(len, (*plain, *changed)))
    a, b = (_in_blocks(side, turns, unseen_us) for side in (plain, changed))
    ratio, rounds = b.sum() / a.sum(), len(a)
    residuals = (b - ratio * a) / b.sum(axis=1).mean()
    # A block does the same work in each round, so from the second on its scatter is noise alone.
    scatter = residuals.var(axis=0, ddof=1).sum() if rounds > 1 else (residuals**2).sum()
    between = np.log(b.sum(axis=1) / a.sum(axis=1)).var(ddof=1) if rounds > 1 else 0
    error = math.sqrt(max(scatter + PAIR_BIAS**2, between) / rounds)
    change = Change(math.log(ratio), error, max(2, min(MOST_DEGREES, a.size - a.shape[1] // 2 - 1, 3 * rounds)))
    return Speed(a.sum() / rounds / turns, b.sum() / rounds / turns, rounds, change, of_change(change))


def _in_blocks(rounds: Sequence[Sequence[int]], turns: int, unseen_us: float) -> "np.ndarray":
    times_us = np.array([each[:turns] for each in rounds]) / 1000 + unseen_us
    return np.stack([block.sum(axis=1) for block in np.array_split(times_us, min(BLOCKS, turns), axis=1)], axis=1)
