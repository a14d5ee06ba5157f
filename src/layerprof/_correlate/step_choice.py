"""Decides whether steps differ, and which of them count. A step that does not count is kept, with the reason."""

import itertools
import statistics
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import StrEnum

import polars as pl

from layerprof_probe.protocol.messages import PLAIN_PASSES, Pass, Pattern, ScriptStep, Variation
from layerprof_probe.protocol.notes import Note
from layerprof_probe.protocol.step_counts import DRAINING_STEPS
from layerprof_probe.protocol.variation import JUMP_NS, classify, is_heavy

from .._model.recording import Recording
from .._model.schema import SpanKind
from .._model.trace import on_device
from . import step_notes

#: A trace's steps differ if layers that only some of them ran have this share of the time.
DIFFERING_SHARE = 0.1
#: Trimming away steps that are less slow than this moves a mean by under that share.
SLOW_RATIO = 1.5
#: The models stalled in a step if they took this many times as long as in so many similar steps, and few steps did so.
STALL_RATIO = 1.4
SIMILAR_STEPS = 7
MOST_STALLED_SHARE = 1 / 8
#: A loop often pauses if more than so many steps are longer outside models, by this share of a step.
FEW_PAUSES, PAUSE_SHARE = 2, 0.1
#: The pauses must also add this share to the mean step.
LEAST_PAUSES_SHARE = 0.03
#: Each pass has had its first step within this many.
FIRST_STEPS = 5
#: A wait for data is a full one from this share of the longest usual ones.
FULL_WAIT_SHARE = 0.75
#: An activity's steps met an empty queue if they take this many times as long as in the whole loop.
UNCOVERED_RATIO = 1.25
#: On average, the inputs of a pass's steps may differ by this share from those of all the steps.
SIZE_TOLERANCE = 0.03
QUEUE_EMPTIED = "layerprof's own work had emptied the device's queue"
_TIMED_PASSES = (Pass.LATENCY, Pass.LAYERS)


class Exclusion(StrEnum):
    """The values of `steps.excluded_because`."""

    INTERRUPTED = "interrupted"
    RARE_WORK = "rare-work"
    STALLED = "stalled"
    WORKERS_AHEAD = "workers-ahead"
    HEAVY_SAMPLE = "heavy-sample"
    PARTIAL_PERIOD = "partial-period"
    UNMATCHED_SIZE = "unmatched-size"


@dataclass
class StepChoice:
    variation: Variation
    #: By the step's number.
    excluded: dict[int, Exclusion] = field(default_factory=dict)
    notes: list[Note] = field(default_factory=list)

    def exclude(self, numbers: Iterable[int], reason: Exclusion) -> None:
        self.excluded |= dict.fromkeys(numbers, reason)

    def marked(self, steps: pl.DataFrame, numbers: Sequence[int]) -> pl.DataFrame:
        """The table of steps with this choice in it. `numbers` has the number of each row's step."""
        reasons = pl.Series([self.excluded.get(number) for number in numbers], dtype=pl.String)
        steps = steps.with_columns(excluded_because=reasons)
        if self.variation.period:
            steps = steps.with_columns(period_position=pl.Series(numbers) % self.variation.period)
        return steps


def of_layers_pass(recording: Recording) -> Variation:
    """By which layers the steps ran, and on which shapes. The steps are not consecutive, so no period is known."""
    spans = recording["spans"].filter(~on_device).drop_nulls("layer")
    # A call's other arguments, such as an optimizer's step size, may change in every step.
    shapes = recording["calls"].select("call", shapes=pl.col("input_shapes").hash())
    spans = spans.join(shapes, on="call", how="left")
    ran = spans.group_by("step").agg(ran=pl.struct("layer", "shapes").hash().sum())
    return _without_period(classify(dict(ran.rows()), {}))


def in_trace(recording: Recording) -> Recording:
    """The trace with its choice made. A trimmed mean of steps that differ would leave out part of their work."""
    steps = recording["steps"].filter("complete", ~pl.col("warmup"), pl.col("excluded_because").is_null())
    if _has_rare_layers(recording, steps):
        recording.manifest.variation = Variation(Pattern.IRREGULAR)
        recording.manifest.notes.append(step_notes.steps_run_different_layers())
        return recording
    times_ns = dict(steps.select("step", "duration_ns").drop_nulls().rows())
    choice = StepChoice(classify({}, times_ns if steps["rank"].n_unique() == 1 else {}))
    if not choice.variation.period:
        if heavy := _heavy_steps_that_count(recording, steps):
            recording.manifest.variation = Variation(Pattern.IRREGULAR, in_time_only=True)
            recording.manifest.notes.append(step_notes.heavy_steps_are_in_the_means(heavy))
        return recording
    _keep_whole_periods([list(times_ns)], choice.variation.period, choice)
    recording.manifest.variation = choice.variation
    recording.manifest.notes += choice.notes
    return recording.replace(steps=choice.marked(recording["steps"], recording["steps"]["step"].to_list()))


def of_script(
    recorded: Sequence[ScriptStep],
    workers: int,
    steps_with_lead: int | None = None,
    rare: Collection[int] = (),
    later_outside_ns: Mapping[int, int] | None = None,
) -> StepChoice:
    """`workers` is the number of processes that load its data. `rare` has the numbers of the steps with rare work.

    `later_outside_ns` has, by its number, the time outside models of each step that was only timed.
    """
    steps = [step for step in recorded if step.interruption is None]
    usual = [step for step in steps if step.number not in rare]
    # A pass must keep a step, however slow that was.
    with_rare_work = [step for step in steps if step.number in rare and any(each.pass_ is step.pass_ for each in usual)]
    steps = [step for step in steps if step not in with_rare_work]
    in_blocks, variation = steps_with_lead is not None, _variation_of_script(steps, workers)
    if in_blocks and variation.pattern is Pattern.SAME:
        variation = _variation_in_pauses(steps, later_outside_ns or {})
    choice = StepChoice(variation)
    choice.exclude((step.number for step in with_rare_work), Exclusion.RARE_WORK)
    choice.exclude((step.number for step in recorded if step.interruption), Exclusion.INTERRUPTED)
    for reason, count in Counter(step.interruption for step in recorded if step.interruption).items():
        choice.notes.append(step_notes.steps_interrupted(count, reason))
    if variation.pattern is Pattern.SAME:
        _exclude_heavy_samples(steps, choice)
    elif not variation.in_time_only:
        _exclude_stalls(steps, choice)
    steps = [step for step in steps if step.number not in choice.excluded]
    if workers or steps_with_lead:
        lead = _with_lead(steps) if steps_with_lead is None else steps_with_lead
        _exclude_workers_lead(steps, workers or 1, lead, choice)
    if variation.period:
        passes = (*_TIMED_PASSES, Pass.FUNCTIONS)
        by_pass = [[step.number for step in steps if step.pass_ is pass_] for pass_ in passes]
        _keep_whole_periods(by_pass, variation.period, choice, prefers_late=in_blocks)
    elif in_blocks:
        _match_sizes([step for step in steps if step.number not in choice.excluded], workers, choice)
    return choice


def without_uncovered_waits(steps: Sequence[ScriptStep], call_ns: float) -> list[ScriptStep]:
    """Of an activity on a device, whose calls take `call_ns` each in the whole loop.

    Steps that take far longer outside models met a queue that a profiler had emptied.
    """

    def is_uncovered(step: ScriptStep) -> bool:
        usual_ns = call_ns * len(step.calls)
        is_slow = step.duration_ns > UNCOVERED_RATIO * usual_ns + JUMP_NS
        return step.pass_ in PLAIN_PASSES and is_slow and step.outside_ns > (step.duration_ns - usual_ns) / 2

    plain = [step for step in steps if step.pass_ is Pass.LATENCY and not step.interruption]
    if sum(step.duration_ns - UNCOVERED_RATIO * call_ns * len(step.calls) for step in plain) <= 0:
        return list(steps)
    return [replace(step, interruption=QUEUE_EMPTIED) if is_uncovered(step) else step for step in steps]


def _variation_in_pauses(steps: Sequence[ScriptStep], later_outside_ns: Mapping[int, int]) -> Variation:
    """The few plain steps of a block show no period, and a trimmed mean would leave their one pause out."""
    plain_ns = [step.duration_ns for step in steps if step.pass_ is Pass.LATENCY]
    usual_ns = statistics.median(plain_ns or [step.duration_ns for step in steps])
    if pauses_ns(list(later_outside_ns.values()), usual_ns):
        variation = classify({}, later_outside_ns)
        if variation.period and variation.period <= len(plain_ns):
            return variation
    elif not pauses_ns([step.outside_ns for step in steps], usual_ns):
        return Variation(Pattern.SAME)
    return Variation(Pattern.IRREGULAR, in_time_only=True)


def pauses_ns(outside_ns: Sequence[int], step_ns: float) -> float:
    """What pauses add to the mean step, if they are part of the loop. Otherwise 0."""
    usual_ns = statistics.median_low(outside_ns or [0])
    pauses = [each - usual_ns for each in outside_ns if each - usual_ns > PAUSE_SHARE * step_ns + JUMP_NS]
    added_ns = sum(pauses) / max(1, len(outside_ns))
    return added_ns if len(pauses) > FEW_PAUSES and added_ns > LEAST_PAUSES_SHARE * step_ns else 0


def _has_rare_layers(recording: Recording, steps: pl.DataFrame) -> bool:
    steps = steps.select("step", "rank", steps=pl.len().over("rank"))
    time = "device_ns" if recording.manifest.on_accelerator else "host_ns"
    layers = recording["timings"].join(steps, on="step").group_by("rank", "layer")
    totals = layers.agg(pl.col(time).sum(), is_rare=pl.len() < pl.col("steps").first())
    return int(totals.filter("is_rare")[time].sum()) > DIFFERING_SHARE * int(totals[time].sum())


def _heavy_steps_that_count(recording: Recording, steps: pl.DataFrame) -> int:
    """The far slower steps that are the loop's own. One alone may be the machine's pause, unless a range names it."""
    steps = steps.drop_nulls("duration_ns").with_columns(usual_ns=pl.col("duration_ns").median().over("rank", "phase"))
    heavy = steps.filter(pl.col("duration_ns") > SLOW_RATIO * pl.col("usual_ns") + JUMP_NS)
    excess_ns = (heavy["duration_ns"] - heavy["usual_ns"]).sum()
    if excess_ns <= DIFFERING_SHARE * int(steps["duration_ns"].sum()):
        return 0
    count = int(heavy.group_by("rank").len().select(pl.col("len").max()).item())
    ranges = (
        recording["spans"].filter(kind=SpanKind.ANNOTATION).join(steps.select("step", step_ns="duration_ns"), on="step")
    )
    is_heavy_step = pl.col("step").is_in(heavy["step"].implode())
    only_there = ranges.filter(is_heavy_step.all().over("name"), pl.col("duration_ns") < pl.col("step_ns"))
    return count if count > 1 or 2 * only_there["duration_ns"].sum() > excess_ns else 0


def _without_period(variation: Variation) -> Variation:
    return Variation(Pattern.IRREGULAR) if variation.period else variation


def _variation_of_script(steps: Sequence[ScriptStep], workers: int) -> Variation:
    work = {step.number: step.fingerprint for step in steps}
    if not workers:
        return classify(work, _comparable_times_ns(steps), inputs_vary=True)
    # The wait for workers comes in bursts, which a trimmed mean would take for outliers.
    return Variation(Pattern.IRREGULAR, in_time_only=classify(work, {}).pattern is Pattern.SAME)


def _comparable_times_ns(steps: Sequence[ScriptStep]) -> dict[int, float]:
    """Those of the timed passes, without the cost of timing layers. The quickest step of each pass shows that cost."""
    timed = [step for step in steps if step.pass_ in _TIMED_PASSES]
    quickest: dict[Pass, int] = {}
    for step in timed:
        quickest[step.pass_] = min(step.duration_ns, quickest.get(step.pass_, step.duration_ns))
    return {step.number: step.duration_ns - quickest[step.pass_] + min(quickest.values()) for step in timed}


def _keep_whole_periods(
    by_pass: Sequence[Sequence[int]], period: int, choice: StepChoice, prefers_late: bool = False
) -> None:
    """Each pass keeps as many steps from each position in the period. One that missed a position keeps all.

    A device's queue is not yet steady in the first period, so there the late steps are preferred.
    """
    surplus = []
    for in_order in by_pass:
        numbers = in_order[::-1] if prefers_late else in_order
        positions = [[number for number in numbers if number % period == position] for position in range(period)]
        whole_periods = min(map(len, positions))
        if prefers_late and whole_periods > 2:
            whole_periods -= 1
        if whole_periods:
            surplus += [number for position in positions for number in position[whole_periods:]]
    choice.exclude(surplus, Exclusion.PARTIAL_PERIOD)
    choice.notes.append(step_notes.steps_repeat(period, len(surplus)))
    if prefers_late and 0 < (seen := len({number % period for number in by_pass[0]})) < period:
        choice.notes.append(step_notes.period_is_not_covered(seen, period))


def _match_sizes(steps: Sequence[ScriptStep], workers: int, choice: StepChoice) -> None:
    """Passes that come in blocks may have met unlike inputs, and a step's parts would then not be the step's."""
    # The workers' bursts must stay whole, so there the plain steps all stay, and set the size.
    typical = [step.input_size for step in steps if step.pass_ is Pass.LATENCY or not workers]
    left_out = [
        step.number
        for pass_ in ([Pass.LAYERS] if workers else _TIMED_PASSES)
        for step in _surplus([step for step in steps if step.pass_ is pass_], statistics.fmean(typical or [0]))
    ]
    if left_out:
        choice.exclude(left_out, Exclusion.UNMATCHED_SIZE)
        choice.notes.append(step_notes.steps_matched_by_size(len(left_out)))


def _surplus(steps: Sequence[ScriptStep], size: float) -> Iterator[ScriptStep]:
    """Those without which the others' inputs come nearest to that size on average. At least half stay."""
    kept = list(steps)
    while size and 2 * (len(kept) - 1) >= max(len(steps), 4):
        total = sum(step.input_size for step in kept)
        gaps = [abs((total - step.input_size) / (len(kept) - 1) - size) for step in kept]
        gap = abs(total / len(kept) - size)
        if gap <= SIZE_TOLERANCE * size or min(gaps) >= gap:
            return
        yield kept.pop(gaps.index(min(gaps)))


def _with_lead(steps: Sequence[ScriptStep]) -> int:
    """Where passes take turns, the workers get ahead during the first steps, in which the profiler is emptied."""
    profiled = [index for index, step in enumerate(steps[:FIRST_STEPS]) if step.pass_ in (Pass.OPERATORS, Pass.MEMORY)]
    settled = max(profiled, default=-1) + 1 + DRAINING_STEPS
    # Workers that only just fall behind take longer to lose it. It is gone at the first wait like the later ones.
    later = sorted(step.outside_ns for step in steps[len(steps) // 2 :])
    full_wait_ns = FULL_WAIT_SHARE * later[len(later) * 7 // 8]
    if full_wait_ns < statistics.median(step.duration_ns for step in steps):
        return settled
    first_wait = next(index for index, step in enumerate(steps) if step.outside_ns >= full_wait_ns)
    plain_left = sum(step.pass_ is Pass.LATENCY for step in steps[first_wait:])
    return max(settled, first_wait) if plain_left >= DRAINING_STEPS else settled


def _exclude_workers_lead(steps: Sequence[ScriptStep], workers: int, settled: int, choice: StepChoice) -> None:
    """Keeps the unprofiled steps that came after the workers' lead was used up, in whole bursts, if there are any."""
    kept: set[int] = set()
    for pass_, in_a_row in itertools.groupby(steps[settled:], lambda step: step.pass_):
        if pass_ is Pass.LATENCY:
            numbers = [step.number for step in in_a_row]
            kept.update(numbers[len(numbers) % workers :])
    if not kept:
        choice.notes.append(step_notes.workers_got_ahead())
        return
    others = [step.number for step in steps if step.pass_ is Pass.LATENCY and step.number not in kept]
    if others:
        choice.exclude(others, Exclusion.WORKERS_AHEAD)
        choice.notes.append(step_notes.steps_with_workers_ahead_left_out(len(others)))


def _exclude_stalls(steps: Sequence[ScriptStep], choice: StepChoice) -> None:
    """Plain means are not trimmed, so a pause of the machine would count in full."""
    timed = sorted((step for step in steps if step.pass_ in _TIMED_PASSES), key=lambda step: step.input_size)
    by_calls = defaultdict(list)
    for step in timed:
        by_calls[tuple(step.calls)].append(step)
    stalled = []
    for group in by_calls.values():
        if len(group) < SIMILAR_STEPS:
            continue
        for index, step in enumerate(group):
            # Those with the next larger inputs that there are.
            first = min(index, len(group) - SIMILAR_STEPS)
            if _has_stalled(step, group[first : first + SIMILAR_STEPS]):
                stalled.append(step.number)
    if 0 < len(stalled) <= MOST_STALLED_SHARE * len(timed):
        choice.exclude(stalled, Exclusion.STALLED)
        choice.notes.append(step_notes.stalled_steps_left_out(len(stalled)))


def _has_stalled(step: ScriptStep, similar: Sequence[ScriptStep]) -> bool:
    expected_ns = []
    for other in similar:
        growth = max(1, step.input_size / max(1, other.input_size))
        expected_ns.append((other.duration_ns - other.outside_ns) * growth)
    return step.duration_ns - step.outside_ns > STALL_RATIO * statistics.median(expected_ns) + JUMP_NS


def _exclude_heavy_samples(steps: Sequence[ScriptStep], choice: StepChoice) -> None:
    """Sampled times are plain means, so they leave out the outliers that the latency is trimmed of."""
    usual_ns = statistics.median(step.duration_ns for step in steps)
    heavy = [step.number for step in steps if step.pass_ is Pass.FUNCTIONS and is_heavy(step.duration_ns, usual_ns)]
    if heavy:
        choice.exclude(heavy, Exclusion.HEAVY_SAMPLE)
        choice.notes.append(step_notes.heavy_samples_left_out(len(heavy)))
