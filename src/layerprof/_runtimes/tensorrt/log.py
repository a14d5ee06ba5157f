"""The table that `trtexec --dumpProfile` prints."""

import re
from dataclasses import dataclass, replace
from typing import NamedTuple

import polars as pl

from ..._decode import logs
from ..._decode.logs import NUMBER, Line
from ..._decode.source import Source
from ..._model.manifest import Manifest
from ..._model.trace import Trace
from . import logged_layers, notes, profile

_MARKS = re.compile(rb"TensorRT\.trtexec|=== Profile \(\d{1,12} iterations|Avg\.( Time )?\(ms\)\s{1,40}(Median|Time)")
_HEADER = re.compile(
    r"Time ?\(ms\)\s++Avg\.(?: Time )?\(ms\)\s++(Median(?: Time )?\(ms\)\s++)?Time ?\(?%\)?(\s++Layer)?$"
)
_HEADING = r"=== Profile \((\d{1,12}) iterations"
_RECORD = "Run trtexec with --dumpProfile (and --separateProfileRun, up to TensorRT 10), and save its output."


class Row(NamedTuple):
    name: str
    total_ms: float
    average_ms: float
    #: The average's last decimal place.
    tick_ms: float


@dataclass(frozen=True)
class Layout:
    #: Total, average and percent, and in later releases a median.
    numbers: int
    is_name_last: bool

    def row(self, text: str) -> Row | None:
        """Names hold spaces and digits, so cells are split off from the numbers' side."""
        if self.is_name_last:
            *cells, name = text.split(None, self.numbers) or [""]
        else:
            name, *cells = text.rsplit(None, self.numbers) or [""]
        if len(cells) != self.numbers or not all(re.fullmatch(r"\d{1,12}\.\d{1,9}", cell) for cell in cells):
            return None
        return Row(name, float(cells[0]), float(cells[1]), 10.0 ** -len(cells[1].partition(".")[2]))

    def total(self, text: str) -> tuple[str, float] | None:
        """The prefix and the milliseconds of the table's last row, if this is it."""
        words = text.rsplit(None, self.numbers + 1)
        prefix = words.pop(0) if len(words) > self.numbers + 1 else ""
        row = self.row(" ".join(words))
        return (prefix, row.total_ms) if row and row.name == "Total" and "100.0" in words[-2:] else None


def recognises(source: Source) -> bool:
    return logs.mentions(source, _MARKS)


def read(source: Source, manifest: Manifest) -> Trace:
    log = logs.lines(source)
    headers = [(at, found) for at, line in enumerate(log) if (found := _HEADER.search(line.text))]
    if not headers:
        raise source.broken(f"is a log of trtexec {_why_no_table(log)}")
    ends = [at for at, _ in headers[1:]] + [len(log)]
    tables = [
        _table(source, manifest, log[at:end], Layout(4 if header[1] else 3, bool(header[2])))
        for (at, header), end in zip(headers, ends, strict=True)
    ]
    if any(table != tables[0] for table in tables):
        raise logs.several_runs(source, "trtexec", [log[at].number for at, _ in headers])

    run = logs.run_around(log, log[headers[0][0]].number, "&&&& RUNNING")
    iterations = int(logs.stated(run, _HEADING) or 0)
    _describe_run(manifest, run, iterations)
    known = logged_layers.read(run)
    if not known:
        manifest.notes.append(notes.log_lacks_layer_information())
    layers = [_layer(row, iterations, known.get(row.name)) for row in tables[0]]
    trace = logs.trace(source, manifest, layers)
    if not known:
        return trace
    numbers = [
        trace.signatures.number(profile.signature(known[row.name])) if row.name in known else None for row in tables[0]
    ]
    return replace(trace, subjects=trace.subjects.with_columns(signature=pl.Series(numbers, dtype=pl.Int32)))


def _why_no_table(log: list[Line]) -> str:
    text = "\n".join(line.text for line in log)
    if re.search(_HEADING, text):
        return f"whose table has lost its header: it is cut short, or its lines were wrapped. {_RECORD}"
    if "&&&& FAILED" in text:
        return "that failed before it timed any layer. Mend the error on its [E] lines, and run it with --dumpProfile."
    if "Profile: Enabled" in text and "&&&& PASSED" not in text:
        return "that is cut short before its table of layers. Let trtexec finish, and redirect its output to a file."
    return f"with no table of layers. {_RECORD}"


def _table(source: Source, manifest: Manifest, lines: list[Line], layout: Layout) -> list[Row]:
    """`lines` begin with the header."""
    totals = ((at, total) for at, line in enumerate(lines) if (total := layout.total(line.text)))
    end, (prefix, total_ms) = next(totals, (0, ("", 0.0)))
    if not end:
        raise source.broken(
            f"is a log of trtexec that is cut short: the table at line {lines[0].number} has no Total row. {_RECORD}"
        )
    rows = logs.rows(source, manifest, lines[1:end], prefix, layout.row)
    found_ms = sum(row.total_ms for row in rows)
    # Each row is rounded to 0.01 ms, and trtexec sums in float32.
    if not rows or abs(found_ms - total_ms) > 0.005 * (len(rows) + 1) + 5e-4 * total_ms:
        raise source.broken(
            f"line {lines[end].number}: the rows add up to {found_ms:.2f} ms and the Total is {total_ms:.2f} ms, so "
            f"rows are missing or damaged. {_RECORD}"
        )
    return rows


def _layer(row: Row, iterations: int, known: profile.Layer | None) -> logs.Layer:
    is_total_finer = iterations * row.tick_ms > 0.01
    milliseconds = row.total_ms / iterations if is_total_finer else row.average_ms
    kernel = known.tactic_name or None if known else None
    return logs.Layer(row.name, milliseconds * 1e6, kernel=kernel, **profile.describe(row.name, known))


def _describe_run(manifest: Manifest, run: str, iterations: int) -> None:
    manifest.runtime, manifest.device = "tensorrt", "cuda"
    manifest.runtime_version = logs.stated(run, r"TensorRT version: (\d[\d.]{0,20})")
    manifest.device_name = logs.stated(run, r"Selected Device: (.{1,80})")
    manifest.notes.append(notes.tensorrt_means(iterations or None))
    spread = rf": min = {NUMBER} ms, max = {NUMBER} ms, mean = ({NUMBER}) ms"
    compute = logs.stated(run, f"GPU Compute Time{spread}")
    latency = logs.stated(run, rf"(?<!H2D )(?<!D2H )(?<!End Host )\bLatency{spread}")
    if compute and latency:
        with_profiler = "Separate profiling: Disabled" in run
        manifest.notes.append(notes.trtexec_latency(1000 * float(latency), 1000 * float(compute), with_profiler))
    elif "e2e network timing is not reported" in run:
        manifest.notes.append(notes.log_lacks_latency())
