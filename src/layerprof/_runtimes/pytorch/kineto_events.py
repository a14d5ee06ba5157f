"""Decodes PyTorch's Kineto traces into columns, keeping only what layerprof uses."""

import struct
from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import compress
from typing import Any, Literal

import msgspec
import numpy as np
import polars as pl

from layerprof_probe.runtimes.pytorch import DATA_LOADER, OPTIMIZER, STEP_MARK

from ..._decode import chrome, clock
from ..._decode.source import Source
from ..._model.dtypes import canonical, tensor_bytes
from ..._model.manifest import Manifest
from ..._model.schema import SpanKind, SpanKinds
from ..._model.signatures import Signature, Signatures
from ..._model.trace import MESSAGES, named, on_device
from . import names, other_devices
from .sites import COUNTER_CATEGORY, IGNORED, KINDS, MODULE_PREFIX, PYTHON, Role, Sites, lane_of
from .stacks import LONG_US, LongCall

_ABSENT = msgspec.Raw()
_NONE = -1


class Args(msgspec.Struct, gc=False, frozen=True):
    correlation: int = _NONE
    order: int = msgspec.field(default=_NONE, name="External id")
    sequence: int = msgspec.field(default=_NONE, name="Sequence number")
    forward_thread: int = msgspec.field(default=0, name="Fwd thread id")
    function: int = msgspec.field(default=_NONE, name="Record function id")
    dims: msgspec.Raw = msgspec.field(default=_ABSENT, name="Input Dims")
    old_dims: msgspec.Raw = msgspec.field(default=_ABSENT, name="Input dims")
    types: msgspec.Raw = msgspec.field(default=_ABSENT, name="Input type")
    values: msgspec.Raw = msgspec.field(default=_ABSENT, name="Concrete Inputs")
    size: int = msgspec.field(default=0, name="Bytes")
    address: int = msgspec.field(default=_NONE, name="Addr")
    device_type: int = msgspec.field(default=0, name="Device Type")
    collective: str = msgspec.field(default="", name="Collective name")
    sent: int = msgspec.field(default=0, name="In msg nelems")
    received: int = msgspec.field(default=0, name="Out msg nelems")
    dtype: msgspec.Raw = _ABSENT
    group: str | int = msgspec.field(default="", name="Process Group Name")
    group_size: int = msgspec.field(default=0, name="Group size")


class Event(chrome.Event):
    args: Args = Args()


# Nearly every event is one of the next four. Told apart by `ph` as they are decoded, they take a seventh less time.
class Whole(chrome.Fields, tag_field="ph", tag="X"):
    cat: Literal[(*KINDS, *IGNORED, "")] = ""  # type: ignore[valid-type]
    args: Args = Args()


class Instant(chrome.Fields, tag_field="ph", tag="i"):
    args: Args = Args()


class FlowStart(msgspec.Struct, gc=False, tag_field="ph", tag="s"):
    """Flow events, a third of a trace, repeat what the correlation ids say."""


class FlowEnd(FlowStart, tag="f"):
    pass


class _Columns:
    """Arrays that grow in place, so that a large trace is never held twice."""

    def __init__(self) -> None:
        self._content: dict[tuple[str, Any], bytearray] = defaultdict(bytearray)

    def extend(self, columns: dict[str, Any]) -> None:
        for name, values in columns.items():
            self._content[name, values.dtype] += values.data

    def taken(self) -> pl.DataFrame:
        content, self._content = self._content, {}
        return pl.DataFrame({name: np.frombuffer(values, dtype) for (name, dtype), values in content.items()})


class Events:
    """The events of one or more files that share a clock.

    `outputs` has the output shapes and types of operators by their record function id, where those were recorded.
    """

    def __init__(
        self, sources: Iterable[Source], manifest: Manifest, outputs: dict[int, Signature] | None = None
    ) -> None:
        self.signatures = Signatures()
        self.header: dict[str, Any] = {}
        self.cut_short = self.has_counters = False
        self.count = 0
        self.long_calls: list[LongCall] = []
        self._profiler_spans: list[Event] = []
        self._outputs = outputs
        self._sites = Sites()
        self._calls: dict[tuple[bytes, bytes, bytes, int], int] = {}
        self._messages: list[tuple[Any, ...]] = []
        self._unknown: list[Event] = []
        self._columns, self._memory = _Columns(), _Columns()
        self._add_memory([])
        for source in sources:
            self._read(source, manifest)

    def take(self, module_pattern: str) -> pl.DataFrame:
        """A trace's events. The calls of modules are those whose names match. They can be taken once."""
        frame, sites = self._columns.taken(), self._sites.table()
        # PyTorch files some marks under operators.
        kind = (
            pl.when(on_device)
            .then("kind")
            .when(named(sites, module_pattern))
            .then(pl.lit(SpanKind.MODULE, SpanKinds))
            .when(named(sites, f"{STEP_MARK}|{OPTIMIZER}|{DATA_LOADER}"))
            .then(pl.lit(SpanKind.ANNOTATION, SpanKinds))
            .when(pl.col("name").is_in(self._sites.old_ranges()) & (pl.col("kind") == SpanKind.OPERATOR))
            .then(pl.lit(SpanKind.ANNOTATION, SpanKinds))
            .otherwise("kind")
        )
        sites = sites.with_columns(pl.when(on_device).then(pl.col("device", "stream")), kind=kind)
        sites = sites.with_columns(**names.flags(sites))
        site, in_backward_pass = frame.drop_in_place("site"), frame.drop_in_place("is_gradient")
        optional = (
            pl.when(pl.col(name) != _NONE).then(name).alias(name) for name in ("correlation", "sequence", "call")
        )
        frame = frame.with_columns(*optional, *(column.gather(site) for column in sites))
        return frame.with_columns(pl.col("is_gradient") | ((pl.col("kind") == SpanKind.OPERATOR) & in_backward_pass))

    def take_allocations(self, on_accelerator: bool) -> pl.DataFrame:
        """Those on the model's device. They can be taken once."""
        events = self._memory.taken().filter(
            (pl.col("device_type") != 0) == on_accelerator, pl.col("start_ns") != clock.UNKNOWN
        )
        lane = self._sites.table()["lane"].gather(events["site"])
        return events.select("start_ns", "bytes", pl.col("address").replace(_NONE, None), lane)

    def messages(self) -> pl.DataFrame:
        names = ("lane", "start_ns", "collective", "bytes", "group", "group_size")
        return pl.DataFrame(self._messages, schema={name: MESSAGES[name] for name in names}, orient="row")

    def stopped_ns(self) -> int | None:
        """When the profiler was stopped, if there was one alone."""
        spans = self._profiler_spans
        if len(spans) != 1:
            return None
        (start,), (duration,) = chrome.starts(spans), clock.from_floats([spans[0].dur])
        return int(start) + int(duration) if start != clock.UNKNOWN and duration >= 0 else None

    def ranks(self) -> list[str]:
        return self._sites.ranks()

    def _read(self, source: Source, manifest: Manifest) -> None:
        decoder = chrome.Decoder(source, Event, Whole | Instant | FlowStart | FlowEnd)
        halves: list[Event] = []
        for batch in decoder.batches():
            kinds: set[type] = set(map(type, batch))
            whole: list[Any] = [event for event in batch if type(event) is Whole]  # type: ignore[comparison-overlap]
            if Event in kinds:
                unusual = [event for event in batch if type(event) is Event]
                whole += [event for event in unusual if event.ph == "X"]
                halves += [event for event in unusual if event.ph in ("B", "E")]
                self.has_counters |= any(event.cat == COUNTER_CATEGORY for event in unusual)
            if kinds & {Event, Instant}:
                self._add_memory([each for each in batch if type(each) in (Event, Instant) and each.name == "[memory]"])
            self._add_spans(decoder, whole)
        joined, lone = chrome.join_pairs(halves)
        self._add_spans(decoder, joined)
        decoder.skipped += lone
        if unknown := self._unknown:
            self._unknown = []
            self._add_spans(decoder, other_devices.adopt(source, unknown, self._sites.host_pids(), manifest))
        decoder.report(manifest)
        self.header |= decoder.header
        self.cut_short |= decoder.cut_short

    def _add_spans(self, decoder: chrome.Decoder[Event], events: list[Event]) -> None:
        """This runs for millions of events. Comprehensions into arrays measured fastest, and each pass counts."""
        all_events, (events, site) = events, self._wanted(events)
        if self._sites.has_stacks:
            self._add_long_calls(all_events)
        timed, start, duration = decoder.with_times(events)
        if len(timed) < len(events):
            events, site = timed, self._sites.numbers(timed)
        self.count += len(events)
        arguments = [event.args for event in events]
        role = self._sites.roles(site)
        is_operator = role & Role.OPERATOR > 0
        # An operator may have a sequence number, and anything else a correlation id.
        either = _integers([args.correlation if args.sequence == _NONE else args.sequence for args in arguments])
        columns = {
            "site": site,
            "start_ns": start,
            "duration_ns": duration,
            "correlation": np.where(is_operator, _NONE, either),
            "order": _integers([args.order for args in arguments]).astype(np.int32),
            "sequence": np.where(is_operator, either, _NONE).astype(np.int32),
            "is_gradient": np.zeros(len(events), np.bool_),
            "call": np.full(len(events), _NONE, np.int32),
        }
        numbered = np.flatnonzero(columns["sequence"] != _NONE).tolist()
        columns["is_gradient"][numbered] = [arguments[place].forward_thread > 0 for place in numbered]
        on_host = np.flatnonzero(is_operator).tolist()
        if shaped := [place for place in on_host if arguments[place].dims is not arguments[place].old_dims]:
            columns["call"][shaped] = [self._call(arguments[place]) for place in shaped]
        self._columns.extend(columns)
        for place in np.flatnonzero(role & Role.COLLECTIVE).tolist():
            if (event := events[place]).args.collective:
                self._messages.append((lane_of(event.pid, event.tid), int(start[place]), *_message(event.args)))

    def _add_long_calls(self, events: list[Event]) -> None:
        calls = [each for each in events if each.cat == PYTHON and (each.dur or 0) >= LONG_US]
        durations = clock.from_floats([each.dur for each in calls]).tolist()
        for each, start, duration in zip(calls, chrome.starts(calls).tolist(), durations, strict=True):
            if start != clock.UNKNOWN and duration > 0:
                self.long_calls.append(LongCall(start, duration, lane_of(each.pid, each.tid), each.name))

    def _wanted(self, events: list[Event]) -> tuple[list[Event], Any]:
        """With their sites. Those of unknown categories are kept for later."""
        if self._sites.has_stacks:
            # Their names hold addresses, so each would be a new site.
            events = [each for each in events if each.cat != PYTHON or each.name.startswith(MODULE_PREFIX)]
        site = self._sites.numbers(events)
        role = self._sites.roles(site)
        self._unknown += [events[place] for place in np.flatnonzero(role == Role.UNKNOWN)]
        self._profiler_spans += [events[place] for place in np.flatnonzero(role == Role.PROFILER)]
        is_wanted = role & Role.WANTED > 0
        return (events, site) if is_wanted.all() else (list(compress(events, is_wanted.tolist())), site[is_wanted])

    def _add_memory(self, events: Sequence[Event]) -> None:
        columns = {
            "site": self._sites.numbers(events),
            "start_ns": chrome.starts(events),
            "bytes": _integers([event.args.size for event in events]),
            "address": _integers([event.args.address for event in events]),
            "device_type": _integers([event.args.device_type for event in events]),
        }
        self._memory.extend(columns)

    def _call(self, args: Args) -> int:
        made = self._outputs.get(args.function) if self._outputs else None
        # Calls with equal outputs share one object.
        key = (bytes(args.dims or args.old_dims), bytes(args.types), bytes(args.values), id(made))
        if key not in self._calls:
            call = signature(*key[:3])
            if made:
                call.output_shapes, call.output_types = made.output_shapes, made.output_types
            self._calls[key] = self.signatures.number(call)
        return self._calls[key]


def _message(args: Args) -> tuple[str, int | None, str | None, int | None]:
    dtype = canonical(bytes(args.dtype).decode(errors="replace").strip('"'))
    elements = max(args.sent, args.received)
    size = tensor_bytes([[elements]], [dtype]) if 0 <= elements < 2**56 else None
    return args.collective, size, str(args.group) or None, args.group_size if 0 < args.group_size < 2**31 else None


def _integers(values: list[int]) -> Any:
    try:
        return clock.packed("q", values)
    except struct.error:
        return np.array([value % 2**64 for value in values], np.uint64).view(np.int64)


def signature(dims: bytes, types: bytes, values: bytes) -> Signature:
    """`lists` of tensors are spread out in their places. Arguments that are not tensors go under `args`, as text."""
    try:
        shapes = msgspec.json.decode(dims, type=list[list[int | list[int]]])
        type_names = msgspec.json.decode(types or b"[]", type=list[str])
        arguments = msgspec.json.decode(values or b"[]", type=list[str])
    except (msgspec.DecodeError, UnicodeDecodeError):
        return Signature()
    input_shapes: list[Any] = []
    input_types: list[str | None] = []
    for position, shape in enumerate(shapes):
        tensors: list[Any] = [each for each in shape if isinstance(each, list)] or [shape]
        input_shapes += tensors
        input_types += [canonical(type_names[position]) if position < len(type_names) else None] * len(tensors)
    if any(not 0 <= size < 2**63 for shape in input_shapes for size in shape):
        return Signature()
    lists = sum(any(isinstance(each, list) for each in shape) for shape in shapes)
    attributes = {"args": arguments, "lists": lists > 1 and lists}
    return Signature(input_shapes, input_types, attributes={key: value for key, value in attributes.items() if value})
