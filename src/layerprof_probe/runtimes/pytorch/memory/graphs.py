"""Reads autograd's graphs, in ways that run nothing again and raise nothing."""

from __future__ import annotations

import functools
import heapq
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

import torch

from .. import private_api, tensors

#: That of a node which only adds to a weight's gradient.
_NO_NUMBER = 2**62
_WEIGHT_VIEWS = ("TBackward", "ToCopyBackward", "TransposeBackward")


def newest_first(arrays: Sequence[Any]) -> Iterator[tuple[int, Any]]:
    """Each node with its number. A node is touched only when the one after it has been taken."""
    waiting: list[tuple[int, int, Any]] = []
    seen: dict[int, Any] = {}

    def add(node: Any) -> None:
        if node is not None and id(node) not in seen and (own := number(node)) < _NO_NUMBER:
            seen[id(node)] = node
            heapq.heappush(waiting, (-own, id(node), node))

    for array in arrays:
        add(node_of(array))
    while waiting:
        own, _, node = heapq.heappop(waiting)
        yield -own, node
        for earlier, _ in node.next_functions:
            add(earlier)


def node_of(array: Any) -> Any:
    """Asking a view whose base has changed may raise."""
    with suppress(RuntimeError):
        return array.grad_fn
    return None


def number(node: Any) -> int:
    return private_api.sequence_number(node)


def saved(node: Any) -> list[Any]:
    found = tensors.within(list(getattr(node, "__dict__", {}).values()))
    kind: Any = type(node)
    for name in _saved_names(kind):
        with suppress(RuntimeError, AttributeError):
            value = getattr(node, name)
            found += [each.data for each in (value if isinstance(value, (tuple, list)) else [value])]
    return [each for each in found if isinstance(each, torch.Tensor)]


@functools.cache
def _saved_names(kind: type) -> list[str]:
    return [name for name in dir(kind) if name.startswith(private_api.SAVED_AS_IT_IS)]


def weight_of(node: Any) -> Any:
    """One that it takes as it is, or transposed or cast."""
    inputs = [each for each, _ in node.next_functions if each is not None]
    once_removed = [each.next_functions[0][0] for each in inputs if each.name().startswith(_WEIGHT_VIEWS)]
    variables = (getattr(each, "variable", None) for each in (*inputs, *once_removed))
    return next((each for each in variables if isinstance(each, torch.nn.Parameter)), None)
