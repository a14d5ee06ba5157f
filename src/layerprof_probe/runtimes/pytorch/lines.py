"""Marks in the profiler's trace which line of the user's code, or of a library's model, is running."""

from __future__ import annotations

import math
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from threading import get_ident
from types import CodeType, FrameType
from typing import Any

import torch

from ...loading.frames import frames_from, is_library, is_ours, location
from . import LINE
from .private_api import compiler_callback, never_compile, span

#: A step that runs more lines than this has no locations for the rest.
MOST_MARKS = 50_000
#: Tracing slows pure Python up to 100 times. Between models it pauses after so many calls and lines, until the next.
MOST_EVENTS_OUTSIDE = 2000
_TORCH = str(Path(torch.__file__).parent / "_")[:-1]


class Lines:
    def __init__(self) -> None:
        #: The number of each line that has been marked. None stands for an unknown one.
        self.numbers: dict[str | None, int] = {}
        #: For what no line calls, such as the children of a bare Sequential.
        self.otherwise: str | None = None
        #: Whether the frames that are running when tracing starts are the script's loop, and so count.
        self.has_outer_frames = False
        self._is_wanted: dict[CodeType, bool] = {}
        self._outer: set[int] = set()
        self._marks_left = 0
        self._events_left = math.inf
        self._paused_thread: int | None = None
        self._latest: tuple[int, str | None] | None = None

    @contextmanager
    def tracing(self) -> Iterator[None]:
        """A debugger, or a tool for coverage, keeps its place."""
        if sys.gettrace() is not None:
            yield
            return
        self._marks_left, self._events_left, self._latest = MOST_MARKS, math.inf, None
        self._outer = set() if self.has_outer_frames else set(map(id, frames_from(sys._getframe())))
        self._start()
        try:
            yield
        finally:
            self._stop()

    def mark_caller(self) -> None:
        if self._marks_left:
            self._mark(self._innermost(sys._getframe()))

    def change_phase(self, is_outside_models: bool) -> None:
        self._events_left = MOST_EVENTS_OUTSIDE if is_outside_models else math.inf
        if self._paused_thread == get_ident() and sys.gettrace() is None:
            self._start()
        self.mark_caller()

    def _start(self) -> None:
        self._paused_thread = None
        for frame in filter(self._wants, frames_from(sys._getframe())):
            frame.f_trace = self._within
        sys.settrace(self._at_call)

    def _switch_off(self) -> None:
        if sys.gettrace() == self._at_call:
            sys.settrace(None)
            for frame in frames_from(sys._getframe()):
                frame.f_trace = None

    def _stop(self) -> None:
        self._marks_left, self._paused_thread = 0, None
        self._switch_off()

    def _goes_on(self) -> bool:
        """Counts one event of the trace."""
        self._events_left -= 1
        if self._events_left < 0 and self._marks_left:
            self._paused_thread = get_ident()
            self._mark(None)
            self._switch_off()
        return self._events_left >= 0 and self._marks_left > 0

    def _wants(self, frame: FrameType) -> bool:
        code = frame.f_code
        if code not in self._is_wanted:
            is_model = code.co_name == "forward" and not code.co_filename.startswith((_TORCH, "<"))
            self._is_wanted[code] = not is_ours(code) and (is_model or not is_library(code))
        return self._is_wanted[code] and id(frame) not in self._outer

    def _innermost(self, frame: FrameType | None) -> FrameType | None:
        return next(filter(self._wants, frames_from(frame)), None)

    def _at_call(self, frame: FrameType, event: str, argument: Any) -> Any:
        # The compiler would compile whatever this went on to call.
        if compiler_callback():
            return None
        return self._within if self._goes_on() and self._wants(frame) else None

    def _within(self, frame: FrameType, event: str, argument: Any) -> Any:
        if not compiler_callback() and self._goes_on():
            self._mark(self._innermost(frame.f_back) if event == "return" else frame)
        return self._within

    def _mark(self, frame: FrameType | None) -> None:
        where = location(frame.f_code, frame.f_lineno) if frame else self.otherwise
        # A comprehension runs one line for each of its items.
        if self._latest == (latest := (get_ident(), where)):
            return
        self._latest = latest
        self._marks_left -= 1
        if not self._marks_left:
            where = None
            self._stop()
        with span(f"{LINE}{self.numbers.setdefault(where, len(self.numbers))}"):
            pass


never_compile(Lines._at_call)
never_compile(Lines._within)
