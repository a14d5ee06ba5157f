"""A table in the terminal: as many of its columns as fit, with long names cut."""

import re
import textwrap
from dataclasses import dataclass

from rich.cells import cell_len, set_cell_size

from .._analysis.text import conclusion
from .._analysis.text.advice import TO_TEST
from .._model.columns import COLUMNS
from .._model.table import Table
from .cells import cell, elide, printable

GAP = "  "
#: The space between a figure and its unit or its label, where a line should not end.
_BELONG_TOGETHER = re.compile(r"(?<=\d) (?=([µm]?s|dB|[KMG]iB|threads?)\b)|(?<=batch) (?=\d)")
#: How narrow the first column and the other text columns may be made, to fit in one more.
NAME_WIDTH, MODEL_WIDTH, TEXT_WIDTH = 34, 20, 14


@dataclass
class _Column:
    name: str
    cells: list[str]
    width: int
    least: int


@dataclass(frozen=True)
class Drawn:
    header: str
    rows: list[str]
    #: Columns with data for which there was no room.
    hidden: list[str]


def draw(table: Table, width: int) -> Drawn:
    frame = table.frame
    known = [column.name for column in frame if column.null_count() < len(column) or not frame.height]
    if table.name == "summary" and frame.height == 1:
        return _sideways(table, known, width)
    if table.name == "findings":
        return _findings(table, width)
    chosen: list[_Column] = []
    for name in dict.fromkeys(name for name in [*table.brief, *known] if name in known):
        column = _column(table, name, TEXT_WIDTH if chosen else MODEL_WIDTH if name == "model" else NAME_WIDTH)
        if len(chosen) >= 2 and sum(each.least + len(GAP) for each in chosen) + column.least > width:
            break
        chosen.append(column)
    _shrink(chosen, width)
    chosen.sort(key=lambda column: (column.name != "short_name", frame.columns.index(column.name)))
    lines = zip(*([column.name, *column.cells] for column in chosen), strict=True)
    header, *rows = (GAP.join(map(_fit, line, chosen)).rstrip() for line in lines)
    return Drawn(header, rows, [name for name in known if all(name != column.name for column in chosen)])


def wrap(text: str, width: int, indent: str = "  ") -> str:
    joined = _BELONG_TOGETHER.sub("\0", text)
    lines = textwrap.fill(joined, width, subsequent_indent=indent, break_long_words=False, break_on_hyphens=False)
    return lines.replace("\0", " ")


def _column(table: Table, name: str, narrowest: int) -> _Column:
    declared = COLUMNS[name]
    cells = [cell(value, declared) for value in table.frame[name].to_list()]
    for flag in {"estimated", "sampled"}.intersection(table.frame.columns) if name == "name" else ():
        cells = [f"{text} ~" if mark else text for text, mark in zip(cells, table.frame[flag], strict=True)]
    if name == "name" and "odd_block" in table.frame:
        cells = [f"{text} !" if odd else text for text, odd in zip(cells, table.frame["odd_block"], strict=True)]
    width = max(map(cell_len, [name, *cells]))
    return _Column(name, cells, width, width if declared.numeric else min(width, max(narrowest, len(name))))


def _shrink(columns: list[_Column], width: int) -> None:
    """Spare room goes to the most important columns first."""
    excess = sum(column.width + len(GAP) for column in columns) - len(GAP) - width
    for column in reversed(columns):
        cut = max(0, min(excess, column.width - column.least))
        column.width, excess = column.width - cut, excess - cut
    columns[0].width = max(12, columns[0].width - excess) if excess > 0 else columns[0].width


def _fit(text: str, column: _Column) -> str:
    if COLUMNS[column.name].numeric:
        return text.rjust(column.width)
    return set_cell_size(elide(text, column.width, is_name=column.name in ("name", "layer")), column.width)


def _findings(table: Table, width: int) -> Drawn:
    """Sentences do not fit columns."""
    rows = []
    for number, row in enumerate(table.frame.iter_rows(named=True), 1):
        stake = f" ({most})" if (most := conclusion.stake(row["gain_us"], row["cost_bytes"])) else ""
        source = f"{row['source']}: " if "source" in row else ""
        rows.append(wrap(printable(f"{number}. {source}{row['finding']}{stake}: {row['evidence']}"), width, "   "))
        advice, command = map(printable, table.commands.get(row["advice"], (row["advice"], "")))
        rows.append(wrap(f"   {advice}", width, "   "))
        if command:
            # It is not wrapped, so that it can be pasted.
            rows.append(f"   {TO_TEST} {command}")
    return Drawn("", rows, [])


def _sideways(table: Table, known: list[str], width: int) -> Drawn:
    label = max(map(len, known))
    rows = [f"{name:<{label}}{GAP}{cell(table.frame[name].item(), COLUMNS[name])}" for name in known]
    return Drawn("", [wrap(row, width, " " * (label + len(GAP))) for row in rows], [])
