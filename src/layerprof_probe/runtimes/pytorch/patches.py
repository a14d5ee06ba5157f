"""Reaches modules' calls through their classes, so that a copy or a pickle of a module carries nothing of ours.

Hooks would cost several times more, and turn off fused fast paths. What these functions use is global, because
torch.compile traces through them, and would compile again for each closure.
"""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from threading import get_ident
from time import perf_counter_ns
from typing import Any

import torch
from torch.compiler import is_dynamo_compiling

from .private_api import compiler_callback, never_compile

Function = Callable[..., Any]
#: Gives a function that calls the first argument, and records the call under the second.
Wrap = Callable[[Function, int], Function]


@dataclass(frozen=True)
class Timers:
    """Timing is done in the patch itself, since one more function would double its cost."""

    #: By the id of the module.
    indexes: Mapping[int, int] = field(default_factory=dict)
    #: Is given the end, the start and the index of each call.
    log: Callable[[tuple[int, int, int]], None] = lambda reading: None
    #: Calls in other threads take their routes.
    thread: int = 0


#: What `Module.__call__` was.
_original: Function = torch.nn.Module.__call__
#: What to call in its place: by the id of the module, and for any other module.
_routes: Mapping[int, Function] = {}
_otherwise: Function = _original
_timers = Timers()
#: Is given each call of a module that is inside no other, while the user's own code is being recorded.
_gate: Function | None = None
#: The threads that are inside a call, and whether that call is recorded.
threads_inside: dict[int, bool] = {}


def _call(self: Any, /, *args: Any, **kwargs: Any) -> Any:
    if is_dynamo_compiling() or compiler_callback():
        return _original(self, *args, **kwargs)
    if _gate is not None:
        is_recorded = threads_inside.get(get_ident())
        if not is_recorded:
            return _original(self, *args, **kwargs) if is_recorded is False else _gate(self, args, kwargs)
    timers = _timers
    index = timers.indexes.get(id(self))
    if index is None or get_ident() != timers.thread:
        return _routes.get(id(self), _otherwise)(self, *args, **kwargs)
    start = perf_counter_ns()
    try:
        return _original(self, *args, **kwargs)
    finally:
        timers.log((perf_counter_ns(), start, index))


def is_compiled_code() -> bool:
    return is_dynamo_compiling() or bool(compiler_callback())


never_compile(_call)
never_compile(is_compiled_code)


def plain_call() -> Function:
    """A module's call, as it is without us. Another library may have patched it too."""
    return _original if torch.nn.Module.__call__ is _call else torch.nn.Module.__call__


@contextmanager
def calls_routed(
    routes: Mapping[int, Function], timers: Timers | None = None, otherwise: Function | None = None
) -> Iterator[None]:
    """A model that is compiled meanwhile keeps the patch, which afterwards only passes its calls on."""
    global _original, _routes, _otherwise, _timers
    was_patched, before = torch.nn.Module.__call__ is _call, (_routes, _otherwise, _timers)
    _original = plain_call()
    _routes, _otherwise, _timers = routes, otherwise or (_otherwise if was_patched else _original), timers or Timers()
    torch.nn.Module.__call__ = _call
    try:
        yield
    finally:
        _routes, _otherwise, _timers = before if was_patched else ({}, _original, Timers())
        if not was_patched and torch.nn.Module.__call__ is _call:
            torch.nn.Module.__call__ = _original


@contextmanager
def outermost_calls_given_to(gate: Function) -> Iterator[None]:
    global _gate
    with calls_routed({}):
        _gate = gate
        try:
            yield
        finally:
            _gate = None


def inside(is_recorded: bool, function: Function, /, *args: Any, **kwargs: Any) -> Any:
    """Calls the function. No call of a module within it is an outermost one."""
    thread = get_ident()
    before, threads_inside[thread] = threads_inside.get(thread), is_recorded
    try:
        return function(*args, **kwargs)
    finally:
        if before is None:
            del threads_inside[thread]
        else:
            threads_inside[thread] = before


def routed_call(module: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    return inside(True, _call, module, *args, **kwargs)


@contextmanager
def forwards_wrapped(modules: Mapping[int, Any], wrap: Wrap) -> Iterator[None]:
    """For modules whose `forward` is called directly, which `Module.__call__` never sees. They are given by index."""
    forwards = {kind: inspect.getattr_static(kind, "forward") for kind in set(map(type, modules.values()))}
    routes: dict[type, dict[int, Function]] = {kind: {} for kind in forwards if inspect.isfunction(forwards[kind])}
    for index, module in modules.items():
        if type(module) in routes:
            routes[type(module)][id(module)] = wrap(forwards[type(module)], index)
    with ExitStack() as stack:
        for kind, by_id in routes.items():
            if "forward" in vars(kind):
                stack.callback(setattr, kind, "forward", forwards[kind])
            else:
                stack.callback(delattr, kind, "forward")
            stack.callback(by_id.clear)
            kind.forward = _routed(forwards[kind], by_id)  # type: ignore[attr-defined]
        yield


def _routed(plain: Function, routes: Mapping[int, Function]) -> Function:
    # Libraries read the signature of `forward` to decide what to pass it.
    @functools.wraps(plain)
    def forward(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        if is_dynamo_compiling() or compiler_callback():
            return plain(self, *args, **kwargs)
        return routes.get(id(self), plain)(self, *args, **kwargs)

    never_compile(forward)
    return forward
