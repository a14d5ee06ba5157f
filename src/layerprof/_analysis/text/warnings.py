"""Reasons to doubt a profile's figures, each with a remedy."""

from collections import defaultdict
from collections.abc import Iterator, Mapping

import polars as pl

from layerprof_probe.protocol.amounts import duration, plural, quantity
from layerprof_probe.protocol.messages import Pass, Pattern
from layerprof_probe.protocol.notes import Note

from ..._model.recording import Recording
from ..._model.schema import SpanKind
from ..measures.times import clock_is_too_coarse, counted_steps, layer_samples, timed, weighted
from ..measures.work import step_costs
from ..tables import counters
from ..tables.collectives import straggler
from ..tables.device import device_steps, devices_in_a_rank, has_device_clock
from ..tables.layers import all_layers
from ..tables.roofline import layer_roofline
from ..tables.summary import Summary, figures
from . import device_warnings

#: Past these, the figures get a warning.
NOISY_MARGIN, HEAVY_OVERHEAD, UNEXPLAINED_PCT, OVERLAP, UNEQUAL = 0.05, 1.5, 10, 1.05, 1.25
#: A script with this many steps had room for every pass that it could use.
FEW_STEPS = 5


def warnings_of(recordings: Mapping[str, Recording]) -> list[Note]:
    """What several profiles were saved with: each warning once, after the names of those that have it."""
    owners = defaultdict(list)
    for name, recording in recordings.items():
        for text in dict.fromkeys(note.text for note in recording.manifest.notes if note.warning):
            owners[text].append(name)
    found = []
    for text, names in owners.items():
        named = " and ".join(names) if len(names) < 3 else f"{names[0]} and {len(names) - 1:,} more"
        found.append(Note(f"{named}: {text}", warning=True))
    return found


def notes(recording: Recording) -> list[Note]:
    """What the profile recorded about itself, and then the doubts that its figures raise."""
    found = figures(recording)
    if recording.manifest.is_script:
        doubts = list(_of_script(recording, found))
    else:
        of_source = _of_run if found.latency_us else _of_trace
        doubts = [Note(text, warning=True) for text in of_source(recording, found)]
    return [
        *recording.manifest.notes,
        *doubts,
        *device_warnings.notes(recording),
        *(Note(text, warning=True) for text in _of_device(recording)),
    ]


def _of_script(recording: Recording, found: Summary) -> Iterator[Note]:
    """Real steps often differ, and only the script can give more of them."""
    more = "Let the script run for longer, with a higher --steps."
    steps = counted_steps(recording)
    needed = {Pass.LATENCY: "the step's time", Pass.LAYERS: "layers", Pass.FUNCTIONS: "your functions"}
    lacking = [what for pass_, what in needed.items() if pass_ not in steps["pass"]]
    if lacking and steps.height < FEW_STEPS:
        yield Note(f"There were too few steps to measure {' or '.join(lacking)}. {more}", warning=True)
    latency, high, times = found.latency_us or 0, found.latency_high_us, _plain_times_us(recording)
    if recording.manifest.steps_differ and len(times) > 1:
        yield Note(f"Steps differ, from {duration(min(times))} to {duration(max(times))}, so figures are plain means.")
    elif high and high / latency - 1 > 2 * NOISY_MARGIN:
        yield Note(f"The step's 95% interval reaches {high / latency - 1:.0%} above it. {more}", warning=True)
    if clock_is_too_coarse(recording):
        yield Note("Most layers are too quick for the runtime's clock, so their times and sum are unknown.", True)
    elif found.explained_pct and abs(found.explained_pct - 100) > UNEXPLAINED_PCT:
        text = f"The parts come to {found.explained_pct:.0f}% of a plain step, so each may be off by as much."
        yield Note(f"{text} Layers are timed in other steps than the whole. {more}", warning=True)


def _plain_times_us(recording: Recording) -> pl.Series:
    return counted_steps(recording).filter(pl.col("pass") == Pass.LATENCY)["duration_ns"] / 1000


def _of_run(recording: Recording, found: Summary) -> Iterator[str]:
    latency, high, overhead = found.latency_us or 0, found.latency_high_us, found.overhead_ratio or 0
    if recording.manifest.steps_differ:
        yield _of_variation(recording)
    elif high is None:
        yield "There was one run, so the spread is unknown. Use --runs 20."
    elif high / latency - 1 > NOISY_MARGIN:
        threads = ", --threads 1" if found.threads != 1 else ""
        alike = "Every step ran the same layers, but the" if recording.manifest.variation else "The"
        yield (
            f"{alike} machine is noisy: the latency's 95% interval reaches {high / latency - 1:.0%} above it. "
            f"Close other programs, or use more --runs{threads} or --processes 5."
        )
    if clock_is_too_coarse(recording):
        layers = all_layers(recording)
        untimed = layers["duration_us"].null_count()
        yield (
            f"{untimed:,} of {layers.height:,} layers are too quick for the runtime's clock, "
            f"and timing them made a step {overhead:.1f} times as long. Their times and the sums are unknown, but the "
            "latency is right. Use a larger --batch."
        )
        return
    if overhead > HEAVY_OVERHEAD and not recording.manifest.on_accelerator:
        yield (
            f"Timing the layers made a step {overhead:.1f} times as long, so overhead swamps the smallest of them. "
            "Trust the latency and the large layers, or use a larger --batch."
        )
    if found.explained_pct is not None and abs(found.explained_pct - 100) > UNEXPLAINED_PCT:
        yield (
            f"Layers and framework time come to {found.explained_pct:.0f}% of the latency, so each may be off by "
            "as much. Use more --runs on a quiet machine, or a larger --batch if the layers are tiny."
        )


def _of_variation(recording: Recording) -> str:
    variation = recording.manifest.variation
    assert variation
    times = _plain_times_us(recording)
    spread = f"from {duration(min(times))} to {duration(max(times))}"
    if variation.pattern is Pattern.GROWING:
        return (
            f"The work grows from step to step, as with a cache that is never cleared: steps took {spread}. Times and "
            "FLOPs are plain means, and shapes are those of the middle step. Reset the model's state in each call."
        )
    if variation.period:
        what = "their time" if variation.in_time_only else "what they run"
        return (
            f"Steps differ in {what}, and repeat every {variation.period} calls: they took {spread}. Figures are "
            "plain means over whole periods, and ran_pct says how often each layer ran."
        )
    some = all_layers(recording).filter(pl.col("ran_pct") < 100).height
    what = (
        f"routing varies, so {plural(some, 'layer')} ran in only some steps"
        if some
        else "their operators or shapes vary"
    )
    return (
        f"Steps differ with no pattern: {what}. Steps took {spread}. Figures are plain means over consecutive calls, "
        "and more --runs make them more exact."
    )


def _of_trace(recording: Recording, found: Summary) -> Iterator[str]:
    flops = step_costs(recording).group_by("step").agg(pl.col("flops").sum())["flops"].sort()
    if len(flops) and flops[-1] > UNEQUAL * flops[0] and not recording.manifest.steps_differ:
        yield (
            f"The steps do unequal work, from {quantity(flops[0])} to {quantity(flops[-1])} FLOPs. Times and FLOPs are "
            "trimmed means, and shapes are the commonest. Record steps of one size to compare them."
        )
    if found.ranks > 1 and not straggler(recording):
        # Time in collectives is mostly waiting for the others.
        working = all_layers(recording).filter(pl.col("category") != "communication")
        ranks = (
            layer_samples(recording)
            .join(working, on="layer", how="semi")
            .group_by("rank")
            .agg(pl.col("ns").dot("weight"))
            .sort("ns", "rank")
        )
        if ranks.height and ranks["ns"][-1] > UNEQUAL * (middle := ranks["ns"][(ranks.height - 1) // 2]) > 0:
            yield (
                f"Rank {ranks['rank'][-1]} spends {ranks['ns'][-1] / middle:.1f} times as long working as the middle "
                "rank, and the figures are means over all. See --table device-time, or open its file alone."
            )
    if found.traced_us and _overlap(recording) > OVERLAP:
        yield "Layers ran at the same time, on several threads or streams, so their times add up to more than a step."


def _overlap(recording: Recording) -> float:
    """The steps' time with overlapping layers counted apart, over their real time. Neither is trimmed."""
    if has_device_clock(recording):
        summed = (pl.col("device_us") / devices_in_a_rank(recording) + pl.col("idle_us")).sum()
        return device_steps(recording).select((summed / pl.col("traced_us").sum()).fill_nan(0)).item()
    parts = (timed(recording, table).select(pl.col("host_ns").dot("weight")).item() for table in ("timings", "gaps"))
    whole = weighted(counted_steps(recording)).select(pl.col("duration_ns").dot("weight")).item()
    return sum(filter(None, parts)) / whole if whole else 0


def _of_device(recording: Recording) -> Iterator[str]:
    if above := layer_roofline(recording).filter("above_roof", pl.col("share_pct") >= 1).height:
        yield f"{above} layer(s) beat the device's roof, so their work or its peak is misjudged. See --table roofline."
    if recording["counters"].height:
        kernels, matched = recording["spans"].filter(kind=SpanKind.KERNEL).height, counters.by_kernel(recording).height
        if counters.lacks_some_flops(recording):
            yield "Only some of the counters fadd, fmul and ffma are here, so FLOPs are unknown. Import all three."
        if not kernels:
            yield "This has counters but no timed kernels. Import it together with a trace of the same model."
        elif matched < kernels:
            yield f"{kernels - matched:,} of {kernels:,} kernels have no counters. Count the same step of that model."
