"""The XSpace of TensorFlow 2 and JAX, as `.xplane.pb` or as the `trace.json` that is made from it."""

import re
from bisect import bisect
from collections import defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

import polars as pl

from ..._decode import chrome
from ..._decode.protobuf import messages, parse, text
from ..._decode.source import Source
from ..._model.manifest import Manifest
from ..._model.schema import SpanKind
from ..._model.trace import Trace
from ..._runtimes.tensorflow.nodes import phase
from ..listed_events import ListedEvent, as_trace

_X = messages(
    {
        "Space": "planes=1:Plane* hostnames=4:string*",
        "Plane": "name=2:string lines=3:Line* event_metadata=4:EventEntry* stat_metadata=5:StatEntry* stats=6:Stat*",
        "EventEntry": "key=1:int64 value=2:EventKind",
        "StatEntry": "key=1:int64 value=2:StatKind",
        "EventKind": "name=2:string stats=5:Stat*",
        "StatKind": "name=2:string",
        "Line": "id=1:int64 name=2:string timestamp_ns=3:int64 events=4:Event*",
        "Event": "metadata_id=1:int64 offset_ps=2:int64 duration_ps=3:int64 stats=4:Stat*",
        "Stat": "metadata_id=1:int64 unsigned=3:uint64 signed=4:int64 text=5:string reference=7:uint64",
    }
)
_TF_OP = re.compile(r"([\w.][\w./>-]*):([A-Z_]\w*)(#.*)?")


class Event(NamedTuple):
    plane: str
    line: str
    name: str
    start_ns: int
    duration_ns: int
    stats: dict[str, Any]


class Label(NamedTuple):
    name: str
    type: str


def recognises(source: Source) -> bool:
    return re.match(rb"(?s)\n.{1,5}(\x08.{1,10})?\x12.(/host:|/device:|Task Environment)", source.magic) is not None


def recognises_json(source: Source) -> bool:
    return (
        chrome.is_trace(source)
        and re.search(rb'"name":\s*"(/host:CPU|/device:[A-Z]+:\d+)[^"]*(?<!Compute)"', source.head) is not None
    )


def read(source: Source, manifest: Manifest) -> Trace:
    space = parse(_X.Space, source.content)
    if space is None:
        raise source.broken("is an XSpace that is cut short or damaged. Copy it again.")
    manifest.host = next(map(text, space.hostnames), None)
    return _build(source, manifest, [event for plane in space.planes for event in _events(plane, manifest)])


def read_json(source: Source, manifest: Manifest) -> Trace:
    decoder = chrome.Decoder(source, chrome.AnyEvent)
    every = [event for batch in decoder.batches() for event in batch]
    names = {
        (each.name, each.pid, each.tid if each.name == "thread_name" else None): str((each.args or {}).get("name"))
        for each in every
        if each.ph == "M"
    }
    whole = decoder.timed([event for event in every if event.ph == "X"])
    decoder.report(manifest)
    events = [
        Event(
            names.get(("process_name", each.pid, None), ""),
            f"{names.get(('thread_name', each.pid, each.tid), '')} {each.tid}",
            long if _TF_OP.fullmatch(long := str((each.args or {}).get("long_name"))) else each.name,
            start,
            duration,
            each.args or {},
        )
        for each, (start, duration) in zip(whole, chrome.times(whole).iter_rows(), strict=True)
    ]
    return _build(source, manifest, events)


def _events(plane: Any, manifest: Manifest) -> Iterator[Event]:
    words = {entry.key: text(entry.value.name) for entry in plane.stat_metadata}

    def stats(listed: Any) -> dict[str, Any]:
        return {
            words.get(stat.metadata_id, ""): words.get(stat.reference)
            if stat.HasField("reference")
            else text(stat.text) or stat.unsigned or stat.signed
            for stat in listed
        }

    kinds = {entry.key: (text(entry.value.name), stats(entry.value.stats)) for entry in plane.event_metadata}
    if plane.lines and stats(plane.stats).get("device_vendor") == "AMD":
        manifest.device = "rocm"
    for line in plane.lines:
        for event in line.events:
            name, shared = kinds.get(event.metadata_id, ("", {}))
            start, duration = line.timestamp_ns + event.offset_ps // 1000, (event.duration_ps + 500) // 1000
            if 0 <= start < 4 * 10**18 and duration >= 0:
                yield Event(
                    text(plane.name), f"{text(line.name)} {line.id}", name, start, duration, shared | stats(event.stats)
                )


def _build(source: Source, manifest: Manifest, events: list[Event]) -> Trace:
    events.sort(key=lambda event: event.start_ns)
    # A device's other lines, such as "TensorFlow Ops" and "Steps", repeat the streams' time.
    work = [event for event in events if "/device:" in event.plane and event.line.startswith("Stream")]
    host = [event for event in events if "/device:" not in event.plane]
    launches = {str(event.stats["correlation_id"]): event for event in host if "correlation_id" in event.stats}
    rows = _with_device_work(_operations(host), work, launches)
    if not rows:
        raise source.broken("records no operation and no GPU kernel. Run the model while the profiler is on.")
    manifest.runtime = "jax" if any("jit" in str(event.stats.get("hlo_module")) for event in events) else "tensorflow"
    marks = [(event.start_ns, event.duration_ns) for event in host if "step_num" in event.stats]
    return as_trace(manifest, rows, marks, phase(pl.col("name"), pl.col("type")))


def _label(event: Event) -> Label | None:
    """Of the operation that an event is, or is part of."""
    if operation := event.stats.get("hlo_op"):
        scope = str(event.stats.get("name") or "")
        name = f"{scope}/{operation}" if "/" in scope else str(operation)
        return Label(name, re.sub(r"(\.(\d+|clone))+$", "", str(operation)))
    # A function that is called eagerly has nodes of its own.
    if (eager := str(event.stats.get("eager_op", ""))) and str(event.stats.get("is_func")) != "1" and "__" not in eager:
        return Label(eager, eager)
    found = _TF_OP.fullmatch(str(event.stats.get("tf_op") or event.name))
    return Label(found[1], found[2]) if found else None


def _operations(host: list[Event]) -> list[ListedEvent]:
    """TensorFlow's own nodes, whose names start with an underscore, are framework time."""
    found = []
    for event in host:
        if "correlation_id" not in event.stats and not event.name.startswith("end: ") and (label := _label(event)):
            layer = None if label.name.startswith("_") else label.name
            found.append(
                ListedEvent(SpanKind.OPERATOR, label.type, event.line, event.start_ns, event.duration_ns, layer=layer)
            )
    return found


def _with_device_work(
    operations: list[ListedEvent], work: list[Event], launches: dict[str, Event]
) -> list[ListedEvent]:
    """Each kernel names its operation. That is the execution of that name which began last before its launch.

    XLA's operations are not on the host's lines, so each run of launches with one name stands for an execution.
    """
    executions = defaultdict(list)
    for operation in operations:
        executions[operation.layer].append(operation)
    added: list[ListedEvent] = []
    latest: dict[str, ListedEvent] = {}
    paired = [(launches.get(str(event.stats.get("correlation_id"))), event) for event in work]
    for number, (launch, event) in enumerate(sorted(paired, key=lambda pair: (pair[0] or pair[1]).start_ns)):
        label, at = _label(event), launch or event._replace(duration_ns=0)
        cause = None
        if label and (before := bisect(executions[label.name], at.start_ns, key=lambda each: each.start_ns)):
            cause = executions[label.name][before - 1]
        elif label and at.line in latest and latest[at.line].layer == label.name:
            cause = latest[at.line]
            cause.duration_ns = at.start_ns + at.duration_ns - cause.start_ns
        elif label or launch:
            kind, name = (SpanKind.OPERATOR, label.type) if label else (SpanKind.LAUNCH, at.name)
            layer = label.name if label else None
            cause = ListedEvent(kind, name, f"{at.line} launches", at.start_ns, at.duration_ns, layer=layer)
            latest[at.line] = cause
            added.append(cause)
        if cause and cause.correlation is None:
            cause.correlation = number
        added.append(_work(event, cause.correlation if cause else None))
    return operations + added


def _work(event: Event, correlation: int | None) -> ListedEvent:
    words = "" if "kernel_details" in event.stats else f"{event.name} {' '.join(event.stats)}".lower()
    kind = SpanKind.MEMSET if "memset" in words else SpanKind.COPY if "memcpy" in words else SpanKind.KERNEL
    lane = f"{event.plane} {event.line}"
    return ListedEvent(
        kind, event.name, lane, event.start_ns, event.duration_ns, correlation, device=event.plane, stream=event.line
    )
