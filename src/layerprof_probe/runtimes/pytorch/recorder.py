"""Records PyTorch's modules with a bare timer, and its operators, memory and shapes with the profiler."""

from __future__ import annotations

import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import Any

import torch

from ...native_output import STDERR, redirected
from ...protocol import Pass
from ...runtime import Context, Recorder
from . import OUTPUTS, CallShapes, Instrument, Recorded, libraries, wrappers
from .compiled import Compiler

PHASES = ("forward", "backward", "optimizer", "prefill", "decode")


class TorchRecorder(Recorder):
    def __init__(
        self, context: Context, modules: Sequence[tuple[str, Any]], on_gpu: bool, compiler: Compiler | None
    ) -> None:
        self.folder, self.modules, self.on_gpu, self.compiler = context.folder, modules, on_gpu, compiler
        # A host timer sees only launches, so on a GPU the layers' times come from the profiler's kernels.
        self.repeated = (Pass.LAYERS,) if on_gpu else (Pass.LAYERS, Pass.OPERATORS)
        self.single = (Pass.MEMORY, Pass.SHAPES)
        if not on_gpu and libraries.available():
            self.single += (Pass.KERNELS,)
        self.printed: list[tuple[int, str]] = []
        self.timers: list[int] = []
        self.shapes: list[CallShapes] = []
        self.traces: dict[str, list[str]] = defaultdict(list)
        #: The instrument of each phase, while a pass is on.
        self._phases: dict[str, Callable[[], None]] = {}
        self._uses_timers = False

    def recording(self, pass_: Pass) -> AbstractContextManager[None]:
        self._uses_timers = pass_ is Pass.LAYERS and not self.on_gpu
        return self._wrapped(wrappers.timing(self.timers)) if self._uses_timers else self._profiled(pass_)

    def marking_step(self) -> AbstractContextManager[object]:
        return self._timed_step() if self._uses_timers else wrappers.span("ProfilerStep#0")

    def mark_phase(self, phase: str) -> None:
        if self._phases:
            self._phases[phase]()

    def finish(self) -> Recorded:
        phases = [Instrument(phase=name) for name in PHASES]
        instruments = [*wrappers.describe(self.modules), *phases, *(self.compiler.sites if self.compiler else ())]
        cost = wrappers.timer_cost() if self.timers else (0, 0)
        return Recorded(instruments, self.traces, self.timers, cost, self.shapes, self.printed)

    @contextmanager
    def _timed_step(self) -> Iterator[None]:
        start = time.perf_counter_ns()
        yield
        self.timers.extend((time.perf_counter_ns(), start, -1))

    @contextmanager
    def _wrapped(self, wrap: wrappers.Wrap) -> Iterator[None]:
        """Modules, then phases, then compiled sites have consecutive indexes."""
        # A wrapper inside compiled code would be traced into its graph.
        modules = [None if self.compiler and self.compiler.covers(path) else module for path, module in self.modules]
        with ExitStack() as stack:
            stack.enter_context(wrappers.wrapped(modules, wrap))
            self._phases = {name: wrap(lambda: None, len(modules) + place) for place, name in enumerate(PHASES)}
            stack.callback(self._phases.clear)
            if self.compiler:
                stack.enter_context(self.compiler.wrapped(wrap, len(modules) + len(PHASES)))
            yield

    @contextmanager
    def _profiled(self, pass_: Pass) -> Iterator[None]:
        # torch.profiler's own wrapper imports the compiler, which takes seconds.
        profiler = torch.autograd.profiler.profile(
            use_kineto=True,
            use_device="cuda" if self.on_gpu and pass_ is Pass.LAYERS else None,
            record_shapes=pass_ is Pass.SHAPES,
            profile_memory=pass_ is Pass.MEMORY,
        )
        wrap = wrappers.shaping(self.shapes) if pass_ is Pass.SHAPES else wrappers.marking
        with ExitStack() as stack:
            stack.enter_context(redirected(STDERR, self.folder / "profiler.log"))
            stack.enter_context(self._wrapped(wrap))
            if pass_ is Pass.KERNELS:
                stack.enter_context(libraries.recording(self.printed))
            stack.enter_context(profiler)
            if pass_ is Pass.SHAPES:
                # The profiler sees no outputs. The execution trace does, and leaves dispatch as it is.
                observer = torch.profiler.ExecutionTraceObserver()
                observer.register_callback(str(self.folder / OUTPUTS))
                stack.callback(observer.unregister_callback)
                observer.start()
            yield
        files = self.traces[pass_.value]
        files.append(f"{pass_}-{len(files)}.json")
        profiler.export_chrome_trace(str(self.folder / files[-1]))
