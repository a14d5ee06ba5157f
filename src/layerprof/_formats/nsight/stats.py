"""The summaries that `nsys stats` prints, as text or CSV: of kernels, of memory operations, and of NVTX ranges."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field

from ..._decode import delimited, logs
from ..._decode import notes as log_notes
from ..._decode.logs import Line
from ..._decode.source import Source
from ..._model.manifest import Manifest
from ..._model.schema import SpanKind
from ..._model.totals import Total, kind_of_work, trace_of_totals
from ..._model.trace import Trace
from . import notes

_MARK = re.compile(rb"(?i)Time ?\(%\)\W{1,20}Total Time")
_UNITS = {
    "ns": 1,
    "nsec": 1,
    "us": 1e3,
    "µs": 1e3,
    "μs": 1e3,
    "usec": 1e3,
    "ms": 1e6,
    "msec": 1e6,
    "s": 1e9,
    "sec": 1e9,
}
_COLUMN = re.compile(r"(?i)(Total Time|Num Calls|Kernel Name|[a-z]+)(?: ?\((\S{1,4})\))?")
_COUNTS = ("instances", "count", "operations")
#: Each share is rounded to a tenth of a percent, or, in some releases, down to a whole one.
ROUNDING_PCT = 0.05
_SHORTENED = ("…", "...")


@dataclass
class _Section:
    line: int
    #: In lower case, each with its unit.
    columns: dict[str, str]
    #: None for a table in columns of text.
    separator: str | None
    prefix: re.Pattern[str]
    rows: list[tuple[int, list[str]]] = field(default_factory=list)

    @property
    def subject(self) -> str | None:
        """None for the summaries that are not read, such as those of API calls."""
        names = list(self.columns)
        if len(names) < 4 or names[2] not in _COUNTS or "category" in names:
            return None
        return {"name": "kernels", "kernel name": "kernels", "operation": "memory", "range": "ranges"}.get(names[-1])


def recognises(source: Source) -> bool:
    return logs.mentions(source, _MARK)


def read(source: Source, manifest: Manifest) -> Trace:
    found: dict[str, list[_Section]] = {}
    for section in list(_sections(source)):
        if section.subject and section.rows:
            found.setdefault(section.subject, []).append(section)
    if not found.keys() - {"memory"}:
        raise source.broken(
            "is a report of nsys stats with no summary of kernels or of NVTX ranges. Give the recording itself, or the "
            "output of: nsys stats --report cuda_gpu_kern_sum,nvtx_sum FILE.nsys-rep"
        )
    totals = []
    for first, *others in found.values():
        if any([cells for _, cells in other.rows] != [cells for _, cells in first.rows] for other in others):
            raise logs.several_runs(source, "nsys stats", [each.line for each in (first, *others)])
        totals += _totals(source, manifest, first)
    manifest.device = "cuda" if "kernels" in found else None
    manifest.notes.append(log_notes.totals_of_all_steps())
    if shortened := sum(each.name.endswith(_SHORTENED) for each in totals):
        manifest.notes.append(log_notes.names_are_shortened(shortened))
    return trace_of_totals(manifest, totals)


def _sections(source: Source) -> Iterator[_Section]:
    section: _Section | None = None
    for line in logs.lines(source):
        if mark := _MARK.search(line.text[:2000].encode()):
            section = _section(line, len(line.text[:2000].encode()[: mark.start()].decode()))
            yield section
        elif section and (cells := _cells(source, section, line)):
            section.rows.append((line.number, cells))
        elif re.match(r"\W*(Processing|\*\* |\[\d+/\d+\])", line.text):
            section = None


def _section(line: Line, start: int) -> _Section:
    header = line.text[start:2000]
    separator = re.search(r"[,;\t|]", header)
    columns = {name.lower(): unit.lower() for name, unit in _COLUMN.findall(header)}
    prefix = logs.prefix_like(line.text[:start].rstrip('"| '))
    return _Section(line.number, columns, separator[0] if separator else None, prefix)


def _cells(source: Source, section: _Section, line: Line) -> list[str] | None:
    """None for a line that is no whole row."""
    start, count = section.prefix.match(line.text), len(section.columns)
    text = line.text[start.end() if start else 0 :].strip()
    if not re.match(r'["| ]*\d', text):
        return None
    if section.separator == "|":
        cells = [cell.strip() for cell in text.strip("|").split("|", count - 1)]
    elif section.separator:
        # A quote that is not closed is where the file was cut.
        rows = delimited.rows(text + '"' * (text.count('"') % 2), section.separator, source.broken)
        cells = next(rows)[1]
    else:
        # A grid's or a block's three sizes have spaces between them, and are not read.
        triples = sum(name.endswith("xyz") for name in section.columns)
        count += 2 * triples
        cells = text.split(None, count - 1)
    is_row = len(cells) == count and all(re.fullmatch(r"[\d.,' ]{1,30}", cell) for cell in cells[:3])
    return cells if is_row else None


def _totals(source: Source, manifest: Manifest, section: _Section) -> list[Total]:
    unit = section.columns["total time"] or "ns"
    if unit not in _UNITS:
        raise source.broken(f"line {section.line}: the unit {unit!r} is unknown. Run nsys stats with --timeunit nsec.")
    rows = [cells for _, cells in section.rows]
    shares, times, counts = ([cells[place] for cells in rows] for place in range(3))
    numbers = delimited.Numbers(shares + times * (_UNITS[unit] > 1), counts, section.separator or " ")
    totals, shown_pct = [], 0.0
    for line, cells in section.rows:
        try:
            pct, time, calls = (numbers.read(cell) or 0 for cell in cells[:3])
        except ValueError as error:
            raise source.broken(f"line {line}: cannot read the numbers {', '.join(cells[:3])}: {error}.") from None
        if max(time * _UNITS[unit], calls) * len(rows) > logs.MOST_NS:
            raise source.broken(f"line {line}: its numbers are too large to be real.")
        is_range = section.subject == "ranges"
        name = cells[-1].removeprefix(":") if is_range else cells[-1].replace("\N{REPLACEMENT CHARACTER}", "…")
        totals.append(
            Total(name, SpanKind.ANNOTATION if is_range else kind_of_work(name), int(calls), round(time * _UNITS[unit]))
        )
        shown_pct += pct
    is_rounded_down = all(re.fullmatch(r"\d+([.,]0)?", share) for share in shares)
    if shown_pct + len(rows) * (1 if is_rounded_down else ROUNDING_PCT) < 100 - 1e-6:
        manifest.notes.append(notes.summary_is_cut_short(shown_pct))
    return totals
