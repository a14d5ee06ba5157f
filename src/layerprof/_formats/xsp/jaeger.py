"""XSP's own traces, as Jaeger exports them."""

import re
from dataclasses import replace
from typing import Any

import msgspec
import polars as pl

from ..._decode.source import Source, Timestamp
from ..._model.manifest import Manifest
from ..._model.schema import SpanKind
from ..._model.trace import Trace
from ..._runtimes.mxnet.profile import HOUSEKEEPING
from ..listed_events import ListedEvent, as_trace
from . import notes

_DEVICE_KINDS = {"gpu_kernel": SpanKind.KERNEL, "gpu_memcpy": SpanKind.COPY, "gpu_memset": SpanKind.MEMSET}


class Tag(msgspec.Struct):
    key: str
    value: Any = None


class Span(msgspec.Struct, rename="camel"):
    operation_name: str
    start_time: Timestamp
    duration: Timestamp
    tags: list[Tag] = []


class Run(msgspec.Struct):
    spans: list[Span]


class Export(msgspec.Struct):
    data: list[Run]


def recognises(source: Source) -> bool:
    return source.head.lstrip().startswith(b"{") and b'"traceID"' in source.head and b'"spans"' in source.head


def read(source: Source, manifest: Manifest) -> Trace:
    events: list[ListedEvent] = []
    steps = []
    for number, run in enumerate(source.json(Export, "a Jaeger trace").data):
        found = [event for span in run.spans if (event := _event(span, number, manifest))]
        if manifest.runtime == "mxnet":
            found = _on_one_clock(found, manifest)
        if found:
            start = min(event.start_ns for event in found)
            steps.append((start, max(event.end_ns for event in found) - start))
        events += found
    if not events:
        raise source.broken("has no layer or kernel spans. Record it at XSP's FRAMEWORK_TRACE level or deeper.")
    return as_trace(manifest, events, steps, pl.lit("forward"))


def _on_one_clock(events: list[ListedEvent], manifest: Manifest) -> list[ListedEvent]:
    """MXNet and CUPTI have a clock each. Where they disagree, a layer's launches fall inside its neighbour.

    MXNet ends each GPU operator by waiting for its stream. So with as many waits as layers, the n-th wait lies in the
    n-th layer, and the layers are put as early as that allows.
    """
    ordered = sorted(events, key=lambda event: event.start_ns)
    layers = [event for event in ordered if event.layer]
    waits = [event for event in ordered if event.kind == SpanKind.LAUNCH and event.name == "cudaStreamSynchronize"]
    if not layers or len(layers) != len(waits):
        return events
    shift = max(wait.end_ns - layer.end_ns for layer, wait in zip(layers, waits, strict=True))
    most = min(wait.start_ns - layer.start_ns for layer, wait in zip(layers, waits, strict=True))
    if shift > most or shift <= 0 <= most:
        return events
    manifest.notes.append(notes.layers_moved_to_one_clock("MXNet", shift / 1000))
    return [
        replace(each, start_ns=each.start_ns + shift) if each.kind == SpanKind.OPERATOR else each for each in events
    ]


def _event(span: Span, trace: int, manifest: Manifest) -> ListedEvent | None:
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
        return ListedEvent(
            SpanKind.OPERATOR, tags.get("op_name", name), "host", *times, None, name if is_layer else None
        )
    if name in _DEVICE_KINDS:
        title = tags.get("name") or f"{name.removeprefix('gpu_').capitalize()} {tags.get('copy_kind', '')}".strip()
        stream = tags.get("stream_id")
        return ListedEvent(_DEVICE_KINDS[name], title, f"stream {stream}", *times, correlation, stream=stream)
    if correlation is not None and tags.get("cupti_type") != "activity":
        return ListedEvent(SpanKind.LAUNCH, tags.get("function_name", name), "host", *times, correlation)
    return None
