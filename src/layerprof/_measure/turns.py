"""Times variants in short bursts, turn by turn, so that a noisy machine hits all alike."""

import itertools
import math
import random
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import polars as pl

from .._model.schema import SCHEMAS
from .probe import Probe
from .variant import Variant

#: Long enough that waking a process is a small part of it, and short beside the changes in a machine's speed.
BURST_NS = 40e6
#: A shorter step feels the caches that another process has left cold, so a burst begins with an uncounted one.
SETTLES_BELOW_NS = 50e6
FEWEST_TURNS = 3
_GOLDEN_RATIO = (1 + math.sqrt(5)) / 2


@dataclass(frozen=True)
class Turn:
    number: int
    #: The numbers of the dataset's examples that every variant runs in it. Empty where there is no dataset.
    examples: list[int]
    #: The steps of every variant, where --runs has fixed their number.
    steps: int | None = None


class Turns:
    def __init__(self, examples: Sequence[Path], runs: int | None) -> None:
        self._files, self._runs = [str(file) for file in examples], runs
        self._order = itertools.cycle(fair_order(examples))
        self._numbers = itertools.count()
        self._random = random.Random(0)
        self._rows: dict[Variant, list[tuple[int, int, int | None, int, int]]] = {}

    def new(self, slowest_ns: int, seconds: float) -> Iterator[Turn]:
        """The turns of one set of processes, which end after so many seconds or at --runs steps."""
        size, began = max(1, round(BURST_NS / slowest_ns)), time.monotonic()
        if self._runs:
            for done in range(0, self._runs, size):
                count = min(size, self._runs - done)
                yield Turn(next(self._numbers), self._next_examples(count), count)
            return
        for done in itertools.count():
            if done >= FEWEST_TURNS and time.monotonic() - began > seconds:
                return
            yield Turn(next(self._numbers), self._next_examples(size))

    def take(self, turn: Turn, process: int, step_ns: Mapping[Probe, int], report: Callable[[], None]) -> None:
        """In a random order, so that nothing that repeats on the machine always meets the same variant."""
        # Bursts vary in length, so that a model's heavy step is not always the uncounted one.
        extra = self._random.randrange(2)
        for probe in self._random.sample(list(step_ns), len(step_ns)):
            report()
            uncounted = int(step_ns[probe] < SETTLES_BELOW_NS)
            usual = max(1, round(BURST_NS / step_ns[probe]) - uncounted * extra)
            steps = 1 if turn.examples else turn.steps or usual
            examples: Sequence[int | None] = turn.examples or [None]
            files = [None if number is None else self._files[number] for number in examples]
            durations = probe.ask(list[int], "burst", files, steps, uncounted)
            rows = self._rows.setdefault(probe.variant, [])
            rows += [(process, turn.number, *each, steps) for each in zip(examples, durations, strict=True)]

    def table(self, variant: Variant) -> pl.DataFrame:
        return pl.DataFrame(self._rows.get(variant, []), schema=SCHEMAS["bursts"], orient="row")

    def forget(self, first_turn: int) -> None:
        """Those from that turn on, which not every variant has finished."""
        for rows in self._rows.values():
            rows[:] = [row for row in rows if row[1] < first_turn]

    def mark(self) -> int:
        """A number that all later turns are above."""
        return next(self._numbers)

    def _next_examples(self, count: int) -> list[int]:
        return list(itertools.islice(self._order, count))


def fair_order(examples: Sequence[Path]) -> list[int]:
    """All the examples, such that any stretch of them has small and large ones in the whole's proportions."""
    by_size = _by_size(examples)
    positions = sorted(range(len(examples)), key=lambda position: (0.5 + position * _GOLDEN_RATIO) % 1)
    return [example for _, example in sorted(zip(positions, by_size, strict=True))]


def typical(examples: Sequence[Path]) -> Path:
    """The one of middle size."""
    return examples[_by_size(examples)[(len(examples) - 1) // 2]]


def _by_size(examples: Sequence[Path]) -> list[int]:
    return sorted(range(len(examples)), key=lambda number: examples[number].stat().st_size)
