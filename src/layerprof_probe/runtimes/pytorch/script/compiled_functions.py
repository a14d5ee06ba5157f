"""Follows what a script compiles: each call of a compiled function is a model's call."""

from __future__ import annotations

import functools
import inspect
import sys
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from threading import get_ident
from types import FunctionType, ModuleType
from typing import Any

import torch
from torch.compiler import is_dynamo_compiling

from ....loading.frames import callers
from ....script.calls import Call, Priority, Signal, site_of
from ....script.observer import COMPILING, Observer
from ....script.patching import Function, Unpickled
from .. import patches, private_api, tensors
from ..compiled import Compiler
from ..modules import is_module
from .roots import Roots, described_inputs


class _Function:
    """What is known of one compiled function."""

    def __init__(self, source: Any) -> None:
        self.source, self.name = source, getattr(source, "__name__", type(source).__name__)
        self.has_model = self.has_optimizer = self.was_called = False
        #: In its latest call, and so far in the one under way.
        self.backward_passes = self.passes_so_far = 0


class CompiledFunctions:
    def __init__(self, observer: Observer, roots: Roots) -> None:
        self._observer, self._roots = observer, roots
        self._running: _Function | None = None
        self._began_ns = 0

    def compile(self, original: Function, model: Any = None, /, **options: Any) -> Any:
        """In place of `torch.compile`, which calls itself again when it is used as a decorator with options."""
        model = options.pop("model", model)
        if model is None:
            return original(**options)
        self._observer.do(self._follow_compiler)
        compiled = original(model, **options)
        is_a_modules_call = getattr(model, "__name__", "") == "_call_impl"
        return self._followed(compiled, model) if inspect.isfunction(compiled) and not is_a_modules_call else compiled

    def mark_backward(self, has_ended: bool) -> None:
        """Compiled code does not tell when an optimizer steps. What follows the last backward pass is taken as that."""
        function = self._running
        if function is None or not self._observer.is_followed:
            return
        function.passes_so_far += has_ended
        is_update = function.has_optimizer and function.passes_so_far == function.backward_passes
        after = "optimizer" if is_update else "forward"
        self._observer.do(lambda: self._observer.change_phase(after if has_ended else "backward"))

    def _follow_compiler(self) -> None:
        if self._roots.compiler is None:
            self._roots.compiler = Compiler(self._roots.path_of, [], self._observer.cleanup)
            private_api.on_compilation(self._compilation_begins, self._compilation_ends, self._observer.cleanup)

    def _compilation_begins(self) -> None:
        """A profiler would record the compiler's own operators."""
        self._observer.do(lambda: self._observer.interrupt_step(COMPILING))
        self._began_ns = self._observer.timer.clock()

    def _compilation_ends(self) -> None:
        elapsed_ns = self._observer.timer.clock() - self._began_ns
        self._observer.do(lambda: self._observer.has_compiled(elapsed_ns))
        if self._roots.compiler and self._observer.is_starting_up:
            self._roots.compiler.count_as_first(elapsed_ns)

    def _followed(self, compiled: Function, source: Any) -> Function:
        ours: Any = Unpickled(
            call=functools.partial(self._call, _Function(source), compiled), is_inside=private_api.compiler_callback
        )

        @functools.wraps(compiled)
        def call(*args: Any, **kwargs: Any) -> Any:
            if is_dynamo_compiling() or ours is None or ours.is_inside():
                return compiled(*args, **kwargs)
            return ours.call(args, kwargs)

        private_api.never_compile(call)
        return call

    def _call(self, function: _Function, compiled: Function, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        observer = self._observer
        if not observer.is_on or get_ident() in patches.threads_inside or observer.is_in_model:
            return compiled(*args, **kwargs)

        def work(is_followed: bool) -> Any:
            if not is_followed:
                return compiled(*args, **kwargs)
            self._running, function.passes_so_far = function, 0
            try:
                return patches.inside(True, compiled, *args, **kwargs)
            finally:
                self._running, function.backward_passes = None, function.passes_so_far
                observer.amend(lambda call: _as_seen(function, call))

        return observer.around(lambda: self._describe(function, args, kwargs), work)

    def _describe(self, function: _Function, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Call | None:
        if self._observer.is_loading_data:
            return None
        inputs = list(tensors.within((args, kwargs)))
        reached = [] if function.was_called else list(_reachable(function.source, [*args, *kwargs.values()]))
        function.was_called = True
        for each in reached:
            if is_module(each):
                function.has_model = True
                if not self._roots.find(each):
                    self._roots.add(each, callers(sys._getframe()))
                self._roots.follow_moves(self._observer, each, inputs, is_new=True)
            function.has_optimizer |= issubclass(type(each), torch.optim.Optimizer)
        self._roots.follow_moves(self._observer, None, inputs, is_new=False)
        site = site_of(sys._getframe())
        signal = Signal((function, site), Priority.MODEL, f"call of {function.name}")
        shapes = tuple(tuple(tensors.shape(each)) for each in inputs)
        call = Call(self._roots, "forward", signal, site, shapes, is_evaluation=not torch.is_grad_enabled())
        return _as_seen(function, replace(call, describe_inputs=lambda: described_inputs(None, args, kwargs)))


def _as_seen(function: _Function, call: Call) -> Call:
    assert call.signal
    only_updates = function.has_optimizer and not function.has_model and not call.shapes
    if function.has_optimizer and (function.backward_passes or only_updates):
        call = replace(call, signal=replace(call.signal, priority=Priority.OPTIMIZER))
    phase = "optimizer" if only_updates and not function.backward_passes else "forward"
    return replace(call, phase=phase, has_gradients=function.backward_passes > 0)


def _reachable(function: Any, arguments: list[Any], depth: int = 2) -> Iterator[Any]:
    """What a function is given or names, with the attributes that it names of those. No code is run for that."""
    found = [*arguments, function.__self__] if inspect.ismethod(function) else list(arguments)
    function = inspect.unwrap(function.__func__ if inspect.ismethod(function) else function)
    names = function.__code__.co_names if inspect.isfunction(function) else ()
    found += [function.__globals__.get(name) for name in names]
    for cell in getattr(function, "__closure__", None) or ():
        # A variable that has no value yet.
        with suppress(ValueError):
            found.append(cell.cell_contents)
    for each in found:
        yield each
        if type(each) is FunctionType:
            yield from _reachable(each, [], depth - 1) if depth else ()
        elif type(each).__dictoffset__ and not issubclass(type(each), (ModuleType, type)) and not is_module(each):
            attributes = object.__getattribute__(each, "__dict__")
            yield from (attributes[name] for name in names if name in attributes)
