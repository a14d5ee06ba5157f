"""Everything that took time, each piece with its layer and with what started it."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

from ...._model.schema import SpanKind
from .events import Event, running_at
from .labels import CONTAINERS, Label, Labels
from .planes import Activity, Device

_ASYNC_COPIES = ("copy-start", "copy-done")
_END = "end: "


@dataclass
class Work:
    event: Event
    label: Label | None
    #: What decides its step: the start of its launch or, on a TPU, of the step or program that it is part of.
    issued_ns: int
    kind: SpanKind = SpanKind.OPERATOR
    device: str | None = None
    stream: str | None = None
    launch: Event | None = None
    #: The start and length of each stretch of a device's time that is its own, and not that of work inside it.
    stretches: list[tuple[int, int]] | None = None

    @property
    def own_ns(self) -> int:
        return self.event.duration_ns if self.stretches is None else sum(length for _, length in self.stretches)


def on_host(activity: Activity, labels: Labels) -> list[Work]:
    """The executions of nodes and instructions, in order."""
    found: list[Work] = []
    unfinished = _Unfinished()
    for event in activity.host:
        if event.name.startswith(_END):
            unfinished.end(event.name.removeprefix(_END), event.start_ns)
        elif "correlation_id" not in event.stats and "addr" not in event.stats and (label := labels.of(event)):
            found.append(Work(event, label, event.start_ns))
            if label.program:
                unfinished.begin(found[-1], label)
    return found


class _Unfinished:
    """An instruction that XLA shares out among threads lasts until its end is marked, long after its own event.

    That mark may be late: the thread that makes it may first run what was waiting for the result.
    """

    def __init__(self) -> None:
        self._by_name: dict[str, list[Work]] = defaultdict(list)
        #: By run and name, the last execution that nothing has yet followed.
        self._latest: dict[tuple[object, str], Work] = {}
        #: By an execution's id, when something first began that had to wait for it.
        self._ended_by: dict[int, int] = {}

    def begin(self, work: Work, label: Label) -> None:
        event = work.event
        run = event.stats.get("run_id"), event.stats.get("device_ordinal")
        for name in (*label.producers, event.name):
            if earlier := self._latest.pop((run, name), None):
                self._ended_by[id(earlier)] = event.start_ns
        if label.type not in CONTAINERS:
            self._latest[run, event.name] = work
            self._by_name[event.name].append(work)

    def end(self, name: str, marked_ns: int) -> None:
        if not self._by_name.get(name):
            return
        work = self._by_name[name].pop()
        event, end_ns = work.event, self._ended_by.pop(id(work), marked_ns)
        if end_ns > event.end_ns:
            # The thread that began it may run others meanwhile, which are no part of it. So it gets its own lane.
            work.event = event._replace(duration_ns=end_ns - event.start_ns, lane=f"{event.lane} {event.name}")


def on_devices(activity: Activity, labels: Labels) -> list[Work]:
    """In the order of issue."""
    launches = {event.stats["correlation_id"]: event for event in activity.host if "correlation_id" in event.stats}
    found: list[Work] = []
    for device in activity.devices:
        found += _kernels(device, labels, launches) if device.has_streams else _instructions(device, labels)
    return sorted(found, key=lambda work: (work.issued_ns, work.event.start_ns))


def _kernels(device: Device, labels: Labels, launches: dict[str, Event]) -> Iterator[Work]:
    for line in device.work:
        for event in line.events:
            launch = launches.get(event.stats["correlation_id"]) if "correlation_id" in event.stats else None
            label = labels.of(event) or (labels.of(launch) if launch else None)
            issued_ns = (launch or event).start_ns
            yield Work(event, label, issued_ns, _kind(event), device.name, line.name, launch)


def _kind(event: Event) -> SpanKind:
    """ROCm copies with kernels of its own, and TensorFlow's statistics count whatever has `kernel_details`."""
    if "kernel_details" in event.stats:
        return SpanKind.KERNEL
    if "memset_details" in event.stats or "memset" in event.name.lower():
        return SpanKind.MEMSET
    if "memcpy_details" in event.stats or "memcpy" in event.name.lower():
        return SpanKind.COPY
    return SpanKind.KERNEL


def _instructions(device: Device, labels: Labels) -> Iterator[Work]:
    for line in device.work:
        for event, stretches in zip(line.events, _own_stretches(line.events), strict=True):
            run = running_at(device.programs, event.start_ns)
            label = labels.of_instruction(event, run)
            kind = SpanKind.COPY if label.type in _ASYNC_COPIES else SpanKind.KERNEL
            issued_ns = (running_at(device.steps, event.start_ns) or run or event).start_ns
            named = event._replace(name=event.display_name or label.name.rpartition("/")[2])
            yield Work(named, label, issued_ns, kind, device.name, line.name, stretches=stretches)


def _own_stretches(events: list[Event]) -> list[list[tuple[int, int]]]:
    """A loop, a branch or a call lasts as long as all that it runs. Its own time is only what lies between those."""
    inside: list[list[Event]] = [[] for _ in events]
    enclosing: list[int] = []
    for place, event in enumerate(events):
        while enclosing and events[enclosing[-1]].end_ns < event.end_ns:
            enclosing.pop()
        if enclosing and event.duration_ns:
            inside[enclosing[-1]].append(event)
        if event.duration_ns:
            enclosing.append(place)
    return [_between(event, children) for event, children in zip(events, inside, strict=True)]


def _between(event: Event, children: list[Event]) -> list[tuple[int, int]]:
    stretches, reached = [], event.start_ns
    for child in children:
        if child.start_ns > reached:
            stretches.append((reached, child.start_ns - reached))
        reached = max(reached, child.end_ns)
    if event.end_ns > reached or not stretches:
        stretches.append((reached, event.end_ns - reached))
    return stretches
