"""One turn of a script's loop as it is divided, and what a usual one is like."""

import statistics
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from layerprof_probe.protocol.messages import OUTSIDE_MODELS, Turn
from layerprof_probe.protocol.variation import sizes_vary

from .._model.schema import LoopKind

#: A turn has rare work if it is over the usual one by this much, by this share, and by so many times the scatter.
RARE_NS, RARE_RATIO, RARE_SCATTERS = 5_000_000, 0.5, 8
#: A profiler may slow a step's models this many times, and by this much.
PROFILED_RATIO, PROFILED_NS = 10, 200_000_000
#: Tracing each line may slow the user's own code this many times.
TRACED_RATIO = 50


@dataclass(frozen=True)
class Row:
    name: str
    kind: LoopKind
    function: str | None = field(default=None, compare=False)
    location: str | None = field(default=None, compare=False)


@dataclass
class Divided:
    """One turn. Its step has whatever no other row has."""

    turn: Turn
    step_ns: float
    times_ns: dict[Row, float] = field(default_factory=lambda: defaultdict(float))
    calls: Counter[Row] = field(default_factory=Counter)

    def move(self, row: Row, time_ns: float) -> None:
        self.step_ns -= time_ns
        self.times_ns[row] += time_ns
        self.calls[row] = self.calls[row] or 1

    def give_to_step(self, row: Row) -> None:
        self.step_ns += self.times_ns.pop(row)
        del self.calls[row]


class Usual:
    def __init__(self, turns: Sequence[Turn], has_workers: bool, on_device: bool) -> None:
        alone = [turn for turn in turns if not has_activity(turn)] or turns
        plain = [turn for turn in alone if not turn.is_profiled] or alone
        self.has_workers = has_workers
        #: Whether calls only queue their work, and that runs on the CPU.
        self.shares_cores = not on_device and turns[0].host_outside_ns is not None
        self.duration_ns = statistics.median(turn.duration_ns for turn in plain)
        self.input_size = statistics.median(turn.input_size for turn in plain)
        self.host_outside_ns = statistics.median(turn.host_outside_ns or 0 for turn in plain)
        names = {place for turn in turns for place in turn.places}
        self.places = {name: statistics.median(turn.places.get(name, 0) for turn in plain) for name in names}
        scatter_ns = statistics.median(abs(turn.duration_ns - self.duration_ns) for turn in plain)
        self.rare_from_ns = max(RARE_NS, RARE_RATIO * self.duration_ns, RARE_SCATTERS * scatter_ns)
        self.inputs_vary = sizes_vary(Counter(turn.input_size for turn in alone))
        by_size: dict[int, list[int]] = defaultdict(list)
        for turn in plain:
            by_size[turn.input_size].append(turn.duration_ns)
        self._sizes = np.array(sorted(by_size))
        self._durations_ns = np.array([statistics.median(by_size[size]) for size in sorted(by_size)])

    def of_size_ns(self, turn: Turn) -> float:
        """What unprofiled turns with as much input took."""
        if not self.inputs_vary:
            return self.duration_ns
        return float(np.interp(turn.input_size, self._sizes, self._durations_ns))

    def unprofiled_ns(self, turn: Turn) -> float:
        """A profiled turn counts as a usual one of its size, unless it took far longer than a profiler explains."""
        if not turn.is_profiled or not turn.has_step:
            return turn.duration_ns
        excess = self.excess_by_place(turn)
        in_models_ns = sum(time for place, time in excess.items() if place not in OUTSIDE_MODELS)
        if in_models_ns > PROFILED_RATIO * self.of_size_ns(turn) + PROFILED_NS:
            return turn.duration_ns
        outside_ns = sum(excess.values()) - in_models_ns
        if turn.traced_ns < TRACED_RATIO * sum(self.places.get(place, 0) for place in OUTSIDE_MODELS):
            outside_ns = max(0, outside_ns - turn.traced_ns)
        if turn.host_outside_ns is not None and not turn.shares:
            # The host's usual work shows when the device's queue is empty, and is hidden otherwise.
            on_host_ns = min(outside_ns, turn.host_outside_ns - self.host_outside_ns)
            outside_ns = max(on_host_ns, outside_ns - self.host_outside_ns)
        is_slowed_only = outside_ns < self.rare_from_ns + in_models_ns and not turn.shares
        return self.of_size_ns(turn) + (0 if is_slowed_only else outside_ns)

    def excess_by_place(self, turn: Turn) -> dict[str, float]:
        return {place: max(0, time - self.places[place]) for place, time in turn.places.items()}


def had_profiler(turn: Turn) -> bool:
    return turn.is_profiled or turn.has_profiled_activity


def has_activity(turn: Turn) -> bool:
    return any(share.is_apart for share in turn.shares.values())


def time_outside_ns(turn: Turn) -> int:
    return sum(turn.places.get(place, 0) for place in OUTSIDE_MODELS)
