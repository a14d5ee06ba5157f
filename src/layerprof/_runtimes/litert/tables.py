"""Finds the `Run Order` tables in a log of `benchmark_model`, and checks that one is whole."""

import re
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

from ..._decode import logs
from ..._decode.logs import NUMBER, Line
from ..._decode.source import Source
from ..._model.manifest import Manifest
from . import notes

RECORD = "Run benchmark_model with --enable_op_profiling=true, and redirect all its output to a file (2>&1)."
_HEADER = re.compile(r"\[node type\]|node type,")
_INNER_HEADING = re.compile(r"Delegate internal:|Subgraph \(index: \d.{0,300} profile:")
_GAP = r"[\s,]++"
#: The first run's time, the average, the percent, its running sum, the memory and the calls. A start may come first.
_CELLS = _GAP.join([NUMBER, f"({NUMBER})", f"({NUMBER})%", f"({NUMBER})%", f"-?{NUMBER}", r"(\d{1,9})", ""])
_ROW = re.compile(rf"(?<=[\s,]){_CELLS}")
_ROW_WITH_START = re.compile(rf"(?<=[\s,])-?{NUMBER}{_GAP}{_CELLS}")
#: Three percentages, each rounded to 0.001.
_ROUNDING_PCT = 0.0025


class Row(NamedTuple):
    type: str
    name: str
    average_ms: float
    percent: float
    running_percent: float
    calls: int


@dataclass
class Table:
    #: The line of its title.
    number: int
    is_initialisation: bool
    #: Of a subgraph or of a delegate's own operators, whose time a row of the main table already holds.
    is_inner: bool
    lines: list[Line] = field(default_factory=list)
    #: What the lines after it state.
    nodes: int | None = None
    runs: int | None = None
    mean_us: float | None = None


def find(log: list[Line]) -> list[Table]:
    tables: list[Table] = []
    is_initialisation = is_inner = is_open = False
    for line in log:
        text = line.text
        if "= Run Order =" in text:
            tables.append(Table(line.number, is_initialisation, is_inner))
            is_open, is_inner = True, False
        elif "Profiling Info for" in text or "STARTING!" in text:
            is_initialisation, is_open = "Initialization" in text, False
        elif _INNER_HEADING.search(text):
            is_inner, is_open = True, False
        elif "= Top by " in text or "= Summary by " in text:
            is_open = False
        elif tables and (nodes := logs.stated(text, r"Number of nodes executed: (\d{1,9})")):
            tables[-1].nodes, is_open = tables[-1].nodes or int(nodes), False
        elif tables and tables[-1].runs is None and "Timings (microseconds):" in text:
            mean = logs.stated(text, rf"avg=({NUMBER})") or logs.stated(text, rf"curr=({NUMBER})")
            tables[-1].runs = int(logs.stated(text, r"count=(\d{1,12})") or 0)
            tables[-1].mean_us, is_open = float(mean) if mean else None, False
        elif is_open:
            tables[-1].lines.append(line)
    return tables


def rows(source: Source, manifest: Manifest, table: Table) -> list[Row]:
    headers = ((at, match) for at, line in enumerate(table.lines) if (match := _HEADER.search(line.text)))
    at, header = next(headers, (0, None))
    found: list[Row] = []
    if header:
        prefix, columns = header.string[: header.start()], header.string[header.start() :]
        parse = partial(_row, _ROW_WITH_START if "start" in columns else _ROW, "," in columns)
        found = logs.rows(source, manifest, table.lines[at + 1 :], prefix, parse)
    if why := _why_incomplete(found, table.nodes):
        raise source.broken(
            f"is a log of benchmark_model that is cut short or has lost rows: the table at line {table.number} {why}. "
            f"{RECORD} On Android, run the binary through adb shell, since logcat cuts long messages."
        )
    if table.nodes is None:
        manifest.notes.append(notes.log_ends_before_node_count())
    return found


def _row(pattern: re.Pattern[str], is_csv: bool, text: str) -> Row | None:
    """Types hold spaces, and tabs may have become spaces, so the numbers are found first."""
    cells = pattern.search(text)
    if not cells:
        return None
    name = text[cells.end() :]
    if is_csv:
        name = name.replace("\t", ",")
    type_name = text[: cells.start()].strip().removesuffix(",")
    return Row(type_name, name, float(cells[1]), float(cells[2]), float(cells[3]), int(cells[4]))


def _why_incomplete(found: list[Row], nodes: int | None) -> str | None:
    if not found:
        return "has no rows"
    if nodes is not None:
        return None if nodes == len(found) else f"has {len(found):,} rows, for {nodes:,} nodes"
    before = 0.0
    for row in found:
        if abs(row.running_percent - before - row.percent) > _ROUNDING_PCT:
            return f"has a gap before {row.name[:60]}"
        before = row.running_percent
    return f"ends at {before:g}% of the time" if before < 100 - _ROUNDING_PCT else None
