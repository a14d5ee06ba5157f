"""A profile's summary in words, for the terminal and the report alike."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from enum import StrEnum

import polars as pl

from layerprof_probe.protocol.amounts import duration, plural, quantity, size
from layerprof_probe.protocol.memory import Memory
from layerprof_probe.protocol.messages import UNNAMED, Pass, RangeKind

from ..._correlate.assemble import GRAPH_REPLAY
from ..._model.manifest import Manifest
from ..._model.recording import Recording
from ..._model.schema import LayerKind, LoopKind
from ..._runtimes import runtime
from ..measures.contents import lacks
from ..measures.device import backlog, devices_in_a_rank, has_device_clock
from ..measures.times import counted_steps
from ..tables import holders, loop, roofline, summary
from ..tables.collectives import Straggler, straggler
from ..tables.layers import all_layers, by_phase, precision_label
from ..tables.ranges import range_times
from ..tables.summary import Summary
from . import memory_notes, missing

#: From this share of a step, the wait for one rank is worth a line.
STRAGGLING = 0.03
#: Where layers' times are upper bounds, this share of a step that they leave is worth a line too.
NOTABLE_REST = 0.05
MOST_ACTIVITIES = 4
#: A figure that is known for less of the time than this is only a lower bound.
MOSTLY_KNOWN_PCT = 80


class FigureKind(StrEnum):
    """A line of the headline. A value is its label."""

    ATTRIBUTED = "Attributed"
    LOOP = "Whole loop"
    LATENCY = "Latency"
    STEP = "Step"
    TRACED_STEP = "Traced step"
    DATA = "Data"
    USER_CODE = "Your code"
    LAYERS = "Layers"
    GRAPH_REPLAYS = "Graph replays"
    IN_NO_LAYER = "In no layer"
    FRAMEWORK = "Framework"
    DEVICE_IDLE = "Device idle"
    REMAINDER = "Remainder"
    DEVICE_BUSY = "Device busy"
    STRAGGLER = "Straggler"
    OVERHEAD = "Overhead"
    THROUGHPUT = "Throughput"
    SERVING = "Serving"
    NATIVE_LATENCY = "As you run it"
    FIRST_TOKEN = "First token"
    KV_CACHE = "KV cache"
    COMPILING = "Compiling"
    PEAK_MEMORY = "Peak memory"
    HELD = "Held"
    ALLOCATED = "Allocated"
    RESERVED = "Reserved"
    GROWTH = "Growth"
    FLOPS = "FLOPs"
    CONVOLUTIONS = "Convolutions"
    PHASE = "Phase"
    START_UP = "Start-up"
    MISSING = "Missing"


_KEY_PARTS = (FigureKind.DATA, FigureKind.USER_CODE, FigureKind.LAYERS, FigureKind.GRAPH_REPLAYS)
#: The detail of these goes on from the value, as one phrase.
_ONE_PHRASE = (FigureKind.ATTRIBUTED, FigureKind.CONVOLUTIONS, FigureKind.MISSING)


@dataclass(frozen=True)
class Figure:
    kind: FigureKind
    value: str
    detail: str = ""
    #: Whether it is one of the few that a page shows large.
    is_key: bool = True
    #: The ranges that the detail names.
    subjects: tuple[str, ...] = ()
    phase: str | None = None

    @property
    def label(self) -> str:
        return self.phase.capitalize() if self.phase else self.kind.value

    @property
    def text(self) -> str:
        if not self.detail:
            return self.value
        if self.kind in _ONE_PHRASE:
            return f"{self.value} {self.detail}"
        return f"{self.value}  ({self.detail})"


def setting(recording: Recording) -> str:
    """Where and how the model ran, in one line."""
    manifest = recording.manifest
    parts = [
        f"{runtime(manifest.runtime).title} {manifest.runtime_version or ''}".strip(),
        manifest.provider,
        manifest.device_name or manifest.device,
        precision_label(recording),
        manifest.threads and plural(manifest.threads, "thread"),
        manifest.batch_size and f"batch {manifest.batch_size}",
    ]
    return ", ".join(part for part in parts if part)


def title(recording: Recording) -> str:
    model = ": ".join(filter(None, [recording.manifest.model, recording.manifest.activity]))
    return f"{model}  ({where})" if (where := setting(recording)) else model


def figures(recording: Recording) -> list[Figure]:
    """What is unknown is left out."""
    if recording.manifest.has_only_memory:
        return list(_of_memory(recording))
    found = summary.figures(recording)
    whole = list(_of_loop(recording))
    return [
        *(each for each in whole if each.is_key),
        *_of_step(recording, found),
        *(each for each in whole if not each.is_key),
        *_of_serving(recording),
        *_of_form(recording.manifest, found),
        *_of_work(recording, found),
        *_of_source(recording),
    ]


def step_parts(recording: Recording) -> dict[FigureKind, float]:
    """In microseconds. Where there is a latency, they add up to it."""
    found = summary.figures(recording)
    parts: dict[FigureKind, float | None] = {}
    if strays := _unattributed_us(recording):
        parts[FigureKind.LAYERS] = max(0, round((found.layer_sum_us or 0) - sum(strays.values()), 6))
        parts.update(strays)
    if found.busy_us is None or recording.manifest.is_script:
        parts.update(_outside(found))
    parts.setdefault(FigureKind.LAYERS, found.layer_sum_us)
    between_layers = FigureKind.FRAMEWORK if found.busy_us is None else FigureKind.DEVICE_IDLE
    parts[between_layers] = found.framework_us
    parts[FigureKind.REMAINDER] = found.unattributed_us
    return {kind: time for kind, time in parts.items() if time is not None}


def notable_straggler(recording: Recording) -> Straggler | None:
    found = summary.figures(recording)
    if found.ranks < 2 or not found.step_us:
        return None
    last = straggler(recording)
    return last if last and last.wait_us >= STRAGGLING * found.step_us else None


def straggler_figure(recording: Recording) -> Figure | None:
    last = notable_straggler(recording)
    if last is None:
        return None
    ranks, size_of_job = summary.figures(recording).ranks, recording.manifest.world_size or 0
    detail = f"the others wait {duration(last.wait_us)} a step for it, on average"
    if size_of_job > ranks:
        detail += f"; only {ranks} of the job's {size_of_job} ranks were given"
    return Figure(FigureKind.STRAGGLER, f"rank {last.rank}", detail)


def _unattributed_us(recording: Recording) -> dict[FigureKind, float]:
    """Device work in no layer has rows among the layers, but is not their time."""
    strays = all_layers(recording).filter(kind=LayerKind.UNATTRIBUTED)
    is_replay = pl.col("name").str.starts_with(GRAPH_REPLAY).fill_null(False)
    totals = strays.group_by(is_replay, maintain_order=True).agg(pl.col("duration_us").sum())
    return {FigureKind.GRAPH_REPLAYS if replays else FigureKind.IN_NO_LAYER: time for replays, time in totals.rows()}


def _outside(found: Summary) -> dict[FigureKind, float | None]:
    return {FigureKind.DATA: found.data_us, FigureKind.USER_CODE: found.code_us}


def _with_largest_code(recording: Recording, figure: Figure) -> Figure:
    rows = range_times(recording).filter(
        pl.col("kind") != RangeKind.DATA, pl.col("name") != UNNAMED, pl.col("self_us") > 0
    )
    whole = summary.figures(recording).code_us or 0
    if not rows.height or not whole:
        return figure
    name, time, sampled = rows.select("name", "self_us", "sampled").row(0)
    if time <= whole:
        about = "about " if sampled else ""
        return replace(figure, detail=f"{figure.detail}; {name} {about}{duration(time)}", subjects=(name,))
    # Samples come from other steps, and on a busy machine may come to more than the whole.
    if time <= 1.1 * whole:
        return replace(figure, detail=f"{figure.detail}; mostly {name}", subjects=(name,))
    return figure


def phases(recording: Recording) -> list[Figure]:
    """One for each, where there are several."""
    rows = roofline.phases(recording).frame.drop_nulls("phase").select("phase", "duration_us", "bound", "pct_of_roof")
    if rows.height < 2:
        return []
    tokens = generation.new_tokens - 1 if (generation := recording.manifest.generation) else 0

    def of(phase: str, time_us: float) -> str:
        each = (
            f" over {tokens} tokens, {duration(time_us / tokens)} for each" if phase == "decode" and tokens > 1 else ""
        )
        return f"{duration(time_us)} in layers{each}"

    return [
        Figure(FigureKind.PHASE, of(phase, time), _place(bound, reached), is_key=False, phase=phase)
        for phase, time, bound, reached in by_phase(rows).rows()
    ]


def loop_shares(recording: Recording) -> str:
    rows = loop.activities(recording).select("name", "loop_pct", "function").head(MOST_ACTIVITIES).rows()
    return ", ".join(
        f"{'under 1' if pct < 1 else round(pct)}% {name}"
        + (f" (mostly {function})" if function and function not in name else "")
        for name, pct, function in rows
    )


def _of_loop(recording: Recording) -> Iterator[Figure]:
    rows = loop.activities(recording)
    if rows.height > 1:
        each_step = duration(float(rows["total_us"].sum()) / loop.step_count(recording))
        is_key = loop.steps_pct(recording) < loop.MOSTLY_STEPS_PCT
        yield Figure(FigureKind.LOOP, f"{each_step} for each step", loop_shares(recording), is_key)


def _of_step(recording: Recording, found: Summary) -> Iterator[Figure]:
    if found.attributed_pct is not None:
        yield Figure(FigureKind.ATTRIBUTED, f"{found.attributed_pct:.1f}%", "of device time is tied to a layer")
    if found.latency_us:
        kind = FigureKind.STEP if recording.manifest.is_script else FigureKind.LATENCY
        yield Figure(kind, duration(found.latency_us), _spread(recording, found))
    elif found.traced_us:
        ranks = f" over {found.ranks} ranks" if found.ranks > 1 else ""
        noun = "inferred step" if recording.manifest.steps_inferred else "step"
        steps = plural(found.steps, noun)
        if found.ranks > 1 and not found.steps % found.ranks:
            steps, ranks = plural(found.steps // found.ranks, noun), f" on each of {found.ranks} ranks"
        if not recording.manifest.marks_steps:
            has_backlog = has_device_clock(recording) and backlog(recording).height
            steps = "all the work launched in the trace" if has_backlog else "the whole trace"
        yield Figure(
            FigureKind.TRACED_STEP, duration(found.traced_us), f"{steps}{ranks}, the profiler's overhead included"
        )
    for kind, time in step_parts(recording).items():
        yield _of_part(recording, found, kind, time)
    if recording.manifest.upper_bounds and found.latency_us:
        rest_us = found.latency_us - sum(step_parts(recording).values())
        if rest_us > NOTABLE_REST * found.latency_us:
            yield Figure(FigureKind.REMAINDER, f"at least {duration(rest_us)}", "in models, between their layers")
    yield from _of_device(recording.manifest, found)
    if waiting := straggler_figure(recording):
        yield waiting
    if found.overhead_ratio:
        timers = f"; timer cost of {duration(found.timer_us)} subtracted" if found.timer_us else ""
        yield Figure(FigureKind.OVERHEAD, f"{found.overhead_ratio:.2f}×", f"while timing layers{timers}", is_key=False)
    if found.throughput_per_s:
        yield Figure(FigureKind.THROUGHPUT, f"{found.throughput_per_s:,.1f} /s", f"at batch {found.batch_size}")


def _of_part(recording: Recording, found: Summary, kind: FigureKind, time_us: float) -> Figure:
    share = f"{time_us / found.step_us:.1%}" if found.step_us else ""
    figure = Figure(kind, duration(time_us), share, is_key=kind in _KEY_PARTS)
    if kind is FigureKind.LAYERS and recording.manifest.upper_bounds:
        return replace(figure, value=f"at most {figure.value}", detail="the device was waited for around each")
    if kind in _outside(found) and recording.manifest.is_script and recording.manifest.runs_on_device:
        has_own_kernels = kind is FigureKind.USER_CODE and found.busy_us is None
        state = "idle or running its operators" if has_own_kernels else "idle"
        figure = replace(figure, detail=f"{share}, with the device {state}")
    elif found.busy_us and kind is not FigureKind.DEVICE_IDLE and (devices := devices_in_a_rank(recording)) > 1:
        return replace(figure, detail=f"summed over {devices} devices")
    if kind is FigureKind.DEVICE_IDLE and recording.manifest.is_script and any(_outside(found).values()):
        return replace(figure, detail=f"{share}, besides its wait for data and your code")
    if kind is FigureKind.FRAMEWORK and not recording.manifest.is_live and share:
        return replace(figure, detail=f"{share}, with any code of yours outside ranges")
    if kind is FigureKind.USER_CODE:
        return _with_largest_code(recording, figure)
    return figure


def _of_device(manifest: Manifest, found: Summary) -> Iterator[Figure]:
    if found.busy_us is None:
        return
    share = f"{found.busy_us / found.step_us:.1%}, " if found.step_us else ""
    yield Figure(
        FigureKind.DEVICE_BUSY, duration(found.busy_us), f"{share}overlapping streams counted once", is_key=False
    )
    for kind, on_host in _outside(found).items():
        if on_host and not manifest.is_script and found.step_us and on_host >= found.step_us / 100:
            yield Figure(kind, duration(on_host), "on the host, while the device may be busy", is_key=False)


def _of_serving(recording: Recording) -> Iterator[Figure]:
    steps = counted_steps(recording).drop_nulls("phase")
    sizes = {"requests": "request", "query_tokens": "new token", "key_tokens": "attended token"}
    for (phase,), own in steps.group_by("phase", maintain_order=True):
        means = own.select(pl.col(list(sizes)).mean().round().cast(pl.Int64)).row(0, named=True)
        detail = ", ".join(plural(means[name], noun) for name, noun in sizes.items() if means[name])
        each = " on average" if own.height > 1 else ""
        yield Figure(FigureKind.SERVING, plural(own.height, f"{phase} step"), detail + each, is_key=False)


def _of_form(manifest: Manifest, found: Summary) -> Iterator[Figure]:
    if found.native_latency_us:
        detail = f"with {manifest.native_form}; the other figures are of {runtime(manifest.runtime).traced_form}"
        yield Figure(FigureKind.NATIVE_LATENCY, duration(found.native_latency_us), detail)
    if found.first_token_us and found.per_token_us is not None:
        later = f"then one each {duration(found.per_token_us)}; {found.tokens_per_s:,.1f} a second in all"
        yield Figure(FigureKind.FIRST_TOKEN, duration(found.first_token_us), later)
    if found.kv_cache_bytes:
        growth = size(found.kv_cache_bytes_per_token or 0)
        yield Figure(FigureKind.KV_CACHE, size(found.kv_cache_bytes), f"at the end, growing by {growth} a token")
    if found.compile_us:
        yield Figure(FigureKind.COMPILING, duration(found.compile_us), "in first calls, and in no step")


def _of_source(recording: Recording) -> Iterator[Figure]:
    if start_up := recording.manifest.start_up:
        causes = [f"{cause} {duration(time_ns / 1000)}" for cause, time_ns in start_up.causes.items()]
        where = "within the figures above" if start_up.is_in_steps else "before the steps; only in totals"
        detail = f"{', '.join(causes)}; {where}" if causes else f"or other work {where}"
        yield Figure(FigureKind.START_UP, duration(start_up.duration_ns / 1000), detail, start_up.is_in_steps)
    if lacks(recording) and not recording.manifest.is_live:
        yield Figure(FigureKind.MISSING, f"{missing.listed(recording)}.", missing.remedy(recording), is_key=False)


def _of_memory(recording: Recording) -> Iterator[Figure]:
    memory, totals = recording.manifest.memory or Memory(), holders.by_kind(recording)
    if levels := memory.levels:
        yield Figure(FigureKind.PEAK_MEMORY, size(levels.peak_bytes), "all that was allocated at one time")
        yield Figure(FigureKind.ALLOCATED, size(levels.allocated_bytes), "at the end")
        unused = f"{size(levels.reserved_bytes - levels.allocated_bytes)} of it unused"
        detail = f"at the end; {unused}, in blocks of up to {size(levels.largest_free_bytes)}"
        yield Figure(FigureKind.RESERVED, size(levels.reserved_bytes), detail)
    elif totals:
        when = "when it ran out" if memory.ran_out else "at the peak"
        detail = f"{when}: {memory_notes.kinds(totals)}"
        yield Figure(FigureKind.HELD, size(sum(totals.values())), detail, is_key=memory.is_whole)
    if memory.watched_steps:
        value, is_key = memory_notes.verdict(memory), bool(memory.growth or memory.piled)
        yield Figure(FigureKind.GROWTH, value, memory_notes.what_was_watched(memory), is_key)


def _of_work(recording: Recording, found: Summary) -> Iterator[Figure]:
    if found.peak_memory_bytes is not None:
        yield Figure(FigureKind.PEAK_MEMORY, size(found.peak_memory_bytes), "excluding weights")
    yield from _of_memory(recording)
    if found.flops:
        share = found.flops_coverage_pct
        coverage = "known for only some layers" if share is None else f"known for {share:.0f}% of layer time"
        detail = "; ".join(filter(None, [_place(found.bound, found.pct_of_roof), coverage]))
        at_least = "at least " if share is not None and share < MOSTLY_KNOWN_PCT else ""
        yield Figure(FigureKind.FLOPS, at_least + quantity(found.flops), detail)
    elif found.convolution_pct:
        share_text = f"{found.convolution_pct:.0f}%"
        if (found.attributed_pct or 0) < MOSTLY_KNOWN_PCT and _unattributed_us(recording):
            yield Figure(FigureKind.CONVOLUTIONS, f"at least {share_text}", "of device time, by the kernels' names")
        else:
            yield Figure(FigureKind.CONVOLUTIONS, share_text, "of layer time")


def _spread(recording: Recording, found: Summary) -> str:
    low, high = found.latency_low_us, found.latency_high_us
    interval = "" if low is None or high is None else f"95% interval {duration(low)} to {duration(high)}, "
    processes = f" in {found.processes} processes" if found.processes > 1 else ""
    if recording.manifest.is_script:
        plain = counted_steps(recording).filter(pl.col("pass") == Pass.LATENCY).height
        ranks = f" over {found.ranks} ranks" if found.ranks > 1 else ""
        inner = loop.activities(recording).filter(kind=LoopKind.INNER_CALLS)["name"]
        including = f"; with its {' and '.join(inner)}" if len(inner) else ""
        return interval + plural(plain, "unprofiled step") + ranks + including
    return interval + plural(found.steps, "run") + processes


def _place(bound: str | None, reached: float | None) -> str:
    return f"{bound}-bound at {'under 1' if reached < 1 else round(reached)}% of the peak" if reached else ""
