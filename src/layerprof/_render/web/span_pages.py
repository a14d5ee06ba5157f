"""The two pages that draw spans: the tree of modules, and the timeline of a step."""

from contextlib import suppress
from dataclasses import replace

import polars as pl

from layerprof_probe.protocol.amounts import duration

from ..._analysis.measures import device
from ..._analysis.tables import layers, modules, ranges, relations, timeline
from ..._analysis.tables.device_timeline import IDLE, OTHER_STEP, REPLAYED, STEP
from ..._analysis.text import conclusion, headline
from ..._model.errors import MissingData
from ..._model.kernel_names import short
from ..._model.recording import Recording
from ..._model.schema import DEVICE_KINDS, SpanKind
from ..._model.table import Table
from . import charts, related
from .blocks import Grid, Key, Page, Spans, SpanView
from .colours import BRANCH, DIM, GREY, PHASES, RANGE, Colours
from .device_pages import CAUSE_COLOURS, MOST_LAUNCHES

MOST_NODES, MOST_SPANS, MOST_RANKS, MOST_LEVELS = 5_000, 50_000, 16, 16
#: The table that a kind of span opens, where that is not its plural.
_TABLES = {STEP: "device-time", IDLE: "idle", REPLAYED: "modules"}
#: The end of a path, with the level before it where that is only a number.
_LAST_LEVEL = r"([^./]+(?:[./]\d+)*)[./]?$"
_LAST_TWO = r"((?:[^./]+(?:[./]\d+)*[./])?[^./]+(?:[./]\d+)*)[./]?$"


def modules_page(recording: Recording, palette: Colours) -> Page:
    table, tree = modules.modules(recording), modules.name_tree(recording)
    pairs, parent = relations.module_pairs(recording), relations.rows_named(tree["parent"], tree["name"])
    family = tree.select(parent=parent, child=pl.int_range(pl.len()), time="duration_us")
    phases = [f"{phase}_us" for phase in PHASES if f"{phase}_us" in tree] if layers.has_phases(recording) else []
    first = table.frame.select(modules.MODULE_COLUMNS[:4]).hstack(tree.select(phases))
    frame = first.hstack(table.frame.select(pl.exclude(first.columns)))
    grid = Grid(
        Table(table.name, frame, [*table.brief, *phases]),
        "Module",
        "name",
        "duration_us",
        colours=palette,
        key_figures=["duration_us", "share_pct", *phases],
        related=[
            related.of_pairs("As a layer", pairs, "own", "layers", tree.height),
            related.of_rows("Part of", "modules", relations.listed(family, "child", "parent", tree.height)),
            related.of_rows("Its parts", "modules", relations.listed(family, "parent", "child", tree.height)),
        ],
        basis=f"{conclusion.basis(recording).capitalize()}, with its children.",
    )
    intro = f"The tree of names, {conclusion.basis(recording)}. A parent's own time is the framework's."
    return Page("modules", "Modules", intro, [*_tree(recording, palette), grid])


def _tree(recording: Recording, palette: Colours) -> list[Spans]:
    every = modules.laid_out(recording).filter(pl.col("level") < MOST_LEVELS)
    if not every.height:
        return []
    # A parent is never shorter than its child, so the longest nodes still form a tree.
    shown, caption = _longest(every, MOST_NODES, "nodes")
    own = (
        relations.module_pairs(recording)
        .select(row="own", layers="layers", phase="phase")
        .unique(["row", "phase"], keep="first")
    )
    if not layers.has_phases(recording):
        own = own.with_columns(phase=pl.lit(None, pl.String)).unique("row", keep="first")
    shown = shown.join(own, on=["row", "phase"], how="left", nulls_equal=True, maintain_order="left").with_columns(
        track=pl.col("phase").str.to_titlecase().fill_null(""),
        label=_end("name", _LAST_LEVEL),
        detail=pl.concat_str("type", "phase", separator=", ", ignore_nulls=True),
        colour=pl.when("is_leaf").then(_type_colour(palette)).otherwise(pl.lit(BRANCH)),
        modules="row",
        opens=pl.lit("modules"),
        is_on_device=False,
    )
    legend = [key for key, _ in charts.by_type(shown.filter("is_leaf"), palette)]
    axis = "time in layers" if layers.has_phases(recording) else "time"
    view = SpanView(shown, ["modules", "layers"], f"Width is {axis}. {caption}")
    return [Spans("Time by module", [view], axis, legend)]


def timeline_page(recording: Recording, palette: Colours) -> Page:
    last = headline.notable_straggler(recording)
    every = sorted(
        recording["steps"]["rank"].drop_nulls().unique(), key=lambda rank: (not last or rank != last.rank, rank)
    )
    steps = list(timeline.typical_steps(recording, every[:MOST_RANKS] if len(every) > MOST_RANKS else None))
    if not steps:
        raise MissingData("This source has no start times. Profile the model with layerprof run to get them.")
    # The first is shown until the reader chooses.
    steps.sort(key=lambda step: not last or step.rank != last.rank)
    views = [_view(recording, step, palette, len(every) > 1, last.rank if last else None) for step in steps]
    lengths = {
        phase: max(_length_us(view.spans) for view in views if view.phase == phase)
        for phase in {view.phase for view in views}
    }
    views = [replace(view, length_us=lengths[view.phase]) for view in views]
    drawn = pl.concat(
        step.spans.filter(pl.col("kind").is_in(["layer", *map(str, DEVICE_KINDS)])).select("type") for step in steps
    )
    legend = [key for key, _ in charts.by_type(drawn, palette)]
    kinds = {kind for step in steps for kind in step.spans["kind"].unique()}
    legend += [Key(f"{kind}s", colour) for kind, colour in (("module", BRANCH), ("range", RANGE)) if kind in kinds]
    intro = "The step of middle length, as it was traced."
    if kinds.intersection(DEVICE_KINDS):
        intro += " Kernels have the colour of the layer that launched them."
    if STEP in kinds:
        intro += " The device's tracks are blank only where it was idle in this step."
        legend += [Key("outside this step", DIM)] if OTHER_STEP in kinds else []
    if len(every) > MOST_RANKS:
        intro += f" It has {MOST_RANKS} of the {len(every):,} ranks."
    intro += " For every operator and step, use layerprof export and Perfetto."
    block = Spans("One step", views, "from the earliest start of the step", legend, zooms=True)
    return Page("timeline", "Timeline", intro, [block])


def _view(
    recording: Recording, step: timeline.StepView, palette: Colours, has_ranks: bool, straggler: int | None
) -> SpanView:
    kind = pl.col("kind")
    is_work = kind.is_in(DEVICE_KINDS)
    spans, thinning = _longest(step.spans.filter(pl.col("level") < MOST_LEVELS), MOST_SPANS, "spans")
    launches = (
        relations.launch_pairs(recording).with_row_index("launches").select("span", "kernels", "launches", "short_name")
    )
    spans = spans.join(launches, on="span", how="left", maintain_order="left")
    module_rows = pl.lit(None, pl.UInt32)
    with suppress(MissingData):
        module_rows = pl.lit(relations.rows_named(spans["name"], modules.name_tree(recording)["name"]))
    phase = ["phase"] if layers.has_phases(recording) else []
    range_rows = relations.rows_named(spans["name"], ranges.ranges(recording).frame["name"])
    kernel_modules = pl.lit(None, pl.UInt32)
    with suppress(MissingData):
        kernel_modules = pl.lit(relations.module_pairs(recording)["own"].gather(spans["row"]))
    collectives = relations.collective_pairs(recording).select("span", "collectives").unique("span")
    spans = spans.join(collectives, on="span", how="left", maintain_order="left")
    step_row = device.device_steps(recording)["step"].index_of(step.step) if STEP in spans["kind"] else None
    of_other_step = pl.when(kind == OTHER_STEP).then(layers.per_value(spans["name"], short))
    launcher = pl.format("launched by {}", "layer_name")
    spans = spans.with_columns(
        pl.when(kind == STEP).then(pl.lit(step_row, pl.Int64)).alias("device-time"),
        layers=pl.when(kind != SpanKind.MODULE).then("row"),
        modules=pl.when(kind.is_in(["layer", str(SpanKind.MODULE), REPLAYED])).then(module_rows)
        .when(is_work).then(kernel_modules),
        idle=pl.col("idle") if "idle" in spans else None,
        is_on_device=(is_work | (kind == REPLAYED)) & recording.manifest.on_accelerator,
        ranges=pl.when(kind == "range").then(range_rows),
        launches=pl.when(pl.col("launches") < MOST_LAUNCHES).then("launches"),
        name=pl.coalesce("short_name", of_other_step, "name", pl.lit("(no name)")),
    ).with_columns(
        label=pl.when(kind.is_in([str(SpanKind.MODULE), REPLAYED])).then(_end("name", _LAST_LEVEL))
        .when(kind == "layer").then(_end("name", _LAST_TWO))
        .when(kind == OTHER_STEP).then(pl.lit(""))
        .otherwise("name"),
        detail=pl.when(is_work).then(pl.concat_str(launcher, *phase, separator=", ", ignore_nulls=True))
        .when(kind == "layer").then(pl.concat_str("type", *phase, separator=", ", ignore_nulls=True))
        .otherwise(kind),
        colour=pl.when(kind.is_in([str(SpanKind.MODULE), REPLAYED, STEP])).then(pl.lit(BRANCH))
        .when(kind == OTHER_STEP).then(pl.lit(DIM))
        .when(kind == IDLE).then(pl.col("name").str.extract(r"^(\w+)").replace_strict(CAUSE_COLOURS, default=GREY))
        .when(kind == "range").then(pl.lit(RANGE))
        .when(kind == "phase").then(pl.col("name").replace_strict(PHASES, default=GREY))
        .otherwise(_type_colour(palette)),
        opens=pl.when(pl.col("launches").is_not_null()).then(pl.lit("launches"))
        .when(is_work).then(pl.lit("kernels"))
        .otherwise(kind.replace_strict(_TABLES, default=pl.format("{}s", kind))),
    )  # fmt: skip
    on_device = spans.filter(kind=STEP)["duration_us"]
    length = (
        f"that takes {duration(on_device[0])} on the device"
        if len(on_device)
        else f"whose spans cover {duration(_length_us(spans))}"
    )
    who = f"Rank {step.rank}{', the straggler' if step.rank == straggler else ''}: " if has_ranks else ""
    what = f"{'a' if who else 'A'} {f'{step.phase} ' if step.phase else ''}step"
    caption = f"{who}{what} {length}. {thinning}"
    tables = ["layers", "modules", "ranges", "kernels", "launches", "collectives", "idle", "device-time"]
    return SpanView(spans, tables, caption, step.rank if has_ranks else None, step.phase)


def _length_us(spans: pl.DataFrame) -> float:
    return float(spans.select((pl.col("start_us") + pl.col("duration_us")).max()).item())


def _longest(spans: pl.DataFrame, most: int, noun: str) -> tuple[pl.DataFrame, str]:
    """In the order that a `SpanView` needs, and with the words that say if some are left out."""
    order = pl.col("order").min().over("track" if "track" in spans else "phase")
    shown = (
        spans.with_row_index("order")
        .with_columns(order)
        .sort(-pl.col("duration_us"), "level", maintain_order=True)
        .head(most)
    )
    caption = f"Thinned: the {most:,} longest of {spans.height:,} {noun}." if spans.height > most else ""
    return shown.sort("order", "level", "start_us"), caption


def _end(column: str, pattern: str) -> pl.Expr:
    """Of a path. Any other name is kept whole."""
    name = pl.col(column)
    return pl.when(name.str.contains(r"[ (<]")).then(name).otherwise(pl.coalesce(name.str.extract(pattern), name))


def _type_colour(palette: Colours) -> pl.Expr:
    return pl.col("type").replace_strict(dict(palette), default=GREY, return_dtype=pl.String).fill_null(GREY)
