"""Nsight Compute's CSV: hardware counters for each kernel, as a row per metric or, from `--page raw`, a column each."""

import re
from collections.abc import Iterator

import polars as pl

from ..._decode import delimited
from ..._decode.source import Source
from ..._model import kernel_names
from ..._model.manifest import Manifest
from ..._model.schema import LayerKind, SpanKind, numbered
from ..._model.trace import Trace
from . import notes

_HEADERS = ("id", "kernelname", "processid", "metricname", "metricunit", "metricvalue", "context", "stream")
#: The tool picks a prefix for each value. Values are stored in bytes, seconds and per second.
_SCALES = {
    "kbyte": 1e3, "mbyte": 1e6, "gbyte": 1e9, "tbyte": 1e12, "nsecond": 1e-9, "usecond": 1e-6, "msecond": 1e-3,
    "ns": 1e-9, "us": 1e-6, "ms": 1e-3, "khz": 1e3, "mhz": 1e6, "ghz": 1e9,
}  # fmt: skip
#: Line, launch, kernel, metric, unit and value.
Cell = tuple[int, str, str, str, str, str]


def recognises(source: Source) -> bool:
    lines = (line for line in source.head.lower().splitlines() if b"kernel name" in line)
    return any(b"metric name" in line or b"__" in line for line in lines)


def read(source: Source, manifest: Manifest) -> Trace:
    text = source.text()
    # The profiled program's own output comes first, and may hold anything.
    start = text.rfind("\n", 0, max(0, text.lower().find("kernel name"))) + 1
    separator = delimited.find_separator(text[start:], _HEADERS, least=2) or ","
    cells = [
        cell
        for cell in _cells(source, "\n" * text.count("\n", 0, start) + text[start:], separator)
        if re.fullmatch(r"[\d.,\s]+([eE][-+]?\d+)?", cell[5])
    ]
    if not cells:
        raise source.broken("has no metrics. Export it again with: ncu --csv")
    numbers = delimited.Numbers([cell[5] for cell in cells], [], separator)
    launches: dict[tuple[str, str], int] = {}
    rows = []
    for line, launch, kernel, metric, unit, value in cells:
        over, _, under = unit.lower().partition("/")
        try:
            amount = (numbers.read(value) or 0) * _SCALES.get(over, 1) / _SCALES.get(under, 1)
        except ValueError as error:
            raise source.broken(f"line {line}: cannot read {metric} {value[:40]!r}: {error}.") from None
        rows.append((launches.setdefault((launch, kernel), len(launches)), kernel, metric, amount))
    counters = pl.DataFrame(rows, schema=["launch", "kernel", "name", "value"], orient="row")
    return _trace(manifest, counters.unique(["launch", "name"], keep="first", maintain_order=True))


def _cells(source: Source, text: str, separator: str) -> Iterator[Cell]:
    rows = delimited.rows(text, separator, source.broken)
    header = next(rows, (0, []))[1]
    keys = [delimited.header_key(name) for name in header]
    units = dict.fromkeys(header, "")
    for line, cells in rows:
        row = dict(zip(keys, cells, strict=False))
        launch, kernel = row.get("id", ""), row.get("kernelname")
        if "metricname" in keys:
            if kernel and row.get("metricname") and "metricvalue" in row:
                yield line, launch, kernel, row["metricname"], row.get("metricunit", ""), row["metricvalue"]
        elif not kernel:
            units |= dict(zip(header, cells, strict=False))
        else:
            yield from (
                (line, launch, kernel, name, units[name], value)
                for name, value in zip(header, cells, strict=False)
                if "__" in name
            )


def _trace(manifest: Manifest, counters: pl.DataFrame) -> Trace:
    """With no timeline and no operators, each kernel is a layer."""

    def metric(*names: str) -> pl.Expr:
        return pl.col("value").filter(pl.col("name").is_in(names)).first()

    by_cycles = metric("sm__cycles_elapsed.avg") / metric("sm__cycles_elapsed.avg.per_second")
    seconds = pl.coalesce(metric("gpu__time_duration.sum", "Duration"), by_cycles)
    kernels = (
        counters.group_by("launch", "kernel")
        .agg(duration_ns=(seconds * 1e9).round().cast(pl.Int64, strict=False))
        .sort("launch")
    )
    manifest.device = "cuda"
    manifest.notes.append(notes.kernels_replayed_alone())
    short = pl.Series([kernel_names.short(name) for name in kernels["kernel"]])
    events = numbered(kernels, "subject").select("subject", "duration_ns", name="kernel", kind=pl.lit(SpanKind.KERNEL))
    subjects = kernels.select(name=short, type=short, kind=pl.lit(LayerKind.KERNEL), device_ns="duration_ns", kernels=1)
    return Trace(manifest, events, subjects, counters=counters)
