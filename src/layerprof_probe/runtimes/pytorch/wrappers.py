"""What is done around a module's call in each pass."""

from __future__ import annotations

import time
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from threading import get_ident
from typing import Any

from . import MARK, CallShapes, open_ranges, patches, tensors
from .patches import Function
from .private_api import span


class Calls:
    """The calls of the step under way. Its methods are the ways to wrap one."""

    def __init__(self) -> None:
        #: Is given what each call returns, in the pass that keeps shapes.
        self.see_outputs: Callable[[int, list[Any]], None] = lambda index, outputs: None
        #: The end, the start and the index of each timed call.
        self.timers: list[int] = []
        #: The index of each marked call.
        self.marked: list[int] = []
        #: In the order in which calls begin. None are added while `wants_shapes` is off.
        self.shapes: list[CallShapes] = []
        self.wants_shapes = True
        self.thread = get_ident()
        #: The indexes that were called in another thread.
        self.elsewhere: set[int] = set()

    def forwards_timed(self, modules: Mapping[int, Any]) -> AbstractContextManager[None]:
        """For modules, by their indexes: as `timing`, in the patch itself, since one more function doubles the cost."""
        return patches.forwards_timed(modules, patches.Timers(self.timers.extend, self.thread), self.elsewhere)

    def timing(self, call: Function, index: int) -> Function:
        clock, extend = time.perf_counter_ns, self.timers.extend

        def timed(*args: Any, **kwargs: Any) -> Any:
            if get_ident() != self.thread:
                self.elsewhere.add(index)
            start = clock()
            try:
                return call(*args, **kwargs)
            finally:
                extend((clock(), start, index))

        return timed

    def marking(self, call: Function, index: int) -> Function:
        """Puts each call in the profiler's trace, around its operators."""
        label, append = f"{MARK}{index}", self.marked.append

        def marked(*args: Any, **kwargs: Any) -> Any:
            append(index)
            with span(label):
                return call(*args, **kwargs)

        open_ranges.holds_range(marked)
        return marked

    def shaping(self, call: Function, index: int) -> Function:
        """Marks each call, and keeps its tensors' shapes."""
        marked = self.marking(call, index)

        def shaped(*args: Any, **kwargs: Any) -> Any:
            if not self.wants_shapes:
                return marked(*args, **kwargs)
            shapes = CallShapes(index, [tensors.shape(x) for x in tensors.within((args, kwargs))])
            self.shapes.append(shapes)
            result = marked(*args, **kwargs)
            outputs = list({id(x): x for x in tensors.within(result)}.values())
            # A generated kernel returns nothing: it writes to buffers among its arguments.
            if outputs:
                shapes.output_shapes = [tensors.shape(x) for x in outputs]
                shapes.output_bytes = sum(map(tensors.size_bytes, outputs))
                shapes.dtype = tensors.dtype_name(outputs[0])
                self.see_outputs(index, outputs)
            return result

        return shaped
