"""Kernels, what the device did in each step, and collectives."""

import polars as pl

from ..._analysis.measures.device import STEP_PARTS, device_steps, has_device_clock
from ..._analysis.tables import collectives, device, idle, kernels, ranges, relations, summary, timeline
from ..._analysis.text import conclusion, device_warnings, headline
from ..._model.recording import Recording
from ..._model.table import Table
from . import bars, charts, related
from .blocks import Bars, Block, Grid, Lead, Link, Notes, Page, Ref
from .colours import SLATE, Colours

MOST_LAUNCHES = 50_000
MOST_STACKS, MOST_LAYERS_OF_A_STEP = 32, 10
TOTALS = "Totals over everything recorded, and all ranks."
_ITS_TIME = "this kernel's total there"
_STEP_COLOURS = dict(zip(STEP_PARTS, (SLATE, "#a678c8", "#3f8f6b", "#c9772e"), strict=True))
CAUSE_COLOURS = {"data": "#a8552a", "host": "#c9772e", "sync": "#b8608f", "queued": "#a3903f"}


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
            related.with_times("Launched by these layers", pairs, "kernels", "layers", height, _ITS_TIME),
            related.with_times("Operators", pairs, "kernels", "operators", height, _ITS_TIME),
        ],
        basis=TOTALS,
    )
    ranking = bars.ranking("Time by kernel", frame, "short_name", "total_us", "kernels")
    intro = (
        "Totals over everything recorded, with any start-up. Select a row for the kernel's whole name, and its layers."
    )
    notes = Notes([(each.text, each.warning) for each in device_warnings.of_totals(recording)])
    return Page("kernels", "Kernels", intro, [notes, ranking, grid, _launches(recording)])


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
        basis="One launch.",
    )


def busy_and_idle(recording: Recording) -> Bars | None:
    parts = conclusion.device_parts(recording)
    if not parts:
        return None
    colours = {conclusion.BUSY: SLATE} | {
        label: CAUSE_COLOURS[cause] for cause, (label, _) in conclusion.IDLE_CAUSES.items()
    }
    caption = "Streams that overlap count once. A profiler slows the host, so an untraced step may be idle for less."
    over = f", as a mean over {ranks} ranks" if (ranks := summary.figures(recording).ranks) > 1 else ""
    return bars.divided(f"The device in a traced step{over}: busy, and idle by cause", parts, colours, caption)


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
    table, causes = device.device_time(recording), idle.by_rank(recording)
    in_ranges = Link("ranges", relations.rows_named(causes.frame["range"], ranges.ranges(recording).frame["name"]))
    steps = table.frame.with_columns(relations.step_phases(recording))
    slowest, ended = relations.step_pairs(recording, MOST_LAYERS_OF_A_STEP), relations.idle_pairs(recording)
    blocks: list[Block] = [
        *filter(None, [busy_and_idle(recording)]),
        _each_step(steps),
        Grid(
            Table(table.name, steps, table.brief),
            "Step",
            "step",
            "traced_us",
            "Each step",
            key_figures=["traced_us", "busy_us", "idle_us"],
            related=[
                related.with_times("Slowest layers", slowest, "row", "layers", steps.height, "in this step"),
                Link(table.name, _drawn_instead(recording), "The timeline draws this one of its rank's steps"),
            ],
            basis="One step of one rank, on the device.",
        ),
        Grid(
            causes,
            "Idle time",
            "cause",
            "duration_us",
            "Each rank's idle time by cause, per step"
            if steps["rank"].n_unique() > 1
            else "Idle time by cause, per step",
            links={"range": in_ranges},
            key_figures=["duration_us", "step_pct"],
            related=[
                related.with_times(
                    "Ended by these layers", ended, "idle", "layers", causes.frame.height, "total idle time before it"
                )
            ],
            basis="Per step of one rank.",
        ),
    ]
    if (each := device.devices(recording)).frame.height > table.frame.height:
        blocks.append(Grid(each, "Device", "device_index", "busy_us", "Each device", filters=["device_index"]))
    return Page("device", "Device Time", "", blocks)


def _drawn_instead(recording: Recording) -> pl.Series:
    """For each step that the timeline does not draw, the row of the one that it does."""
    steps = device_steps(recording).select("step", "rank", row=pl.int_range(pl.len()))
    drawn = steps.join(timeline.middle_steps(recording), on="step", how="semi").unique("rank", keep="first")
    rows = steps.join(drawn.select("rank", drawn="row"), on="rank", how="left", maintain_order="left")
    return relations.as_lists(rows.select(pl.when(pl.col("drawn") != pl.col("row")).then("drawn")).to_series())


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
    pairs = relations.collective_pairs(recording)
    grid = Grid(
        table,
        "Collective",
        "name",
        "duration_us",
        filters=["name"],
        key_figures=["duration_us", "wait_us"],
        related=[related.with_times("Layers", pairs, "collectives", "layers", table.frame.height, "its total there")],
        basis="Totals over everything that one rank recorded.",
        # A wait means something only beside the other ranks'.
        follows_rank=False,
    )
    return Page("collectives", "Collectives", "Totals over everything recorded, not per step.", [*blocks, grid])
