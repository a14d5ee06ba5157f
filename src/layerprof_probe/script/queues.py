"""A queue that the user's loop takes from is a loader: its producers get ahead whenever the loop is held up."""

from __future__ import annotations

import functools
import sys
from typing import TYPE_CHECKING, Any

from ..loading.frames import is_library
from ..protocol.messages import QUEUE_GET, RangeKind
from .patching import Function, patched
from .schedule import Loader

if TYPE_CHECKING:
    from .observer import Observer

#: Each module's `Queue`, with the attribute that has its size.
_QUEUES = {"queue": "maxsize", "multiprocessing.queues": "_maxsize"}
#: A queue with no limit, or a higher one, is taken to get this far ahead.
MOST_QUEUED = 16
_RANGE = (QUEUE_GET, RangeKind.DATA)


def watch(observer: Observer) -> None:
    for module in _QUEUES:
        observer.on_import(module, functools.partial(_patch, observer, module))


def _is_between_models(observer: Observer) -> bool:
    """In the loop's own thread. A server's main thread may wait for its workers' answers, which is in no step."""
    is_serving = observer.loops.main is not None and observer.loops.main.signal.is_request
    return observer.is_followed and not (is_serving or observer.is_in_model or observer.is_loading_data)


def _patch(observer: Observer, module: str) -> None:
    def wrap(original: Function) -> Function:
        def get(queue: Any, block: bool = True, timeout: float | None = None) -> Any:
            if not (block and _is_between_models(observer)) or is_library(sys._getframe(1).f_code):
                return original(queue, block, timeout)
            # A producer that waits for room has one more.
            size = getattr(queue, _QUEUES[module], 0)
            observer.loops.loader = Loader(workers=1, queued=size + 1 if 0 < size < MOST_QUEUED else MOST_QUEUED)
            observer.open_range(_RANGE)
            try:
                return original(queue, block, timeout)
            finally:
                observer.close_range(_RANGE)

        return get

    observer.cleanup.enter_context(patched(sys.modules[module].Queue, "get", wrap))
