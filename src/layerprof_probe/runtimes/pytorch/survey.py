"""Finds out how a model's modules are called, and what a step ran."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from ..base import Work
from . import patches, tensors
from .patches import Function, Wrap

# Far quicker than asking the profiler for its events one by one.
_OPERATOR = re.compile(rb'"cpu_op",\s*"name":\s*"([^"]*)')
_SHAPES = re.compile(rb'"Input Dims":([^"}]*)')


def of_trace(content: bytes, parts: frozenset[int]) -> Work:
    """From the profiler's file. Order is left out, since threads may change it."""
    names, shapes = Counter(_OPERATOR.findall(content)), Counter(_SHAPES.findall(content))
    size = sum(count * sum(map(int, re.findall(rb"\d+", text))) for text, count in shapes.items())
    return Work(hash((frozenset(names.items()), frozenset(shapes.items()))), parts, size)


class Watch:
    """One step's calls of modules, with their shapes. It needs no profiler."""

    def __init__(self) -> None:
        #: The modules whose `forward` was called directly.
        self.direct: set[int] = set()
        self.has_nested_tensors = False
        self._calls: list[tuple[int, ...]] = []
        self._open: Counter[int] = Counter()

    @contextmanager
    def on(self, modules: Mapping[int, Any], in_step: Callable[[Wrap], Wrap]) -> Iterator[None]:
        routes = {id(module): self._call(patches.plain_call(), index) for index, module in modules.items()}
        with patches.calls_routed(routes), patches.forwards_wrapped(modules, in_step(self._forward)):
            yield

    def work(self) -> Work:
        parts, size = frozenset(call[0] for call in self._calls), sum(sum(call[1:]) for call in self._calls)
        return Work(hash(tuple(sorted(self._calls))), parts, size)

    def _call(self, call: Function, index: int) -> Function:
        def watched(*args: Any, **kwargs: Any) -> Any:
            inputs = list(tensors.within((args, kwargs)))
            self.has_nested_tensors |= any(x.is_nested for x in inputs)
            sizes = (size for x in inputs for size in tensors.shape(x))
            self._calls.append((index, *sizes))
            self._open[index] += 1
            try:
                return call(*args, **kwargs)
            finally:
                self._open[index] -= 1

        return watched

    def _forward(self, forward: Function, index: int) -> Function:
        def watched(*args: Any, **kwargs: Any) -> Any:
            if self._open[index]:
                return forward(*args, **kwargs)
            self.direct.add(index)
            return self._call(forward, index)(*args, **kwargs)

        return watched
