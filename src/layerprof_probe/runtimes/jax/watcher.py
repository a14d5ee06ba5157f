"""Tells the observer of a script's calls of jitted functions."""

from __future__ import annotations

import functools
import operator
import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from types import MethodType
from typing import Any

import jax

from ...inputs import described
from ...loading.frames import callers, is_library
from ...protocol.messages import Compilation, Facts
from ...protocol.note_kinds import calls_return_early
from ...script.calls import Call, ModelGroup, Priority, Signal, site_of
from ...script.observer import OWN_PROFILER, Observer
from ...script.patching import Function, patched
from ..base import Context, Recorder
from ..shared.xla_script import CallsRecorder, WaitedResults
from . import OWN_PROGRAM, Recorded, flax_modules
from .call_sites import CallSites
from .workload import COMPILED_EVENT, device_kind, threads_in_use

#: An argument with more arrays than this holds weights, and is no input.
MOST_INPUT_ARRAYS = 4
#: A larger result is not kept alive to be waited for.
SMALL_ELEMENTS = 1024
_COMPILING_EVENTS = "/jax/core/compile/"
_JITTED = type(jax.jit(lambda: None))
#: The methods of an array that wait for it.
_WAITS = {"__array__", "__bool__", "__float__", "__format__", "__int__", "block_until_ready", "item", "tolist"}
_block_until_ready = jax.block_until_ready
_jit, _start_trace, _stop_trace = jax.jit, jax.profiler.start_trace, jax.profiler.stop_trace


class _Recorder(CallsRecorder):
    def __init__(self, context: Context, programs: Programs) -> None:
        super().__init__(context, programs.facts().device == "cpu")
        self._programs = programs

    @contextmanager
    def tracing(self, folder: Path) -> Iterator[None]:
        options = jax.profiler.ProfileOptions()
        options.python_tracer_level = 0
        self._programs.wait()
        _start_trace(folder, profiler_options=options)
        self._programs.is_tracing = True
        try:
            yield
        finally:
            self._programs.is_tracing = False
            _stop_trace()

    def event(self, name: str) -> AbstractContextManager[object]:
        return jax.profiler.TraceAnnotation(name)

    def finish(self) -> Recorded:
        self.context.notes.append(calls_return_early("JAX"))
        return Recorded(self.traces)


class Programs(ModelGroup, WaitedResults):
    runtime = "jax"
    works_in_caller = False

    def __init__(self) -> None:
        super().__init__(_block_until_ready)
        self.is_tracing = False
        self.compiling_ns = self.recompiles = 0

    def recorder(self, context: Context) -> Recorder:
        return _Recorder(context, self)

    def finish_queued_work(self) -> None:
        # Another thread may give an array away meanwhile.
        with suppress(RuntimeError):
            _block_until_ready(jax.live_arrays())

    def facts(self) -> Facts:
        device = jax.local_devices()[0]
        return Facts(
            jax.__version__,
            device=device_kind(device),
            device_name=None if device.platform == "cpu" else device.device_kind,
            threads=threads_in_use(None),
            compilation=Compilation(self.compiling_ns, recompiles=self.recompiles),
        )


class Followed:
    """A jitted function whose calls the watcher hears of. In all else it is that function."""

    def __init__(self, jitted: Any, watcher: Watcher, may_donate: bool) -> None:
        functools.update_wrapper(self, jitted, updated=())
        self.__wrapped__ = getattr(jitted, "__wrapped__", jitted)
        self.jitted, self._watcher, self.may_donate = jitted, watcher, may_donate
        self.was_called = self.has_gradients = False
        self.sites = CallSites()

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._watcher.call(self, args, kwargs)

    def __get__(self, owner: Any, kind: Any = None) -> Any:
        return self if owner is None else MethodType(self, owner)

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "jitted"), name)

    def __reduce__(self) -> Any:
        return operator.itemgetter(0), ((self.jitted,),)

    def __repr__(self) -> str:
        return repr(self.jitted)


def _first_element(array: Any) -> Any:
    return array.ravel()[:1]


_first_element.__name__ = OWN_PROGRAM


class Watcher:
    def __init__(self, observer: Observer) -> None:
        self._observer = observer
        self._programs: Programs | None = None
        self._small_result = _jit(_first_element)
        self._has_met_gradient = self._hears_of_waits = False
        #: Of the arrays that the latest call returned, which are ready together.
        self._latest_ids: set[int] = set()

    def start(self) -> None:
        cleanup = self._observer.cleanup
        for name in ("jit", "pmap"):
            cleanup.enter_context(patched(jax, name, self._following))
        for name in ("grad", "value_and_grad"):
            cleanup.enter_context(patched(jax, name, self._returning_gradient))
        for name in ("block_until_ready", "device_get"):
            cleanup.enter_context(patched(jax, name, self._waiting))
        cleanup.enter_context(patched(jax, "vjp", self._noting_gradient))
        cleanup.enter_context(patched(jax.profiler, "start_trace", self._own_profiler_start))
        cleanup.enter_context(patched(jax.profiler, "stop_trace", self._own_profiler_stop))
        cleanup.enter_context(patched(jax.profiler, "trace", self._own_profiler))
        jax.monitoring.register_event_duration_secs_listener(self._hear_of_compiling)
        cleanup.callback(jax.monitoring.unregister_event_duration_listener, self._hear_of_compiling)
        self._observer.on_import("optax", self._watch_optax)
        self._follow_earlier_functions()

    def _watch_optax(self) -> None:
        """A function that updates the weights trains too, and ends the step where gradients are accumulated."""
        self._observer.cleanup.enter_context(patched(sys.modules["optax"], "apply_updates", self._noting_gradient))

    def call(self, function: Followed, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        observer = self._observer
        if not observer.is_on or observer.is_in_model:
            self._has_met_gradient |= function.has_gradients
            return function.jitted(*args, **kwargs)

        def work(is_followed: bool) -> Any:
            if not is_followed or self._programs is None:
                return function.jitted(*args, **kwargs)
            self._has_met_gradient = False
            with ExitStack() if function.was_called else flax_modules.scoped_modules("__call__"):
                result = function.jitted(*args, **kwargs)
            function.was_called = True
            if self._has_met_gradient and not function.has_gradients:
                function.has_gradients = True
                observer.amend(Call.as_training_step)
            # The next request could otherwise begin before this one has finished, and seem to take no time.
            if self._programs.is_tracing or observer.is_in_request:
                jax.block_until_ready(result)
            observer.at_end(lambda: self._follow_result(result, function.may_donate))
            return result

        return observer.around(lambda: self._describe(function, args, kwargs), work)

    def _describe(self, function: Followed, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Call | None:
        given = {**{f"input{place}": each for place, each in enumerate(args)}, **kwargs}
        leaves = {name: jax.tree.leaves(each) for name, each in given.items()}
        is_traced = any(isinstance(leaf, jax.core.Tracer) for listed in leaves.values() for leaf in listed)
        if is_traced or self._observer.is_loading_data:
            return None
        if self._programs is None:
            self._programs = Programs()
            self._observer.cleanup.callback(self._programs.close)
            self._observer.use_device(self._programs)
        if self._programs.is_tracing:
            # The script's own operations would otherwise run within the call, and pass for its layers.
            self._programs.finish_queued_work()
        inputs = {
            name if len(listed) == 1 else f"{name}.{place}": leaf
            for name, listed in leaves.items()
            for place, leaf in enumerate(listed)
            if len(listed) <= MOST_INPUT_ARRAYS and getattr(leaf, "ndim", 0) > 0
        }
        site, name = site_of(sys._getframe()), getattr(function, "__name__", "a function")
        signal = Signal((function, site), Priority.MODEL, f"call of {name}")
        call = Call(self._programs, "forward", signal, site, tuple(each.shape for each in inputs.values()), True)
        call = replace(call, describe_inputs=lambda: described.describe(inputs))
        if not function.has_gradients:
            return call
        arguments = [leaf for listed in leaves.values() for leaf in listed]
        return call.as_training_step() if function.sites.trains(site, arguments) else call

    def _follow_result(self, result: Any, may_donate: bool) -> None:
        """An array that the next call may be given is deleted then, so a piece of it is waited for in its place."""
        arrays = [leaf for leaf in jax.tree.leaves(result) if isinstance(leaf, jax.Array) and leaf.size]
        if arrays and self._programs and not self._programs.is_tracing and not isinstance(arrays[0], jax.core.Tracer):
            smallest = min(arrays, key=lambda each: each.size)
            needs_piece = may_donate or smallest.size > SMALL_ELEMENTS
            self._programs.follow(self._small_result(smallest) if needs_piece else smallest)
            self._latest_ids = set(map(id, arrays))
            for name in () if self._hears_of_waits else _WAITS & vars(type(smallest)).keys():
                self._observer.cleanup.enter_context(patched(type(smallest), name, self._waiting))
            self._hears_of_waits = True

    def _waiting(self, wait: Function) -> Function:
        def waited(*args: Any, **kwargs: Any) -> Any:
            result = wait(*args, **kwargs)
            if self._programs and not self._latest_ids.isdisjoint(map(id, jax.tree.leaves(args[:1]))):
                self._programs.note_latest_is_ready()
            return result

        return waited

    def _following(self, jit: Function) -> Function:
        def follow(*args: Any, **options: Any) -> Any:
            if not args and "fun" not in options:
                return functools.partial(follow, **options)
            jitted, caller = jit(*args, **options), sys._getframe(1).f_globals.get("__name__", "")
            # JAX's own functions are operators, and no models.
            if not self._observer.is_on or caller.startswith(("jax.", "optax.", "chex.")):
                return jitted
            return Followed(jitted, self, any(name.startswith("donate") and options[name] != () for name in options))

        return follow

    def _follow_earlier_functions(self) -> None:
        """Within a process, the user's functions may have been jitted before the recording began."""
        frames = [frame for frame in callers(sys._getframe()) if not is_library(frame.f_code)]
        for scope in {id(frame.f_globals): frame.f_globals for frame in frames}.values():
            for name, value in list(scope.items()):
                if type(value) is _JITTED and not getattr(value, "__module__", "").startswith("jax."):
                    scope[name] = Followed(value, self, may_donate=True)
                    self._observer.cleanup.callback(_put_back, scope, name, scope[name])

    def _returning_gradient(self, transform: Function) -> Function:
        def transformed(*args: Any, **kwargs: Any) -> Any:
            gradient = transform(*args, **kwargs)
            return functools.wraps(gradient)(self._noting_gradient(gradient))

        return transformed

    def _noting_gradient(self, function: Function) -> Function:
        """Python runs it only while the jitted function around it is being traced."""

        def noted(*args: Any, **kwargs: Any) -> Any:
            self._has_met_gradient = True
            return function(*args, **kwargs)

        return noted

    def _hear_of_compiling(self, event: str, seconds: float, **details: Any) -> None:
        observer, programs = self._observer, self._programs
        if not event.startswith(_COMPILING_EVENTS) or programs is None or not observer.timer.is_running:
            return
        # Each function that is traced inside another reports its time too.
        elapsed_ns = 0 if "trace" in event else round(1e9 * seconds)
        if observer.is_starting_up:
            programs.compiling_ns += elapsed_ns if observer.is_in_model else 0
        elif observer.is_in_model:
            programs.recompiles += event == COMPILED_EVENT
        if elapsed_ns:
            observer.do(lambda: observer.has_compiled(elapsed_ns))

    def _own_profiler_start(self, start: Function) -> Function:
        def started(*args: Any, **kwargs: Any) -> Any:
            self._observer.obstruct(OWN_PROFILER)
            return start(*args, **kwargs)

        return started

    def _own_profiler_stop(self, stop: Function) -> Function:
        def stopped(*args: Any, **kwargs: Any) -> Any:
            self._observer.clear_obstacle()
            return stop(*args, **kwargs)

        return stopped

    def _own_profiler(self, trace: Function) -> Function:
        @contextmanager
        def traced(*args: Any, **kwargs: Any) -> Iterator[None]:
            self._observer.obstruct(OWN_PROFILER)
            try:
                with trace(*args, **kwargs):
                    yield
            finally:
                self._observer.clear_obstacle()

        return traced


def _put_back(scope: dict[str, Any], name: str, ours: Followed) -> None:
    if scope.get(name) is ours:
        scope[name] = ours.jitted
