"""Kernels, and what the device did in each step."""

import polars as pl

from ..._analysis import collectives, device, idle, kernels
from ..._model.recording import Recording
from ..._model.table import Table
from . import charts
from .blocks import Block, Chart, Grid, Page

MOST_LAUNCHES = 50_000


def kernels_page(recording: Recording, palette: charts.Colours) -> Page:
    names, each = kernels.by_name(recording).required(), kernels.kernels(recording)
    chart = charts.ranking("Time by kernel", names.frame, "short_name", "total_us", {}, "kernels")
    title = (
        "Each launch"
        if each.frame.height <= MOST_LAUNCHES
        else f"The first {MOST_LAUNCHES:,} launches of {each.frame.height:,}"
    )
    grids = [
        Grid(_short_first(names, ["mean_us", "dram_bytes", "occupancy_pct"]), "By name"),
        Grid(_short_first(each.top(MOST_LAUNCHES), []), title),
    ]
    intro = "Totals over everything recorded after warm-up. Select a row to expand the kernel's name."
    return Page("kernels", "Kernels", intro, [chart, *grids])


def _short_first(table: Table, more: list[str]) -> Table:
    return Table(table.name, table.frame.select("short_name", pl.exclude("short_name")), [*table.brief, *more])


def device_page(recording: Recording, palette: charts.Colours) -> Page:
    table = device.device_time(recording)
    shown = charts.with_rows(table.frame).head(charts.MOST_MARKS)
    several = shown["rank"].n_unique() > 1
    colours = (*charts.PALETTE[:3], charts.GREY)
    size, unit = charts.scale(shown["traced_us"], "µs")
    labels = [
        f"rank {rank}, step {step}" if several else f"step {step}" for rank, step in shown.select("rank", "step").rows()
    ]
    traces = [
        {
            "type": "bar",
            "name": name,
            "x": labels,
            "y": shown.select(value / size).to_series().to_list(),
            "marker": {"color": colour},
            "customdata": shown["row"].to_list(),
        }
        for (name, value), colour in zip(device.STEP_PARTS.items(), colours, strict=True)
    ]
    layout = {
        "height": 320,
        "barmode": "stack",
        "bargap": 0.2 if shown.height > 3 else 0.6,
        "xaxis": {"type": "category"},
        "yaxis": {"title": {"text": unit}},
    }
    caption = f"Thinned: the first {shown.height:,} steps." if table.frame.height > shown.height else ""
    chart = Chart("Each step on the device", traces, layout, "device", caption)
    blocks: list[Block] = [chart, Grid(table), Grid(idle.idle(recording), "Idle time by cause, per step")]
    if (each := device.devices(recording)).frame.height > table.frame.height:
        blocks.append(Grid(each, "Each device"))
    if (sent := collectives.collectives(recording)).frame.height:
        blocks.append(Grid(sent, "Collectives, in total"))
    return Page("device", "Device Time", "Time in which streams overlap counts once.", blocks)
