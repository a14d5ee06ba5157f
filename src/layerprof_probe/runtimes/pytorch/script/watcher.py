"""Tells the observer of a script's calls: of models, backward passes, optimizers, data loaders and its own ranges."""

from __future__ import annotations

import functools
import inspect
import re
import sys
import traceback
from collections.abc import Callable
from contextlib import ExitStack
from threading import get_ident
from types import CodeType, FrameType
from typing import Any, Optional  # noqa: F401

import torch
import torch.fx.traceback
from torch.autograd import profiler
from torch.compiler import is_dynamo_compiling
from torch.nn.utils.parametrize import ParametrizationList

from ....loading.frames import callers, is_ours, owner_of
from ....protocol.messages import RangeKind
from ....script.calls import Call, Priority, Signal, site_of
from ....script.observer import CAPTURE, OWN_PROFILER, Observer
from ....script.patching import Function, Unpickled, patched
from ....script.schedule import Loader
from ....script.step_timer import WORKERS_START, Range
from ....script.worker_sampling import WorkersSamples
from ...base import Context, Recorder
from .. import DATA_LOADER, OWN_RANGES, accelerator, open_ranges, patches, private_api, tensors
from ..notes import anomaly_detection_is_on
from ..profiler import OwnProfile
from ..waiting import AfterEachOperator
from .compiled_functions import CompiledFunctions
from .optimizers import Optimizers
from .roots import Root, Roots, described_inputs
from .workers import workers_sampled

#: Methods that are a model's call, though `Module.__call__` does not see them.
ENTRIES = ("forward", "generate")
_GENERATION = "transformers.generation.utils"
_NOT_THE_USERS = re.compile(OWN_RANGES)


class Watcher:
    """TorchScript compiles `record_function` from its source but with this module's names, so `Optional` is here."""

    def __init__(self, observer: Observer, recorder: Callable[[Context, Roots], Recorder]) -> None:
        self._observer, self._roots = observer, Roots(recorder, observer.trainers)
        self._compiled, self._optimizers = CompiledFunctions(observer, self._roots), Optimizers()
        self._usage = self._roots.usage_log
        self._entries: set[tuple[type, str]] = set()
        self._generating_code: set[CodeType] = set()
        #: The model whose call is being followed. It may hand its parts to other threads.
        self._running: Any = None
        #: The ids of the models that have generated before.
        self._generators: set[int] = set()
        #: By thread, the modules that the generation under way has called.
        self._generations: dict[int, set[int]] = {}
        #: The ids of the ranges that are an optimizer's step, and are followed.
        self._optimizing: set[int] = set()
        #: Removes the hook that an optimizer has for the length of a step with a closure.
        self._closure_hook = ExitStack()
        #: How many steps optimizers have begun, those that were only captured too.
        self._optimizer_steps = 0
        self._graph_classes: set[type] = set()
        #: By the id of each graph: the optimizers' steps before its capture, and whether one is in it.
        self._steps_before_capture: dict[int, int] = {}
        self._trains: dict[int, bool] = {}

    def start(self) -> None:
        observer = self._observer
        observer.expects_training = lambda: _has_instances(torch.optim.Optimizer)
        observer.is_capturing = accelerator.is_capturing
        self._roots.on_new_device = self._patch_graphs
        self._patch_graphs()
        self._usage.start(self._patch, observer.on_import)
        self._patch(torch.optim.Optimizer, "__init__", self._optimizers.making)
        self._patch(torch, "compile", self._compiled.compile)
        self._patch(torch.utils.data.DataLoader, "__iter__", self._loader_start)
        self._patch(torch.amp.GradScaler, "step", self._scaler_step)
        self._patch(torch.fx.traceback, "format_stack", _stack_for_anomalies)
        observer.cleanup.enter_context(patches.outermost_calls_given_to(self._outermost))
        for name in ("backward", "grad"):
            self._patch(torch.autograd, name, self._backward, self._compiled_backward)
        observer.cleanup.enter_context(open_ranges.ranges_noted())
        self._patch(profiler.record_function, "__enter__", self._range_entry)
        self._patch(profiler.record_function, "__exit__", self._range_exit)
        self._patch(profiler.profile, "_prepare_trace", self._profiler_start)
        self._patch(profiler.profile, "__exit__", self._profiler_end)
        for other in (profiler.emit_nvtx, profiler.emit_itt):
            self._patch(other, "__enter__", self._profiler_start)
            self._patch(other, "__exit__", self._profiler_end)
        if private_api.is_profiler_on():
            self._meet_profiler()
        observer.on_import(_GENERATION, lambda: self._patch_entry(sys.modules[_GENERATION].GenerationMixin, "generate"))

    def _patch(self, owner: Any, name: str, handler: Function, in_compiled: Function | None = None) -> None:
        """A handler is given the original function and its arguments. `in_compiled` runs between compiled graphs."""
        observer = self._observer
        ours: Any = Unpickled(
            observer=observer, handler=handler, in_compiled=in_compiled, is_compiled=private_api.compiler_callback
        )

        def wrap(original: Function) -> Function:
            def wrapper(*args: Any, **kwargs: Any) -> Any:
                if is_dynamo_compiling() or ours is None or not ours.observer.is_on:
                    return original(*args, **kwargs)
                chosen = ours.in_compiled if ours.is_compiled() else ours.handler
                return chosen(original, *args, **kwargs) if chosen else original(*args, **kwargs)

            private_api.never_compile(wrapper)
            return wrapper

        observer.cleanup.enter_context(patched(owner, name, wrap))

    def _patch_entry(self, kind: type, name: str) -> None:
        method = inspect.getattr_static(kind, name, None)
        if (kind, name) not in self._entries and inspect.isfunction(method):
            self._entries.add((kind, name))
            self._patch(kind, name, self._forward if name == "forward" else self._generate)
            if name == "generate":
                self._generating_code.add(inspect.unwrap(method).__code__)

    def _patch_graphs(self) -> None:
        """A device's plug-in may be imported after PyTorch."""
        for kind in accelerator.graph_classes() - self._graph_classes:
            self._graph_classes.add(kind)
            self._patch(kind, "capture_begin", self._capture_begin)
            self._patch(kind, "capture_end", self._capture_end)
            self._patch(kind, "replay", self._replay)

    def _capture_begin(self, original: Function, graph: Any, /, *args: Any, **kwargs: Any) -> Any:
        """Our profiler stops first, since a script that goes on to replay may never call a model again."""
        if get_ident() not in patches.threads_inside:
            self._observer.do(lambda: self._observer.interrupt_step(CAPTURE))
        self._steps_before_capture[id(graph)] = self._optimizer_steps
        return original(graph, *args, **kwargs)

    def _capture_end(self, original: Function, graph: Any, /, *args: Any, **kwargs: Any) -> Any:
        self._trains[id(graph)] = self._optimizer_steps > self._steps_before_capture.pop(id(graph), sys.maxsize)
        return original(graph, *args, **kwargs)

    def _replay(self, original: Function, graph: Any, /, *args: Any, **kwargs: Any) -> Any:
        if get_ident() in patches.threads_inside or not self._roots.devices:
            return original(graph, *args, **kwargs)

        def describe() -> Call:
            self._roots.add_replays()
            site = site_of(sys._getframe())
            priority = Priority.OPTIMIZER if self._trains.get(id(graph)) else Priority.MODEL
            return Call(self._roots, "forward", Signal((id(graph), site), priority, "replay of a graph"), site)

        def replay(is_followed: bool) -> Any:
            call = functools.partial(original, graph, *args, **kwargs)
            return self._roots.time_replay(call) if is_followed and self._roots.time_replay else call()

        return self._observer.around(describe, replay)

    def _loader_start(self, original: Function, loader: Any, /) -> Any:
        """Each epoch starts the workers again, unless they persist."""
        samples = self._samples_of(id(loader.dataset))
        with ExitStack() as starting:
            if loader.num_workers:
                self._observer.open_range(WORKERS_START)
                starting.callback(self._observer.close_range, WORKERS_START)
                starting.enter_context(workers_sampled(samples))
            iterator = original(loader)
        self._usage.begin_epoch(loader, iterator, samples)
        return iterator

    def _samples_of(self, dataset_id: int) -> WorkersSamples:
        return WorkersSamples(self._observer.folder / f"workers-{dataset_id}")

    def _scaler_step(self, original: Function, /, *args: Any, **kwargs: Any) -> Any:
        """With no step of the optimizer to end it, this turn of the loop would run on into the next."""
        before = self._optimizer_steps
        self._usage.meet_scaler(args[0])
        result = original(*args, **kwargs)
        if self._optimizer_steps == before:
            self._observer.do(lambda: self._observer.interrupt_step("the GradScaler skipped the optimizer's step"))
        return result

    def _outermost(self, module: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        return self._model_call(module, patches.routed_call, patches.plain_call(), args, kwargs)

    def _forward(self, original: Function, module: Any, /, *args: Any, **kwargs: Any) -> Any:
        if get_ident() in patches.threads_inside:
            return original(module, *args, **kwargs)

        def recorded(module: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
            return patches.inside(True, original, module, *args, **kwargs)

        return self._model_call(module, recorded, original, args, kwargs)

    def _model_call(
        self, module: Any, recorded: Function, plain: Function, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Any:
        around = self._observer.around_model
        if around and not self._observer.is_loading_data and not _is_being_traced():
            return around(module, lambda: self._follow_call(module, recorded, plain, args, kwargs))
        return self._follow_call(module, recorded, plain, args, kwargs)

    def _follow_call(
        self, module: Any, recorded: Function, plain: Function, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Any:
        if (called := self._generations.get(get_ident())) is not None:
            if id(module) in called:
                self._observer.do(lambda: self._observer.mark(self._roots, "decode"))
                called.clear()
            called.add(id(module))
            return recorded(module, args, kwargs)

        def work(is_followed: bool) -> Any:
            if is_followed:
                self._running = module
                try:
                    return recorded(module, args, kwargs)
                finally:
                    self._running = None
            if self._observer.is_followed and not _is_being_traced():
                return plain(module, *args, **kwargs)
            if not self._observer.is_followed and not private_api.is_autograd_thread():
                self._roots.has_concurrent_calls = True
                if self._roots.is_part(module, of=self._running):
                    return recorded(module, args, kwargs)
            return patches.inside(False, plain, module, *args, **kwargs)

        return self._observer.around(lambda: self._describe(module, args, kwargs), work)

    def _generate(self, original: Function, module: Any, /, *args: Any, **kwargs: Any) -> Any:
        thread = get_ident()
        if thread in patches.threads_inside or thread in self._generations or not isinstance(module, torch.nn.Module):
            return original(module, *args, **kwargs)

        def describe() -> Call | None:
            return self._describe(module, args, kwargs, "generate")

        if id(module) not in self._generators and not self._observer.loops.is_training:
            # It may be the only one, and then its tokens are the steps.
            result = original(module, *args, **kwargs)
            self._generators.add(id(module))
            if self._observer.is_followed and (call := self._observer.do(describe)) and call.signal:
                self._observer.signal(call.signal)
            return result

        def work(is_followed: bool) -> Any:
            if not is_followed:
                return patches.inside(False, original, module, *args, **kwargs)
            self._generations[thread] = set()
            try:
                return original(module, *args, **kwargs)
            finally:
                del self._generations[thread]

        return self._observer.around(describe, work)

    def _describe(self, module: Any, args: tuple[Any, ...], kwargs: dict[str, Any], method: str = "") -> Call | None:
        """None for what is the user's own code: a transform, or anything that a data loader runs."""
        if _is_being_traced():
            self._observer.interrupt_step("a model was being traced, exported or transformed")
            return None
        if self._observer.is_loading_data and self._observer.is_followed:
            return None
        # Reading a parametrized weight, as by spectral_norm, calls a module too.
        if isinstance(module, (private_api.Loss, ParametrizationList)):
            return Call(self._roots)
        found = self._roots.find(module)
        if found is None and not module._modules and not module._parameters:
            return None
        site = site_of(sys._getframe())
        root, path = found or self._meet(module)
        self._usage.meet_model(module, _expression(root.name, path))
        inputs = list(tensors.within((args, kwargs)))
        self._roots.follow_moves(self._observer, module, inputs, is_new=found is None)
        is_token = not method and any(code in self._generating_code for code, _ in site)
        priority = Priority.MODEL if root.has_weights and not is_token else Priority.WEAK
        title = f"call of {'.'.join(filter(None, [root.name, path, method]))}"
        if is_token and not path:
            title += " for a token"
        return Call(
            self._roots,
            "prefill" if method else "forward",
            Signal((self._roots.number_of(module), method, site), priority, title),
            site,
            tuple(tuple(tensors.shape(each)) for each in inputs),
            is_evaluation=bool(method) or not (torch.is_grad_enabled() and getattr(module, "training", False)),
            describe_inputs=lambda: described_inputs(module, args, kwargs) if root.has_weights else [],
            builds_graph=torch.is_grad_enabled(),
        )

    def _meet(self, module: Any) -> tuple[Root, str]:
        frames = callers(sys._getframe())
        root = self._roots.add(module, frames)
        if root.has_weights and not root.is_successor:
            self._observer.interrupt_step("a model ran for the first time")
            for frame in frames:
                owner = owner_of(frame) if frame.f_code.co_name in ENTRIES else None
                if isinstance(owner, torch.nn.Module) and self._roots.find(owner):
                    self._patch_entry(type(owner), frame.f_code.co_name)
                    self._generators.add(id(owner))
        return self._roots.find(module) or (root, "")

    def _backward(self, original: Function, /, *args: Any, **kwargs: Any) -> Any:
        if not private_api.is_autograd_thread():
            self._observer.trainers.add_this_thread()
        if get_ident() in patches.threads_inside or _is_being_traced():
            return original(*args, **kwargs)
        self._usage.meet_backward()
        if torch.is_anomaly_enabled() and anomaly_detection_is_on() not in self._observer.notes:
            self._observer.notes.append(anomaly_detection_is_on())

        def describe() -> Call:
            """With no optimizer, a step must still hold both a forward pass and its own backward pass."""
            signal = Signal(site_of(sys._getframe()), Priority.MODEL, "backward pass")
            return Call(self._roots, "backward", signal if self._observer.is_followed else None)

        return self._observer.around(
            describe, lambda is_followed: patches.inside(is_followed, original, *args, **kwargs)
        )

    def _compiled_backward(self, original: Function, /, *args: Any, **kwargs: Any) -> Any:
        private_api.uncompiled(self._compiled.mark_backward, False)
        try:
            return original(*args, **kwargs)
        finally:
            private_api.uncompiled(self._compiled.mark_backward, True)

    def _range_entry(self, original: Function, range_: Any) -> Any:
        name = str(range_.name)
        if name.startswith("Optimizer.step#"):
            self._optimizer_steps += 1
            # The frame is that of the function which PyTorch wraps each optimizer's `step` in.
            given = sys._getframe(2).f_locals
            optimizer, *arguments = given.get("args") or [None]
            is_outermost = not self._optimizing and get_ident() not in patches.threads_inside
            if is_outermost and self._observer.begin(lambda: self._describe_update(optimizer)):
                self._optimizing.add(id(range_))
                closure = arguments[0] if arguments else given.get("kwargs", {}).get("closure")
                if callable(closure) and not isinstance(closure, (torch.nn.Module, type)):
                    self._closure_hook.enter_context(optimizer.register_step_pre_hook(self._with_closure_outside))
        elif own := _range(name):
            if own[1] is RangeKind.DATA and self._observer.is_followed and not self._observer.is_loading_data:
                next_frame = sys._getframe(2)
                self._observer.do(lambda: self._begin_batch(next_frame))
            self._observer.open_range(own)
        return original(range_)

    def _begin_batch(self, next_frame: FrameType) -> None:
        iterator = next_frame.f_locals.get("self")
        workers, queued, dataset_id = private_api.loader_workers(iterator)
        self._observer.loops.loader = Loader(workers, queued, self._samples_of(dataset_id)) if workers else Loader()
        self._usage.begin_batch(iterator)

    def _describe_update(self, optimizer: Any) -> Call:
        self._usage.meet_optimizer(optimizer)
        key = self._optimizers.key(optimizer, sys._getframe())
        return Call(self._roots, "optimizer", Signal(key, Priority.OPTIMIZER, f"{type(optimizer).__name__}.step()"))

    def _with_closure_outside(self, optimizer: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Lightning and L-BFGS run the whole of the user's step inside the optimizer's. `args` begins with `self`."""
        closure = args[1] if len(args) > 1 else kwargs.get("closure")
        if not callable(closure):
            return None

        @functools.wraps(closure)
        def outside(*args: Any, **kwargs: Any) -> Any:
            with self._observer.calling_back():
                return closure(*args, **kwargs)

        return ((args[0], outside, *args[2:]), kwargs) if len(args) > 1 else (args, {**kwargs, "closure": outside})

    def _range_exit(self, original: Function, range_: Any, /, *args: Any, **kwargs: Any) -> Any:
        result = original(range_, *args, **kwargs)
        if id(range_) in self._optimizing:
            self._optimizing.clear()
            self._closure_hook.close()
            self._observer.end(has_returned=not args or args[0] is None)
        elif own := _range(str(range_.name)):
            self._observer.close_range(own)
            if own[1] is RangeKind.DATA and self._observer.is_followed and not self._observer.is_loading_data:
                self._observer.do(lambda: self._observer.loops.waits_ns.update(self._usage.end_batch()))
        return result

    def _profiler_start(self, original: Function, own: Any, /, *args: Any, **kwargs: Any) -> Any:
        """Two at once crash the process, so ours stops first."""
        if not isinstance(own, OwnProfile) and getattr(own, "enabled", True):
            self._meet_profiler()
        return original(own, *args, **kwargs)

    def _profiler_end(self, original: Function, own: Any, /, *args: Any, **kwargs: Any) -> Any:
        if not isinstance(own, OwnProfile):
            self._observer.clear_obstacle()
        return original(own, *args, **kwargs)

    def _meet_profiler(self) -> None:
        self._roots.has_own_profiler = True
        self._observer.obstruct(OWN_PROFILER)


private_api.never_compile(Watcher._compiled_backward)


def _range(name: str) -> Range | None:
    if re.match(DATA_LOADER, name):
        return "DataLoader", RangeKind.DATA
    return None if _NOT_THE_USERS.match(name) else (name, RangeKind.RANGE)


def _expression(root: str, path: str) -> str:
    """A module's path as it is written in code."""
    return root + "".join(f"[{part}]" if part.isdecimal() else f".{part}" for part in path.split(".") if part)


def _is_being_traced() -> bool:
    """Our own operators would become part of the result, and reading a shape would fix its size."""
    return bool(
        torch.compiler.is_compiling()
        or torch.jit.is_tracing()
        or private_api.is_under_transform(AfterEachOperator)
        or accelerator.is_capturing()
    )


def _has_instances(kind: Any) -> bool:
    """An optimizer marks its class's `step` as it is made."""
    return getattr(kind.step, "hooked", False) or any(map(_has_instances, kind.__subclasses__()))


def _stack_for_anomalies(original: Function) -> list[str]:
    """Anomaly detection formats the stack at each operator, so each frame of ours would make it look dearer."""
    if torch.fx.traceback.has_preserved_node_meta():
        return list(original())
    theirs = [(frame, line) for frame, line in traceback.walk_stack(sys._getframe()) if not is_ours(frame.f_code)]
    return traceback.StackSummary.extract(iter(theirs[::-1])).format()
