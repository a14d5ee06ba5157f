"""The log of `benchmark_model --enable_op_profiling=true`."""

import re

from ..._decode import logs
from ..._decode.logs import NUMBER
from ..._decode.source import Source
from ..._model.manifest import Manifest
from ..._model.trace import Trace
from . import notes, operators, tables
from .tables import RECORD, Row, Table

_MARKS = re.compile(
    rb"= Run Order =|\[node type\]\s|nference timings in us: |Enable op profiling: \["
    rb"|Min num runs: \[|Graph: \[\S{1,200}\.tflite\]"
)
_INITIALISATION = {"AllocateTensors", "ModifyGraphWithDelegate"}
#: Some releases list these beside the rows that hold the same time: a delegate's operators, and the whole run.
_REPEATS = {"DelegateOpInvoke", "Invoke", "invoke"}


def recognises(source: Source) -> bool:
    return logs.mentions(source, _MARKS)


def read(source: Source, manifest: Manifest) -> Trace:
    log = logs.lines(source)
    found = [table for table in tables.find(log) if not table.is_initialisation]
    main = [(table, tables.rows(source, manifest, table)) for table in found if not table.is_inner]
    main = [(table, rows) for table, rows in main if not {row.type for row in rows} <= _INITIALISATION | _REPEATS]
    if not main:
        raise source.broken(f"is a log of benchmark_model {_why_no_table(log)} {RECORD}")
    table, rows = main[0]
    if any(other != rows for _, other in main):
        raise logs.several_runs(source, "benchmark_model", [each.number for each, _ in main])
    if not any(operators.is_operator(row.name) for row in rows):
        raise source.broken(
            "is a log of TensorFlow's benchmark_model, not LiteRT's. Give the model to layerprof run instead."
        )

    kept = [row for row in rows if row.type not in _REPEATS]
    _describe_run(manifest, logs.run_around(log, table.number, "STARTING!"), table, kept)
    _note_delegates(manifest, kept)
    if len(kept) < len(rows) or any(each.is_inner for each in found):
        manifest.notes.append(notes.delegate_counted_once())
    layers = [operators.layer(row.type, row.name, _time_ns(row, table)) for row in kept]
    return logs.trace(source, manifest, layers)


def _why_no_table(log: list[logs.Line]) -> str:
    text = "\n".join(line.text for line in log)
    if "Enable op profiling: [1]" in text or "Profiling Info for" in text:
        return "that is cut short before the Run Order table of its regular runs."
    return "with no Run Order table of operators."


def _time_ns(row: Row, table: Table) -> float:
    """The average is of one call. The calls in a run are rounded down, so unless there is one the percent is truer."""
    if row.calls != 1 and table.mean_us is not None:
        return table.mean_us * 1000 * row.percent / 100
    return row.average_ms * 1e6 * row.calls


def _describe_run(manifest: Manifest, run: str, table: Table, rows: list[Row]) -> None:
    manifest.runtime = "litert"
    if all(operators.is_on_cpu(row.type, row.name) for row in rows):
        manifest.device = "cpu"
    threads = logs.stated(run, r"(?:Num threads|#threads used for CPU inference): \[([1-9]\d{0,3})\]")
    manifest.threads = int(threads) if threads else None
    manifest.notes.append(notes.litert_means(table.runs or None))
    latencies = re.findall(rf"(?:Inference \(avg\)|no stats|, Inference): ({NUMBER})", run)
    # Several are of runs whose first lines are not in the file, and any of them may be this table's, or none.
    if len(set(latencies)) == 1:
        manifest.notes.append(notes.benchmark_model_latency(float(latencies[0])))


def _note_delegates(manifest: Manifest, rows: list[Row]) -> None:
    if partitions := [row for row in rows if operators.is_partition(row.type) and row.name.startswith("[")]:
        types = sorted({row.type for row in partitions})
        manifest.notes.append(notes.rows_are_partitions(len(partitions), types))
    if inner := [row for row in rows if row.name.startswith("Delegate/")]:
        are_shared = any(row.calls > 1 for row in inner)
        manifest.notes.append(notes.delegate_rows_unnamed(len(inner), are_shared))
