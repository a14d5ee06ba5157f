"""Tells the observer of a script's calls of a `tf.function`, as Keras makes them too, and of its waits for tf.data."""

from __future__ import annotations

import functools
import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import tensorflow as tf

from ... import machine
from ...inputs import described
from ...loading.frames import is_library, location, owner_of
from ...protocol.messages import Compilation, Facts, RangeKind
from ...protocol.note_kinds import calls_return_early
from ...script.calls import Call, ModelGroup, Priority, Signal, Site, site_of
from ...script.observer import OWN_PROFILER, Observer
from ...script.patching import Function, patched
from ...script.schedule import Loader
from ..base import Context, Recorder
from ..shared.native_output import STDERR, redirected
from ..shared.xla_script import CallsRecorder, WaitedResults
from . import GRAPH_MARK, RecordedCalls, graphs, private_api

DATA = ("tf.data pipeline", RangeKind.DATA)
#: Shapes are inferred for this many functions and sizes of input. In other calls they are unknown.
MOST_GRAPHS = 12
#: The methods of a Keras model that loop over a function of its own.
_KERAS_LOOPS = ("fit", "evaluate", "predict", "train_on_batch", "test_on_batch", "predict_on_batch")
_start_profiler, _stop_profiler = tf.profiler.experimental.start, tf.profiler.experimental.stop


class _Recorder(CallsRecorder):
    def __init__(self, context: Context, functions: Functions) -> None:
        super().__init__(context, not functions.results)
        self._functions = functions
        self._graphs: dict[Any, tuple[Any, list[Any], str | None]] = {}

    @contextmanager
    def tracing(self, folder: Path) -> Iterator[None]:
        log = self.context.folder / "profiler.log"
        self._functions.wait()
        with redirected(STDERR, log):
            _start_profiler(str(folder), tf.profiler.experimental.ProfilerOptions(python_tracer_level=0))
        self._functions.tracing = self
        try:
            yield
        finally:
            self._functions.tracing = None
            with redirected(STDERR, log):
                _stop_profiler()

    def event(self, name: str) -> AbstractContextManager[object]:
        return tf.profiler.experimental.Trace(name)

    def mark_graph(self, graph: Any, inputs: list[Any], caller: str | None) -> None:
        shapes = [each.shape for each in inputs]
        key = (graph, str(shapes))
        if key in self._graphs or len(self._graphs) < MOST_GRAPHS:
            self._graphs.setdefault(key, (graph, shapes, caller))
        with self.event(f"{GRAPH_MARK}{[*self._graphs, key].index(key)}"):
            pass

    def finish(self) -> RecordedCalls:
        if self._functions.results:
            self.context.notes.append(calls_return_early("On a GPU, TensorFlow"))
        layers = self._functions.layers
        listed = [graphs.operations(graph, shapes, layers, caller) for graph, shapes, caller in self._graphs.values()]
        return RecordedCalls(self.traces, listed)


class Functions(ModelGroup):
    runtime = "tensorflow"
    works_in_caller = False

    def __init__(self) -> None:
        #: The line that made each Keras layer, by the layer's name.
        self.layers: dict[str, str] = {}
        #: On a GPU, where a call returns before its kernels have run.
        self.results: WaitedResults | None = None
        self.tracing: _Recorder | None = None
        self.tracing_ns = self.retraces = 0

    def wait(self) -> None:
        if self.results:
            tf.test.experimental.sync_devices()

    def recorder(self, context: Context) -> Recorder:
        return _Recorder(context, self)

    def facts(self) -> Facts:
        gpus = tf.config.get_visible_devices("GPU")
        return Facts(
            tf.__version__,
            device="cuda" if gpus else "cpu",
            device_name=tf.config.experimental.get_device_details(gpus[0]).get("device_name") if gpus else None,
            threads=tf.config.threading.get_intra_op_parallelism_threads() or machine.cores(),
            compilation=Compilation(self.tracing_ns, recompiles=self.retraces),
        )


class Watcher:
    def __init__(self, observer: Observer) -> None:
        self._observer, self._functions = observer, Functions()
        #: The ids of the functions that compute gradients.
        self._training: set[int] = set()
        self._has_met_gradient = self._has_looked_for_gpu = False
        self._caller: str | None = None
        self._call_began_ns = 0

    def start(self) -> None:
        for kind in private_api.FUNCTIONS:
            self._patch(kind, "__call__", self._call)
        self._patch(*private_api.RUN_GRAPH, self._run_graph)
        for owner, name in private_api.NEXT_BATCH:
            self._patch(owner, name, self._next_batch)
        self._patch(tf.GradientTape, "gradient", self._gradient)
        for module in private_api.PROFILER_MODULES:
            self._patch(module, "start", self._own_profiler_start)
            self._patch(module, "stop", self._own_profiler_stop)
        self._observer.on_import("keras.src.layers.layer", self._patch_layers)

    def _patch_layers(self) -> None:
        self._patch(sys.modules["keras.src.layers.layer"].Layer, "__init__", self._new_layer)

    def _patch(self, owner: Any, name: str, handler: Function) -> None:
        def wrap(original: Function) -> Function:
            def wrapper(*args: Any, **kwargs: Any) -> Any:
                return handler(original, *args, **kwargs) if self._observer.is_on else original(*args, **kwargs)

            # AutoGraph would otherwise rewrite it, and all that it calls.
            wrapper.autograph_info__ = None  # type: ignore[attr-defined]
            return wrapper

        self._observer.cleanup.enter_context(patched(owner, name, wrap))

    def _call(self, original: Function, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        observer = self._observer
        if not tf.executing_eagerly() or observer.is_in_model or tf.config.functions_run_eagerly():
            self._has_met_gradient |= id(function) in self._training
            return original(function, *args, **kwargs)

        def work(is_followed: bool) -> Any:
            if not is_followed:
                return original(function, *args, **kwargs)
            count = getattr(function, "experimental_get_tracing_count", int)
            self._has_met_gradient, before, self._call_began_ns = False, count(), observer.timer.clock()
            result = original(function, *args, **kwargs)
            if self._functions.tracing:
                self._functions.wait()
            observer.at_end(functools.partial(self._after_call, function, result, was_traced=count() > before))
            return result

        return observer.around(lambda: self._describe(function, args, kwargs), work)

    def _describe(self, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Call | None:
        if self._observer.is_loading_data:
            return None
        self._look_for_gpu()
        site = site_of(sys._getframe())
        self._caller = _users_line(site)
        tensors = [each for each in tf.nest.flatten((args, kwargs)) if isinstance(each, tf.Tensor)]
        arrays = {
            f"input{at}": SimpleNamespace(shape=each.shape, dtype=each.dtype.name) for at, each in enumerate(tensors)
        }
        signal = Signal((id(function), site), Priority.MODEL, f"call of {_name(function)}")
        call = Call(self._functions, "forward", signal, site, tuple(tuple(each.shape) for each in tensors), True)
        call = replace(call, describe_inputs=lambda: described.describe(arrays))
        return call.as_training_step() if id(function) in self._training else call

    def _after_call(self, function: Any, result: Any, was_traced: bool) -> None:
        observer, functions = self._observer, self._functions
        if self._has_met_gradient:
            self._training.add(id(function))
            observer.amend(Call.as_training_step)
        if was_traced:
            elapsed_ns = observer.timer.paused_ns - self._call_began_ns
            if observer.is_starting_up:
                functions.tracing_ns += elapsed_ns
            else:
                functions.retraces += 1
            observer.has_compiled(elapsed_ns)
        tensors = [each for each in tf.nest.flatten(result) if isinstance(each, tf.Tensor) and each.dtype.is_floating]
        if functions.results and tensors:
            smallest = min(tensors, key=lambda each: each.shape.num_elements())
            functions.results.follow(tf.reshape(smallest, [-1])[:1] if smallest.shape.rank else smallest)

    def _look_for_gpu(self) -> None:
        """Only now, since a script chooses its devices before it first uses one."""
        if not self._has_looked_for_gpu and tf.config.get_visible_devices("GPU"):
            self._functions.results = WaitedResults(lambda tensor: tensor.numpy())
            self._observer.cleanup.callback(self._functions.results.close)
            self._observer.use_device(self._functions.results)
        self._has_looked_for_gpu = True

    def _run_graph(self, original: Function, concrete: Any, inputs: Any, /, *args: Any, **kwargs: Any) -> Any:
        recorder = self._functions.tracing
        if recorder and self._observer.is_in_model and self._observer.is_followed and tf.executing_eagerly():
            recorder.mark_graph(concrete.graph, list(inputs), self._caller)
        return original(concrete, inputs, *args, **kwargs)

    def _next_batch(self, original: Function, /, *args: Any, **kwargs: Any) -> Any:
        observer = self._observer
        # Any dataset may make batches in advance.
        observer.loops.loader = Loader(queued=1)
        if not tf.executing_eagerly() or observer.is_in_model:
            return original(*args, **kwargs)
        observer.open_range(DATA)
        try:
            return original(*args, **kwargs)
        finally:
            observer.close_range(DATA)

    def _gradient(self, original: Function, /, *args: Any, **kwargs: Any) -> Any:
        self._has_met_gradient = True
        return original(*args, **kwargs)

    def _new_layer(self, original: Function, layer: Any, /, *args: Any, **kwargs: Any) -> None:
        original(layer, *args, **kwargs)
        own_class = {getattr(vars(kind).get("__init__"), "__code__", None) for kind in type(layer).__mro__}
        site = tuple(each for each in site_of(sys._getframe()) if each[0] not in own_class)
        if line := _users_line(site):
            self._functions.layers[layer.name] = line

    def _own_profiler_start(self, original: Function, /, *args: Any, **kwargs: Any) -> Any:
        self._observer.obstruct(OWN_PROFILER)
        return original(*args, **kwargs)

    def _own_profiler_stop(self, original: Function, /, *args: Any, **kwargs: Any) -> Any:
        self._observer.clear_obstacle()
        return original(*args, **kwargs)


def _name(function: Any) -> str:
    """Keras's own functions are named alike, so they go by the model that calls them."""
    source = getattr(function, "python_function", None)
    if getattr(source, "__module__", "").startswith(("keras.", "tf_keras.")):
        frame: Any = sys._getframe()
        while frame and frame.f_code.co_name not in _KERAS_LOOPS:
            frame = frame.f_back
        if frame:
            return str(getattr(owner_of(frame), "name", "the model"))
    return str(getattr(source, "__name__", "a function"))


def _users_line(site: Site) -> str | None:
    return next((location(code, line) for code, line in site if not is_library(code)), None)
