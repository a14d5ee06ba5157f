"""The tables of Nsight Systems' SQLite export, as events. The file's copy of the environment is never read."""

import re
import sqlite3
from functools import partial
from typing import Any

import polars as pl

from ..._decode.source import Source
from ..._model.manifest import Manifest
from ..._model.schema import SpanKinds
from ..._runtimes.pytorch import nvtx
from . import notes, ranges

MAGIC = b"SQLite format 3\0"
#: Rows are Python objects only this many at a time. A kernel's name can be kilobytes long.
BATCH_ROWS = 10_000

_SCHEMA: dict[str, Any] = {
    "kind": SpanKinds,
    "name": pl.String,
    "start_ns": pl.Int64,
    "duration_ns": pl.Int64,
    "process": pl.Int64,
    "lane": pl.String,
    "device": pl.String,
    "stream": pl.String,
    "correlation": pl.Int64,
    "domain": pl.Int64,
}
#: By CUPTI's numbers. 11 to 13 are migrations of unified memory.
_DIRECTIONS = {
    1: "HtoD", 2: "DtoH", 3: "HtoA", 4: "AtoH", 5: "AtoA", 6: "AtoD", 7: "DtoA", 8: "DtoD", 9: "HtoH", 10: "PtoP",
    11: "HtoD (unified)", 12: "DtoH (unified)", 13: "DtoD (unified)",
}  # fmt: skip
_COPY_NAMES = " ".join(f"WHEN {number} THEN 'Memcpy {direction}'" for number, direction in _DIRECTIONS.items())
_TEXT = "(SELECT value FROM StringIds WHERE id = {})"
_RANGE_NAME = f"coalesce(text, {_TEXT.format('textId')})"
# A global id holds the process in bits 24 to 47, and the thread below.
_PROCESS = "{} >> 24 & 0xFFFFFF"
_ON_HOST = f"start, end - start, {_PROCESS.format('globalTid')}, 'thread ' || (globalTid & 0xFFFFFF), NULL, NULL"
_ON_DEVICE = (
    f"start, end - start, {_PROCESS.format('globalPid')}, deviceId || '/' || streamId, "
    "CAST(deviceId AS TEXT), CAST(streamId AS TEXT), correlationId, NULL"
)
_API_CALL = f"'launch', {_TEXT.format('nameId')}, {_ON_HOST}, correlationId, NULL"
_ACTIVITIES = {
    "CUPTI_ACTIVITY_KIND_KERNEL": f"'kernel', {_TEXT.format('demangledName')}, {_ON_DEVICE}",
    "CUPTI_ACTIVITY_KIND_GRAPH_TRACE": f"'kernel', 'CUDA graph', {_ON_DEVICE}",
    "CUPTI_ACTIVITY_KIND_MEMCPY": f"'copy', CASE copyKind {_COPY_NAMES} ELSE 'Memcpy' END, {_ON_DEVICE}",
    "CUPTI_ACTIVITY_KIND_MEM_DECOMPRESS": f"'copy', 'Memcpy (decompress)', {_ON_DEVICE}",
    "CUPTI_ACTIVITY_KIND_MEMSET": f"'memset', 'Memset', {_ON_DEVICE}",
    "CUPTI_ACTIVITY_KIND_RUNTIME": _API_CALL,
}
_NVTX = "NVTX_EVENTS"
#: Values of its `eventType`.
_RANGE_TYPES, _DOMAIN_CREATED = (59, 60), 75
#: Graphics interfaces keep their device work in tables such as VULKAN_WORKLOAD.
_MAY_BE_WORK = re.compile(r"CUPTI_ACTIVITY_KIND_\w+|\w+_WORKLOAD")
_IS_NOT_WORK = re.compile(r"CUPTI_ACTIVITY_KIND_(SYNCHRONIZATION|CUDA_EVENT|OVERHEAD|JIT|OPENACC_\w+)")


def connect(source: Source) -> sqlite3.Connection:
    if file := source.plain_file:
        database = sqlite3.connect(f"{file.absolute().as_uri()}?mode=ro&immutable=1", uri=True)
    else:
        database = sqlite3.connect(":memory:")
        database.deserialize(source.content)
    database.text_factory = partial(str, errors="replace")
    return database


class Export:
    """Any table may be missing, since the tool makes each only when it has a row for it."""

    def __init__(self, database: sqlite3.Connection) -> None:
        self._database = database
        # Tables only: a view is a query of the file's own, which could run for ever.
        self._tables = {name for (name,) in database.execute("SELECT name FROM sqlite_master WHERE type = 'table'")}
        self.is_nsight = bool(self._tables & {"StringIds", _NVTX})
        if "StringIds" not in self._tables:
            database.execute("CREATE TEMP TABLE StringIds (id, value)")

    def events(self, manifest: Manifest) -> pl.DataFrame:
        """With the NVTX `domain` of each range."""
        queries = [f"SELECT {columns} FROM {table}" for table, columns in _ACTIVITIES.items() if table in self._tables]
        if _NVTX in self._tables:
            domain = "domainId" if "domainId" in self._columns(_NVTX) else "NULL"
            queries.append(
                f"SELECT 'module', {_RANGE_NAME}, {_ON_HOST}, NULL, {domain} FROM {_NVTX} WHERE end NOT NULL"
            )
        parts, skipped = [_compact(pl.DataFrame(schema=_SCHEMA))], 0
        for query in queries:
            cursor = self._database.execute(query)
            while rows := cursor.fetchmany(BATCH_ROWS):
                parts.append(_compact(pl.DataFrame(dict(zip(_SCHEMA, zip(*rows, strict=True), strict=True)), _SCHEMA)))
                skipped += len(rows) - parts[-1].height
        if skipped:
            manifest.notes.append(notes.impossible_events_skipped(skipped))
        if unfinished := self._unfinished_ranges():
            manifest.notes.append(notes.unfinished_ranges_left_out(unfinished))
        return pl.concat(parts)

    def domain_names(self) -> dict[tuple[int, int], str]:
        """By process and domain, since each process numbers its own."""
        if not {"eventType", "domainId"} <= self._columns(_NVTX):
            return {}
        columns = f"{_PROCESS.format('globalTid')}, domainId, {_RANGE_NAME}"
        rows = self._database.execute(f"SELECT {columns} FROM {_NVTX} WHERE eventType = {_DOMAIN_CREATED}")
        return {(process, domain): str(name) for process, domain, name in rows if process is not None and domain}

    def device_name(self) -> str | None:
        """The file lists every GPU of the machine, used or not, so the name is known only if they share it."""
        if "TARGET_INFO_GPU" not in self._tables:
            return None
        names = {name for (name,) in self._database.execute("SELECT name FROM TARGET_INFO_GPU") if name}
        return str(names.pop()) if len(names) == 1 else None

    def unread_work(self) -> dict[str, int]:
        """The number of rows in each table that may hold device work, and that `events` does not read."""
        unread = [
            table
            for table in sorted(map(str, self._tables - _ACTIVITIES.keys()))
            if _MAY_BE_WORK.fullmatch(table) and not _IS_NOT_WORK.fullmatch(table)
        ]
        counts = {table: self._count(table) for table in unread}
        return {table: count for table, count in counts.items() if count}

    def _unfinished_ranges(self) -> int:
        if "eventType" not in self._columns(_NVTX):
            return 0
        return self._count(_NVTX, f"end IS NULL AND eventType IN {_RANGE_TYPES}")

    def _count(self, table: str, condition: str = "1") -> int:
        return int(self._database.execute(f"SELECT count(*) FROM {table} WHERE {condition}").fetchone()[0])

    def _columns(self, table: str) -> set[str]:
        if table not in self._tables:
            return set()
        return {name for _, name, *_ in self._database.execute(f"PRAGMA table_info({table})")}


def _compact(batch: pl.DataFrame) -> pl.DataFrame:
    """The sound events, with each text stored once. Names repeat only once the ids have been taken out of them."""
    sound = batch.drop_nulls(["process", "lane"]).filter(
        pl.col("duration_ns").is_between(0, 2**61), pl.col("start_ns").is_between(-(2**62), 2**62)
    )
    name = pl.col("name").fill_null("(unnamed)")
    # Nsight Systems appends the version of CUDA that brought the function: cudaLaunchKernel_v7000.
    name = pl.when(pl.col("kind") == "launch").then(name.str.replace(r"_v\d{4,5}$", "")).otherwise(name)
    return nvtx.with_operators(sound.with_columns(name=name), ranges.is_range).cast({pl.String: pl.Categorical})
