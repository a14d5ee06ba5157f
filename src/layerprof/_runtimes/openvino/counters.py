"""The performance counters of `benchmark_app`: its CSV reports, and the table that `-pc` or `-pcsort` prints."""

import re
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from ..._decode import delimited, logs
from ..._decode.logs import NUMBER, Line
from ..._decode.source import Source
from ..._model.dtypes import canonical
from ..._model.errors import InputError
from ..._model.manifest import Manifest
from ..._model.trace import Trace
from . import notes

_MARKS = re.compile(
    rb"(?i:exec[ _]?status\W.{0,120}exec[ _]?type|exec[ _]?type\W.{0,120}exec[ _]?status)"
    rb"|layerType: .{0,200}(realTime|execType)|\[Step 1/11\] Parsing|Configuration setup\s{1,3}topology;"
)
_SETTINGS_FILE = "benchmark_report.csv"
_REPORT_FILE = re.compile(r"benchmark_(\w+_counters)_report\.csv")
_COLUMNS = ("layername", "execstatus", "layertype", "exectype", "realtimems")
_STATUS = re.compile(r"(?:Status\.)?(EXECUTED|NOT_RUN|OPTIMIZED_OUT)$")
_LABEL = re.compile(r"(layerType|execType|realTime(?: \(ms\))?|cpuTime(?: \(ms\))?|cpu|proportion): ")
_TOTAL = re.compile(rf"Total time:\s++({NUMBER})\s++(milli|micro)seconds")
#: A sorted report lists only what ran, and a layer this quick may count as run in only some requests.
_QUICK_MS = 0.01
_ELEMENT_TYPES = {"i8": "int8", "i16": "int16", "i32": "int32", "i64": "int64", "i4": "int4", "u4": "uint4"}


class Row(NamedTuple):
    name: str
    type: str
    kernel: str
    is_executed: bool
    milliseconds: float


def recognises(source: Source) -> bool:
    return logs.mentions(source, _MARKS)


def is_companion(source: Source) -> bool:
    """Whether a file is the report of settings and latency that lies beside a report of counters."""
    reports = (f"benchmark_{kind}_counters_report.csv" for kind in ("average", "detailed"))
    return source.name == _SETTINGS_FILE and any(map(source.beside, reports))


def read(source: Source, manifest: Manifest) -> Trace:
    log = logs.lines(source)
    manifest.runtime = "openvino"
    # A report has whole names, so it is preferred where a log has both.
    if tables := list(_reported_tables(source, manifest, log)):
        _describe_report(manifest, source)
    elif tables := list(_printed_tables(source, manifest, log)):
        _describe_log(source, manifest, log, tables[0])
    else:
        raise source.broken(f"is output of benchmark_app with no table of counters. {notes.HOW_TO_RECORD}")
    return logs.trace(source, manifest, _layers(source, manifest, tables))


def _reported_tables(source: Source, manifest: Manifest, log: list[Line]) -> Iterator[list[Row]]:
    starts = [at for at, line in enumerate(log) if _is_header(line.text)]
    for start, end in zip(starts, [*starts[1:], len(log)], strict=False):
        yield _reported_table(source, manifest, log[start:end])


def _is_header(text: str) -> bool:
    key = delimited.header_key(text[:1000])
    return all(column in key for column in _COLUMNS)


def _reported_table(source: Source, manifest: Manifest, lines: list[Line]) -> list[Row]:
    """`lines` begin with the header."""
    first = lines[0]
    name_column = re.search(r'"?layerName', first.text)
    before = first.text[: name_column.start()] if name_column else ""
    # What ends in a separator is other columns, and no prefix.
    prefix = logs.prefix_like("" if before.endswith(tuple(delimited.SEPARATORS)) else before)
    by_number = {number: text[match.end() :] if (match := prefix.match(text)) else text for number, text in lines}
    separator = delimited.find_separator(by_number[first.number], _COLUMNS, least=len(_COLUMNS))
    if separator is None:
        raise source.broken(f"line {first.number}: the header's separators are lost. Give the CSV file itself.")
    # Line by line, since benchmark_app does not quote names and one of its headers has a line break in it.
    records = [
        (number, cells)
        for number, text in by_number.items()
        for _, cells in delimited.rows(text, separator, source.broken)
    ]
    header = [delimited.header_key(cell) for cell in records[0][1]]
    if not set(_COLUMNS) <= set(header):
        raise source.broken(f"line {first.number}: the header is damaged. {notes.HOW_TO_RECORD}")

    found: list[tuple[int, dict[str, str]]] = []
    others: list[int] = []
    for number, cells in records[1:]:
        record = dict(zip(header, _with_whole_name(cells, header, separator), strict=False))
        stated = _TOTAL.search(by_number[number])
        if stated or (record.get("layername") == "Total" and not record.get("execstatus")):
            logs.warn_of_other_lines(manifest, others)
            total = stated[1] if stated else record.get("realtimems", "")
            return _checked(source, number, *_with_numbers(source, found, (number, total), separator))
        if _STATUS.match(record.get("execstatus", "")):
            found.append((number, record))
        else:
            others.append(number)
    raise _cut_short(source, first.number)


def _with_whole_name(cells: list[str], header: list[str], separator: str) -> list[str]:
    """A name may hold the separator, as those of a converted LiteRT model do."""
    status = next((at for at, cell in enumerate(cells) if _STATUS.match(cell)), 0)
    if status > 1 and header[:2] == ["layername", "execstatus"]:
        return [separator.join(cells[:status]), *cells[status:]]
    return cells


def _with_numbers(
    source: Source, records: list[tuple[int, dict[str, str]]], total: tuple[int, str], separator: str
) -> tuple[list[Row], float]:
    cells = [(number, record.get("realtimems", "")) for number, record in records] + [total]
    # benchmark_app writes a decimal point and no thousands separator. Only a spreadsheet writes a comma.
    is_plain = not any("," in cell for _, cell in cells)
    numbers = delimited.Numbers(["0.0"] if is_plain else [cell for _, cell in cells], [], separator)
    times = []
    for number, cell in cells:
        try:
            time = numbers.read(cell)
        except ValueError as error:
            raise source.broken(f"line {number}: cannot read realTime {cell[:60]!r}: {error}.") from None
        if time is None:
            raise source.broken(
                f"line {number}: the row has no realTime, so it is cut short or damaged. {notes.HOW_TO_RECORD}"
            )
        times.append(time)
    rows = [
        Row(
            record.get("layername", ""),
            record.get("layertype", ""),
            record.get("exectype", ""),
            record["execstatus"].endswith("EXECUTED"),
            time,
        )
        for (_, record), time in zip(records, times, strict=False)
    ]
    return rows, times[-1]


def _printed_tables(source: Source, manifest: Manifest, log: list[Line]) -> Iterator[list[Row]]:
    table: list[Line] = []
    for line in log:
        if table and (total := _TOTAL.search(line.text)):
            rows = logs.rows(source, manifest, table, line.text[: total.start()], _printed_row)
            yield _checked(source, line.number, rows, float(total[1]) / (1 if total[2] == "milli" else 1000))
            table = []
        elif table or "layerType: " in line.text:
            table.append(line)
    if table:
        raise _cut_short(source, table[0].number)


def _printed_row(text: str) -> Row | None:
    """Releases order the labels differently. Older ones give microseconds, and no unit."""
    start, *parts = _LABEL.split(text)
    fields = {label: value.strip() for label, value in zip(parts[::2], parts[1::2], strict=True)}
    status = _STATUS.search(start.rstrip())
    time = fields.get("realTime (ms)") or fields.get("realTime", "")
    if not status or not re.fullmatch(NUMBER, time):
        return None
    return Row(
        start[: status.start()].strip(),
        fields.get("layerType", ""),
        fields.get("execType", ""),
        status[1] == "EXECUTED",
        float(time) / (1000 if "realTime" in fields else 1),
    )


def _cut_short(source: Source, number: int) -> InputError:
    return source.broken(f"is cut short: the table of counters at line {number} has no total. {notes.HOW_TO_RECORD}")


def _checked(source: Source, number: int, rows: list[Row], total_ms: float) -> list[Row]:
    found_ms = sum(row.milliseconds for row in rows)
    # Rows are rounded to a microsecond, and a total to 0.01 ms or to six digits.
    if abs(found_ms - total_ms) > 0.0005 * len(rows) + 0.005 + 1e-5 * total_ms:
        raise source.broken(
            f"line {number}: the rows add up to {found_ms:.3f} ms and the total is {total_ms:.3f} ms, so rows are "
            f"missing or damaged. {notes.HOW_TO_RECORD}"
        )
    return rows


def _layers(source: Source, manifest: Manifest, tables: list[list[Row]]) -> list[logs.Layer]:
    """Each table is one inference request's. A request that was never used has no row that ran."""
    used = [table for table in tables if any(row.is_executed for row in table)]
    if not used:
        raise source.broken(f"has counters, but no layer that ran. {notes.HOW_TO_RECORD}")
    common = set.intersection(*({(row.name, row.type) for row in table} for table in used))
    if any(row.milliseconds > _QUICK_MS and (row.name, row.type) not in common for table in used for row in table):
        raise source.broken("holds the counters of different models. Save each run in a file of its own.")
    sums: dict[tuple[str, str, str, int], float] = {}
    for table in used:
        seen: Counter[tuple[str, str, str]] = Counter()
        for row in table:
            identity = (row.name, row.type, row.kernel)
            seen[identity] += 1
            if row.is_executed:
                key = (*identity, seen[identity])
                sums[key] = sums.get(key, 0) + row.milliseconds
    manifest.notes.append(notes.openvino_means(requests=len(used)))
    if idle := len(used[0]) - sum(row.is_executed for row in used[0]):
        manifest.notes.append(notes.rows_not_run(idle))
    return [_layer(name, kind, kernel, total / len(used)) for (name, kind, kernel, _), total in sums.items()]


def _layer(name: str, type_name: str, kernel: str, milliseconds: float) -> logs.Layer:
    """A kernel's name ends in its precision: jit_avx2_FP32. One that is `undef` or `unknown_f32` names no code."""
    element = kernel.rpartition("_")[2].lower()
    is_named = not kernel.startswith(("undef", "unknown"))
    return logs.Layer(
        name,
        milliseconds * 1e6,
        type_name or None,
        inserted=type_name == "Reorder",
        dtype=_ELEMENT_TYPES.get(element) or canonical(element),
        kernel=kernel if kernel and is_named else None,
    )


def _describe_log(source: Source, manifest: Manifest, log: list[Line], table: list[Row]) -> None:
    firsts = [line.number for line in log if re.search(r"counts (sorted )?for 0-th infer request", line.text)]
    if len(firsts) > 1:
        raise logs.several_runs(source, "benchmark_app", firsts)
    rows = [line for line in log if "layerType: " in line.text]
    run = logs.run_around(log, rows[0].number, "[Step 1/11]")
    manifest.runtime_version = logs.stated(run, r"Build \.{3,60} (\d{4}\.\d{1,3}\.\d{1,3})")
    _set_device(manifest, logs.stated(run, r"Execution Devices: ?\[([^\]\n]{1,80})\]"))
    if found := re.search(rf"Average:\s++({NUMBER}) (ms|us)", run):
        requests = logs.stated(run, r"\b(\d{1,6}) inference requests")
        latency_us = float(found[1]) * (1000 if found[2] == "ms" else 1)
        manifest.notes.append(notes.benchmark_app_latency(latency_us, requests))
    if cut := sum(row.name.endswith("...") for row in table):
        manifest.notes.append(notes.names_cut_short(cut))


def _describe_report(manifest: Manifest, source: Source) -> None:
    report, beside = _REPORT_FILE.match(source.name), source.beside(_SETTINGS_FILE)
    settings = beside.text() if report and beside else ""
    # Every run writes that file again, so it may be of a later run than these counters.
    if report and f"report_type;{report[1]}" in settings:
        _set_device(manifest, logs.stated(settings, r"target device;([^;\n]{1,80})"))
        if latency := logs.stated(settings, rf"(?:avg latency|Average latency \(ms\));({NUMBER})"):
            requests = logs.stated(settings, r"infer requests;(\d{1,6})")
            manifest.notes.append(notes.benchmark_app_latency(1000 * float(latency), requests))


def _set_device(manifest: Manifest, stated: str | None) -> None:
    """AUTO, HETERO and MULTI are no one device."""
    if found := re.fullmatch(r"'?(CPU|GPU|NPU)(\.\d+)?'?", stated or ""):
        manifest.device = found[1].lower()
