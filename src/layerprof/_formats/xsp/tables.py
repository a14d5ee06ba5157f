"""XSP's Layer Information and Layer Aggregated Information tables, as pages, as CSV, or from a spreadsheet."""

import re
from typing import Any

import polars as pl

from ..._decode import delimited
from ..._decode.notes import encoding_guessed
from ..._decode.source import Source
from ..._model.categories import category
from ..._model.columns import COLUMNS, FORMULA_GUARD, XSP_LAYERS, XSP_TYPES
from ..._model.manifest import Manifest
from ..._model.schema import LayerKind, Shapes, numbered
from ..._model.trace import MEMORY, SUBJECTS, Trace, only_declared
from . import notes

_HEADERS = {delimited.header_key(name): name for name in XSP_LAYERS + XSP_TYPES}
_COMMON_HEADERS = {"layer_name", "layer_type", "type", "duration (us)"}
#: Percentages are computed from the other columns, never copied.
_NUMBERS = [name for name in _HEADERS.values() if COLUMNS[name].numeric and COLUMNS[name].unit != "%"]
_SHOWING = re.compile(r"showing ([\d,. ]+) to ([\d,. ]+) of ([\d,. ]+) entries", re.IGNORECASE)
_FURNITURE = re.compile(
    r"```\w*|download as csv|previous.*next|search:?|layer (aggregated )?information", re.IGNORECASE
)
_REMARK = re.compile(r"# |(grand )?totals?:?$", re.IGNORECASE)
_TENSORFLOW_TYPES = r"^(_Mkl|_Fused|Conv2D$|BiasAdd$|ConcatV2$|DepthwiseConv2dNative$)"
#: Kinds of layer that can write over their input. For any other, a peak of 0 means that XSP missed the allocation.
_IN_PLACE = ["elementwise", "activation", "movement"]


def recognises(source: Source) -> bool:
    head = source.head.decode(errors="replace").replace("\r", "\n")
    separator = delimited.find_separator(head, _HEADERS, least=2)
    if separator is None:
        return False
    return any(_is_header(line.split(separator)) for line in head.split("\n", 200)[:200])


def _is_header(cells: list[str]) -> bool:
    """Other tools' tables have a name, a type and a duration too, among columns of their own."""
    keys = set(map(delimited.header_key, cells)) - {""}
    known = {_HEADERS[key] for key in keys if key in _HEADERS}
    if len(known) < 2 or ("name" in keys and "layer_name" not in known):
        return False
    if known - _COMMON_HEADERS or len(known) == len(keys):
        return True
    return "duration (us)" in known and len(known) > len(keys) / 2


def read(source: Source, manifest: Manifest) -> Trace:
    table = _table(source, manifest)
    totals = "type" in table.columns or "occurrences" in table.columns
    if totals and ("type" not in table or table["type"].null_count() > 1):
        raise source.broken("has totals but does not say of which type. Save it again with the type column.")
    table = table.with_columns(
        pl.lit(None, COLUMNS[name].dtype).alias(name) for name in _HEADERS.values() if name not in table
    )
    frame = numbered(_totals(table) if totals else _layers(table, manifest), "subject")
    if frame["type"].str.contains(_TENSORFLOW_TYPES).any():
        manifest.runtime = "tensorflow"
    side = "device_ns" if manifest.on_accelerator else "host_ns"
    frame = frame.with_columns((pl.col("duration_us") * 1000).round().alias(side))
    return Trace(manifest, subjects=only_declared(frame, SUBJECTS), memory=only_declared(frame, MEMORY))


def _table(source: Source, manifest: Manifest) -> pl.DataFrame:
    """The page's cells under XSP's headers, with numbers as numbers."""
    text = source.text()
    if not source.encoding.startswith("utf"):
        manifest.notes.append(encoding_guessed(source.encoding))
    separator = delimited.find_separator(text, _HEADERS, least=2) or ","
    lines, records = _records(source, manifest, text, separator)
    names = list(dict.fromkeys(name for record in records for name in record))
    cells = {name: [record.get(name, "") for record in records] for name in names}

    def of_type(dtype: Any) -> list[str]:
        return [cell for name in names if name in _NUMBERS and COLUMNS[name].dtype == dtype for cell in cells[name]]

    numbers = delimited.Numbers(of_type(pl.Float64), of_type(pl.Int64), separator)
    if any(re.search(r"\de\+\d", cell, re.IGNORECASE) for cell in of_type(pl.Int64)):
        manifest.notes.append(notes.numbers_may_be_rounded())

    def value(name: str, line: int, cell: str) -> Any:
        try:
            if name in _NUMBERS:
                return _number(numbers.read(cell), name)
            return _shape(cell) if name == "layer_shape" else re.sub(f"^'({FORMULA_GUARD})", r"\1", cell) or None
        except ValueError as error:
            raise source.broken(f"line {line}: cannot read {name} {cell[:60]!r}: {error}.") from None

    return pl.DataFrame(
        pl.Series(name, [value(name, *pair) for pair in zip(lines, cells[name], strict=True)], COLUMNS[name].dtype)
        for name in names
        if COLUMNS[name].unit != "%"
    )


def _records(source: Source, manifest: Manifest, text: str, separator: str) -> tuple[list[int], list[dict[str, str]]]:
    """Each row's line and cells. A saved page repeats its header, sometimes with fewer columns: the last one holds."""
    header: list[str | None] = []
    found: list[tuple[int, list[str | None], list[str]]] = []
    promised = None
    for line, cells in delimited.rows(text, separator, source.broken):
        filled = [cell for cell in cells if cell]
        names = [_HEADERS.get(delimited.header_key(cell)) for cell in cells]
        if len(known := list(filter(None, names))) >= 2:
            if len(set(known)) < len(known):
                raise source.broken(f"line {line}: the header names a column twice. Remove one of the two.")
            header = names
        elif showing := _SHOWING.search(",".join(filled)):
            promised = int("0" + re.sub(r"\D", "", showing[3]))
        elif not header or _FURNITURE.fullmatch(" ".join(filled)) or all(map(delimited.is_unknown, filled)):
            continue
        elif _REMARK.match(filled[0]) or (len(filled) == 1 and " " in filled[0]):
            manifest.notes.append(notes.line_is_not_a_row(line, " ".join(filled)[:60]))
        else:
            found.append((line, header, cells))
    if not found:
        raise source.broken("has XSP's headers but no rows. Save the table again.")
    if promised is not None and promised != len(found):
        manifest.notes.append(notes.row_count_differs(promised, len(found)))
    widest = max(min(len(cells), len(header)) for _, header, cells in found)
    for line, header, cells in found:
        if any(cells[len(header) :]) or any(header[len(cells) : widest]):
            raise source.broken(
                f"line {line}: the row has {len(cells)} cells and the header {len(header)}. Correct it."
            )
    records = [{name: cell for name, cell in zip(header, cells, strict=False) if name} for _, header, cells in found]
    if any(record.keys() & XSP_LAYERS for record in records) and any(record.keys() & XSP_TYPES for record in records):
        raise source.broken("holds both of XSP's tables. Save each in a file of its own.")
    return [line for line, _, _ in found], records


def _number(value: float | None, name: str) -> float | None:
    if value is None or COLUMNS[name].dtype == pl.Float64:
        return value
    if not value.is_integer():
        raise ValueError("it is not a whole number. Correct the cell or empty it")
    return int(value)


def _shape(cell: str) -> str | None:
    if delimited.is_unknown(cell):
        return None
    if (
        not re.fullmatch(r"\[[-\d\s,;\[\]]*\]", cell)
        or cell.count("[") != cell.count("]")
        or re.search(r"\d{19}", cell)
    ):
        raise ValueError("it is not a shape such as [[1 64 224 224]] or [1,3,224,224]. Correct the cell or empty it")
    return cell


def _totals(table: pl.DataFrame) -> pl.DataFrame:
    return table.select(
        "type",
        name="type",
        kind=pl.lit(LayerKind.TOTAL),
        count="occurrences",
        duration_us="duration (us)",
        buffer_bytes="allocated memory (bytes)",
    )


def _layers(table: pl.DataFrame, manifest: Manifest) -> pl.DataFrame:
    table = table.sort("layer_index", nulls_last=True, maintain_order=True)
    allocators = table["layer_allocator_name"].drop_nulls()
    if len(allocators):
        manifest.device = "cuda" if allocators.str.contains("(?i)gpu|cuda").any() else "cpu"
    # TensorFlow's pages list all outputs; MXNet's give the first input.
    written = table["layer_shape"]
    of_input = written.str.contains(r"^\[\s*-?\d").any() and not written.str.contains(r"\[\s*\[").any()
    manifest.runtime = "mxnet" if of_input else None
    shapes = [
        None
        if cell is None
        else [
            list(map(int, re.findall(r"-?\d+", one)))
            for one in re.findall(r"\[([^\[\]]*)\]", cell if of_input else cell[1:-1])
        ]
        for cell in written
    ]
    frame = table.select(
        pl.Series("input_shapes" if of_input else "output_shapes", shapes, Shapes),
        *(
            pl.col(f"layer_{side}_{what}_mem_bytes").alias(f"{side}_{what}_bytes")
            for side in ("host", "device")
            for what in ("temp", "persistent")
        ),
        number="layer_index",
        name="layer_name",
        type="layer_type",
        kind=pl.lit(LayerKind.NODE),
        count=1,
        duration_us="layer_duration (us)",
        buffer_bytes="layer_allocated_bytes",
        allocator_peak_bytes="layer_peak_allocated_bytes",
        allocator_in_use_bytes="layer_allocator_bytes_in_use",
        allocator="layer_allocator_name",
    )
    return frame.with_columns(**_own_memory(frame, manifest))


def _own_memory(frame: pl.DataFrame, manifest: Manifest) -> dict[str, pl.Expr]:
    """XSP's "allocated" is the output's buffer, new or not. The peak tells which, for some layers."""
    buffer, peak = pl.col("buffer_bytes"), pl.col("allocator_peak_bytes")
    only_scratch = peak == pl.sum_horizontal("host_temp_bytes", "device_temp_bytes")
    can_reuse = pl.Series(
        [kind is not None and category(kind) in _IN_PLACE for kind in frame["type"]], dtype=pl.Boolean
    )
    allocated = (
        pl.when(((peak == 0) | only_scratch) & can_reuse).then(0).when((peak >= buffer) & ~only_scratch).then(buffer)
    )
    size = buffer
    if manifest.on_accelerator and "output_shapes" in frame:
        # A GPU's allocator reports its chunk, which is the tensor's size only where it is a whole number an element.
        elements = pl.col("output_shapes").list.first().list.eval(pl.element().cum_prod()).list.last()
        size = pl.when((buffer / elements).is_in([1.0, 2.0, 4.0])).then(buffer)
    return {
        "allocated_bytes": allocated,
        "peak_bytes": pl.when(allocated.is_not_null() | (peak > 0)).then(peak),
        "output_bytes": size,
    }
