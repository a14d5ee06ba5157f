"""Which notes and warnings a profile's figures call for. Their sentences are in `notes.py`."""

from collections import defaultdict
from collections.abc import Iterator, Mapping

import polars as pl

from layerprof_probe.protocol.messages import Pass, Pattern, Threads
from layerprof_probe.protocol.notes import Note

from ..._correlate.step_choice import SLOW_RATIO
from ..._model.recording import Recording, derived
from ..._model.schema import LoopKind, SpanKind
from ..._runtimes import runtime
from ..measures.device import device_steps, devices_in_a_rank, has_device_clock
from ..measures.intervals import Intervals
from ..measures.statistics import trimmed
from ..measures.times import (
    FEWEST_TRIMMED,
    clock_is_too_coarse,
    counted_steps,
    layer_samples,
    timed,
    trim,
    weighted,
)
from ..measures.work import step_costs
from ..tables import counters, loop
from ..tables.collectives import straggler
from ..tables.layers import all_layers
from ..tables.roofline import layer_roofline
from ..tables.summary import Summary, figures
from . import device_warnings
from . import notes as kinds

#: Past these, the figures get a warning: the interval above the latency, and a profiled step over an unprofiled one.
NOISY_MARGIN = 0.05
HEAVY_OVERHEAD = 1.5
#: The part of the latency that the parts miss, in percent, and the layers' sum over a step's time.
UNEXPLAINED_PCT = 10
OTHER_THREADS_PCT = 10
OVERLAP = 1.05
#: Layers that run at once get a note from this part of a step, in percent.
AT_ONCE_PCT = 5
#: One step's or rank's work over another's.
UNEQUAL = 1.25
#: A machine's own drift stays under this.
UNLIKE = 1.7
#: The share of its time that a script waited for a core: enough to say so, and enough to explain its noise.
SHARED_PCT, EXPLAINS_PCT = 25, 10
#: That wait explains parts that miss a step by up to this many times as much.
EXPLAINED_RATIO = 2
#: A step stands out at this many times the usual one, if the difference has this share of all the steps' time.
FAR_SLOWER, NOTABLE_SHARE = 3, 0.1
#: A script with this many steps had room for every pass that it could use.
FEW_STEPS = 5


def warnings_of(recordings: Mapping[str, Recording]) -> list[Note]:
    """What several profiles were saved with: each warning once, after the names of those that have it."""
    # Warnings that would print alike are one line, whatever their unrounded figures.
    owners: dict[str, dict[str, Note]] = defaultdict(dict)
    for name, recording in recordings.items():
        for note in recording.manifest.notes:
            if note.warning:
                owners[note.text][name] = note
    return [kinds.of_profiles(next(iter(alike.values())), list(alike)) for alike in owners.values()]


def notes(recording: Recording) -> list[Note]:
    """What the profile recorded about itself, and then the warnings that its figures raise."""
    if recording.manifest.has_only_memory:
        return list(recording.manifest.notes)
    summary = figures(recording)
    if recording.manifest.is_script:
        of_steps = _of_script(recording, summary)
    elif summary.latency_us:
        of_steps = _of_run(recording, summary)
    else:
        of_steps = _of_trace(recording, summary)
    return [*recording.manifest.notes, *of_steps, *device_warnings.notes(recording), *_of_work(recording)]


def _of_script(recording: Recording, summary: Summary) -> Iterator[Note]:
    """Real steps often differ, and only the script can give more of them."""
    steps = counted_steps(recording)
    lacks = [each not in steps["pass"] for each in (Pass.LATENCY, Pass.LAYERS, Pass.FUNCTIONS)]
    if any(lacks) and steps.height < FEW_STEPS:
        yield kinds.too_few_steps_to_measure(*lacks)
    times, margin = _plain_times_us(recording), _margin(summary)
    doubts = []
    if recording.manifest.steps_differ and len(times) > 1:
        if max(times) > (1 + NOISY_MARGIN) * min(times):
            yield kinds.script_steps_differ(min(times), max(times))
    elif margin is not None and margin > 2 * NOISY_MARGIN:
        doubts.append(kinds.script_is_noisy(margin))
    yield from _of_threads(recording, summary)
    yield from _of_other_threads(recording.manifest.other_threads or Threads())
    if clock_is_too_coarse(recording):
        yield kinds.script_layers_too_quick()
    elif summary.explained_pct and _is_unexplained(recording, summary):
        at_once_pct = 100 * _at_once_us(recording) / (summary.latency_us or 1) if summary.explained_pct > 100 else 0
        doubts.append(kinds.script_parts_do_not_add_up(summary.explained_pct - at_once_pct))
    waited_pct = recording.manifest.core_wait_pct or 0
    is_shared = waited_pct > (EXPLAINS_PCT if doubts else SHARED_PCT)
    if is_shared:
        yield kinds.core_was_shared(waited_pct)
    if not is_shared or abs((summary.explained_pct or 100) - 100) > EXPLAINED_RATIO * waited_pct:
        yield from doubts
    yield from _of_whole_loop(recording, summary)


def _of_whole_loop(recording: Recording, summary: Summary) -> Iterator[Note]:
    """Most of a loop's steps may come after those that were profiled."""
    rows = loop.activities(recording).filter(pl.col("kind").is_in([LoopKind.STEPS, LoopKind.INNER_CALLS]))
    steps, mean_us = loop.step_count(recording), float(rows["total_us"].sum()) / loop.step_count(recording)
    if summary.latency_us and rows.height and not 1 / UNEQUAL < mean_us / summary.latency_us < UNEQUAL:
        is_far = not 1 / UNLIKE < mean_us / summary.latency_us < UNLIKE
        yield (kinds.later_steps_are_unlike if is_far else kinds.all_steps_differ_from_profiled)(steps, mean_us)


@derived
def _at_once_us(recording: Recording) -> float:
    """How much of the layers' sum ran beside another layer: on another stream, device or thread."""
    summary = figures(recording)
    layers_us = summary.layer_sum_us or 0
    if recording.manifest.on_accelerator:
        return max(0, layers_us - summary.busy_us) if summary.busy_us else 0
    spans = timed(recording, "spans").filter(pl.col("parent").is_null(), kind=SpanKind.OPERATOR)
    spans = spans.drop_nulls(["layer", "start_ns", "duration_ns"])
    summed_ns = float(spans["duration_ns"].sum())
    busy_ns = sum(Intervals.of(step).length for step in spans.partition_by("step"))
    return layers_us * (1 - busy_ns / summed_ns) if summed_ns else 0


def _of_threads(recording: Recording, summary: Summary) -> Iterator[Note]:
    if recording.manifest.on_accelerator or not summary.latency_us:
        return
    at_once_us = _at_once_us(recording)
    if 100 * at_once_us > AT_ONCE_PCT * summary.latency_us:
        yield kinds.layers_ran_at_once(at_once_us, recording.manifest.is_script)


def _of_other_threads(threads: Threads) -> Iterator[Note]:
    stopped_share = 1 if threads.stopped_share is None else threads.stopped_share
    if threads.busy and 100 * min(threads.busy.share, stopped_share) >= OTHER_THREADS_PCT:
        yield kinds.other_thread_is_busy(100 * threads.busy.share, threads.busy.function, threads.busy.location)


def _is_unexplained(recording: Recording, summary: Summary) -> bool:
    """Layers that run at once rightly add up to more than a step."""
    missed_us = summary.unattributed_us or 0
    if missed_us < 0:
        missed_us = max(0, -missed_us - _at_once_us(recording))
    return 100 * missed_us > UNEXPLAINED_PCT * (summary.latency_us or 0)


def _plain_times_us(recording: Recording) -> pl.Series:
    return counted_steps(recording).filter(pl.col("pass") == Pass.LATENCY)["duration_ns"] / 1000


def _margin(summary: Summary) -> float | None:
    """How far the latency's interval reaches above it, as a share of it."""
    if not summary.latency_us or summary.latency_high_us is None:
        return None
    return summary.latency_high_us / summary.latency_us - 1


def _occasional_layers(recording: Recording) -> int:
    """How many ran in only some steps."""
    return all_layers(recording).filter(pl.col("ran_pct") < 100).height


def _of_run(recording: Recording, summary: Summary) -> Iterator[Note]:
    margin, overhead, layers = _margin(summary), summary.overhead_ratio or 0, all_layers(recording)
    if recording.manifest.steps_differ:
        yield _of_variation(recording)
    elif margin is None:
        yield kinds.spread_is_unknown()
    elif margin > NOISY_MARGIN:
        ran_same_layers = layers.height > 0 and not _occasional_layers(recording)
        yield kinds.machine_is_noisy(margin, summary.threads, ran_same_layers)
    if clock_is_too_coarse(recording):
        yield kinds.layers_too_quick(layers["duration_us"].null_count(), layers.height, overhead)
        return
    yield from _of_threads(recording, summary)
    if overhead > HEAVY_OVERHEAD and not recording.manifest.runs_on_device:
        yield kinds.heavy_overhead(overhead)
    if summary.explained_pct is not None and _is_unexplained(recording, summary):
        yield kinds.parts_do_not_add_up(summary.explained_pct)


def _of_variation(recording: Recording) -> Note:
    variation = recording.manifest.variation
    assert variation
    times = _plain_times_us(recording)
    if variation.pattern is Pattern.GROWING:
        return kinds.work_grows(min(times), max(times))
    if variation.period:
        return kinds.steps_are_periodic(variation.period, variation.in_time_only, min(times), max(times))
    return kinds.steps_are_irregular(_occasional_layers(recording), min(times), max(times))


def _of_trace(recording: Recording, summary: Summary) -> Iterator[Note]:
    flops = step_costs(recording).group_by("step").agg(pl.col("flops").sum())["flops"].sort()
    if len(flops) and flops[-1] > UNEQUAL * flops[0] and not recording.manifest.steps_differ:
        yield kinds.steps_do_unequal_work(flops[0], flops[-1])
    yield from _of_unusual_time(recording, summary)
    if summary.ranks > 1 and not straggler(recording):
        yield from _of_ranks(recording)
    if summary.traced_us and _overlap(recording) > OVERLAP:
        yield kinds.layers_overlap()
    if (pct := _layers_over_steps_pct(recording, summary)) < 100 - 2 * UNEXPLAINED_PCT:
        yield kinds.traced_layers_vary(pct)
    if (pct := _one_off_pct(recording, summary)) > UNEXPLAINED_PCT:
        yield kinds.few_steps_keep_their_pauses(summary.steps, pct)
    if recording.manifest.launch_times and (pattern := runtime(recording.manifest.runtime).waiting_operators):
        waits = all_layers(recording).filter(pl.col("type").str.contains(pattern)).sort("duration_us")
        if (pct := float(waits["share_pct"].sum())) > UNEXPLAINED_PCT:
            yield kinds.host_waits_for_device(pct, waits["type"][-1])


def _of_unusual_time(recording: Recording, summary: Summary) -> Iterator[Note]:
    """What a typical step does not show: one that is far slower, and work after the last."""
    steps = counted_steps(recording).drop_nulls("duration_ns")
    if not steps.height or steps["phase"].n_unique() > 1:
        return
    times = device_steps(recording)["traced_us"] if has_device_clock(recording) else steps["duration_ns"] / 1000
    slowest_us, usual_us, whole_us = (
        times.to_frame("us").select(max=pl.max("us"), usual=pl.median("us"), all=pl.sum("us")).row(0)
    )
    # A device's kernels are not slowed by the machine's noise, as a CPU's operators are.
    ratio = SLOW_RATIO if has_device_clock(recording) else FAR_SLOWER
    if len(times) > 2 and slowest_us > ratio * usual_us and slowest_us - usual_us > NOTABLE_SHARE * whole_us:
        is_trimmed = not recording.manifest.steps_differ and len(times) >= FEWEST_TRIMMED * summary.ranks
        yield kinds.one_step_is_far_slower(slowest_us, usual_us, is_trimmed)
    if recording.manifest.steps_inferred:
        after = _after_last_step(recording)
        after_us = Intervals.of(after).length / 1000
        if after_us > NOTABLE_SHARE * whole_us:
            longest = after.filter(2 * pl.col("duration_ns") > 1000 * after_us).sort("duration_ns")["name"]
            yield kinds.work_after_steps(after_us, longest[-1] if len(longest) else None)


def _after_last_step(recording: Recording) -> pl.DataFrame:
    """Ranges and operators. Beside a device an operator may only wait, and a note of its own has the kernels."""
    steps, kinds_of_work = recording["steps"], [SpanKind.ANNOTATION]
    if not has_device_clock(recording):
        kinds_of_work.append(SpanKind.OPERATOR)
    spans = recording["spans"].select("step", "kind", "name", "start_ns", "duration_ns")
    spans = spans.filter(pl.col("start_ns") > steps["start_ns"].max(), pl.col("kind").is_in(kinds_of_work))
    return spans.join(steps.filter(pl.col("start_ns").is_null()), on="step", how="semi")


def _of_ranks(recording: Recording) -> Iterator[Note]:
    # Time in collectives is mostly waiting for the others.
    working = all_layers(recording).filter(pl.col("category") != "communication")
    samples = layer_samples(recording).join(working, on="layer", how="semi")
    ranks = samples.group_by("rank").agg(pl.col("ns").dot("weight")).sort("ns", "rank")
    if not ranks.height:
        return
    middle_ns, most_ns = ranks["ns"][(ranks.height - 1) // 2], ranks["ns"][-1]
    if middle_ns > 0 and most_ns > UNEQUAL * middle_ns:
        yield kinds.rank_works_longer(ranks["rank"][-1], most_ns / middle_ns)


def _layers_over_steps_pct(recording: Recording, summary: Summary) -> float:
    """Each layer is trimmed by itself, so pauses that hit another layer in each step are in the step alone."""
    if not summary.traced_us or not summary.layer_sum_us or not layer_samples(recording).height:
        return 100
    by_step = layer_samples(recording).group_by("step", "rank").agg(pl.col("ns").sum(), all=pl.lit(0))
    in_a_step_ns = trimmed(by_step, ["all"], "ns", trim(recording.manifest))["mean"].item()
    return 100 * 1000 * summary.layer_sum_us / in_a_step_ns if in_a_step_ns else 100


def _one_off_pct(recording: Recording, summary: Summary) -> float:
    """The share of the layers' time that is above their medians, where the steps are too few to trim."""
    manifest = recording.manifest
    if not 3 <= summary.steps < FEWEST_TRIMMED or summary.ranks > 1 or manifest.on_accelerator or manifest.steps_differ:
        return 0
    layers = layer_samples(recording).group_by("layer").agg(mean=pl.mean("ns"), median=pl.median("ns"))
    return 100 * (1 - float(layers["median"].sum()) / float(layers["mean"].sum())) if layers["mean"].sum() else 0


def _overlap(recording: Recording) -> float:
    """The steps' time with overlapping layers counted apart, over their real time. Neither is trimmed."""
    if has_device_clock(recording):
        summed = (pl.col("device_us") / devices_in_a_rank(recording) + pl.col("idle_us")).sum()
        return device_steps(recording).select((summed / pl.col("traced_us").sum()).fill_nan(0)).item()
    parts = (timed(recording, table).select(pl.col("host_ns").dot("weight")).item() for table in ("timings", "gaps"))
    whole = weighted(counted_steps(recording)).select(pl.col("duration_ns").dot("weight")).item()
    return sum(filter(None, parts)) / whole if whole else 0


def _of_work(recording: Recording) -> Iterator[Note]:
    if above := layer_roofline(recording).filter("above_roof", pl.col("share_pct") >= 1).height:
        yield kinds.layers_beat_roof(above)
    if not recording["counters"].height:
        return
    kernels, counted = recording["spans"].filter(kind=SpanKind.KERNEL).height, counters.by_kernel(recording).height
    if counters.lacks_some_flops(recording):
        yield kinds.flop_counters_incomplete()
    if not kernels:
        yield kinds.counters_without_kernels()
    elif counted < kernels:
        yield kinds.kernels_without_counters(kernels - counted, kernels)
