"""Keeps a range that began in one run of the profiler from ending in a later one.

PyTorch would write its end into memory that the first run has freed, which corrupts the heap (2.13 and before). So a
`record_function` is ended as the run stops. Any other range lasts as long as a frame, and the next run waits for that.
"""

from __future__ import annotations

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from threading import get_ident
from types import FrameType

# TorchScript compiles `record_function` from its source but with the names of the module that patches it.
from typing import Any, Optional  # noqa: F401
from weakref import WeakValueDictionary

import torch

from ...loading.frames import frames_from
from ...script.patching import Function, patched
from . import private_api

#: Of the functions within which a range is open that cannot be ended early.
_HOLDERS = {getattr(function, "__code__", None) for function in private_api.CALL_OPERATORS}
#: By the thread of each run that is on: the ranges that have begun there, by their ids.
_begun: dict[int, WeakValueDictionary[int, Any]] = {}
_is_patched = False


def holds_range(function: Function) -> None:
    _HOLDERS.add(function.__code__)


@contextmanager
def ranges_noted() -> Iterator[None]:
    """A patch that reads its caller's frame must come after this one."""
    global _is_patched
    if _is_patched:
        yield
        return
    _is_patched = True
    try:
        with patched(torch.autograd.profiler.record_function, "__enter__", _noting):
            yield
    finally:
        _is_patched = False


@contextmanager
def ended_with_run() -> Iterator[None]:
    """Within a run of the profiler."""
    thread = get_ident()
    begun = _begun.setdefault(thread, WeakValueDictionary())
    try:
        with ranges_noted():
            yield
    finally:
        _begun.pop(thread, None)
        for range_ in reversed(list(begun.values())):
            private_api.end_range(range_)
        # Only a debugger reads this flag. A reference to the frame would keep its tensors alive.
        for frame in _holding_frames():
            frame.f_trace_lines = False


def is_left_from_earlier_run() -> bool:
    return any(not frame.f_trace_lines for frame in _holding_frames())


def would_outlast_run() -> bool:
    return bool(_holding_frames())


def _holding_frames() -> list[FrameType]:
    return [frame for frame in frames_from(sys._getframe(1)) if frame.f_code in _HOLDERS]


def _noting(original: Function) -> Function:
    def enter(range_: Any) -> Any:
        result = original(range_)
        if (begun := _begun.get(get_ident())) is not None:
            begun[id(range_)] = range_
        return result

    private_api.never_compile(enter)
    return enter
