"""Shares a loop's steps among the passes. The loop may end at any step, so every pass comes early."""

from __future__ import annotations

import math
import statistics
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from ..protocol.messages import Pass
from ..protocol.step_counts import DRAINING_STEPS
from ..timing.order import thue_morse
from .worker_sampling import WorkersSamples

#: By default: the steps to leave out at the start, and those to record.
SKIP = 2
STEPS = 60
DEVICE_STEPS = 20
#: Enough for each pass to have one.
FEW_STEPS = 4
#: Short steps get few samples each, so more are sampled at the end, until this much time outside models has been.
SAMPLED_NS = 100_000_000
#: That stops after this long or so many steps, and is not done for code that has less than this share of a step.
MOST_SAMPLING_NS, MOST_SAMPLED, WORTH_SAMPLING = 1_000_000_000, 400, 0.05
#: After the first steps: this many for latency and layers, then this many for functions, and again.
TIMED_BLOCK = 8
SAMPLED_BLOCK = 3
#: The operators' pass has at most this many steps, and stops at this share of the time that the others take. The
#: memory pass and the looks for leaks cost about as much again.
MOST_PROFILED = 5
PROFILED_SHARE = 1 / 6
#: With data workers, at least this many plain steps come in a row.
PLAIN_BLOCK = 12
#: If the host stalls this long in some of a device's plain steps, it gets more, since its queue must fill to hide that.
STALL_NS, MORE_PLAIN = 30_000_000, 9
#: So it does if their inputs differ, and at the end the layers are then timed in so many more steps.
MORE_LAYERS = 20
#: If a plain step takes the host this many times the usual one, it may wait for the device only now and then. More
#: steps are then sampled at the end, since the first few may miss the work that such a wait uncovers.
UNEVEN_RATIO, MORE_SAMPLED = 1.5, 21
#: In choosing between latency and layers: the weight of each step that one is ahead, and of the order among equals.
COUNT_WEIGHT = 0.1
TIE_BREAK = 0.02


@dataclass(frozen=True)
class Loader:
    #: The processes that load data. Their batches come in bursts of as many.
    workers: int = 0
    #: The batches that they may have ready.
    queued: int = 0
    workers_samples: WorkersSamples | None = None


@dataclass(frozen=True)
class Needs:
    """What the models that have been seen ask of the schedule."""

    times_operators: bool = False
    single: Sequence[Pass] = ()
    takes_turns: bool = True
    loader: Loader = Loader()
    #: Whether plain steps that follow the layers' pass are as quick as those before it.
    can_end_plain: bool = False
    inputs_differ: bool = False


class _Balance:
    """How evenly a measure of the steps, such as their inputs' size, is shared between latency and layers."""

    def __init__(self) -> None:
        self._latest = self._total = self._count = 0
        #: Its sum over the latency's steps, less that over the layers'.
        self._excess = 0

    @property
    def mean(self) -> float:
        return self._total / self._count

    def add(self, value: int) -> None:
        self._latest = value
        self._total += value
        self._count += 1

    def favours_layers(self, latency_ahead: int, scale: float) -> float:
        """Above 0 if giving the latest step to the layers would bring the two passes' means closer."""
        imbalance = self._excess - latency_ahead * self.mean
        return imbalance * (self._latest - self.mean) / max(1.0, scale) ** 2

    def assign(self, to_layers: bool) -> None:
        self._excess += -self._latest if to_layers else self._latest


class Schedule:
    """LATENCY stands for a step that may yet go to LAYERS, which `balanced` settles once its inputs are known."""

    def __init__(
        self, steps: int | None, runs: int | None = None, samples: bool = True, may_sample_more: bool = False
    ) -> None:
        """With `runs`, the loop is ours, and goes on until latency and layers each have that many steps."""
        self._may_sample_more = may_sample_more
        self._steps, self._runs, self._samples = steps, runs, samples
        #: Whether the time is up, so that only a pass that has had no step gets one.
        self.hurry = False
        self._taken: Counter[Pass] = Counter()
        self._spent_ns: Counter[Pass] = Counter()
        self._sampled_ns = 0
        self._plain_ns: list[int] = []
        #: With data workers, the passes of the coming steps.
        self._planned: list[Pass] = []
        self._sizes = _Balance()
        self._waits = _Balance()

    def count(self, pass_: Pass, cost_ns: int, outside_ns: int = 0) -> None:
        """`outside_ns` is the step's time outside models."""
        self._sampled_ns += outside_ns if pass_ is Pass.FUNCTIONS else 0
        self._taken[pass_] += 1
        self._spent_ns[pass_] += cost_ns
        if pass_ is Pass.LATENCY:
            self._plain_ns.append(cost_ns)

    def next(self, needs: Needs) -> Pass | None:
        """None when all the steps are taken."""
        if self.hurry:
            return self._first_missing(needs)
        if not needs.takes_turns:
            return self._plain_last() if needs.can_end_plain else self._in_blocks(needs)
        timed = self._timed()
        left = self._steps_left()
        first = list(needs.single)
        if needs.times_operators:
            first.insert(0, Pass.OPERATORS)
        if self._samples:
            first.append(Pass.FUNCTIONS)
        missing = [pass_ for pass_ in first if not self._taken[pass_]]
        if timed >= 2 and missing and (left > 0 or self._runs):
            return missing[0]
        if left <= 0:
            return Pass.FUNCTIONS if self._wants_more_samples() else None
        if needs.loader.workers and timed >= 2 and not self._runs:
            return self._among_workers(needs, left)
        # Sampled blocks begin 11 steps apart, which is prime, so that they meet each part of any short period.
        blocks = (timed - 2 + max(0, self._taken[Pass.OPERATORS] - 1)) // TIMED_BLOCK
        if timed < 2 or not blocks:
            return Pass.LATENCY
        if self._wants_operators(needs, blocks + 1):
            return Pass.OPERATORS
        is_due = self._samples and self._taken[Pass.FUNCTIONS] <= blocks * SAMPLED_BLOCK
        return Pass.FUNCTIONS if is_due and left > SAMPLED_BLOCK else Pass.LATENCY

    def has_had(self, pass_: Pass) -> bool:
        return self._taken[pass_] > 0

    def balanced(self, size: int, waited_ns: int) -> Pass:
        """LATENCY or LAYERS, so that both get as many steps, with as much input and as long a wait before it."""
        if self._planned:
            return Pass.LATENCY
        # How many more steps the latency has had than the layers.
        ahead = self._taken[Pass.LATENCY] - self._taken[Pass.LAYERS]
        timed = self._timed()
        spent_ns = self._spent_ns[Pass.LATENCY] + self._spent_ns[Pass.LAYERS]
        self._sizes.add(size)
        self._waits.add(waited_ns)
        score = self._sizes.favours_layers(ahead, scale=self._sizes.mean)
        score += self._waits.favours_layers(ahead, scale=spent_ns / max(1, timed))
        score += COUNT_WEIGHT * ahead
        score += TIE_BREAK if thue_morse(timed) else -TIE_BREAK
        must_catch_up = abs(ahead) > 1 or (ahead != 0 and (timed == 1 or self._runs is not None))
        to_layers = timed > 0 and score > 0
        if must_catch_up:
            to_layers = ahead > 0
        self._sizes.assign(to_layers)
        self._waits.assign(to_layers)
        return Pass.LAYERS if to_layers else Pass.LATENCY

    def _wants_more_samples(self) -> bool:
        spent_ns = self._spent_ns[Pass.FUNCTIONS]
        has_room = self._may_sample_more and spent_ns < MOST_SAMPLING_NS and self._taken[Pass.FUNCTIONS] < MOST_SAMPLED
        return has_room and WORTH_SAMPLING * spent_ns < self._sampled_ns < SAMPLED_NS

    def _first_missing(self, needs: Needs) -> Pass | None:
        passes = [Pass.LATENCY, Pass.LAYERS, *needs.single]
        if needs.times_operators:
            passes.append(Pass.OPERATORS)
        if self._samples:
            passes.append(Pass.FUNCTIONS)
        return next((pass_ for pass_ in passes if not self._taken[pass_]), None)

    def _plain_last(self) -> Pass | None:
        """The longer that plain steps follow each other, the less is left of what a loader had made in advance."""
        steps = self._steps or STEPS
        layers = self._runs or max(1, min(TIMED_BLOCK, steps // 3))
        sampled = min(TIMED_BLOCK, (steps + 3) // 6) if self._samples else 0
        plain = self._runs or steps - layers - sampled
        order = [(Pass.LATENCY, 1), (Pass.LAYERS, layers), (Pass.FUNCTIONS, sampled), (Pass.LATENCY, plain)]
        last = Pass.FUNCTIONS if self._wants_more_samples() else None
        return next((pass_ for pass_, wanted in order if self._taken[pass_] < wanted), last)

    def _steps_left(self) -> int:
        if self._runs:
            return 2 * self._runs - self._timed()
        return (self._steps or STEPS) - sum(self._taken.values())

    def _timed(self) -> int:
        return self._taken[Pass.LATENCY] + self._taken[Pass.LAYERS]

    def _among_workers(self, needs: Needs, left: int) -> Pass:
        """Plain steps come in whole bursts, and the profiler comes back only at the end."""
        if self._wants_operators(needs, MOST_PROFILED + 1 - left):
            return Pass.OPERATORS
        if len(self._planned) <= 1:
            others = [Pass.FUNCTIONS if place % 4 == 3 else Pass.LAYERS for place in range(DRAINING_STEPS)]
            self._planned += [*others, *[Pass.LATENCY] * _in_whole_bursts(PLAIN_BLOCK, needs.loader)]
        return self._planned.pop(0)

    def _wants_operators(self, needs: Needs, due: int) -> bool:
        if not needs.times_operators or not 0 < self._taken[Pass.OPERATORS] < min(due, MOST_PROFILED):
            return False
        step_ns = statistics.median(self._plain_ns or [0])
        overhead_ns = self._spent_ns[Pass.OPERATORS] / self._taken[Pass.OPERATORS] - step_ns
        return (self._taken[Pass.OPERATORS] + 1) * overhead_ns < PROFILED_SHARE * step_ns * (self._steps or STEPS)

    def _in_blocks(self, needs: Needs) -> Pass | None:
        """Where the layers' pass slows every later step, the plain ones come first."""
        steps = 3 * self._runs + 2 if self._runs else self._steps or DEVICE_STEPS
        plain = self._runs or max(1, steps // 3)
        sampled = steps // 6 if self._samples else 0
        has_stalls = max(self._plain_ns, default=0) - min(self._plain_ns, default=0) > STALL_NS
        may_grow = not (self._steps or self._runs)
        more_plain = MORE_PLAIN if (has_stalls or needs.inputs_differ) and may_grow and not needs.loader.workers else 0
        single = list(needs.single) if steps > 4 else []
        layers = self._runs or steps - plain - sampled - len(single)
        operators = min(MOST_PROFILED, layers // 3) if needs.times_operators else 0
        wanted = {
            # The steps that use up the workers' lead are extra, since they will not count.
            Pass.LATENCY: needs.loader.queued + _in_whole_bursts(plain, needs.loader) + more_plain,
            Pass.FUNCTIONS: sampled,
            Pass.LAYERS: layers - operators,
            Pass.OPERATORS: operators,
            **dict.fromkeys(single, 1),
        }
        # Until then the backward pass is one layer, and the script may end at any step.
        if operators and self._taken[Pass.LAYERS] and not self._taken[Pass.OPERATORS]:
            return Pass.OPERATORS
        order = list(wanted)
        # A loader that is met late must not bring plain steps back after profiled ones.
        reached = max((order.index(pass_) for pass_ in (Pass.FUNCTIONS, Pass.LAYERS) if self._taken[pass_]), default=0)
        if may_grow and needs.inputs_differ:
            extra = {Pass.LAYERS: MORE_LAYERS}
        elif may_grow and sampled and self._is_uneven() and not needs.loader.workers:
            extra = {Pass.FUNCTIONS: MORE_SAMPLED}
        else:
            extra = {}
        last = next((pass_ for pass_, more in extra.items() if self._taken[pass_] < wanted[pass_] + more), None)
        return next((pass_ for pass_ in order[reached:] if self._taken[pass_] < wanted[pass_]), last)

    def _is_uneven(self) -> bool:
        return bool(self._plain_ns) and max(self._plain_ns) > UNEVEN_RATIO * statistics.median(self._plain_ns)


def _in_whole_bursts(steps: int, loader: Loader) -> int:
    return loader.workers * math.ceil(steps / loader.workers) if loader.workers else steps
