"""Decodes `.xplane.pb` and `trace.json`."""

from collections import defaultdict
from collections.abc import Container
from typing import Any

from ...._decode import chrome
from ...._decode.protobuf import messages, parse, text
from ...._decode.source import Source
from ...._model.manifest import Manifest
from . import notes
from .events import EVENT_STATS, MOST_TEXT, Event, Line, Plane, Space

_X = messages(
    {
        "Space": "planes=1:Plane* errors=2:string* warnings=3:string* hostnames=4:string*",
        "Plane": "name=2:string lines=3:Line* event_metadata=4:EventEntry* stat_metadata=5:StatEntry* stats=6:Stat*",
        "EventEntry": "key=1:int64 value=2:EventKind",
        "StatEntry": "key=1:int64 value=2:StatKind",
        "EventKind": "name=2:string display_name=4:string stats=5:Stat*",
        "StatKind": "name=2:string",
        "Line": "id=1:int64 name=2:string timestamp_ns=3:int64 events=4:Event*",
        "Event": "metadata_id=1:int64 offset_ps=2:int64 duration_ps=3:int64 stats=4:Stat* occurrences=5:int64",
        "Stat": "metadata_id=1:int64 real=2:double unsigned=3:uint64 signed=4:int64 text=5:string content=6:bytes "
        "reference=7:uint64",
    }
)
_PLANE_STATS = ("device_vendor", "device_type_string", "peak_teraflops_per_second", "peak_hbm_bw_gigabytes_per_second")
_MOST_NS, _MOST_TITLE, _MOST_COMPLAINTS = 4 * 10**18, 200, 3


def from_protobuf(source: Source, manifest: Manifest) -> Space:
    stored = parse(_X.Space, source.content)
    if stored is None:
        raise source.broken("is an XSpace that is cut short or damaged. Copy it again.")
    manifest.host = next(map(text, stored.hostnames), None)
    if complaints := list(dict.fromkeys(map(text, [*stored.errors, *stored.warnings]))):
        examples = [each[:_MOST_TITLE] for each in complaints[:_MOST_COMPLAINTS]]
        manifest.notes.append(notes.profiler_reported_problems(len(complaints), examples))
    space = Space([])
    for plane in stored.planes:
        words = {entry.key: text(entry.value.name)[:MOST_TEXT] for entry in plane.stat_metadata}
        space.planes.append(_plane(plane, words))
        for entry in plane.event_metadata:
            for stat in entry.value.stats:
                if words.get(stat.metadata_id) == "Hlo Proto":
                    space.programs[text(entry.value.name)] = stat.content
    written = sum(len(line.events) for plane in stored.planes for line in plane.lines)
    if skipped := written - sum(len(line.events) for plane in space.planes for line in plane.lines):
        manifest.notes.append(notes.untimed_events_skipped(skipped))
    return space


def _plane(stored: Any, words: dict[int, str]) -> Plane:
    plane = Plane(text(stored.name)[:_MOST_TITLE], stats=_stats(stored.stats, words, _PLANE_STATS))
    kinds = {
        entry.key: (
            text(entry.value.name)[:MOST_TEXT],
            text(entry.value.display_name)[:MOST_TEXT],
            _stats(entry.value.stats, words, EVENT_STATS),
        )
        for entry in stored.event_metadata
    }
    for stored_line in stored.lines:
        line = Line(text(stored_line.name)[:_MOST_TITLE], [])
        lane = _lane(plane.name, line.name, stored_line.id)
        for event in stored_line.events:
            # Rounding both ends of an event, and not its length, keeps neighbours apart and children inside parents.
            start = stored_line.timestamp_ns + (event.offset_ps + 500) // 1000
            end = stored_line.timestamp_ns + (event.offset_ps + event.duration_ps + 500) // 1000
            # An event that stands for several occurrences has no start.
            if 0 <= start <= end < _MOST_NS and not event.occurrences:
                name, display_name, shared = kinds.get(event.metadata_id, ("", "", {}))
                stats = shared | _stats(event.stats, words, EVENT_STATS)
                line.events.append(Event(name, lane, start, end - start, stats, display_name))
        plane.lines.append(line)
    return plane


def _stats(stored: Any, words: dict[int, str], wanted: Container[str]) -> dict[str, str]:
    found = {}
    for stat in stored:
        if (name := words.get(stat.metadata_id, "")) not in wanted:
            continue
        if stat.HasField("reference"):
            found[name] = words.get(stat.reference, "")
        elif stat.HasField("text"):
            found[name] = text(stat.text)[:MOST_TEXT]
        else:
            found[name] = str(stat.unsigned or stat.signed or stat.real or 0)
    return found


def from_json(source: Source, manifest: Manifest) -> Space:
    decoder = chrome.Decoder(source, chrome.AnyEvent)
    processes: dict[Any, str] = {}
    threads: dict[Any, str] = {}
    by_thread: dict[Any, list[Event]] = defaultdict(list)
    for batch in decoder.batches():
        for each in batch:
            if each.ph == "M" and each.name == "process_name":
                processes[each.pid] = str((each.args or {}).get("name"))[:_MOST_TITLE]
            elif each.ph == "M" and each.name == "thread_name":
                threads[each.pid, each.tid] = str((each.args or {}).get("name"))[:_MOST_TITLE]
        whole, starts, durations = decoder.with_times([each for each in batch if each.ph == "X"])
        for each, start, duration in zip(whole, starts.tolist(), durations.tolist(), strict=True):
            by_thread[each.pid, each.tid].append(_json_event(each, start, duration))
    decoder.report(manifest)
    planes: dict[Any, Plane] = {}
    for (pid, tid), events in by_thread.items():
        plane = planes.setdefault(pid, Plane(processes.get(pid, f"process {pid}"[:_MOST_TITLE])))
        name = threads.get((pid, tid), "")
        lane = _lane(plane.name, name, str(tid)[:_MOST_TITLE])
        plane.lines.append(Line(name, [event._replace(lane=lane) for event in events]))
    return Space(list(planes.values()))


def _json_event(event: chrome.AnyEvent, start_ns: int, duration_ns: int) -> Event:
    """An event that has a display name goes by it, and has its own in `long_name`."""
    args = event.args or {}
    stats = {name: str(value)[:MOST_TEXT] for name, value in args.items() if name in EVENT_STATS}
    name = event.name[:MOST_TEXT]
    if long_name := args.get("long_name"):
        return Event(str(long_name)[:MOST_TEXT], "", start_ns, duration_ns, stats, display_name=name)
    return Event(name, "", start_ns, duration_ns, stats)


def _lane(plane: str, line: str, number: int | str) -> str:
    """A host's threads may be in several planes, each with some of a thread's events."""
    return f"{line} {number}" if "/host:" in plane else f"{plane} {line} {number}"
