"""The decoder that all Chrome-trace dialects share: streaming, exact about time, and tolerant of damage.

Each chunk is cut between two events and decoded whole. Only a chunk that fails is gone through event by event.
"""

import json
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import compress
from typing import Any, Generic, TypeVar

import msgspec
import numpy as np
import polars as pl

from .._model.manifest import Manifest
from . import clock, notes, repair
from .source import Source

MOST_EVENT_BYTES = 64 * 2**20
_NULL = msgspec.Raw(b"null")
_OPENING = re.compile(rb'\A\s*\[|"traceEvents"\s*:\s*\[')
_BETWEEN = r'\}\s*,\s*(?=\{\s*"(?:ph|name|cat|pid|tid|ts|dur|args|id|bp)")'
_BETWEEN_BYTES, _BETWEEN_TEXT = re.compile(_BETWEEN.encode()), re.compile(_BETWEEN)
_SEPARATORS = re.compile(r"[\s,]*")
_CLOSING = re.compile(r"\}(?=\s*,?\s*(\]|\Z))")


class Fields(msgspec.Struct, gc=False):
    """Dialects add `args`, with only the fields that they need."""

    cat: str = ""
    name: str = ""
    pid: int | str | None = None
    tid: int | str | None = None
    #: Left as text, since microseconds since 1970 with three decimals do not fit a float.
    ts: msgspec.Raw = _NULL
    dur: float | None = None


class Event(Fields):
    ph: str = ""


class AnyEvent(Event):
    args: dict[str, Any] | None = None


E = TypeVar("E", bound=Event)
F = TypeVar("F", bound=Fields)


def is_trace(source: Source) -> bool:
    return source.head.lstrip()[:1] in (b"[", b"{") and re.search(rb'"ph"\s*:|"traceEvents"', source.head) is not None


class Decoder(Generic[E]):
    def __init__(self, source: Source, event: type[E], usual: Any = None) -> None:
        """`usual` is a narrower type that is quicker to decode. A batch that fits it has that instead of `event`."""
        self.source = source
        #: The keys beside `traceEvents`, once the events have been read.
        self.header: dict[str, Any] = {}
        self.repaired = self.skipped = 0
        self.cut_short = False
        self._decoder = msgspec.json.Decoder(list[event], strict=False)  # type: ignore[valid-type]
        self._usual = usual and msgspec.json.Decoder(list[usual], strict=False)
        self._closed = False

    def batches(self) -> Iterator[list[E]]:
        try:
            yield from self._batches()
        except RecursionError:
            raise self.source.broken("nests its values about 1,000 deep or more, which no real trace does.") from None

    def report(self, manifest: Manifest) -> None:
        if self.repaired:
            manifest.notes.append(notes.events_repaired(self.repaired))
        if self.skipped:
            manifest.notes.append(notes.damaged_events_skipped(self.skipped))
        if self.cut_short:
            manifest.notes.append(notes.file_cut_short())

    def timed(self, events: list[E]) -> list[E]:
        """The events whose start and duration make sense. The others are counted as skipped."""
        return self.with_times(events)[0]

    def with_times(self, events: list[F]) -> tuple[list[F], clock.Nanoseconds, clock.Nanoseconds]:
        start, duration = starts(events), clock.from_floats([event.dur for event in events])
        good = (start != clock.UNKNOWN) & (duration >= 0)
        if good.all():
            return events, start, duration
        self.skipped += int((~good).sum())
        return list(compress(events, good)), start[good], duration[good]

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
                events, pending = self._decode(memoryview(pending)[: cut.start() + 1]), pending[cut.end() :]
            except (msgspec.DecodeError, UnicodeDecodeError):
                cut = None
        if last or not cut:
            more, pending = self._one_by_one(pending.decode(errors="surrogateescape"), last)
            events += more
        return events, pending

    def _decode(self, listed: bytes | memoryview) -> list[E]:
        text = b"".join((b"[", listed, b"]"))
        if self._usual:
            with suppress(msgspec.ValidationError):
                return self._usual.decode(text)
        return self._decoder.decode(text)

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
    if unfinished:
        return None
    end = _BETWEEN_TEXT.search(text, start)
    if end is None and last:
        end = _CLOSING.search(text, start)
    return end.start() + 1 if end else None


def starts(events: Sequence[Fields]) -> clock.Nanoseconds:
    return clock.from_text([event.ts for event in events])


def times(events: Sequence[Event]) -> pl.DataFrame:
    return pl.DataFrame({"start_ns": starts(events), "duration_ns": clock.from_floats([event.dur for event in events])})


def in_order(events: Sequence[E]) -> list[E]:
    return [events[place] for place in np.argsort(starts(events), kind="stable")]


def join_pairs(events: Sequence[E]) -> tuple[list[E], int]:
    """Complete events from begin and end events, and the number of those left without a partner."""
    stacks: dict[tuple[Any, Any], list[tuple[int, E]]] = {}
    joined = []
    timed = [pair for pair in zip(starts(events).tolist(), events, strict=True) if pair[0] != clock.UNKNOWN]
    # A named end closes the latest begin of its name. At one instant begins go first, so that it finds it.
    for now, event in sorted(timed, key=lambda pair: (pair[0], bool(pair[1].name) and pair[1].ph == "E")):
        stack = stacks.setdefault((event.pid, event.tid), [])
        if event.ph == "B":
            stack.append((now, event))
        elif stack:
            recent = range(len(stack) - 1, max(-1, len(stack) - 1000), -1)
            matching = [place for place in recent if stack[place][1].name == event.name]
            # Of two begins with this name, one that starts at this very instant is the next call, not this one.
            earlier = [place for place in matching if stack[place][0] != now]
            began, begin = stack.pop(next(iter(earlier or matching), -1))
            begin.ph, begin.dur = "X", (now - began) / 1000
            joined.append(begin)
    return joined, len(events) - 2 * len(joined)
