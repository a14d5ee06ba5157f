"""Flax's modules as functions. Flax is used only if the user's code has imported it."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import jax


def is_linen(value: Any) -> bool:
    linen = sys.modules.get("flax.linen")
    return linen is not None and isinstance(value, linen.Module)


def is_stateful(value: Any) -> bool:
    """Whether it is an object of NNX's that a call may change: a module, an optimizer or a source of random keys."""
    nnx = sys.modules.get("flax.nnx")
    return nnx is not None and isinstance(value, nnx.Pytree)


def cloned(objects: list[Any], change: Callable[[Any], Any] | None = None) -> list[Any]:
    """NNX objects that share with each other what these share. Their arrays are the same, or are changed ones."""
    if not objects:
        return []
    nnx = sys.modules["flax.nnx"]
    clones = nnx.clone(objects)
    if change:
        graph, state = nnx.split(clones)
        clones = nnx.merge(graph, jax.tree.map(change, state))
    return clones


@contextmanager
def scoped_modules(method: str) -> Iterator[None]:
    """NNX opens no scope for a module, as Linen does. Within this, `__call__` and the named method open one.

    A scope is only a name on what is traced, so the compiled program is the same.
    """
    nnx, scopes = sys.modules.get("flax.nnx"), _Scopes()
    with ExitStack() as stack:
        for kind in _subclasses(nnx.Module) if nnx else ():
            for name in {"__call__", method} & vars(kind).keys():
                stack.callback(setattr, kind, name, vars(kind)[name])
                setattr(kind, name, scopes.around(vars(kind)[name]))
        yield


def _subclasses(kind: type) -> set[type]:
    children: list[type] = kind.__subclasses__()
    return {each for child in children for each in (child, *_subclasses(child))}


class _Scopes:
    """NNX's transformations rebuild the modules that they are given, so a path is found only when one is called."""

    def __init__(self) -> None:
        #: For each call under way: its module, and by id the path from that to each one inside it.
        self._calls: list[tuple[Any, dict[int, str]]] = []

    def around(self, method: Any) -> Callable[..., Any]:
        @functools.wraps(method)
        def scoped(module: Any, *args: Any, **keywords: Any) -> Any:
            with self._inside(module):
                return method.__get__(module, type(module))(*args, **keywords)

        return scoped

    @contextmanager
    def _inside(self, module: Any) -> Iterator[None]:
        if self._calls and self._calls[-1][0] is module:
            yield
            return
        known = (paths[id(module)] for _, paths in reversed(self._calls) if id(module) in paths)
        name = next(known, type(module).__name__)
        inner = sys.modules["flax.nnx"].iter_modules(module)
        self._calls.append((module, {id(each): "/".join(map(str, path)) for path, each in inner if path}))
        try:
            with jax.named_scope(name):
                yield
        finally:
            self._calls.pop()
