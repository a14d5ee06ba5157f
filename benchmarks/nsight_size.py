"""The memory needed to read a large Nsight Systems export: python benchmarks/nsight_size.py [SQLITE]"""

import gzip
import os
import re
import sqlite3
import sys
import tempfile
from contextlib import closing
from pathlib import Path

from import_speed import cost, middle
from results import row, section

MEGABYTES, MOST_MEGABYTES = 100, 600
# The numbers that must differ from one copy of the events to the next.
IDS_IN_TEXT = re.compile(r"(op_id = |seq = |ProfilerStep#)(\d+)")
ID_SPACING = 10**7
# A real export's other columns, by number and usual value. They decide how many events there are in a megabyte.
UNREAD_COLUMNS = {
    "NVTX_EVENTS": (13, "NULL"),
    "CUPTI_ACTIVITY_KIND_RUNTIME": (3, "0"),
    "CUPTI_ACTIVITY_KIND_KERNEL": (33, "32"),
}


def built_export(path):
    """Where no export is given: two ranks of a PyTorch model under emit_nvtx."""
    with closing(sqlite3.connect(path)) as database, database:
        database.executescript(
            """
            CREATE TABLE StringIds (id INTEGER PRIMARY KEY, value);
            CREATE TABLE NVTX_EVENTS (start, end, eventType, text, textId, globalTid, domainId);
            CREATE TABLE CUPTI_ACTIVITY_KIND_RUNTIME (start, end, nameId, correlationId, globalTid);
            CREATE TABLE CUPTI_ACTIVITY_KIND_KERNEL (start, end, demangledName, correlationId, globalPid, deviceId,
                streamId);
            """
        )
        kernel = f"void gemm<{', '.join(['cutlass::half_t'] * 20)}>(Params)"
        database.executemany("INSERT INTO StringIds VALUES (?, ?)", [(1, "cudaLaunchKernel_v7000"), (2, kernel)])
        for rank in range(2):
            process = (rank + 1) << 24
            for call in range(1000):
                start = 10**11 + call * 20_000
                for depth, name in enumerate([f"block {call % 24}", "aten::linear", "aten::matmul", "aten::mm"]):
                    text = f"{name}, op_id = {call * 4 + depth}"
                    values = (start + depth * 1000, start + 19_000 - depth * 1000, text, process + 1)
                    database.execute("INSERT INTO NVTX_EVENTS VALUES (?, ?, 59, ?, NULL, ?, 0)", values)
                values = (start + 5000, start + 9000, call, process + 1)
                database.execute("INSERT INTO CUPTI_ACTIVITY_KIND_RUNTIME VALUES (?, ?, 1, ?, ?)", values)
                values = (start + 10_000, start + 25_000, call, process, rank)
                database.execute("INSERT INTO CUPTI_ACTIVITY_KIND_KERNEL VALUES (?, ?, 2, ?, ?, ?, 7)", values)
        for table, (count, value) in UNREAD_COLUMNS.items():
            for number in range(count):
                database.execute(f"ALTER TABLE {table} ADD COLUMN unread{number} DEFAULT {value}")
    return path


def with_fresh_ids(text, shift):
    return text and IDS_IN_TEXT.sub(lambda found: f"{found[1]}{int(found[2]) + shift}", text)


def tile(source, target, megabytes):
    """Repeat the rows of each table of events later and later, with fresh ids."""
    content = source.read_bytes()
    target.write_bytes(gzip.decompress(content) if content[:2] == b"\x1f\x8b" else content)
    with closing(sqlite3.connect(target)) as database:
        database.create_function("with_fresh_ids", 2, with_fresh_ids)
        shifted = {
            "start": "start + :later",
            "end": "end + :later",
            "correlationId": "correlationId + :shift",
            "text": "with_fresh_ids(text, :shift)",
        }
        statements, times = [], []
        for (table,) in database.execute("SELECT name FROM sqlite_master WHERE type = 'table'").fetchall():
            columns = [name for _, name, *_ in database.execute(f"PRAGMA table_info({table})")]
            if {"start", "end"} <= set(columns):
                last, *extent = database.execute(f"SELECT max(rowid), min(start), max(end) FROM {table}").fetchone()
                times += [time for time in extent if time is not None]
                values = ", ".join(shifted.get(name, f'"{name}"') for name in columns)
                statements.append(f"INSERT INTO {table} SELECT {values} FROM {table} WHERE rowid <= {last or 0}")
        if not times:
            sys.exit(f"{source} has no events to repeat.")
        period, copy = max(times) - min(times) + 1000, 0
        while target.stat().st_size < megabytes * 1e6:
            copy += 1
            for statement in statements:
                database.execute(statement, {"later": copy * period, "shift": copy * ID_SPACING})
            database.commit()
    return target


def main(source=None):
    section(f"Reading a {MEGABYTES} MB Nsight Systems export")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        source = source or os.environ.get("LAYERPROF_BENCHMARK_NSIGHT")
        source = Path(source) if source else built_export(folder / "built.sqlite")
        export = tile(source, folder / "export.sqlite", MEGABYTES)
        for table in ("operators", "layers"):
            command = (sys.executable, "-m", "layerprof", "show", export, "--table", table)
            seconds, megabytes = middle([cost(*command) for _ in range(3)])
            row(
                f"Nsight Systems to `{table}`",
                f"{seconds:.1f} CPU s, {megabytes:.0f} MB",
                f"< {MOST_MEGABYTES} MB",
                megabytes < MOST_MEGABYTES,
            )


if __name__ == "__main__":
    main(*sys.argv[1:])
