"""Ties each piece of a device's work to an execution of its layer."""

from bisect import bisect
from collections import Counter, defaultdict
from dataclasses import dataclass

from ...._model.kernel_names import GRAPH_LAUNCH, WAIT_FOR_RESULTS
from ...._model.schema import SpanKind
from .events import Event
from .labels import Label
from .steps import Window, step_at
from .work import Work


@dataclass
class Span:
    kind: SpanKind
    name: str
    lane: str
    start_ns: int
    duration_ns: int
    #: Of an operator.
    label: Label | None = None
    correlation: int | None = None
    device: str | None = None
    stream: str | None = None

    @property
    def end_ns(self) -> int:
        return self.start_ns + self.duration_ns


def tie(executions: list[Work], device_work: list[Work], steps: list[Window]) -> list[Span]:
    """The host's executions come first, in their order."""
    spans = _Spans(executions, steps)
    per_launch = Counter(id(work.launch) for work in device_work)
    for work in device_work:
        is_replay = work.launch is not None and (per_launch[id(work.launch)] > 1 or GRAPH_LAUNCH in work.launch.name)
        spans.add(work, is_replay)
    return spans.listed


def waits(host: list[Event]) -> list[Span]:
    """Python's calls are in the trace only if its tracer was on."""
    calls = [event for event in host if event.name.endswith(WAIT_FOR_RESULTS)]
    return [
        Span(SpanKind.LAUNCH, WAIT_FOR_RESULTS, f"{each.lane} waits", each.start_ns, each.duration_ns) for each in calls
    ]


class _Spans:
    def __init__(self, executions: list[Work], steps: list[Window]) -> None:
        self.listed: list[Span] = []
        self._steps = steps
        #: The executions that the host recorded, by label and lane. Those of all lanes are under None.
        self._recorded: dict[tuple[Label, str | None], list[Span]] = defaultdict(list)
        #: By lane, the last execution that was made up from launches.
        self._latest: dict[str, Span] = {}
        self._launches: dict[int, Span] = {}
        for work in executions:
            assert work.label
            operator = self._operator(work.label, work.event.lane, work.event.start_ns, work.event.duration_ns)
            self._recorded[work.label, work.event.lane].append(operator)
            self._recorded[work.label, None].append(operator)

    def add(self, work: Work, is_replay: bool) -> None:
        """Work must come in the order of issue."""
        cause = self._cause(work, is_replay)
        if cause and cause.correlation is None:
            cause.correlation = len(self.listed)
        event, correlation = work.event, cause.correlation if cause else None
        for start, duration in work.stretches or [(event.start_ns, event.duration_ns)]:
            self.listed.append(
                Span(work.kind, event.name, event.lane, start, duration, None, correlation, work.device, work.stream)
            )

    def _cause(self, work: Work, is_replay: bool) -> Span | None:
        """Its launch, if that lies inside its execution or it names none. Otherwise the execution itself."""
        label, launch = work.label, work.launch
        if label is None:
            return self._launch(launch, launch.lane) if launch else None
        if launch and not is_replay:
            holder = self._last_begun(label, launch.lane, launch.start_ns)
            if holder and launch.start_ns <= holder.end_ns:
                return self._launch(launch, launch.lane)
            # Only a node can launch work after it has ended. XLA's launches may be on a line of their own.
            if label.program or not self._last_begun(label, None, launch.start_ns):
                return self._launch(launch, self._around(launch, label).lane)
        if not label.program and (execution := self._last_begun(label, None, work.issued_ns)):
            return execution
        # The host has no record of this execution, so it is an instant that only carries the label.
        return self._operator(label, f"{work.event.lane} issued", work.issued_ns, 0)

    def _last_begun(self, label: Label, lane: str | None, time_ns: int) -> Span | None:
        executions = self._recorded.get((label, lane), [])
        begun = bisect(executions, time_ns, key=lambda span: span.start_ns)
        return executions[begun - 1] if begun else None

    def _around(self, launch: Event, label: Label) -> Span:
        """Within a step, each series of launches with one label stands for an execution."""
        latest = self._latest.get(launch.lane)
        if (
            latest
            and latest.label == label
            and step_at(self._steps, latest.start_ns) == step_at(self._steps, launch.start_ns)
        ):
            latest.duration_ns = max(latest.end_ns, launch.end_ns) - latest.start_ns
            return latest
        # A span of no length could hold no launch.
        operator = self._operator(label, f"{launch.lane} launches", launch.start_ns, max(launch.duration_ns, 1))
        self._latest[launch.lane] = operator
        return operator

    def _operator(self, label: Label, lane: str, start_ns: int, duration_ns: int) -> Span:
        self.listed.append(Span(SpanKind.OPERATOR, label.type, lane, start_ns, duration_ns, label))
        return self.listed[-1]

    def _launch(self, launch: Event, lane: str) -> Span:
        if id(launch) not in self._launches:
            self._launches[id(launch)] = Span(SpanKind.LAUNCH, launch.name, lane, launch.start_ns, launch.duration_ns)
            self.listed.append(self._launches[id(launch)])
        return self._launches[id(launch)]
