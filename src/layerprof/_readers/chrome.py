"""The decoder that all Chrome-trace dialects share: streaming, exact about time, and tolerant of damage.

Each chunk is cut between two events and decoded whole. Only a chunk that fails is gone through event by event.
"""

import json
import re
from collections.abc import Iterator, Sequence
from decimal import Decimal
from typing import Any, Generic, TypeVar

import msgspec
import numpy as np
import numpy.typing as npt
import polars as pl

from .._model.manifest import Manifest
from . import repair
from .source import Source

MOST_EVENT_BYTES = 64 * 2**20
#: Below this many microseconds a float64 still tells nanoseconds apart.
EXACT_BELOW_US = 2.0**43
#: Past this, nanoseconds overflow 64 bits once a duration is added.
MOST_US = 4e15

_OPENING = re.compile(rb'\A\s*\[|"traceEvents"\s*:\s*\[')
_BETWEEN = r'\}\s*,\s*(?=\{\s*"(?:ph|name|cat|pid|tid|ts|dur|args|id|bp)")'
_BETWEEN_BYTES, _BETWEEN_TEXT = re.compile(_BETWEEN.encode()), re.compile(_BETWEEN)
_SEPARATORS = re.compile(r"[\s,]*")
_CLOSING = re.compile(r"\}(?=\s*,?\s*(\]|\Z))")


class Event(msgspec.Struct, gc=False):
    """Dialects add `args`, with only the fields that they need."""

    ph: str = ""
    cat: str = ""
    name: str = ""
    pid: int | str | None = None
    tid: int | str | None = None
    ts: int | float | None = None
    dur: int | float | None = None


class AnyEvent(Event):
    args: dict[str, Any] | None = None


E = TypeVar("E", bound=Event)


def is_trace(source: Source) -> bool:
    return source.head.lstrip()[:1] in (b"[", b"{") and re.search(rb'"ph"\s*:|"traceEvents"', source.head) is not None


class Decoder(Generic[E]):
    def __init__(self, source: Source, event: type[E]) -> None:
        self.source = source
        #: The keys beside `traceEvents`, once the events have been read.
        self.header: dict[str, Any] = {}
        self.repaired = self.skipped = 0
        self.cut_short = False
        self._event = event
        self._decoder = msgspec.json.Decoder(list[event], strict=False)  # type: ignore[valid-type]
        self._exact = False
        self._closed = False

    def batches(self) -> Iterator[list[E]]:
        try:
            yield from self._batches()
        except RecursionError:
            raise self.source.broken("nests its values about 1,000 deep or more, which no real trace does.") from None

    def report(self, manifest: Manifest) -> None:
        if self.repaired:
            manifest.warn(f"Repaired {self.repaired:,} event(s) that were not valid JSON.")
        if self.skipped:
            manifest.warn(f"Skipped {self.skipped:,} damaged event(s). Their time is missing from every figure.")
        if self.cut_short:
            manifest.warn("The file is cut short. Its complete events were read, and the rest are lost.")

    def timed(self, events: Sequence[E]) -> list[E]:
        """The events whose start and duration make sense. The others are counted as skipped."""
        good = [
            event
            for event in events
            if event.ts is not None and event.dur is not None and 0 <= event.dur < MOST_US and abs(event.ts) < MOST_US
        ]
        self.skipped += len(events) - len(good)
        return good

    def _batches(self) -> Iterator[list[E]]:
        chunks = self.source.chunks()
        before, pending = self._open(chunks)
        wanted = 0
        for chunk in chunks:
            pending += chunk
            if not self._closed and len(pending) >= wanted:
                events, pending = self._consume(pending, last=False)
                # Waiting for twice as much keeps the work on one huge event linear.
                wanted = 2 * len(pending)
                yield events
            if len(pending) > MOST_EVENT_BYTES:
                raise self.source.broken("has an event or a header of over 64 MiB, which no real trace does.")
        if not self._closed:
            events, pending = self._consume(pending, last=True)
            yield events
        # A bare array may be left unclosed, by the format's own rules.
        self.cut_short |= self.source.cut_short or (bool(before) and not self._closed)
        if before:
            self.header = repair.header(before, pending if self._closed else b"")

    def _open(self, chunks: Iterator[bytes]) -> tuple[bytes, bytes]:
        """What comes before the array of events, and the start of what follows its bracket."""
        start = bytearray()
        for chunk in chunks:
            start += chunk
            if found := _OPENING.search(start, max(0, len(start) - len(chunk) - 64)):
                return bytes(start[: found.start()]), bytes(start[found.end() :])
            if len(start) > MOST_EVENT_BYTES:
                break
        raise self.source.broken("has no traceEvents array. Export the trace again.")

    def _consume(self, pending: bytes, last: bool) -> tuple[list[E], bytes]:
        """The whole events at the start of `pending`, and the rest of it."""
        cut = _last_cut(pending)
        events: list[E] = []
        if cut:
            try:
                events, pending = self._decode(pending[: cut.start() + 1]), pending[cut.end() :]
            except (msgspec.DecodeError, UnicodeDecodeError):
                cut = None
        if last or not cut:
            more, pending = self._one_by_one(pending.decode(errors="surrogateescape"), last)
            events += more
        return events, pending

    def _decode(self, listed: bytes) -> list[E]:
        events: list[E] = self._decoder.decode(b"[" + listed + b"]")
        if not self._exact and any(
            type(event.ts) is float and event.ts > EXACT_BELOW_US for event in events[::8] + events[-1:]
        ):
            exact = msgspec.defstruct("Exact", [("ts", Decimal | None, None)], bases=(self._event,))
            self._decoder, self._exact = msgspec.json.Decoder(list[exact], strict=False), True  # type: ignore[valid-type]
            return self._decode(listed)
        return events

    def _one_by_one(self, text: str, last: bool) -> tuple[list[E], bytes]:
        events: list[E] = []
        position = 0
        while (position := _SEPARATORS.match(text, position).end()) < len(text):  # type: ignore[union-attr]
            if text[position] == "]":
                self._closed, position = True, position + 1
                break
            end = _event_end(text, position, last)
            if end is None:
                self.cut_short = last
                break
            events += self._mended(text[position:end].encode(errors="surrogateescape"))
            position = end
        return events, text[position:].encode(errors="surrogateescape")

    def _mended(self, piece: bytes) -> list[E]:
        for attempt, candidate in enumerate(repair.candidates(piece)):
            try:
                events = self._decode(candidate)
            except (msgspec.DecodeError, UnicodeDecodeError):
                continue
            self.repaired += attempt > 0
            return events
        self.skipped += 1
        return []


def _last_cut(pending: bytes) -> re.Match[bytes] | None:
    window = 2048
    while True:
        cuts = list(_BETWEEN_BYTES.finditer(pending, max(0, len(pending) - window)))
        if cuts or window >= len(pending):
            return cuts[-1] if cuts else None
        window *= 8


def _event_end(text: str, start: int, last: bool) -> int | None:
    """Where the event at `start` ends, or None if it runs past the text."""
    try:
        return repair.LENIENT.raw_decode(text, start)[1]
    except json.JSONDecodeError as error:
        unfinished = error.msg.startswith("Unterminated") or error.pos >= len(text) - 16
    except ValueError:
        unfinished = False
    found = (
        None if unfinished else _BETWEEN_TEXT.search(text, start) or (_CLOSING.search(text, start) if last else None)
    )
    return found.start() + 1 if found else None


def nanoseconds(microseconds: Sequence[Any]) -> npt.NDArray[np.int64]:
    """Exact for whole numbers, for decimals, and for floats of the size that the decoder leaves as floats."""
    if microseconds and type(microseconds[-1]) is Decimal:
        return np.array([round(value * 1000) for value in microseconds], dtype=np.int64)
    values = np.array(microseconds, dtype=np.float64)
    whole = np.floor(values)
    return whole.astype(np.int64) * 1000 + np.rint((values - whole) * 1000).astype(np.int64)


def times(events: Sequence[Event]) -> pl.DataFrame:
    start, duration = [event.ts for event in events], [event.dur for event in events]
    return pl.DataFrame({"start_ns": nanoseconds(start), "duration_ns": nanoseconds(duration)})


def join_pairs(events: Sequence[E]) -> tuple[list[E], int]:
    """Complete events from begin and end events, and the number of those left without a partner."""
    stacks: dict[tuple[Any, Any], list[E]] = {}
    joined, lone = [], 0
    # A named end closes the latest begin of its name. At one instant begins go first, so that it finds it.
    timed = [event for event in events if event.ts is not None]
    for event in sorted(timed, key=lambda event: (event.ts, bool(event.name) and event.ph == "E")):
        stack = stacks.setdefault((event.pid, event.tid), [])
        if event.ph == "B":
            stack.append(event)
            continue
        recent = range(len(stack) - 1, max(-1, len(stack) - 1000), -1)
        matching = [place for place in recent if stack[place].name == event.name]
        # Of two begins with this name, one that starts at this very instant is the next call, not this one.
        earlier = [place for place in matching if stack[place].ts != event.ts]
        place = next(iter(matching if len(matching) < 2 else earlier or matching), len(stack) - 1)
        if place < 0:
            lone += 1
            continue
        begin = stack.pop(place)
        begin.ph, begin.dur = "X", round(float(event.ts - begin.ts), 3)  # type: ignore[operator]
        joined.append(begin)
    return joined, lone + len(events) - len(timed) + sum(map(len, stacks.values()))
