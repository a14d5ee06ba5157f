"""The recorded spans in time, with the layers among them."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import polars as pl

from layerprof_probe.protocol.messages import Pass, RangeKind

from ..._correlate.nesting import starts_layer
from ..._model.errors import MissingData
from ..._model.recording import Recording, derived
from ..._model.schema import DEVICE_KINDS, SpanKind
from ..._model.trace import end_ns, on_device
from ..measures import device
from ..measures.marked_ranges import user_marks
from ..measures.times import counted_steps
from . import device_timeline
from .device_timeline import IDLE, OTHER_STEP, REPLAYED, STEP
from .layers import has_phases, single_layers
from .modules import ROOT, name_tree

_COLUMNS = [
    "span",
    "step",
    "kind",
    "name",
    "lane",
    "start_ns",
    "duration_ns",
    "launched_by",
    "row",
    "layer_name",
    "type",
    "phase",
]


def events(recording: Recording) -> pl.DataFrame:
    """Every span, and one more of the kind `layer` for each execution of a layer. `row` is its row in `layers`.

    A source with no clock, such as an XSP table, gives its layers end to end.
    """
    layers = single_layers(recording).select(
        "layer", "type", "phase", "duration_us", layer_name="name", row=pl.int_range(pl.len())
    )
    spans = recording["spans"]
    if not spans["start_ns"].count():
        duration = (pl.col("duration_us") * 1000).round().cast(pl.Int64).fill_null(0)
        return layers.with_columns(
            span=None,
            step=0,
            kind=pl.lit("layer"),
            name="layer_name",
            lane=pl.lit("layers, end to end"),
            launched_by=None,
            start_ns=duration.cum_sum() - duration,
            duration_ns=duration,
        ).select(_COLUMNS)
    spans = spans.with_columns(pl.col("kind", "name", "lane").cast(pl.String), is_run=starts_layer(spans))
    spans = spans.join(layers, on="layer", how="left", maintain_order="left")
    runs = spans.filter("is_run").with_columns(kind=pl.lit("layer"), name=pl.coalesce("layer_name", "name"))
    rest = spans.filter(~pl.col("is_run") | (pl.col("kind") != SpanKind.MODULE))
    return pl.concat([runs, rest]).sort("span", maintain_order=True).select(_COLUMNS)


@dataclass(frozen=True)
class StepView:
    """One traced step of a rank. A server's steps of each phase have one of their own."""

    rank: int | None
    phase: str | None
    #: As `events`, with more of the kinds `range` and `phase`. Each has its `track` and its `level` within that, and
    #: its `start_us` and `duration_us`. On a device there are also the kinds `step`, `idle` and `other step`.
    spans: pl.DataFrame
    step: int


@derived
def middle_steps(recording: Recording) -> pl.DataFrame:
    """The step of middle length. Ranks show the same turn where they can, so that they can be compared."""
    spans = recording["spans"].select("step", "kind", "layer", "start_ns").drop_nulls("start_ns")
    with_layers = spans.filter(~on_device, pl.col("layer").is_not_null())
    steps = counted_steps(recording)
    if device.has_device_clock(recording):
        on_its_clock = device.device_steps(recording).select(
            "step", duration_ns=(1000 * pl.col("traced_us")).cast(pl.Int64)
        )
        steps = steps.update(on_its_clock, on="step")
    steps = (
        steps.filter(pl.col("pass") != Pass.KERNELS)
        .join(with_layers if with_layers.height else spans, on="step", how="semi")
        .sort("step")
        .with_columns(turn=pl.int_range(pl.len()).over("rank", "phase"))
        .with_columns(length=pl.col("duration_ns").mean().over("turn", "phase"))
        .sort("length", "step")
    )
    return steps.filter((pl.int_range(pl.len()) == pl.len() // 2).over("rank", "phase")).sort("rank", "step")


def typical_steps(recording: Recording, ranks: list[int] | None = None) -> Iterator[StepView]:
    middle = middle_steps(recording)
    if ranks is not None:
        middle = middle.filter(pl.col("rank").is_in(ranks))
    if not middle.height:
        return
    every = events(recording).join(middle, on="step", how="semi")
    every = every.filter(~pl.col("kind").is_in([SpanKind.OPERATOR, SpanKind.LAUNCH, SpanKind.ANNOTATION]))
    views = []
    for step, rank, phase in middle.select("step", "rank", "phase").rows():
        own = every.filter(pl.col("step") == step, pl.col("start_ns").is_not_null())
        if own.height:
            own = own.with_columns(name=_module_paths(recording, own))
            waits = user_marks(recording).filter(step=step, kind=RangeKind.DATA)
            parts = [_ranges(recording, step), _phases(own, waits) if has_phases(recording) else own.clear(), own]
            drawn = pl.concat(parts, how="diagonal_relaxed")
            drawn = pl.concat([drawn, *device_timeline.additions(recording, step, drawn)], how="diagonal_relaxed")
            views.append(StepView(rank, phase, _on_tracks(recording, drawn), step))
    for view in views:
        origin_ns = _origin_ns(view, [each for each in views if each.phase == view.phase])
        yield replace(view, spans=view.spans.with_columns(start_us=(pl.col("start_ns") - origin_ns) / 1000))


def _origin_ns(view: StepView, ranks: list[StepView]) -> int:
    """Ranks share one, unless their steps are so far apart that their clocks must differ."""
    extents = [each.spans.select(pl.col("start_ns").min(), end_ns.max()).row(0) for each in ranks]
    do_overlap = max(start for start, _ in extents) < min(end for _, end in extents)
    return int(min(start for start, _ in extents) if do_overlap else view.spans.select(pl.col("start_ns").min()).item())


def _module_paths(recording: Recording, spans: pl.DataFrame) -> pl.Series:
    """The spans' names, with each module's as in the name tree.

    A trace names a module without its parents, and a model by its class. The first layer inside tells which it is.
    """
    try:
        parents = dict(name_tree(recording).select("name", "parent").rows())
    except MissingData:
        return spans["name"]
    layers = spans.filter(kind="layer").select("lane", inner="name", inner_ns="start_ns").sort("inner_ns")
    modules = spans.with_row_index("place").filter(kind=SpanKind.MODULE).sort("start_ns")
    modules = modules.join_asof(
        layers, left_on="start_ns", right_on="inner_ns", by="lane", strategy="forward", check_sortedness=False
    )
    names = spans["name"].to_list()
    inner = pl.when(pl.col("inner_ns") <= end_ns).then("inner")
    for place, name, path in modules.filter(~pl.col("name").is_in(list(parents))).select("place", "name", inner).rows():
        last = name.rpartition(" ")[2]
        while path and path != last and not path.endswith(f".{last}"):
            path = parents.get(path)
        names[place] = path or name or ROOT
    return pl.Series(names, dtype=pl.String)


def _ranges(recording: Recording, step: int) -> pl.DataFrame:
    marks = user_marks(recording).filter(step=step)
    if recording.manifest.is_live and not (recording.manifest.is_script and recording.manifest.on_accelerator):
        # The only marks in these are the probe's own.
        marks = marks.clear()
    return marks.select("name", "lane", "start_ns", "duration_ns").with_columns(kind=pl.lit("range"))


def _phases(spans: pl.DataFrame, waits: pl.DataFrame) -> pl.DataFrame:
    """Each stretch of layers of one phase. A wait for data ends one."""
    layers = spans.filter(kind="layer").drop_nulls("phase").sort("start_ns")
    layers = layers.with_columns(waits=waits["start_ns"].sort().search_sorted(layers["start_ns"]))
    stretches = layers.group_by(stretch=pl.struct("phase", "waits").rle_id()).agg(
        pl.col("start_ns").min(), name=pl.col("phase").first(), duration_ns=end_ns.max() - pl.col("start_ns").min()
    )
    return stretches.drop("stretch").with_columns(kind=pl.lit("phase"), lane=pl.lit(""))


def _on_tracks(recording: Recording, spans: pl.DataFrame) -> pl.DataFrame:
    kind, on_accelerator = pl.col("kind"), recording.manifest.on_accelerator
    is_work = kind.is_in([*map(str, DEVICE_KINDS), OTHER_STEP])
    threads = _thread_names(spans.filter(kind.is_in(["range", str(SpanKind.MODULE), "layer"])))
    thread = pl.col("lane").replace_strict(threads, default="", return_dtype=pl.String)
    host = " on the host" if on_accelerator else ""
    stream = pl.col("lane").str.replace(r"^(\d+)/(\d+)$", "$1, stream $2")
    track = (
        pl.when(kind == "phase").then(pl.lit(f"Phase{host}"))
        .when(kind == "range").then(pl.lit(f"Ranges{host}") + thread)
        .when(kind == SpanKind.MODULE).then(pl.lit(f"Modules{host}") + thread)
        .when(kind == "layer").then(pl.lit(f"Layers{host}") + thread)
        .when(kind == STEP).then(pl.lit("The step on the device"))
        .when(kind == REPLAYED).then(pl.lit("Modules in graph replays"))
        .when(kind == IDLE).then(pl.lit("Idle, by cause"))
        .otherwise(pl.format("Device {}", stream) if on_accelerator else pl.lit("Library kernels"))
    )  # fmt: skip
    order = {"phase": 0, "range": 1, str(SpanKind.MODULE): 2, "layer": 3, STEP: 4, REPLAYED: 5, IDLE: 7}
    spans = spans.with_columns(pl.col("duration_ns").fill_null(0).clip(0), track=track.fill_null("Device"))
    spans = spans.sort(
        kind.replace_strict(order, default=6),
        pl.when(is_work)
        .then(-pl.col("duration_ns").sum().over("track"))
        .otherwise(pl.col("start_ns").min().over("track")),
        "track",
        "start_ns",
        -pl.col("duration_ns"),
    )
    return spans.with_columns(
        level=_levels(spans),
        duration_us=pl.col("duration_ns") / 1000,
    )


def _thread_names(spans: pl.DataFrame) -> dict[str, str]:
    """Threads are numbered in the order that they start work, since their ids mean nothing to a reader."""
    lanes = (
        spans.drop_nulls("lane").group_by("lane").agg(pl.col("start_ns").min(), pl.col("phase").drop_nulls().unique())
    )
    if lanes.height < 2:
        return {}
    return {
        lane: f", thread {number}" + (" (backward pass)" if phases == ["backward"] else "")
        for number, (lane, _, phases) in enumerate(lanes.sort("start_ns", "lane").rows(), 1)
    }


def _levels(spans: pl.DataFrame) -> pl.Series:
    """How many ranges or modules of its track are open around each one. They come in order, parents first."""
    levels = []
    open_ends: list[tuple[str, int]] = []
    for kind, track, start, duration in spans.select("kind", "track", "start_ns", "duration_ns").iter_rows():
        if kind not in ("range", SpanKind.MODULE, REPLAYED):
            levels.append(0)
            continue
        open_ends = [(each, end) for each, end in open_ends if each == track and end > start]
        levels.append(len(open_ends))
        open_ends.append((track, start + duration))
    return pl.Series(levels, dtype=pl.Int32)
