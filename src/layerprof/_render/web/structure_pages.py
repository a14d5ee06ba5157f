"""The user's ranges, the operators, and repeated blocks."""

from contextlib import suppress
from dataclasses import replace

import polars as pl

from ..._analysis.tables import folded, operators, ranges, relations, shapes
from ..._analysis.tables.source import with_code
from ..._analysis.text import conclusion
from ..._model.errors import MissingData
from ..._model.recording import Recording
from ..._model.table import Table
from . import bars, related
from .blocks import Block, Grid, Link, Page
from .colours import Colours
from .device_pages import TOTALS


def ranges_page(recording: Recording, palette: Colours) -> Page | None:
    table = ranges.ranges(recording)
    frame = table.frame
    if not frame.height:
        return None
    is_own = frame["self_us"].sum() > 0
    title, column = ("Own time, outside layers", "self_us") if is_own else ("Time", "duration_us")
    around = relations.rows_named(frame["within"], frame["name"])
    inside = frame.select(around=around, inner=pl.int_range(pl.len()), time="duration_us")
    grid = Grid(
        replace(table, frame=with_code(frame, recording)),
        "Range",
        "name",
        column,
        filters=["kind"],
        links={"within": Link("ranges", around)},
        key_figures=["duration_us", "self_us", "step_pct"],
        related=[
            Link(
                "findings",
                relations.listed(relations.finding_pairs(recording), "ranges", "findings", frame.height),
                "Findings",
            ),
            related.of_rows("Called within it", "ranges", relations.listed(inside, "around", "inner", frame.height)),
        ],
        basis=f"{conclusion.basis(recording).capitalize()}. Its own time is without layers and inner ranges.",
    )
    intro = f"Data loading, your ranges and your functions, {conclusion.basis(recording)}."
    if frame["sampled"].any():
        intro += " The times of functions are sampled."
    if recording["totals"].height:
        intro, grid = f"The ranges of a summary. {TOTALS}", replace(grid, basis=TOTALS)
    return Page("ranges", "Your Code", intro, [bars.ranking(title, frame, "name", column, "ranges"), grid])


def operators_page(recording: Recording, palette: Colours) -> Page:
    table = operators.operators(recording).required()
    pairs, height, figure = relations.operator_pairs(recording), table.frame.height, table.brief[1]
    frame = table.frame.hstack(relations.phases_of(recording, pairs, "operators", height))
    launched = relations.launch_pairs(recording)
    grid = Grid(
        Table(table.name, frame, [*table.brief, "phases"]),
        "Operator",
        "name",
        figure,
        "By name",
        key_figures=[figure, "calls"],
        related=[
            related.with_times(
                "Run by these layers", pairs, "operators", "layers", height, "its total there, on the host"
            ),
            related.with_times("Kernels", launched, "operators", "kernels", height, "total in this operator"),
        ],
        basis=f"{TOTALS} Its own time, and its device time, are without the operators inside it.",
    )
    title = "Device time launched" if figure == "device_us" else "Own time on the host"
    blocks: list[Block] = [bars.ranking(title, frame, "name", figure, "operators"), grid]
    with suppress(MissingData):
        blocks.append(_by_shapes(recording, frame["name"]))
    return Page("operators", "Operators", "Totals over everything recorded, not per step.", blocks)


def _by_shapes(recording: Recording, names: pl.Series) -> Grid:
    table = shapes.shapes(recording)
    operator = relations.rows_named(table.frame["operator"], names)
    return Grid(
        Table(table.name, table.frame, [*table.brief, "bound"]),
        "Operator and shapes",
        "operator",
        "duration_us",
        "By input shapes",
        conclusion.phases_together(recording),
        key_figures=["duration_us", "calls", "bound", "pct_of_roof"],
        related=[Link("operators", relations.as_lists(operator), "With any shapes")],
        basis=TOTALS,
    )


def folded_page(recording: Recording, palette: Colours) -> Page | None:
    table, folds = folded.folded(recording), folded.folds(recording)
    if not (table.frame["blocks"] > 2).any():
        return None
    grid = Grid(
        Table(table.name, table.frame, [*table.brief, "mean_us"]),
        "Repeated layer",
        "name",
        "duration_us",
        colours=palette,
        links={"odd_block": Link("layers", folds["slowest"])},
        key_figures=["duration_us", "share_pct", "blocks"],
        related=[related.of_rows("Members", "layers", folds["members"])],
        basis=f"All of its repeats together, {conclusion.basis(recording)}.",
    )
    repeated = table.frame.with_row_index("row").filter(pl.col("blocks") > 1)
    ranking = bars.ranking("Time of all repeats together", repeated, "name", "duration_us", "folded", palette)
    intro = (
        "Layers that do the same work, and whose names differ only in numbers, as one row with their spread. "
        "Select one to see its members."
    )
    return Page("folded", "Folded Blocks", intro, [ranking, grid])
