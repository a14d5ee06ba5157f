"""Gives sampled time to the user's functions and lines."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path
from types import CodeType
from typing import NamedTuple

from ..loading.frames import function_name, is_library, location
from ..protocol.messages import RangeKind, RangeTime
from ..runtimes import specs
from .sampler import SHARED_METHODS, Frame, Sample, Stack

#: Frames that only pass a call on.
_PLUMBING = {"wrapper", "wrapped", "inner", *(name for spec in specs() for name in spec.wrapper_functions)}
_PLUMBING_FILES = ("contextlib.py", *(str(Path(file)) for spec in specs() for file in spec.wrapper_files))
_LOADER_FILES = tuple(str(Path(file)) for spec in specs() for file in spec.data_loader_files)
#: The methods by which a dataset makes an example.
_FETCHING = ("__getitem__", "__getitems__", "__iter__", "__next__")
_NEXT_BATCH = ("__next__", "get_next", "get_next_as_optional")
_TOP_LEVEL = "<module>"


class Row(NamedTuple):
    name: str
    location: str
    within: str | None


class Hit(NamedTuple):
    """A sample's time counts for this row."""

    row: Row
    #: Where the row was: a line of its own or, for a library's function, the user's line that called it.
    line: str
    #: Whether it is the row's own time, and not that of a range or of a function that it called.
    is_own: bool = False


class Functions:
    def __init__(self, loop: Collection[CodeType], samples: Iterable[Sample]) -> None:
        """`loop` has the functions that lead to the models. `samples` are all that will be asked about."""
        self._loop = loop
        self._hits: dict[tuple[Stack, str | None], list[Hit]] = {}
        self._lines: dict[Row, Counter[str]] = defaultdict(Counter)
        for sample in samples:
            key = (sample.stack, sample.within)
            if key not in self._hits:
                self._hits[key] = self._hits_of(*key)
            for hit in self._hits[key]:
                self._lines[hit.row][hit.line] += sample.host_ns or sample.duration_ns

    def times(self, samples: Sequence[Sample]) -> list[RangeTime]:
        times: dict[Row, RangeTime] = {}
        for sample in samples:
            for row, _, is_own in self._hits[sample.stack, sample.within]:
                if row not in times:
                    hottest = self._lines[row].most_common(1)[0][0]
                    times[row] = RangeTime(row.name, RangeKind.FUNCTION, None, 0, 0, row.location, row.within, hottest)
                time = times[row]
                time.duration_ns += sample.duration_ns
                time.self_ns += sample.duration_ns if is_own else 0
                if sample.host_ns is not None:
                    time.host_ns = (time.host_ns or 0) + sample.host_ns
        return list(times.values())

    def _hits_of(self, stack: Stack, within: str | None) -> list[Hit]:
        """Each row at most once."""
        fetching = _fetching(stack)
        frames = [frame for frame in (stack if fetching is None else fetching) if not _is_plumbing(frame.code)]
        hits = self._in_loop(frames, within) if fetching is None else _in_loader(frames, within)
        return list({hit.row: hit for hit in hits}.values())

    def _in_loop(self, frames: list[Frame], within: str | None) -> list[Hit]:
        """The user's own functions. Where the loop calls a library itself, the function that it calls there."""
        if not frames:
            return []
        own = [frame for frame in frames if not is_library(frame.code)]
        hits = [_hit(frame, within) for frame in own if frame.code not in self._loop]
        if not own or own[-1].code in self._loop:
            place = next((at for at, frame in enumerate(frames) if frame.code not in self._loop), len(frames) - 1)
            called, caller = frames[place], frames[max(0, place - 1)]
            if called.code in self._loop and within is not None:
                return hits
            if is_library(called.code) and own and caller is own[-1] and caller.code.co_name == _TOP_LEVEL:
                line = _hit(caller, within)
                return [line._replace(is_own=within is None), _hit(called, within or line.row.name, caller)]
            hits.append(_hit(called, within, caller if own and caller is own[-1] else None))
        return [*hits[:-1], hits[-1]._replace(is_own=within is None)]


def _in_loader(frames: list[Frame], within: str | None) -> list[Hit]:
    """Datasets, transforms and the user's functions; each line of the user's dataset; and what the last one calls."""
    hits, user = [], None
    for place, frame in enumerate(frames):
        before = frames[place - 1].code if place else None
        is_called_by_dataset = before is None or before.co_name in _FETCHING or not is_library(before)
        if not is_library(frame.code):
            hits.append(_hit(frame, within))
            user = frame
            if frame.code.co_name in _FETCHING:
                hits.append(_line(frame, within))
        elif is_called_by_dataset or frame.code.co_name in (*_FETCHING, *SHARED_METHODS):
            hits.append(_hit(frame, within, user))
    return hits


def _fetching(stack: Stack) -> Stack | None:
    """What a DataLoader runs. A progress bar around it, and its own wait for workers, would only repeat its time."""
    places = {
        frame.code.co_name: place
        for place, frame in enumerate(stack)
        if frame.code.co_filename.endswith(_LOADER_FILES) and frame.code.co_name in (*_NEXT_BATCH, "fetch")
    }
    if "fetch" in places:
        return stack[places["fetch"] + 1 :]
    return tuple(frame for frame in stack[min(places.values()) :] if not is_library(frame.code)) if places else None


def _is_plumbing(code: CodeType) -> bool:
    if code.co_name.endswith("comp>") or code.co_name == "<genexpr>":
        return True
    is_wrapper = code.co_name in _PLUMBING or code.co_name.endswith("_wrapper")
    return is_library(code) and (is_wrapper or code.co_filename.endswith(_PLUMBING_FILES))


def _hit(frame: Frame, within: str | None, user: Frame | None = None) -> Hit:
    code = frame.code
    if code.co_name == _TOP_LEVEL:
        return _line(frame, within)
    at = user if user and is_library(code) else frame
    row = Row(frame.owner or function_name(code), location(code, code.co_firstlineno), within)
    return Hit(row, location(at.code, at.line))


def _line(frame: Frame, within: str | None) -> Hit:
    where = location(frame.code, frame.line)
    return Hit(Row(f"{Path(frame.code.co_filename).name}:{frame.line}", where, within), where)
