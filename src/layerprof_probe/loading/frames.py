"""Whose code a frame runs, and what the script calls an object."""

from __future__ import annotations

import functools
import gc
import inspect
import itertools
import operator
import os
import re
import sys
import sysconfig
from collections.abc import Callable, Iterator
from pathlib import Path
from types import CodeType, FrameType
from typing import Any

from ..runtimes import specs

#: Further out, a frame is unlikely to hold the model.
MOST_FRAMES = 60
_PROBE = Path(__file__).parent.parent
_OUR_FOLDERS = (f"{_PROBE}{os.sep}", f"{_PROBE.with_name('layerprof')}{os.sep}")
_LAUNCHER = str(_PROBE.with_name("__main__.py"))
_LIBRARY_FOLDERS = (sysconfig.get_path("stdlib") + os.sep, "site-packages", "dist-packages", "<frozen")


def running_frames(thread: int) -> list[FrameType]:
    """Another thread's, innermost first."""
    frames: list[Any] = list(filter(None, [_uncollected(sys._current_frames).get(thread)]))
    # The list grows as it is read, so that the whole walk is one call.
    callers = itertools.takewhile(bool, map(operator.attrgetter("f_back"), frames))
    _uncollected(functools.partial(frames.extend, callers))
    return frames


def running_threads() -> set[int]:
    """Those that are in Python's code, whoever started them."""
    return set(_uncollected(sys._current_frames))


def _uncollected(native_call: Callable[[], Any]) -> Any:
    """In Python 3.11 any allocation may start a collection, which lets other threads run.

    Within a look at a thread's frames, that can deadlock the process (CPython issue 106883), or free the frame that is
    being read. No other thread runs between these three calls, so the script never sees the collector off.
    """
    if sys.version_info[:2] != (3, 11) or not gc.isenabled():
        return native_call()
    # The result may hold this frame. As a variable of it, it would keep all threads' frames until the next collection.
    return tuple(map(operator.call, (gc.disable, native_call, gc.enable)))[1]


def is_ours(code: CodeType) -> bool:
    return is_our_file(code.co_filename)


@functools.cache
def is_our_file(file: str) -> bool:
    return file.startswith(_OUR_FOLDERS) or file == _LAUNCHER


def is_library(code: CodeType) -> bool:
    return is_in_library(code.co_filename)


@functools.cache
def is_in_library(file: str) -> bool:
    return bool(_library_paths().search(file))


@functools.cache
def _library_paths() -> re.Pattern[str]:
    generated = [part.replace("/", os.sep) for spec in specs() for part in spec.generated_files]
    return re.compile("|".join(map(re.escape, (*_LIBRARY_FOLDERS, *generated))))


def location(code: CodeType, line: int) -> str:
    """With the whole path, which layerprof shortens."""
    return f"{code.co_filename}:{line}"


def function_name(code: CodeType) -> str:
    # Python 3.11 added the qualified name.
    return re.sub(r"<(locals|\w+comp|genexpr)>\.", "", getattr(code, "co_qualname", code.co_name))


def frames_from(frame: FrameType | None) -> Iterator[FrameType]:
    """Outward."""
    while frame is not None:
        yield frame
        frame = frame.f_back


def callers(frame: FrameType | None) -> list[FrameType]:
    """Innermost first, without our own."""
    found: list[FrameType] = []
    while frame is not None and len(found) < MOST_FRAMES:
        if not is_ours(frame.f_code):
            found.append(frame)
        frame = frame.f_back
    return found


def variables(frame: FrameType) -> dict[str, Any]:
    """Its local variables and, in the user's own code, the global ones."""
    snapshot = _uncollected(functools.partial(getattr, frame, "f_locals"))
    found = dict(snapshot)
    # Before Python 3.13 a function keeps this snapshot, and with it tensors that the script has let go of.
    if frame.f_code.co_flags & inspect.CO_OPTIMIZED and type(snapshot) is dict:
        snapshot.clear()
    return found if is_library(frame.f_code) else {**frame.f_globals, **found}


def owner_of(frame: FrameType) -> Any:
    """A method's own object, whatever its first parameter is called."""
    code = frame.f_code
    return variables(frame).get(code.co_varnames[0]) if code.co_argcount else None


def name_of(thing: object, frames: list[FrameType]) -> str | None:
    """The outermost variable that holds it, else an attribute of a method's own object."""
    scopes = [variables(frame) for frame in reversed(frames)]
    own = [scope for scope, frame in zip(scopes, reversed(frames)) if not is_library(frame.f_code)]
    attributes = [getattr(scope.get("self"), "__dict__", {}) for scope in scopes]
    names = (name for scope in (*own, *attributes) for name, value in list(scope.items()) if value is thing)
    return next((name for name in names if name not in ("self", "_") and not name.strip("_").isdecimal()), None)


def users_line(frame: FrameType | None) -> str | None:
    """The innermost line of the user's own code on a stack."""
    while frame is not None and (is_ours(frame.f_code) or is_library(frame.f_code)):
        frame = frame.f_back
    return frame and location(frame.f_code, frame.f_lineno)
