"""The table that `key_averages().table()` prints: totals by operator, and on a GPU by kernel."""

import re
from dataclasses import dataclass

from layerprof_probe.protocol.notes import Note
from layerprof_probe.runtimes.pytorch import DATA_LOADER, OPTIMIZER

from ..._decode import logs
from ..._decode import notes as log_notes
from ..._decode.logs import NUMBER, Line
from ..._decode.source import Source
from ..._model.kernel_names import API_CALL, LOADING_CODE
from ..._model.manifest import Manifest, StartUp
from ..._model.schema import SpanKind
from ..._model.totals import Total, kind_of_work, trace_of_totals
from ..._model.trace import Trace
from . import notes

_MARK = re.compile(rb"Name\s+(Overload Name\s+)?Self CPU (total )?%")
#: Each column up to the calls, as the header has them. The first spelling is that of PyTorch 1.6 and earlier.
_COLUMN = re.compile(
    r"Self CPU total %|Self CPU total|Self \w+ (?:%|Mem)|Self \w+|\w+ total %|\w+ total|\w+ time avg|\w+ Mem"
    r"|(?:#|Number) of Calls"
)
_TIME = rf"({NUMBER}) ?(us|µs|ms|s)"
_UNITS = {"us": 1e3, "µs": 1e3, "ms": 1e6, "s": 1e9}
_FOOTER = re.compile(rf"(?:Self )?(\w+) time total: {_TIME}")
_API_CALL = rf"{API_CALL}|Loading$|^Activity Buffer|^Unrecognized$|^Command Buffer Full$"
#: With `with_stack`, each Python function has a row. A long path may be cut before its file's name.
_PYTHON_FRAME = r"^<(built-in|frozen) |\.py\(|^nn\.Module: |^\w+/[\w/]+\.*p?y?\.\.\.$"
_RANGE = rf"^ProfilerStep|{OPTIMIZER}|{DATA_LOADER}|^[nxh]ccl:|^gloo:"
#: The rows are rounded to four digits, so they may miss the total by this share of it.
ROUNDING = 0.005
LARGE_SHARE = 0.1


@dataclass
class _Row:
    name: str
    calls: int
    self_ns: float
    total_ns: float
    device_ns: float


def recognises(source: Source) -> bool:
    return logs.mentions(source, _MARK)


def read(source: Source, manifest: Manifest) -> Trace:
    log = logs.lines(source)
    places = [place for place, line in enumerate(log) if _MARK.search(line.text[:2000].encode())]
    tables = [_table(source, manifest, log[begin:end]) for begin, end in zip(places, [*places[1:], None], strict=False)]
    if any(footer != tables[0][2] or not footer for _, _, footer in tables[1:]):
        raise logs.several_runs(source, "PyTorch's profiler", [log[place].number for place in places])
    # One profile may be printed several times, each sorted by another column.
    rows = max((rows for rows, _, _ in tables), key=len)
    _, device, footer = tables[0]
    if not rows:
        raise source.broken("has the header of PyTorch's table, and no rows. Copy all that it printed.")
    manifest.runtime, manifest.separator = "pytorch", "."
    manifest.device = device.lower() if device and any(row.device_ns for row in rows) else "cpu"
    on_device = manifest.on_accelerator
    totals = _on_device(rows, footer.get(device or "")) if on_device else _on_host(rows)
    kinds = {each.kind for each in totals}
    counted = {SpanKind.OPERATOR} if SpanKind.OPERATOR in kinds else kinds - {SpanKind.ANNOTATION}
    whole_ns = footer.get(device or "" if on_device else "CPU")
    shown_ns = sum(each.duration_ns for each in totals if each.kind in counted)
    all_ns = shown_ns if on_device else sum(row.self_ns for row in rows)
    if loading_ns := round(sum(row.self_ns for row in rows if re.search(LOADING_CODE, row.name))):
        manifest.start_up = StartUp(loading_ns, {"loading GPU code": loading_ns}, is_in_steps=True)
    manifest.notes.append(log_notes.totals_of_all_steps())
    if not whole_ns or all_ns < (1 - ROUNDING) * whole_ns:
        manifest.notes.append(notes.table_shows_some_rows(whole_ns and 100 * all_ns / whole_ns))
    if not on_device:
        manifest.notes += _large_ranges(rows, totals, whole_ns or all_ns)
    if shortened := sum(row.name.endswith("...") for row in rows):
        manifest.notes.append(log_notes.names_are_shortened(shortened))
    return trace_of_totals(manifest, totals)


def _large_ranges(rows: list[_Row], totals: list[Total], whole_ns: float) -> list[Note]:
    """A range's own time is in no operator. The wait for data has a finding of its own."""
    ranges = {
        each.name for each in totals if each.kind is SpanKind.ANNOTATION and not re.search(DATA_LOADER, each.name)
    }
    large = [row for row in rows if row.name in ranges and row.self_ns > LARGE_SHARE * whole_ns]
    return [notes.time_in_a_range_itself(row.name, 100 * row.self_ns / whole_ns) for row in large]


def _table(source: Source, manifest: Manifest, lines: list[Line]) -> tuple[list[_Row], str | None, dict[str, float]]:
    """Its rows, the device that its header names, and the totals under it. Cells go by their form, not their place."""
    header = lines[0].text
    prefix = logs.prefix_like(header[: header.index("Name")])
    columns = _COLUMN.findall(re.sub(r"\s+", " ", header[header.index("Self CPU") :]))
    if not columns[-1].endswith("Calls"):
        raise source.broken(f"line {lines[0].number}: the header is cut short or wrapped. Print the table to a file.")
    cells = re.compile(r"\s+".join(f"({_cell(column)})" for column in columns) + r"(?!\S)")
    device = next((column.split()[0] for column in columns if re.fullmatch(r"(?!CPU)\w+ time avg", column)), None)
    if device and f"Self {device}" not in columns:
        raise source.broken("is from PyTorch 1.6 or earlier, whose table has no operator's own time on the GPU.")
    rows, footer, others = [], {}, []
    for number, text in lines[1:]:
        start = prefix.match(text)
        text = text[start.end() if start else 0 :][:5000]
        if total := _FOOTER.search(text):
            footer[total[1]] = float(total[2]) * _UNITS[total[3]]
        elif footer:
            break
        elif found := cells.search(text):
            name = re.split(r"\s{2,}", text[: found.start()].strip())[0]
            rows.append(_row(name, dict(zip(columns, found.groups(), strict=True)), device))
        elif re.search(r"\d%\s+\d", text):
            others.append(number)
    logs.warn_of_other_lines(manifest, others)
    return rows, device, footer


def _cell(column: str) -> str:
    if column.endswith("%"):
        return rf"(?<!\S)(?:-?{NUMBER}%|NaN|0)"
    if column.endswith("Mem"):
        return rf"-?{NUMBER} [KMG]?[Bb]"
    return r"\d{1,15}" if column.endswith("Calls") else rf"-?{NUMBER} ?(?:us|µs|ms|s)"


def _row(name: str, cells: dict[str, str], device: str | None) -> _Row:
    def time_ns(*columns: str) -> float:
        found = re.fullmatch(_TIME, next((cells[each] for each in columns if each in cells), ""))
        return float(found[1]) * _UNITS[found[2]] if found else 0

    calls = int(list(cells.values())[-1])
    return _Row(name, calls, time_ns("Self CPU", "Self CPU total"), time_ns("CPU total"), time_ns(f"Self {device}"))


def _is_operator(name: str) -> bool:
    """A range of the user's may have any name, but an operator has a namespace, or is a gradient's or generated."""
    return not re.search(f"{_RANGE}|{_PYTHON_FRAME}", name) and bool(
        re.search(r"::|Backward|^triton_|Function|\.\.\.$|^record_param|^detach_?$", name)
    )


def _on_host(rows: list[_Row]) -> list[Total]:
    rows = [row for row in rows if row.name != "[memory]" and not re.search(_API_CALL, row.name)]
    has_namespaces = any(re.search(f"::|^ProfilerStep|{_PYTHON_FRAME}", row.name) for row in rows)
    return [
        Total(row.name, SpanKind.OPERATOR, row.calls, round(row.self_ns))
        if _is_operator(row.name) or not has_namespaces
        else Total(row.name, SpanKind.ANNOTATION, row.calls, round(row.total_ns))
        for row in rows
    ]


def _on_device(rows: list[_Row], whole_ns: float | None) -> list[Total]:
    """A kernel's time is in its own row and in its operator's. A range has a row on each side too."""
    on_host = [row for row in rows if row.total_ns and not re.search(_API_CALL, row.name)]
    ranges = {row.name for row in on_host if not _is_operator(row.name)}
    work = [row for row in rows if not row.total_ns and row.device_ns and row.name not in ranges]
    work = sorted((row for row in work if not re.search(_RANGE, row.name)), key=lambda row: -row.device_ns)
    # A range whose other row is not shown is known only by making the kernels more than their total.
    while work and whole_ns and sum(row.device_ns for row in work) > (1 + ROUNDING) * whole_ns:
        work.remove(next((row for row in work if re.fullmatch(r"[\w. #-]+", row.name)), work[0]))
    return [
        *(
            Total(row.name, SpanKind.OPERATOR, row.calls, round(row.device_ns))
            for row in on_host
            if row.device_ns and row.name not in ranges
        ),
        *(
            Total(row.name, SpanKind.ANNOTATION, row.calls, round(row.total_ns))
            for row in on_host
            if row.name in ranges
        ),
        *(Total(row.name, kind_of_work(row.name), row.calls, round(row.device_ns)) for row in work),
    ]
