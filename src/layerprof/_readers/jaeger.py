"""XSP's own traces, as Jaeger exports them."""

import re
from typing import Any

import msgspec
import polars as pl

from .._correlate.launches import Row, from_rows
from .._model.manifest import Manifest
from .._model.recording import Recording
from .mxnet import HOUSEKEEPING
from .source import Source, Timestamp

_DEVICE_KINDS = {"gpu_kernel": "kernel", "gpu_memcpy": "copy", "gpu_memset": "memset"}


class Tag(msgspec.Struct):
    key: str
    value: Any = None


class Span(msgspec.Struct, rename="camel"):
    operation_name: str
    start_time: Timestamp
    duration: Timestamp
    tags: list[Tag] = []


class Trace(msgspec.Struct):
    spans: list[Span]


class Export(msgspec.Struct):
    data: list[Trace]


def recognises(source: Source) -> bool:
    return source.head.lstrip().startswith(b"{") and b'"traceID"' in source.head and b'"spans"' in source.head


def read(source: Source, manifest: Manifest) -> Recording:
    rows: list[Row] = []
    marks = []
    for number, trace in enumerate(source.json(Export, "a Jaeger trace").data):
        found = [row for span in trace.spans if (row := _row(span, number, manifest))]
        if found:
            start = min(row[3] for row in found)
            marks.append((start, max(row[3] + row[4] for row in found) - start))
        rows += found
    if not rows:
        raise source.broken("has no layer or kernel spans. Record it at XSP's FRAMEWORK_TRACE level or deeper.")
    return from_rows(manifest, rows, marks, pl.lit("forward"))


def _row(span: Span, trace: int, manifest: Manifest) -> Row | None:
    tags = {tag.key: str(tag.value) for tag in span.tags}
    if "framework_name" in tags:
        manifest.runtime, manifest.runtime_version = tags["framework_name"].lower(), tags.get("framework_version")
        manifest.model = tags.get("model_name", manifest.model)
        manifest.batch_size = int(tags["batch_size"]) if re.fullmatch(r"\d{1,9}", tags.get("batch_size", "")) else None
    name, times = span.operation_name, (span.start_time * 1000, span.duration * 1000)
    correlation = (
        trace * 10**10 + int(tags["correlation_id"])
        if re.fullmatch(r"\d{1,10}", tags.get("correlation_id", ""))
        else None
    )
    # Launches carry no thread, so all host spans share a lane: a launch belongs to the layer whose span holds it.
    if tags.get("trace_level") == "FRAMEWORK_TRACE":
        is_layer = name not in HOUSEKEEPING and not (name.startswith("_") and "op_name" in tags)
        return ("operator", tags.get("op_name", name), "host", *times, None, name if is_layer else None)
    if name in _DEVICE_KINDS:
        title = tags.get("name") or f"{name.removeprefix('gpu_').capitalize()} {tags.get('copy_kind', '')}".strip()
        return (_DEVICE_KINDS[name], title, f"stream {tags.get('stream_id')}", *times, correlation, None)
    if correlation is not None and tags.get("cupti_type") != "activity":
        return ("launch", tags.get("function_name", name), "host", *times, correlation, None)
    return None
