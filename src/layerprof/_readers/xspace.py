"""The XSpace of TensorFlow 2 and JAX, as `.xplane.pb` or as the `trace.json` that is made from it."""

import re
from bisect import bisect
from collections import defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

import polars as pl

from .._correlate.launches import Row, from_rows
from .._model.manifest import Manifest
from .._model.recording import Recording
from . import chrome, tensorflow_nodes
from .protobuf import messages, parse, text
from .source import Source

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


def recognises(source: Source) -> bool:
    return re.match(rb"(?s)\n.{1,5}(\x08.{1,10})?\x12.(/host:|/device:|Task Environment)", source.magic) is not None


def recognises_json(source: Source) -> bool:
    return (
        chrome.is_trace(source)
        and re.search(rb'"name":\s*"(/host:CPU|/device:[A-Z]+:\d+)[^"]*(?<!Compute)"', source.head) is not None
    )


def read(source: Source, manifest: Manifest) -> Recording:
    space = parse(_X.Space, source.content)
    if space is None:
        raise source.broken("is an XSpace that is cut short or damaged. Copy it again.")
    manifest.host = next(map(text, space.hostnames), None)
    return _build(source, manifest, [event for plane in space.planes for event in _events(plane, manifest)])


def read_json(source: Source, manifest: Manifest) -> Recording:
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


def _build(source: Source, manifest: Manifest, events: list[Event]) -> Recording:
    events.sort(key=lambda event: event.start_ns)
    # A device's other lines, such as "TensorFlow Ops" and "Steps", repeat the streams' time.
    work = [event for event in events if "/device:" in event.plane and event.line.startswith("Stream")]
    host = [event for event in events if "/device:" not in event.plane]
    launches = {str(event.stats["correlation_id"]): event for event in host if "correlation_id" in event.stats}
    rows = _with_device_work(_operations(host), work, launches)
    if not rows:
        raise source.broken("records no operation and no GPU kernel. Run the model while the profiler is on.")
    manifest.runtime = "jax" if any("jit" in str(event.stats.get("hlo_module")) for event in events) else "tensorflow"
    manifest.note_devices(len({event.plane for event in work}))
    marks = [(event.start_ns, event.duration_ns) for event in host if "step_num" in event.stats]
    return from_rows(manifest, rows, marks, tensorflow_nodes.phase(pl.col("name"), pl.col("type")))


def _label(event: Event) -> tuple[str, str] | None:
    """The name and type of the operation that an event is, or is part of."""
    if operation := event.stats.get("hlo_op"):
        scope = str(event.stats.get("name") or "")
        return f"{scope}/{operation}" if "/" in scope else str(operation), re.sub(
            r"(\.(\d+|clone))+$", "", str(operation)
        )
    # A function that is called eagerly has nodes of its own.
    if (eager := str(event.stats.get("eager_op", ""))) and str(event.stats.get("is_func")) != "1" and "__" not in eager:
        return eager, eager
    found = _TF_OP.fullmatch(str(event.stats.get("tf_op") or event.name))
    return (found[1], found[2]) if found else None


def _operations(host: list[Event]) -> list[Row]:
    """TensorFlow's own nodes, whose names start with an underscore, are framework time."""
    return [
        (
            "operator",
            label[1],
            event.line,
            event.start_ns,
            event.duration_ns,
            None,
            None if label[0].startswith("_") else label[0],
        )
        for event in host
        if "correlation_id" not in event.stats and not event.name.startswith("end: ") and (label := _label(event))
    ]


def _with_device_work(operations: list[Row], work: list[Event], launches: dict[str, Event]) -> list[Row]:
    """Each kernel names its operation. That is the execution of that name which began last before its launch.

    XLA's operations are not on the host's lines, so each run of launches with one name stands for an execution.
    """
    began = defaultdict(list)
    for place, row in enumerate(operations):
        began[row[6]].append(place)
    rows: list[Row] = []
    made: list[Row] = []
    latest: dict[str, int] = {}
    paired = [(launches.get(str(event.stats.get("correlation_id"))), event) for event in work]
    for launch, event in sorted(paired, key=lambda pair: (pair[0] or pair[1]).start_ns):
        label, at = _label(event), launch or event._replace(duration_ns=0)
        number: int | None = len(operations) + len(made)
        if label and (before := bisect(began[label[0]], at.start_ns, key=lambda place: operations[place][3])):
            number = began[label[0]][before - 1]
            operations[number] = (*operations[number][:5], number, label[0])
        elif label and at.line in latest and made[latest[at.line]][6] == label[0]:
            kind, name, lane, start, _, number, layer = made[latest[at.line]]
            made[latest[at.line]] = (kind, name, lane, start, at.start_ns + at.duration_ns - start, number, layer)
        elif label or launch:
            latest[at.line] = len(made)
            kind, name = ("operator", label[1]) if label else ("launch", at.name)
            made.append((kind, name, f"{at.line} launches", at.start_ns, at.duration_ns, number, label and label[0]))
        else:
            number = None
        rows.append(
            (_kind(event), event.name, f"{event.plane} {event.line}", event.start_ns, event.duration_ns, number, None)
        )
    return operations + made + rows


def _kind(event: Event) -> str:
    if "kernel_details" in event.stats:
        return "kernel"
    words = f"{event.name} {' '.join(event.stats)}".lower()
    return "memset" if "memset" in words else "copy" if "memcpy" in words else "kernel"
