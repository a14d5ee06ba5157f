"""Reaches modules' calls through their classes, so that a copy or a pickle of a module carries nothing of ours.

Hooks would cost several times more, and turn off fused fast paths. What these functions use is global, because
torch.compile traces through them, and would compile again for each closure.
"""

from __future__ import annotations

import functools
import inspect
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from threading import get_ident
from time import perf_counter_ns
from typing import Any

import torch
from torch.compiler import is_dynamo_compiling

from ...script.patching import Unpickled
from .private_api import compiler_callback, has_hooks, never_compile

Function = Callable[..., Any]
#: Gives a function that calls the first argument, and records the call under the second.
Wrap = Callable[[Function, int], Function]


@dataclass(frozen=True)
class Timers:
    #: Is given the end, the start and the index of each call.
    log: Callable[[tuple[int, int, int]], None]
    #: The thread that runs the step.
    thread: int


#: What `Module.__call__` was.
_original: Function = torch.nn.Module.__call__
#: What to call in its place: by the id of the module, and for any other module.
_routes: Mapping[int, Function] = {}
_otherwise: Function = _original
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
    return _routes.get(id(self), _otherwise)(self, *args, **kwargs)


never_compile(_call)


def plain_call() -> Function:
    """A module's call, as it is without us. Another library may have patched it too."""
    return _original if torch.nn.Module.__call__ is _call else torch.nn.Module.__call__


@contextmanager
def calls_routed(routes: Mapping[int, Function], otherwise: Function | None = None) -> Iterator[None]:
    """A model that is compiled meanwhile keeps the patch, which afterwards only passes its calls on."""
    global _original, _routes, _otherwise
    was_patched, before = torch.nn.Module.__call__ is _call, (_routes, _otherwise)
    _original = plain_call()
    _routes, _otherwise = routes, otherwise or (_otherwise if was_patched else _original)
    torch.nn.Module.__call__ = _call
    try:
        yield
    finally:
        _routes, _otherwise = before if was_patched else ({}, _original)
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

    def routed(plain: Function, indexes: dict[int, int]) -> tuple[Function, dict[int, Any]]:
        routes = {key: wrap(plain, index) for key, index in indexes.items()}
        return _routed(plain, routes), routes

    with _forwards_replaced(modules, routed):
        yield


@contextmanager
def forwards_timed(modules: Mapping[int, Any], timers: Timers, elsewhere: set[int]) -> Iterator[None]:
    """PyTorch takes a few microseconds to reach a module's `forward`, which are then the framework's."""

    def timed(plain: Function, indexes: dict[int, int]) -> tuple[Function, dict[int, Any]]:
        return _timed(plain, indexes, timers, elsewhere), indexes

    with _forwards_replaced(modules, timed):
        yield


def is_only_forward(module: Any) -> bool:
    """Whether a call of it runs nothing of the user's but its class's `forward`. Its hooks are part of a layer."""
    kind: Any = type(module)
    is_plain = "forward" not in vars(module) and _has_plain_forward(kind)
    return is_plain and not module._compiled_call_impl and not has_hooks(module)


@functools.lru_cache(1024)
def _has_plain_forward(kind: Any) -> bool:
    has_own_call = any("__call__" in vars(each) for each in kind.__mro__ if each is not torch.nn.Module)
    return inspect.isfunction(inspect.getattr_static(kind, "forward")) and not has_own_call


@contextmanager
def _forwards_replaced(
    modules: Mapping[int, Any], replace: Callable[[Function, dict[int, int]], tuple[Function, dict[int, Any]]]
) -> Iterator[None]:
    """`replace` is given a class's `forward` and its modules' indexes by id. Its table is emptied afterwards."""
    by_class: dict[type, dict[int, int]] = defaultdict(dict)
    for index, module in modules.items():
        by_class[type(module)][id(module)] = index
    forwards = {kind: inspect.getattr_static(kind, "forward") for kind in by_class}
    with ExitStack() as stack:
        for kind in filter(lambda kind: inspect.isfunction(forwards[kind]), forwards):
            if "forward" in vars(kind):
                stack.callback(setattr, kind, "forward", forwards[kind])
            else:
                stack.callback(delattr, kind, "forward")
            kind.forward, table = replace(forwards[kind], by_class[kind])  # type: ignore[attr-defined]
            stack.callback(table.clear)
        yield


def _routed(plain: Function, routes: Mapping[int, Function]) -> Function:
    ours: Any = Unpickled(routes=routes, compiler_callback=compiler_callback)

    # Libraries read the signature of `forward` to decide what to pass it.
    @functools.wraps(plain)
    def forward(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        if is_dynamo_compiling() or ours is None or ours.compiler_callback():
            return plain(self, *args, **kwargs)
        return ours.routes.get(id(self), plain)(self, *args, **kwargs)

    never_compile(forward)
    return forward


def _timed(plain: Function, indexes: Mapping[int, int], timers: Timers, elsewhere: set[int]) -> Function:
    ours: Any = Unpickled(indexes=indexes, log=timers.log, thread=timers.thread, elsewhere=elsewhere)
    ours.compiler_callback, ours.inside, ours.times_all = compiler_callback, threads_inside, _gate is None

    @functools.wraps(plain)
    def forward(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        if is_dynamo_compiling() or ours is None or ours.compiler_callback():
            return plain(self, *args, **kwargs)
        index, thread = ours.indexes.get(id(self)), get_ident()
        if index is None or not (ours.times_all or ours.inside.get(thread)):
            return plain(self, *args, **kwargs)
        if thread != ours.thread:
            ours.elsewhere.add(index)
        start = perf_counter_ns()
        try:
            result = plain(self, *args, **kwargs)
        finally:
            end = perf_counter_ns()
            ours.log((end, start, index))
        return result

    never_compile(forward)
    return forward
