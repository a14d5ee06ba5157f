"""Kernels, what the device did in each step, and collectives."""

import polars as pl

from ..._analysis.measures.device import STEP_PARTS, has_device_clock
from ..._analysis.tables import collectives, device, idle, kernels, ranges, relations
from ..._analysis.text import conclusion, headline
from ..._model.recording import Recording
from ..._model.table import Table
from . import bars, charts
from .blocks import Bars, Block, Grid, Lead, Link, Page, Ref
from .colours import SLATE, Colours

MOST_LAUNCHES = 50_000
MOST_STACKS = 32
_STEP_COLOURS = dict(zip(STEP_PARTS, (SLATE, "#a678c8", "#3f8f6b", "#c9772e"), strict=True))
_CAUSE_COLOURS = {"data": "#a8552a", "host": "#c9772e", "sync": "#b8608f", "queued": "#a3903f"}


def kernels_page(recording: Recording, palette: Colours) -> Page:
    names, pairs = kernels.by_name(recording).required(), relations.launch_pairs(recording)
    height = names.frame.height
    by_phase = relations.time_by_phase(recording, pairs, "kernels", height)
    frame = names.frame.select("short_name", pl.exclude("short_name")).hstack(by_phase)
    shown = [*names.brief, *(each.name for each in by_phase), "mean_us", "dram_bytes", "occupancy_pct"]
    grid = Grid(
        Table("kernels", frame, shown),
        "Kernel",
        "short_name",
        "total_us",
        "By name",
        key_figures=["total_us", "share_pct", "calls", "mean_us"],
        related=[
            Link("layers", relations.listed(pairs, "kernels", "layers", height), "Launched by these layers"),
            Link("operators", relations.listed(pairs, "kernels", "operators", height), "Operators"),
        ],
    )
    ranking = bars.ranking("Time by kernel", frame, "short_name", "total_us", "kernels")
    intro = "Totals over everything recorded after warm-up. Select a row for the kernel's whole name, and its layers."
    return Page("kernels", "Kernels", intro, [ranking, grid, _launches(recording)])


def _launches(recording: Recording) -> Grid:
    each, pairs = kernels.kernels(recording), relations.launch_pairs(recording).head(MOST_LAUNCHES)
    count = each.frame.height
    frame = each.frame.head(MOST_LAUNCHES).select("short_name", pl.exclude("short_name"))
    links = {"name": "kernels", "layer": "layers", "operator": "operators"}
    return Grid(
        Table("launches", frame, each.brief),
        "Launch",
        "short_name",
        "duration_us",
        "Each launch" if count <= MOST_LAUNCHES else f"The first {MOST_LAUNCHES:,} launches of {count:,}",
        links={column: Link(table, pairs[table]) for column, table in links.items()},
        key_figures=["duration_us", "bound", "pct_of_roof"],
    )


def busy_and_idle(recording: Recording) -> Bars | None:
    parts = conclusion.device_parts(recording)
    if not parts:
        return None
    colours = {conclusion.BUSY: SLATE} | {
        label: _CAUSE_COLOURS[cause] for cause, (label, _) in conclusion.IDLE_CAUSES.items()
    }
    caption = "Streams that overlap count once. A profiler slows the host, so an untraced step may be idle for less."
    return bars.divided("The device in a traced step: busy, and idle by cause", parts, colours, caption)


def by_rank(recording: Recording) -> Bars | None:
    ranks = conclusion.rank_parts(recording).to_dicts()
    if len(ranks) < 2:
        return None
    last = headline.notable_straggler(recording)
    late = last.rank if last else None
    shown = sorted(sorted(ranks, key=lambda row: row["rank"] != late)[:MOST_STACKS], key=lambda row: row["rank"])
    rows = [
        (
            Ref(f"rank {row['rank']}", address=f"#page=timeline&rank={row['rank']}"),
            ["straggler"] if row["rank"] == late else [],
            {name: row[name] for name in STEP_PARTS},
        )
        for row in shown
    ]
    caption = (
        "A rank that arrives first at a collective waits inside it, so a straggler communicates for the least time."
    )
    if len(ranks) > len(shown):
        caption += f" These are {len(shown)} of {len(ranks):,} ranks."
    return bars.stacks("Each rank's mean step", rows, _STEP_COLOURS, caption)


def device_page(recording: Recording, palette: Colours) -> Page:
    table, causes = device.device_time(recording), idle.idle(recording)
    in_ranges = Link("ranges", relations.rows_named(causes.frame["range"], ranges.ranges(recording).frame["name"]))
    steps = table.frame.with_columns(relations.step_phases(recording))
    blocks: list[Block] = [
        *filter(None, [busy_and_idle(recording)]),
        _each_step(steps),
        Grid(Table(table.name, steps, table.brief), "Step", "step", "traced_us", "Each step"),
        Grid(causes, "Idle time", "cause", "duration_us", "Idle time by cause, per step", links={"range": in_ranges}),
    ]
    if (each := device.devices(recording)).frame.height > table.frame.height:
        blocks.append(Grid(each, "Device", "device_index", "busy_us", "Each device", filters=["device_index"]))
    return Page("device", "Device Time", "", blocks)


def _each_step(steps: pl.DataFrame) -> Bars:
    several = steps["rank"].n_unique() > 1
    shown = charts.with_rows(steps).sort("step", "rank").head(MOST_STACKS).with_columns(**STEP_PARTS)
    rows = [
        (
            Ref(f"step {row['step']}" + (f", rank {row['rank']}" if several else ""), "device-time", row["row"]),
            [row["phase"]] if row["phase"] else [],
            {name: row[name] for name in STEP_PARTS},
        )
        for row in shown.to_dicts()
    ]
    caption = f"The first {shown.height} of {steps.height:,}." if steps.height > shown.height else ""
    return bars.stacks("Each step on the device", rows, _STEP_COLOURS, caption)


def collectives_page(recording: Recording, palette: Colours) -> Page | None:
    table = collectives.collectives(recording)
    if not table.frame.height:
        return None
    blocks: list[Block] = [Lead(conclusion.of_ranks(recording))]
    if has_device_clock(recording):
        blocks += filter(None, [by_rank(recording)])
    grid = Grid(table, "Collective", "name", "duration_us", filters=["name"], key_figures=["duration_us", "wait_us"])
    return Page("collectives", "Collectives", "Totals over everything recorded, not per step.", [*blocks, grid])
