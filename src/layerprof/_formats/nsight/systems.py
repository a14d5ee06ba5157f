"""Nsight Systems' SQLite export, with NVTX ranges as layers. The file's copy of the environment is never read."""

import sqlite3
from contextlib import closing
from typing import Any

import polars as pl

from layerprof_probe.runtimes.pytorch import OPTIMIZER, STEP_MARK

from ..._decode.source import Source
from ..._model.manifest import Manifest
from ..._model.schema import SpanKind, SpanKinds
from ..._model.trace import Trace, on_device
from ..._runtimes.pytorch import names

MAGIC = b"SQLite format 3\0"
_SCHEMA: dict[str, Any] = {
    "kind": SpanKinds,
    "name": pl.String,
    "process": pl.Int64,
    "lane": pl.String,
    "start_ns": pl.Int64,
    "duration_ns": pl.Int64,
    "correlation": pl.Int64,
}
_COPIES = "CASE copyKind WHEN 1 THEN 'HtoD' WHEN 2 THEN 'DtoH' WHEN 8 THEN 'DtoD' WHEN 10 THEN 'PtoP' ELSE '' END"
# A global id holds the process in bits 24 to 47, and the thread below.
_ON_HOST = "globalTid >> 24 & 0xFFFFFF, 'thread ' || (globalTid & 0xFFFFFF), start, end - start"
_ON_DEVICE = "globalPid >> 24 & 0xFFFFFF, deviceId || '/' || streamId, start, end - start, correlationId"
_TEXT = "(SELECT value FROM StringIds WHERE id = {})"
_QUERIES = {
    "CUPTI_ACTIVITY_KIND_KERNEL": f"'kernel', {_TEXT.format('demangledName')}, {_ON_DEVICE}",
    "CUPTI_ACTIVITY_KIND_GRAPH_TRACE": f"'kernel', 'CUDA graph', {_ON_DEVICE}",
    "CUPTI_ACTIVITY_KIND_MEMCPY": f"'copy', trim('Memcpy ' || {_COPIES}), {_ON_DEVICE}",
    "CUPTI_ACTIVITY_KIND_MEMSET": f"'memset', 'Memset', {_ON_DEVICE}",
    "CUPTI_ACTIVITY_KIND_RUNTIME": f"'launch', {_TEXT.format('nameId')}, {_ON_HOST}, correlationId",
    "NVTX_EVENTS": f"'module', coalesce(text, {_TEXT.format('textId')}), {_ON_HOST}, NULL",
}
#: What PyTorch's emit_nvtx appends to each operator's name.
_SUFFIX = r", (seq|op_id|sizes|input_op_ids|stashed seq) = .*"


def recognises(source: Source) -> bool:
    return source.magic.startswith(MAGIC)


def read(source: Source, manifest: Manifest) -> Trace:
    try:
        with closing(_connect(source)) as database:
            events = _events(database, manifest)
    except (sqlite3.Error, TypeError, OverflowError, pl.exceptions.PolarsError) as error:
        raise source.broken(
            f"is a damaged SQLite file ({str(error).splitlines()[0][:100]}). Export it again."
        ) from None
    if not events.height:
        raise source.broken("has no CUDA or NVTX events of Nsight Systems. Record with: nsys profile -t cuda,nvtx")
    manifest.device = "cuda" if events.select(on_device.any()).item() else "cpu"
    events = _with_pytorch_names(events)
    is_range = pl.col("kind") == SpanKind.MODULE
    ranges = events.filter(is_range)["name"].unique()
    place = pl.when(on_device).then(pl.col("lane").str.split("/"))
    events = events.with_columns(
        **names.flags(events),
        subject=pl.col("name").replace_strict(ranges, range(len(ranges)), default=None, return_dtype=pl.Int32),
        device=place.list.first(),
        stream=place.list.last(),
    )
    subjects = ranges.to_frame("label").with_columns(type="label", is_range=True)
    return Trace(
        manifest, events, subjects, is_nested=True, layer_types=names.layer_types(events), steps=names.steps(events)
    )


def _connect(source: Source) -> sqlite3.Connection:
    with source.path.open("rb") as file:
        if file.read(len(MAGIC)) == MAGIC:
            return sqlite3.connect(f"{source.path.absolute().as_uri()}?mode=ro&immutable=1", uri=True)
    database = sqlite3.connect(":memory:")
    database.deserialize(source.content)
    return database


def _events(database: sqlite3.Connection, manifest: Manifest) -> pl.DataFrame:
    database.text_factory = lambda content: content.decode(errors="replace")
    # Tables only: a view is a query of the file's own, which could run for ever.
    tables = {name for (name,) in database.execute("SELECT name FROM sqlite_master WHERE type = 'table'")}
    parts = [pl.DataFrame(schema=_SCHEMA)]
    for table, columns in _QUERIES.items():
        if {table, "StringIds"} <= tables:
            cursor = database.execute(f"SELECT {columns} FROM {table} WHERE end IS NOT NULL")
            while rows := cursor.fetchmany(100_000):
                parts.append(pl.DataFrame(rows, schema=_SCHEMA, orient="row"))
    if "TARGET_INFO_GPU" in tables:
        manifest.device_name = next(
            (str(name) for (name,) in database.execute("SELECT name FROM TARGET_INFO_GPU")), None
        )
    events = pl.concat(parts).with_columns(pl.col("name").fill_null("(unnamed)"))
    sound = events.drop_nulls(["process", "lane"]).filter(
        pl.col("duration_ns").is_between(0, 2**61), pl.col("start_ns").abs() < 2**62
    )
    if sound.height < events.height:
        manifest.warn(f"Skipped {events.height - sound.height:,} event(s) with no thread or with impossible times.")
    return sound


def _with_pytorch_names(events: pl.DataFrame) -> pl.DataFrame:
    """Under emit_nvtx, PyTorch's operators and marks are ranges too."""
    name, is_range = pl.col("name"), pl.col("kind") == SpanKind.MODULE
    kind = (
        pl.when(is_range & name.str.contains(f"{STEP_MARK}|{OPTIMIZER}"))
        .then(pl.lit(SpanKind.ANNOTATION, SpanKinds))
        .when(is_range & name.str.contains(rf"^(\w+::\w+|.*Backward\d*|.*AccumulateGrad|record_param_comms){_SUFFIX}"))
        .then(pl.lit(SpanKind.OPERATOR, SpanKinds))
        .otherwise("kind")
    )
    return events.with_columns(
        kind=kind,
        sequence=pl.when(is_range).then(name.str.extract(r", seq = (\d{1,18})").cast(pl.Int64) % 2**31),
        name=pl.when(is_range).then(name.str.replace(_SUFFIX, "")).otherwise(name),
    )
